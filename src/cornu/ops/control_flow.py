"""Branches and loops that also work when compiled. Their bodies may write to variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cornu import tree
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Nest, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.core.packing import Layout, pack
from cornu.core.retracing import Retrace, until_complete
from cornu.core.variable import Variable
from cornu.core.variable_scope import TrappedLoss, VariableScope
from cornu.engines.base import Engine, Tensors
from cornu.ops.dispatch import raw_op
from cornu.ops.numpy import elementwise as ew


class _BodyScope(VariableScope):
    is_sealed = traps_losses = True

    def note_loss(self, layer: Any, loss: Tensor) -> None:
        if not local.engine.abstract:
            trapped = TrappedLoss(layer.name)
            if self.outer is not None:
                self.outer.note_loss(layer, trapped)
            layer._losses.append(trapped)


class _Writes:
    """Carries the variables that a traced body writes, alongside the body's own values."""

    def __init__(self, traced: bool = True) -> None:
        self._traced = traced
        self._variables: dict[int, Variable] = {}

    def around(self, construct: Callable[[Tensors], Tensors]) -> Tensors:
        """Run a construct that takes the variables' values, and returns them before its own."""
        results = until_complete(
            lambda: construct([v._uncast() for v in self._variables.values()]), self
        )
        for variable, value in zip(self._variables.values(), results, strict=False):
            variable.assign(value)
        return results[len(self._variables) :]

    def call(self, fn: Callable[[Tensors], Tensors], values: Tensors) -> Tensors:
        """Call a body on the rest of `values`, which start with those of the variables."""
        if not self._traced:
            return fn(values)
        count = len(self._variables)
        with _BodyScope(dict(zip(self._variables, values, strict=False))) as scope:
            results = fn(values[count:])
        if scope.written.keys() - self._variables.keys():
            self._variables.update(scope.written)
            raise Retrace(self)
        return [*(scope.values[key] for key in self._variables), *results]


def _flatten_like(value: Nest, layout: Layout, like: Tensors, what: str) -> Tensors:
    """Flatten `value`, which has to have the structure, shapes and dtypes of an earlier one."""
    engine, earlier = local.engine, layout.unpack(like)

    def match(old: Any, new: Any) -> Any:
        if type(new) in engine.scalars and old is not None:
            new = to_tensor(new, engine.dtype(old))
        return new

    try:
        value = tree.map_structure(match, earlier, value)
    except ValueError as error:
        raise ValueError(f"{what} must keep one structure. {error}") from None
    tensors, found = pack(value, numbers=True)
    if found.slots != layout.slots:
        raise ValueError(f"{what} must keep tensors, masks and other values in the same places.")
    for old, new in zip(like, tensors, strict=True):
        if shapes_differ(tuple(old.shape), tuple(new.shape)) or old.dtype != new.dtype:
            raise ShapeError(
                f"{what} must keep shapes and dtypes, but {engine.dtype(old)}{list(old.shape)} "
                f"became {engine.dtype(new)}{list(new.shape)}."
            )
    return tensors


def _scalar_bool(x: TensorLike) -> Tensor:
    x = to_tensor(x, "bool")
    return local.engine.reshape(x, ()) if len(x.shape) else x


@raw_op
def cond(pred: TensorLike, true_fn: Callable[[], Nest], false_fn: Callable[[], Nest]) -> Nest:
    """Run one of two functions, depending on a condition: an `if` that can be compiled.

    The branches may assign to variables. Compiled on torch, both run and the results of one are
    kept.

    Args:
        pred: A boolean scalar.
        true_fn: A function without arguments, for when `pred` is true.
        false_fn: One for when it is false. When compiled, both must return the same structure,
            shapes and dtypes.

    Example:
        >>> x = ops.array(-3.0)
        >>> float(ops.cond(x > 0, lambda: x, lambda: x * 10))
        -30.0
    """
    engine = local.engine
    if not isinstance(pred, (bool, int)):
        pred = _scalar_bool(pred)
    if isinstance(pred, (bool, int)) or engine.has_value(pred):
        return true_fn() if pred else false_fn()
    writes = _Writes()
    first: list[Any] = []

    def flat(fn: Callable[[], Nest]) -> Tensors:
        if first:
            return _flatten_like(fn(), first[1], first[0], "The branches of `cond`")
        first[:] = pack(fn(), numbers=True)
        return first[0]  # type: ignore[no-any-return]

    def construct(state: Tensors) -> Tensors:
        first.clear()
        return engine.cond(
            pred,
            lambda: writes.call(lambda _: flat(true_fn), state),
            lambda: writes.call(lambda _: flat(false_fn), state),
        )

    results = writes.around(construct)
    return first[1].unpack(results)


