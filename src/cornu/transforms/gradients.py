"""Gradients with respect to variables, or to a function's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from cornu import tree
from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import has_gradient, to_tensor
from cornu.core.operation import Operation
from cornu.core.packing import pack
from cornu.core.shape_inference import compute_output_spec
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Tensors
from cornu.transforms.capture import Capture

P = ParamSpec("P")


def differentiate(
    fn: Callable[[Tensors], tuple[Tensor, Nest]],
    primals: Tensors,
    keys: Sequence[int],
    variables: Sequence[Variable] = (),
) -> tuple[Tensor, Nest, Tensors]:
    """Give the scalar and the extras that `fn` returns, and the scalar's gradients.

    `keys` are the ids of the variables, if any, that the primals stand in for. Writes to variables
    and captured outputs leave the engine's transform as outputs, and take effect after it.
    """
    engine, depth = local.engine, local.gradient_depth
    found: list[Any] = []
    captures = [(capture.records, len(capture.records)) for capture in local.captures]

    def pure(xs: Tensors) -> Tensors:
        with VariableScope(dict(zip(keys, xs, strict=False))) as scope:
            value, extras = fn(xs)
            if captures:
                extras = extras, [records[start:] for records, start in captures]
            tensors, layout = pack(extras, logits=True)
        found[:] = layout, list(scope.written.values())
        return [value, *[scope.values[key] for key in scope.written], *tensors]

    local.gradient_depth = depth + 1
    try:
        if variables and local.replica is not None and not depth:
            (value, *rest), grads = local.replica.value_and_grad(pure, primals, variables)
        else:
            (value, *rest), grads = engine.value_and_grad(pure, primals, depth > 0)
    finally:
        local.gradient_depth = depth
    layout, written = found
    if written:
        with engine.once_computed([value, *grads]):
            for variable, new in zip(written, rest, strict=False):
                variable.assign(new)
    extras = layout.unpack(rest[len(written) :])
    if captures:
        extras, captured = extras
        for (records, start), new in zip(captures, captured, strict=True):
            records[start:] = new
    return value, extras, grads


def _total(y: Tensor) -> Tensor:
    return local.engine.sum(y, tuple(range(len(y.shape))), False) if len(y.shape) else y


def is_float(x: Tensor) -> bool:
    """Tell whether a tensor can have a gradient."""
    return local.engine.dtype(x) in dtypes.INEXACT


def _inner(y: Tensor, weight: Tensor) -> Tensor:
    if local.engine.dtype(weight) in dtypes.COMPLEXES:
        weight = OPS["conj"](weight)
    return OPS["real"](y * weight)


def pull_back(fn: Callable[[Tensors], Tensors], xs: Tensors, upstream: Tensors) -> Tensors:
    """Give the gradients of the floats in `xs`, else None, from those of `fn`'s float outputs."""

    def weighed(floats: Tensors) -> tuple[Tensor, None]:
        fill = iter(floats)
        ys = filter(is_float, fn([next(fill) if is_float(x) else x for x in xs]))
        terms = [_total(_inner(y, weight)) for y, weight in zip(ys, upstream, strict=True)]
        return functools.reduce(OPS["add"], terms), None

    grads = iter(differentiate(weighed, list(filter(is_float, xs)), ())[2])
    return [next(grads) if is_float(x) else None for x in xs]


def _scalar_and_extras(result: Any, has_aux: bool) -> tuple[Tensor, Nest]:
    if has_aux != isinstance(result, (tuple, list)) or (has_aux and len(result) != 2):
        raise TypeError(
            "The function must return a scalar, or with `has_aux=True` a pair (scalar, "
            f"extras). It returned a {type(result).__name__} with has_aux={has_aux}."
        )
    value, extras = result if has_aux else (result, None)
    value = to_tensor(value)
    if len(value.shape):
        raise ShapeError(
            f"Gradients need a scalar, but the function returned shape "
            f"{tuple(value.shape)}. Reduce it with `ops.mean` or `ops.sum`."
        )
    return value, extras


