import collections
from collections import OrderedDict, defaultdict, deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import tree
from cornu.core.tracking import Tracking
from tests.helpers import needs_new_dynamo

Pair = collections.namedtuple("Pair", "b a")
Twin = collections.namedtuple("Pair", "b a")


def _containers(children):
    lists = st.lists(children, max_size=3)
    dicts = st.dictionaries(st.sampled_from("cab"), children, max_size=3)
    return st.one_of(
        *[lists.map(kind) for kind in (list, tuple, deque)],
        *[dicts.map(kind) for kind in (dict, OrderedDict, lambda d: defaultdict(list, d))],
        st.builds(Pair, children, children),
    )


LEAVES = st.none() | st.integers(0, 9) | st.just("ab")
NESTS = st.deferred(lambda: st.recursive(LEAVES, _containers, max_leaves=8))


def _recast(nest, choices):
    """Swap some containers for similar ones, to get structures that nearly match."""

    def swap(x):
        if isinstance(x, dict):
            return choices.choice([dict, OrderedDict])(reversed(x.items()))
        if isinstance(x, list | tuple | deque) and choices.random() < 0.2:
            return choices.choice([list, tuple, lambda x: list(x)[1:]])(x)
        return None

    return tree.traverse(swap, nest, top_down=False)


def outcome(fn, *args, **kwargs):
    """Give a result with its container types and key order, or the kind of refusal."""
    try:
        return repr(fn(*args, **kwargs))
    except ValueError:
        return ValueError


def _summed(x):
    return len(x) if isinstance(x, tuple) else None


ON_ONE = {
    "flatten": lambda t, x: t.flatten(x),
    "flatten_with_path": lambda t, x: list(t.flatten_with_path(x)),
    "is_nested": lambda t, x: t.is_nested(x),
    "map_structure": lambda t, x: t.map_structure(str, x),
    "map_structure without None": lambda t, x: t.map_structure(str, x, none_is_leaf=False),
    "pack_sequence_as": lambda t, x: t.pack_sequence_as(x, list(range(len(t.flatten(x))))),
    "pack too many": lambda t, x: t.pack_sequence_as(x, [0, *t.flatten(x)]),
    "lists_to_tuples": lambda t, x: t.lists_to_tuples(x),
    "map_shape_structure": lambda t, x: t.map_shape_structure(str, x),
    "traverse down": lambda t, x: t.traverse(_summed, x),
    "traverse up": lambda t, x: t.traverse(_summed, x, top_down=False),
    "traverse to None": lambda t, x: t.traverse(lambda y: t.MAP_TO_NONE if y == 1 else None, x),
}
ON_TWO = {
    "assert_same_structure": lambda t, a, b: t.assert_same_structure(a, b),
    "assert_same_paths": lambda t, a, b: t.assert_same_paths(a, b),
    "map_structure": lambda t, a, b: t.map_structure(lambda x, y: f"{x}{y}", a, b),
}


def test_all_of_keras_tree_is_there(keras):
    assert {name for name in dir(keras.tree) if name[0] != "_"} <= set(tree.__all__)


@pytest.mark.parametrize("name", ON_ONE)
@given(nest=NESTS)
def test_one_structure_like_keras(keras, name, nest):
    assert outcome(ON_ONE[name], tree, nest) == outcome(ON_ONE[name], keras.tree, nest)


@pytest.mark.parametrize("name", ON_TWO)
@given(a=NESTS, other=NESTS, choices=st.randoms())
def test_two_structures_like_keras(keras, name, a, other, choices):
    for b in (a, other, _recast(a, choices)):
        assert outcome(ON_TWO[name], tree, a, b) == outcome(ON_TWO[name], keras.tree, a, b)


@given(nest=NESTS)
def test_map_structure_up_to(keras, nest):
    # Keras 3.16 refuses deeper structures here, against its documentation.
    shallow, deep = (keras.tree.map_structure(f, nest) for f in (lambda _: None, lambda x: [x]))
    expected = keras.tree.map_structure(lambda x: f"[{x!r}]{x}", nest)
    assert tree.map_structure_up_to(shallow, lambda a, b: f"{a}{b}", deep, nest) == expected
    with pytest.raises(ValueError, match="differ at"):
        tree.map_structure_up_to([shallow, [None]], str, [deep, 1])


def _tracked(nest):
    owner = Tracking()
    owner.nest = nest
    return owner.nest