@raw_op
def scan(
    f: Callable[[Nest, Nest], tuple[Nest, Nest]],
    init: Nest,
    xs: Nest = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Nest, Nest]:
    """Loop over the first axis of `xs` while carrying a state, as a recurrent network does.

    Each step computes `carry, y = f(carry, x)`, and may assign to variables. Unlike a Python loop,
    the body is compiled once and not for each step, except on torch, which unrolls it.

    Args:
        f: The body. The new carry must have the structure, shapes and dtypes of the old one.
        init: The first carry: a tensor, or a nested structure of them.
        xs: A tensor or nested tensors with the same first size, or None.
        length: The number of steps, at least 1. It is needed if `xs` is None.
        reverse: Whether to start from the end. The outputs still line up with `xs`.
        unroll: How many steps go into one iteration of the compiled loop; True for all. More can
            run faster, and takes longer to compile.

    Returns:
        A pair of the last carry, and every `y` stacked along a new first axis.

    Example:
        >>> total, totals = ops.scan(lambda c, x: (c + x, c + x), 0, ops.array([1, 2, 3]))
        >>> int(total), totals.tolist()
        (6, [1, 3, 6])
    """
    engine = local.engine
    start, carry_layout = pack(init, numbers=True)
    inputs, input_layout = pack(xs)
    lengths = [engine.shape(x)[0] for x in inputs] + ([] if length is None else [length])
    known = {n for n in lengths if isinstance(n, int)}
    if not lengths or len(known) > 1 or 0 in known:
        raise ShapeError(f"`scan` needs one positive length from `xs` or `length`, not {lengths}.")
    iterations = known.pop() if known else lengths[0]
    whole = iterations if isinstance(iterations, int) else 1
    unroll_count = whole if unroll is True else errors.whole_number("unroll", unroll or 1)
    writes = _Writes(engine.stages_loops())
    output_layout: list[Layout] = []

    def body(carry: Tensors, slices: Tensors) -> tuple[Tensors, Tensors]:
        ys: Tensors = []

        def iterate(values: Tensors) -> Tensors:
            new, y = f(carry_layout.unpack(values), input_layout.unpack(slices))
            ys[:], layout = pack(y, numbers=True)
            output_layout[:] = [layout]
            return _flatten_like(new, carry_layout, values, "The carry of `scan`")

        return writes.call(iterate, carry), ys

    def construct(state: Tensors) -> Tensors:
        carry, ys = engine.scan(body, [*state, *start], inputs, iterations, reverse, unroll_count)
        return [*carry, *ys]

    results = writes.around(construct)
    return carry_layout.unpack(results[: len(start)]), output_layout[0].unpack(
        results[len(start) :]
    )