def _by_outputs(
    fn: Callable[..., Any], seen: Capture, has_aux: bool, /, *args: Any, **kwargs: Any
) -> tuple[Any, Nest]:
    """The gradient by an output is that by zeros which are added to it."""
    if not any(seen is capture for capture in local.captures):
        raise ValueError("Take gradients by captured outputs inside the `with` block.")
    with seen.dry_run() as outputs:
        fn(*args, **kwargs)
    if not outputs:
        raise ValueError("The function calls no captured layer that has float outputs.")

    def scalar(zeros: Tensors) -> tuple[Tensor, Nest]:
        seen.nudges = iter(zeros)
        try:
            return _scalar_and_extras(fn(*args, **kwargs), has_aux)
        finally:
            seen.nudges = None

    start = len(seen.records)
    value, extras, grads = differentiate(scalar, [OPS["zeros_like"](y) for y in outputs], ())
    fill = iter(grads)
    by_name = {
        name: tree.map_structure(lambda y: next(fill) if has_gradient(y) else None, outputs)
        for name, outputs in seen.records[start:]
    }
    return (value, extras) if has_aux else value, by_name


def value_and_grad(
    fn: Callable[P, Any], variables: Nest, has_aux: bool = False
) -> Callable[P, tuple[Any, Nest]]:
    """Make a function that gives `fn`'s value and its gradients with respect to some variables.

    It means the same on every engine that trains. Calls can be nested, as for a gradient penalty.
    What `fn` writes to variables takes effect when it returns. Read `model.losses` inside `fn`:
    losses that were added there do not outlive it. In a distributed step, the gradients are those
    of the whole batch. The gradient of a complex variable is that of its real part plus `i` times
    that of its imaginary part.

    Args:
        fn: Returns a float scalar, or with `has_aux` a pair of that and anything else.
        variables: A variable, or any nested structure of them. Or an open `Model.capture`, for a
            dict of gradients by its layers' outputs; `fn` then runs twice, once without effects.
        has_aux: Whether `fn` returns a pair, which is then passed on as the value.

    Returns:
        A function of `fn`'s arguments that gives `(value, grads)`. `grads` is structured like
        `variables` and holds plain tensors: zeros for a variable that `fn` does not use.

    Example:
        >>> w = cornu.Variable(3.0)
        >>> value, grad = cornu.value_and_grad(lambda x: w * w * x, w)(2.0)
        >>> float(value), float(grad)
        (18.0, 12.0)
    """
    if isinstance(variables, Capture):
        return functools.partial(_by_outputs, fn, variables, has_aux)
    leaves, spec = tree.flatten_with_spec(variables)
    for leaf in leaves:
        if not isinstance(leaf, Variable) or leaf.dtype not in dtypes.INEXACT:
            raise TypeError(
                f"`variables` must hold float variables, but has {leaf!r}. For gradients with "
                "respect to tensors, use `ops.grad`."
            )
    unique = {id(variable): variable for variable in leaves}

    def differentiated(*args: P.args, **kwargs: P.kwargs) -> tuple[Any, Nest]:
        def scalar(_: Tensors) -> tuple[Tensor, Nest]:
            return _scalar_and_extras(fn(*args, **kwargs), has_aux)

        primals = [variable._uncast() for variable in unique.values()]
        value, extras, grads = differentiate(scalar, primals, list(unique), list(unique.values()))
        if len(unique) != len(leaves):
            by_id = dict(zip(unique, grads, strict=True))
            grads = [by_id[id(variable)] for variable in leaves]
        return (value, extras) if has_aux else value, spec.unflatten(grads)

    return differentiated


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Nest]:
    """Make a function that gives the gradient of `f` with respect to its arguments.

    For gradients with respect to variables, use `cornu.value_and_grad`. Both can be nested.

    Args:
        f: Returns a tensor. If that is no scalar, its sum is differentiated.
        argnums: Which positional argument to differentiate by, or a tuple of them, which gives a
            tuple of gradients. Each may be a tensor, a variable or a structure of those.

    Example:
        >>> float(ops.grad(lambda x: x * x)(3.0))
        6.0
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    def gradient(*args: Any, **kwargs: Any) -> Nest:
        if any(not -len(args) <= at < len(args) for at in positions):
            raise ValueError(f"`argnums` is {argnums}, but only {len(args)} arguments were given.")
        engine = local.engine
        leaves, spec = tree.flatten_with_spec(tuple(args[at] for at in positions))
        primals = [to_tensor(leaf) for leaf in leaves]
        if wrong := {engine.dtype(x) for x in primals} - dtypes.INEXACT:
            raise TypeError(f"Gradients need float arguments, not {', '.join(wrong)}. Cast them.")

        def total(xs: Tensors) -> tuple[Tensor, None]:
            filled = list(args)
            for at, value in zip(positions, spec.unflatten(xs), strict=True):
                filled[at] = value
            y = to_tensor(f(*filled, **kwargs))
            return _total(y), None

        # A variable that is passed in is also followed where `f` reads it directly.
        keys = [id(leaf) if isinstance(leaf, Variable) else 0 for leaf in leaves]
        grads = spec.unflatten(differentiate(total, primals, keys)[2])
        return grads[0] if isinstance(argnums, int) else grads

    return gradient


class _Jvp(Operation):
    """A `jvp` in a graph."""

    def __init__(self, fun: Callable[..., Nest], has_aux: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.fun, self.has_aux = fun, has_aux

    def call(self, primals: Nest, tangents: Nest) -> Nest:
        return jvp(self.fun, primals, tangents, self.has_aux)

    def compute_output_spec(self, primals: Nest, tangents: Nest) -> Nest:
        result = compute_output_spec(self.fun, *primals)
        value, *extras = result if self.has_aux else (result,)
        return value, tree.map_structure(lambda y: KerasTensor(y.shape, y.dtype), value), *extras

    def get_config(self) -> Any:
        raise TypeError("A graph with `ops.jvp` cannot be saved. Call that in a layer of your own.")


def jvp(fun: Callable[..., Nest], primals: Nest, tangents: Nest, has_aux: bool = False) -> Nest:
    """Compute a Jacobian-vector product: how a function changes as its arguments move a given way.

    It costs two backward passes.

    Args:
        fun: A function of float tensors.
        primals: A tuple of its arguments.
        tangents: The direction: a tuple with the same structure and shapes.
        has_aux: Whether `fun` returns a pair, whose second part is passed on as a third result.

    Returns:
        `fun(*primals)`, and its directional derivative.

    Example:
        >>> [float(y) for y in ops.jvp(lambda x: x * x, (3.0,), (0.5,))]
        [9.0, 3.0]
    """
    tree.map_structure(lambda *_: None, tuple(primals), tuple(tangents))  # which compares them
    if symbols_in((primals, tangents)):
        return _Jvp(fun, has_aux)(tuple(primals), tuple(tangents))
    leaves, spec = tree.flatten_with_spec(tuple(primals))
    engine, xs = local.engine, [to_tensor(leaf) for leaf in leaves]
    pairs = zip(tree.flatten(tuple(tangents)), xs, strict=True)
    directions = [to_tensor(tangent, engine.dtype(x)) for tangent, x in pairs]
    if not all(map(is_float, xs)):
        raise TypeError("`jvp` needs float arguments. Cast them, or close over the others.")
    if (shapes := [tuple(x.shape) for x in xs]) != [tuple(x.shape) for x in directions]:
        raise ShapeError(f"`tangents` must have the shapes of `primals`, {shapes}.")

    def outputs(xs: Tensors) -> Tensors:
        with VariableScope():  # writes count once, below
            result = fun(*spec.unflatten(xs))
            return [to_tensor(y) for y in tree.flatten(result[0] if has_aux else result)]

    with VariableScope() as scope:
        result = fun(*spec.unflatten(xs))
    value, *extras = result if has_aux else (result,)
    # A gradient is linear in the one that comes from above, so its own gradient is the answer.
    zeros = [OPS["zeros_like"](y) for y in tree.flatten(value)]
    floats = list(filter(is_float, zeros))
    found = iter(pull_back(lambda weights: pull_back(outputs, xs, weights), floats, directions))
    scope.commit()
    derivatives = [next(found) if is_float(zero) else zero for zero in zeros]
    return value, tree.pack_sequence_as(value, derivatives), *extras