def _wrapped_by_tensorflow(nest):
    import tensorflow as tf

    cornu.set_backend("tensorflow")
    owner = tf.Module()
    owner.nest = nest
    return owner.nest


@pytest.mark.parametrize("wrap", [_tracked, _wrapped_by_tensorflow])
@given(nest=NESTS)
def test_wrappers_count_as_what_they_wrap(wrap, nest):
    wrapped = wrap(nest)
    assert tree.flatten_with_path(wrapped) == tree.flatten_with_path(nest)
    mapped, kept = tree.map_structure(str, wrapped), wrapped if wrap is _tracked else nest
    assert mapped == tree.map_structure(str, nest)
    tree.assert_same_structure(mapped, kept)
    assert tree.map_structure(lambda x, y: y, nest, wrapped) == nest
    tree.assert_same_paths(wrapped, nest)


def test_torch_size_is_a_shape(keras):
    import torch

    nest = {"x": torch.Size([2, 3])}
    assert tree.map_shape_structure(tuple, nest) == {"x": (2, 3)}
    assert tree.flatten(nest) == keras.tree.flatten(nest)


def test_variables_sets_and_strings_are_leaves():
    for leaf in (cornu.Variable([1.0, 2.0]), {1, 2}, "ab", b"ab", range(2), None):
        assert not tree.is_nested(leaf)
        assert tree.flatten([leaf])[0] is leaf


def test_registered_containers():
    class Box:
        def __init__(self, label, content):
            self.label, self.content = label, content

    for key in ("old", "content"):  # the second registration replaces the first
        tree.register_container(
            Box,
            lambda box, key=key: ([box.content], box.label, [key]),
            lambda label, children: Box(label, *children),
        )
    box = tree.map_structure(lambda a, b: a + b, Box("x", [1, 2]), Box("x", [10, 20]))
    assert (box.label, box.content) == ("x", [11, 22])
    assert tree.flatten_with_path(box)[0] == (("content", 0), 11)
    assert tree.unflatten_as(box, "pq").content == ["p", "q"]
    with pytest.raises(ValueError, match=r"\['content'\]"):
        tree.assert_same_structure(box, Box("x", 1))
    with pytest.raises(ValueError, match="differ at the top"):
        tree.assert_same_structure(box, Box("y", [1, 2]))


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ({"k": [1, (2, 3)]}, {"k": [1, (2,)]}, r"at \['k'\]\[1\]: the first has 2 items"),
        ([{"x": 1}], [{"y": 1}], r"at \[0\]: the first has keys \['x'\]"),
        ([1], (1,), "at the top: the first has a list, the second a tuple"),
        ([None], [[1]], r"at \[0\]: the first has a leaf"),
        ([Pair(1, 2)], [Twin(1, 2)], r"at \[0\]"),
        (Pair(1, [2]), Pair(1, 2), r"at \['a'\]"),
    ],
)
def test_mismatches_name_the_path(a, b, words):
    with pytest.raises(ValueError, match=words):
        tree.assert_same_structure(a, b)
    with pytest.raises(ValueError, match=words):
        tree.map_structure(max, a, b)


@pytest.mark.parametrize("name", sorted(ON_ONE.keys() - {"is_nested"}))
def test_cycles_are_named(name):
    nest = {"k": [1]}
    nest["k"].append(nest)
    with pytest.raises(ValueError, match=r"contains itself at \['k'\]\[1\]"):
        ON_ONE[name](tree, nest)


@needs_new_dynamo
def test_torch_compiles_through_trees():
    import torch

    def fn(nest):
        doubled = tree.map_structure(lambda a, b: a + b, nest, nest)
        plain = tree.map_structure(lambda n: n + 1, ({}, {"z": 1, "y": 2}))
        assert list(plain[1].items()) == [("z", 2), ("y", 3)]
        leaves = [x + 1 for x in tree.flatten(doubled) if not tree.is_nested(x)]
        tree.assert_same_structure(nest, doubled)
        return tree.map_structure(torch.neg, tree.pack_sequence_as(nest, leaves))

    nest = {"b": [torch.tensor(1.0)], "a": Pair(torch.tensor(2.0), (torch.tensor(3.0),))}
    result = torch.compile(fn, fullgraph=True, backend="eager")(nest)
    assert tree.map_structure(float, result) == {"b": [-3], "a": Pair(-5, (-7,))}
