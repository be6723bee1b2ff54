"""Nested structures: flatten them, map over them and compare them.

Lists, tuples, namedtuples, deques, dicts and registered containers are nested; everything else,
None and variables included, is a leaf. Dicts are walked in the order of their sorted keys, and
`OrderedDict`s in their own.
"""

from __future__ import annotations

import collections
import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import optree

from cornu.common.types import Nest

__all__ = [
    "MAP_TO_NONE",
    "assert_same_paths",
    "assert_same_structure",
    "flatten",
    "flatten_with_path",
    "is_nested",
    "lists_to_tuples",
    "map_shape_structure",
    "map_structure",
    "map_structure_up_to",
    "pack_sequence_as",
    "register_container",
    "traverse",
    "unflatten_as",
]

Path = tuple[Any, ...]
_SPACE = "cornu"

# optree's registry outlives a reload of this module, so ours has to as well.
if "_KINDS" not in globals():
    # Containers that count as another type when structures are compared.
    _KINDS: dict[type, type] = {collections.OrderedDict: dict, collections.defaultdict: dict}


def _split_dict(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    keys = optree.utils.total_order_sorted(mapping)
    return [mapping[key] for key in keys], (tuple(mapping), tuple(keys)), tuple(keys)


def _join_dict(keys: Any, values: Iterable[Any]) -> dict[Any, Any]:
    by_key = dict(zip(keys[1], values, strict=True))
    return {key: by_key[key] for key in keys[0]}


# `torch.compile` walks trees by optree's Python registry, and its own way of flattening fails on a
# dict that holds no tensor. optree's C++ code, which serves all other calls, never sees this entry.
getattr(optree.registry, "_NODETYPE_REGISTRY", {})[_SPACE, dict] = dataclasses.replace(
    optree.register_pytree_node.get(dict),  # type: ignore[type-var]
    flatten_func=_split_dict,
    unflatten_func=_join_dict,
    namespace=_SPACE,
)


class MAP_TO_NONE:  # noqa: N801
    """A marker that the function given to `traverse` returns to replace a part with None.

    Returning None itself would keep the part.

    Example:
        >>> cornu.tree.traverse(lambda x: cornu.tree.MAP_TO_NONE if x == 2 else None, [1, 2])
        [1, None]
    """


def register_container(
    cls: type,
    flatten: Callable[[Any], tuple[Any, ...]],
    unflatten: Callable[[Any, Any], Any],
) -> None:
    """Make instances of your own class nested, so that cornu looks inside them for leaves.

    Registering a class again replaces its functions. Other libraries that use optree are not
    affected.

    Args:
        cls: The class of the container.
        flatten: Takes a container and returns `(children, metadata)`, or
            `(children, metadata, keys)` to name the children in paths. The metadata must be
            hashable.
        unflatten: Takes the metadata and the children, and returns a container.

    Example:
        >>> class Box:
        ...     def __init__(self, item):
        ...         self.item = item
        >>> cornu.tree.register_container(
        ...     Box, lambda box: ([box.item], None), lambda _, children: Box(*children)
        ... )
        >>> cornu.tree.flatten([Box(1), Box((2, 3))])
        [1, 2, 3]
    """
    known = optree.register_pytree_node.get(cls, namespace=_SPACE)
    if known is not None and known.namespace == _SPACE:
        optree.unregister_pytree_node(cls, namespace=_SPACE)
    optree.register_pytree_node(cls, flatten, unflatten, namespace=_SPACE)


def register_stand_in(cls: type, kind: type, keeps_type: bool = False) -> None:
    """Make a wrapper around a list, tuple or dict count as that `kind`, and rebuild as one."""

    def split(wrapper: Any) -> tuple[Any, ...]:
        children, spec = _one_level(_unwrap(wrapper, kind))
        return children, spec, spec.entries()

    def join(spec: Any, children: Any) -> Any:
        return cls(spec.unflatten(children)) if keeps_type else spec.unflatten(children)

    register_container(cls, split, join)
    _KINDS[cls] = _KINDS.get(kind, kind)


def _unwrap(wrapper: Any, kind: type) -> Any:
    # A proxy may stand for a subclass of `kind`, such as a namedtuple.
    return wrapper.__wrapped__ if wrapper.__class__ is not type(wrapper) else kind(wrapper)


def is_nested(structure: Nest) -> bool:
    """Return whether `structure` is a container, and not a leaf.

    Lists, tuples, namedtuples, deques, dicts and registered classes are containers, even when
    empty. Tensors, variables, strings, sets and None are leaves.

    Example:
        >>> cornu.tree.is_nested([1, 2]), cornu.tree.is_nested(ops.ones(2))
        (True, False)
    """
    return not optree.tree_is_leaf(structure, none_is_leaf=True, namespace=_SPACE)


def flatten(structure: Nest) -> list[Any]:
    """List the leaves of a nested structure, depth first.

    Args:
        structure: Nested containers, or a single leaf. None is a leaf. Dicts are visited in the
            order of their sorted keys, and an `OrderedDict` in its own order.

    Example:
        >>> cornu.tree.flatten({"b": [2, None], "a": 1})
        [1, 2, None]
    """
    try:
        return optree.tree_leaves(structure, none_is_leaf=True, namespace=_SPACE)
    except RecursionError:
        raise _recursion_error(structure) from None


def flatten_with_spec(structure: Nest) -> tuple[list[Any], optree.PyTreeSpec]:
    """List the leaves, with a hashable spec whose `unflatten` puts them back."""
    try:
        return optree.tree_flatten(structure, none_is_leaf=True, namespace=_SPACE)
    except RecursionError:
        raise _recursion_error(structure) from None


def flatten_with_path(structure: Nest) -> list[tuple[Path, Any]]:
    """List the leaves of a nested structure, each with the path that leads to it.

    Args:
        structure: Nested containers, or a single leaf.

    Returns:
        Pairs `(path, leaf)` in the order of `flatten`. A path is a tuple of keys and indices.

    Example:
        >>> cornu.tree.flatten_with_path({"a": [7, 8]})
        [(('a', 0), 7), (('a', 1), 8)]
    """
    leaves, spec = flatten_with_spec(structure)
    return list(zip(spec.paths(), leaves, strict=True))


def pack_sequence_as(structure: Nest, flat_sequence: Iterable[Any]) -> Nest:
    """Arrange a flat sequence into a nested structure. `unflatten_as` is the same function.

    This is the inverse of `flatten`.

    Args:
        structure: The template, whose leaves are ignored.
        flat_sequence: One value for each leaf, in the order of `flatten`.

    Raises:
        ValueError: If the numbers of values and leaves differ.

    Example:
        >>> cornu.tree.pack_sequence_as({"b": 0, "a": (0, 0)}, [1, 2, 3])
        {'b': 3, 'a': (1, 2)}
    """
    try:
        spec = optree.tree_structure(structure, none_is_leaf=True, namespace=_SPACE)
    except RecursionError:
        raise _recursion_error(structure) from None
    try:
        return spec.unflatten(flat_sequence)
    except ValueError as error:
        raise ValueError(
            f"The structure has {spec.num_leaves} leaves, and the values do not fit: {error}"
        ) from None


unflatten_as = pack_sequence_as


def map_structure(func: Callable[..., Any], *structures: Nest, none_is_leaf: bool = True) -> Nest:
    """Apply a function to every leaf, and return the results in the same structure.

    Args:
        func: Takes the corresponding leaf of each structure, as positional arguments.
        *structures: One or more structures that are nested alike. The result has the container
            types of the first.
        none_is_leaf: Whether `func` is called on None. Otherwise None stays None, and must be in
            the same places in all structures.

    Raises:
        ValueError: If the structures differ. The message names the path.

    Example:
        >>> cornu.tree.map_structure(lambda a, b: a + b, [1, {"k": 2}], [10, {"k": 20}])
        [11, {'k': 22}]
    """
    if not structures or not callable(func):
        raise TypeError("`map_structure` takes a function and then at least one structure.")
    first = structures[0]
    try:
        leaves, spec = optree.tree_flatten(first, none_is_leaf=none_is_leaf, namespace=_SPACE)
    except RecursionError:
        raise _recursion_error(first) from None
    if len(structures) == 1:
        return spec.unflatten(map(func, leaves))
    columns = [leaves]
    for other in structures[1:]:
        column, other_spec = flatten_with_spec(other)
        if other_spec != spec:
            column = _align(first, other, (), none_is_leaf=none_is_leaf)
        columns.append(column)
    return spec.unflatten(map(func, *columns))


def flatten_up_to(shallow_structure: Nest, structure: Nest) -> list[Any]:
    """List what `structure` has at the leaves of the other. A layer's own lists count as plain."""
    return list(_align(shallow_structure, structure, (), prefix=True))


def map_structure_up_to(
    shallow_structure: Nest, func: Callable[..., Any], *structures: Nest
) -> Nest:
    """Apply a function to the parts of nested structures, down to a given depth.

    Args:
        shallow_structure: The outer levels that all structures share, with a leaf wherever `func`
            is to be called. The result is nested like it.
        func: Takes what each structure has at such a place, which may itself be nested.
        *structures: One or more structures.

    Example:
        >>> cornu.tree.map_structure_up_to([None, None], sum, [(1, 2), (3, 4)])
        [3, 7]
    """
    if not structures or not callable(func):
        raise TypeError("`map_structure_up_to` takes a structure, a function and more structures.")
    spec = flatten_with_spec(shallow_structure)[1]
    columns = [flatten_up_to(shallow_structure, other) for other in structures]
    for other in structures:
        _require_same_tracking(shallow_structure, other, ())
    return spec.unflatten(map(func, *columns))


def map_shape_structure(func: Callable[[Any], Any], structure: Nest) -> Nest:
    """Apply a function to every shape in a nested structure of shapes.

    Args:
        func: Takes one shape.
        structure: Nested containers, in which a list or tuple of only integers and None is a leaf.

    Example:
        >>> cornu.tree.map_shape_structure(len, {"image": (None, 8, 8), "label": (None,)})
        {'image': 3, 'label': 1}
    """

    def is_shape(x: Any) -> bool:
        return isinstance(x, (list, tuple)) and all(s is None or isinstance(s, int) for s in x)

    try:
        return optree.tree_map(
            func, structure, is_leaf=is_shape, none_is_leaf=True, namespace=_SPACE
        )
    except RecursionError:
        raise _recursion_error(structure) from None


def traverse(func: Callable[[Any], Any], structure: Nest, top_down: bool = True) -> Nest:
    """Visit every container and leaf, depth first, and rebuild the structure with replacements.

    Args:
        func: Takes a container or a leaf. It returns None to keep it, `MAP_TO_NONE` to replace it
            with None, or any other replacement.
        structure: The structure to visit. It is not changed.
        top_down: Whether a container is visited before its children, which are then skipped if it
            is replaced. Otherwise it is visited after them, with their replacements in it.

    Example:
        >>> cornu.tree.traverse(lambda x: sum(x) if isinstance(x, tuple) else None, [(1, 2), [3]])
        [3, [3]]
    """
    if not callable(func):
        raise TypeError(f"`traverse` takes a function first, but got {func!r}.")

    def visit(part: Nest) -> Nest:
        answer = func(part) if top_down else None
        if answer is None:
            if is_nested(part):
                children, spec = _one_level(part)
                part = spec.unflatten([visit(child) for child in children])
            answer = None if top_down else func(part)
        if answer is None:
            return part
        return None if answer is MAP_TO_NONE else answer

    flatten(structure)  # reports a cycle
    return visit(structure)


def lists_to_tuples(structure: Nest) -> Nest:
    """Return a copy of `structure` in which every list, at any depth, is a tuple.

    Example:
        >>> cornu.tree.lists_to_tuples({"shape": [[1, 2], 3]})
        {'shape': ((1, 2), 3)}
    """
    return traverse(lambda x: tuple(x) if isinstance(x, list) else None, structure, top_down=False)


def assert_same_structure(a: Nest, b: Nest, check_types: bool | None = None) -> None:
    """Check that two structures are nested alike, whatever their leaves are.

    All kinds of dict count as one type. Lists, tuples, deques and each namedtuple class are
    different types, and so is a list or dict that is a layer's attribute.

    Args:
        a: One structure.
        b: The other.
        check_types: Deprecated, as in Keras. Types are always checked, and a value only gives a
            warning. To ignore types, use `assert_same_paths`.

    Raises:
        ValueError: If they differ. The message names the first place where they do.

    Example:
        >>> cornu.tree.assert_same_structure({"x": [1, 2]}, {"x": ["a", "b"]})
    """
    if check_types is not None:
        advice = "Types are always checked. Leave out `check_types`, or use `assert_same_paths`."
        warnings.warn(advice, DeprecationWarning, stacklevel=2)
    if flatten_with_spec(a)[1] != flatten_with_spec(b)[1]:
        _align(a, b, ())
        _require_same_tracking(a, b, ())


def _require_same_tracking(a: Nest, b: Nest, path: Path) -> None:
    """As in Keras, a layer's own list or dict is another type than a plain one."""
    if not is_nested(a):
        return
    if type(a) is not type(b) and any(hasattr(type(x), "_plain") for x in (a, b)):
        raise ValueError(
            f"The structures differ at {_format_path(path)}: the first has a {type(a).__name__}, "
            f"the second a {type(b).__name__}. `assert_same_paths` ignores types."
        )
    for key, child in _children(a).items():
        _require_same_tracking(child, _children(b)[key], (*path, key))


def assert_same_paths(a: Nest, b: Nest) -> None:
    """Check that the same keys and indices lead to the leaves of two structures.

    The types of the containers do not matter, so a list matches a tuple.

    Args:
        a: One structure.
        b: The other.

    Raises:
        ValueError: If the paths differ. The message lists those that only one side has.

    Example:
        >>> cornu.tree.assert_same_paths({"x": [1, 2]}, {"x": (3, 4)})
    """
    first, second = (set(flatten_with_spec(x)[1].paths()) for x in (a, b))
    if first != second:
        sides = {"first": first - second, "second": second - first}
        only = [
            f"only the {side} has a leaf at {', '.join(sorted(map(_format_path, paths)))}"
            for side, paths in sides.items()
            if paths
        ]
        raise ValueError(f"The structures differ: {'; '.join(only)}.")


def _one_level(container: Nest) -> tuple[list[Any], optree.PyTreeSpec]:
    answers = iter([False])  # descend into the first thing met, and nothing else
    return optree.tree_flatten(
        container, lambda _: next(answers, True), none_is_leaf=True, namespace=_SPACE
    )


def _shell(container: Nest) -> optree.PyTreeSpec:
    children, spec = _one_level(container)
    return _one_level(spec.unflatten(children))[1]  # rebuilding sheds a wrapper


def _children(container: Nest) -> dict[Any, Any]:
    children, spec = _one_level(container)
    return dict(zip(getattr(container, "_fields", None) or spec.entries(), children, strict=True))


def _align(a: Nest, b: Nest, path: Path, prefix: bool = False, none_is_leaf: bool = True) -> Any:
    """List the parts of `b` that stand where `a` has its leaves."""

    def differ(first: str, second: str) -> ValueError:
        return ValueError(
            f"The structures differ at {_format_path(path)}: the first has {first}, "
            f"the second {second}."
        )

    def kind(x: Nest) -> type:
        return _KINDS.get(x.__class__, x.__class__)  # a proxy reports the class behind it

    def describe(x: Nest) -> str:
        return f"a {kind(x).__name__}" if is_nested(x) else f"a leaf ({type(x).__name__})"

    if not none_is_leaf and (a is None or b is None):
        if a is not b:
            raise differ(describe(a), describe(b))
        return []
    if not is_nested(a) and (prefix or not is_nested(b)):
        return [b]
    if kind(a) is not kind(b):
        raise differ(describe(a), describe(b))
    if kind(a) not in (list, tuple, dict, collections.deque) and _shell(a) != _shell(b):
        raise differ(str(_shell(a)), str(_shell(b)))  # in a registered container's metadata
    ours, theirs = _children(a), _children(b)
    if ours.keys() != theirs.keys():
        if kind(a) in (list, tuple, collections.deque):
            raise differ(f"{len(ours)} items", f"{len(theirs)}")
        raise differ(f"keys {list(ours)}", f"{list(theirs)}")
    return [
        part
        for key, child in ours.items()
        for part in _align(child, theirs[key], (*path, key), prefix, none_is_leaf)
    ]


def _format_path(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path) or "the top"


def _recursion_error(structure: Nest) -> ValueError:
    pending: list[tuple[Nest, Path, frozenset[int]]] = [(structure, (), frozenset())]
    while pending:
        part, path, above = pending.pop()
        if id(part) in above:
            return ValueError(
                f"The structure contains itself at {_format_path(path)}. Break the cycle."
            )
        if is_nested(part) and len(path) <= optree.MAX_RECURSION_DEPTH:
            inside = above | {id(part)}
            pending += [(child, (*path, key), inside) for key, child in _children(part).items()]
    return ValueError(f"The structure is over {optree.MAX_RECURSION_DEPTH} levels deep.")