@raw_op
def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Nest],
    loop_vars: Nest,
    maximum_iterations: int | None = None,
) -> Nest:
    """Repeat a function for as long as a condition holds: a `while` that can be compiled.

    The body may assign to variables. On torch, `cornu.jit` compiles the body and loops in Python.
    If the function also takes gradients there, it runs uncompiled, with a warning.

    Args:
        cond: Takes the loop variables as arguments, and returns a boolean scalar.
        body: Takes the loop variables, and returns new ones with the same shapes and dtypes.
        loop_vars: Their first values: a tuple or list of arguments, or a single one.
        maximum_iterations: A limit on the number of iterations. JAX needs it for gradients through
            a compiled loop.

    Returns:
        The final loop variables.

    Example:
        >>> n, x = ops.while_loop(lambda n, x: x < 100, lambda n, x: (n + 1, x * 2), (0, 1))
        >>> int(n), int(x)
        (7, 128)
    """
    engine = local.engine
    several = isinstance(loop_vars, (list, tuple))
    start, layout = pack((0, tuple(loop_vars) if several else (loop_vars,)), numbers=True)
    writes = _Writes(engine.stages_loops())

    def test(carry: Tensors) -> Tensor:
        def holds(values: Tensors) -> Tensors:
            count, current = layout.unpack(values)
            go = _scalar_bool(cond(*current))
            limit = maximum_iterations
            return [go if limit is None else ew.logical_and(go, ew.less(count, limit))]

        return writes.call(holds, carry)[-1]

    def iterate(values: Tensors) -> Tensors:
        count, current = layout.unpack(values)
        new = body(*current)
        new = tuple(new) if several and isinstance(new, (list, tuple)) else (new,)
        return _flatten_like((count + 1, new), layout, values, "The variables of `while_loop`")

    def step(carry: Tensors) -> Tensors:
        return writes.call(iterate, carry)

    def counted(carry: Tensors, _: Tensors) -> tuple[Tensors, Tensors]:
        return engine.cond(test(carry), lambda: step(carry), lambda: carry), []

    def construct(state: Tensors) -> Tensors:
        carry = [*state, *start]
        if local.gradient_depth and not engine.differentiates_while:
            if engine.has_value(test(carry)):
                return Engine.while_loop(engine, test, step, carry)
            if isinstance(maximum_iterations, int):
                return engine.scan(counted, carry, [], maximum_iterations, False, 1)[0]
        return engine.while_loop(test, step, carry)

    final = layout.unpack(writes.around(construct))[1]
    return final if several else final[0]


@raw_op
def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Tensor, Nest], Nest], init_val: Nest
) -> Nest:
    """Update a value once for each `i` in `range(lower, upper)`: a `for` that can be compiled.

    Args:
        lower: The first index.
        upper: The end, which is left out. If either bound is a tensor, the loop has the limits of
            `while_loop`.
        body_fun: Takes `(i, value)`, and returns a new value with the same shapes and dtypes.
        init_val: The first value: a tensor, or a nested structure of them.

    Example:
        >>> int(ops.fori_loop(1, 5, lambda i, product: product * i, 1))
        24
    """
    if isinstance(lower, int) and isinstance(upper, int):
        if upper <= lower:
            return init_val
        counts = local.engine.arange(lower, upper, 1, "int32")
        return scan(lambda value, i: (body_fun(i, value), None), init_val, counts)[0]
    return while_loop(
        lambda i, _: ew.less(i, upper),
        lambda i, value: (ew.add(i, 1), body_fun(i, value)),
        (to_tensor(lower, "int32"), init_val),
    )[1]


@raw_op
def switch(index: TensorLike, branches: Sequence[Callable[..., Nest]], *operands: Any) -> Nest:
    """Run one of several functions, chosen by an index that may be a tensor.

    Args:
        index: An integer scalar. One that is out of range picks the first or the last branch.
        branches: The functions. When compiled, all must return the same structure, shapes and
            dtypes.
        *operands: The arguments for the chosen function.

    Example:
        >>> int(ops.switch(1, [ops.add, ops.multiply], 3, 4))
        12
    """
    if not branches:
        raise ValueError("`switch` needs at least one branch.")
    if len(branches) == 1:
        tensors, layout = pack(operands)
        return branches[0](*layout.unpack(tensors))
    half = len(branches) // 2
    at = index if isinstance(index, int) else to_tensor(index, "int32")
    return cond(
        at < half,
        lambda: switch(at, branches[:half], *operands),
        lambda: switch(at - half, branches[half:], *operands),
    )
