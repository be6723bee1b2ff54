"""Reverse-mode gradients for an engine of arrays that has none, from rules for the primitives."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.errors import BackendError
from cornu.common.state import scoped
from cornu.common.types import Tensor
from cornu.engines.base import Array, Axes, Backward, Engine, Tensors, same_padding
from cornu.ir import vjp_elementwise, vjp_linalg, vjp_structural
from cornu.ir.tape import Tape, Tracked, innermost

_RULES = vjp_elementwise.RULES | vjp_structural.RULES | vjp_linalg.RULES
# Their results are piecewise constant, indices or booleans, or depend on no float.
_NO_GRADIENT = frozenset(
    "all any arange argmax argmin argsort binomial bitcast bitwise_and bitwise_or bitwise_xor ceil "
    "equal floor floor_divide isinf isnan left_shift less less_equal logical_and logical_not "
    "logical_or nonzero normal not_equal right_shift round searchsorted sign stop_gradient "
    "uniform".split()
)
_DELEGATED = "feed number scalar full dtype supports as_size".split()


def _untracked(x: Any) -> Any:
    while type(x) is Tracked:
        x = x.value
    return x


def _no_rule(*_: Any) -> Tensor:
    raise BackendError("NumPy has no third derivative of `lgamma`. Use another backend.")


class AutodiffEngine(Engine):
    """Wraps the `concrete` engine inside `value_and_grad`: computes eagerly, and records a tape.

    Besides the primitives, that engine provides those which only `RULES` name.
    """

    compiles = False
    stack: Any
    concatenate: Any

    def __init__(self, concrete: Engine) -> None:
        super().__init__()
        self.concrete, self.kinds, self.floats = concrete, concrete.kinds, concrete.floats
        self.types, self.tensor_class = {*concrete.types, Tracked}, (concrete.tensor_class, Tracked)
        own = vars(self)
        own.update({name: getattr(concrete, name) for name in (*_DELEGATED, "name")})
        own.update({name: self._without_gradient(getattr(concrete, name)) for name in _NO_GRADIENT})
        for name, rules in (_RULES | {"trigamma": (_no_rule,)}).items():
            own[name] = self._recording(
                getattr(concrete, name), functools.partial(self._by_position, rules)
            )
        self.einsum = self._recording(concrete.einsum, self._by_operand(vjp_structural.einsum_vjp))
        self.stack = self._joining(concrete.stack, vjp_structural.stack_vjp)
        self.concatenate = self._joining(concrete.concatenate, vjp_structural.concatenate_vjp)
        self.fused = {name: own[name] for name in ("log_softmax", "relu", "softmax")}

    def _without_gradient(self, primitive: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: primitive(*map(_untracked, args))

    def _recording(
        self, primitive: Callable[..., Any], rule: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`rule(position, g, y, arguments)` gives the gradient of one argument."""

        def apply(*args: Any) -> Any:
            if (tape := innermost(args)) is None:
                return primitive(*args)
            values, places = list(args), []
            for at, x in enumerate(args):
                if type(x) is Tracked and x.tape is tape:
                    values[at] = x.value
                    places.append(at)
            y = apply(*values)
            if not tape.is_open:
                return y
            several = isinstance(y, (tuple, list))

            def step(upstream: Tensors) -> Tensors:
                g = self._zeros_for_none(upstream, y) if several else upstream[0]
                return [self._unbroadcast(rule(at, g, y, values), values[at]) for at in places]

            results = tape.record(y if several else (y,), [args[at].slot for at in places], step)
            return results if several else results[0]

        return apply

    def _by_position(self, rules: Any, at: int, g: Tensor, y: Tensor, args: list[Any]) -> Tensor:
        return rules[at] and rules[at](self, g, y, *args)

    def _by_operand(self, rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda at, g, y, args: rule(self, g, at - 1, *args)

    def _joining(self, primitive: Callable[..., Any], rule: Callable[..., Tensor]) -> Any:
        apply = self._recording(lambda axis, *xs: primitive(xs, axis), self._by_operand(rule))
        return lambda xs, axis: apply(axis, *xs)

    def _zeros_for_none(self, grads: Tensors, xs: Sequence[Tensor]) -> Tensors:
        pairs = zip(grads, xs, strict=True)
        return [self.full(x.shape, 0, self.dtype(x)) if g is None else g for g, x in pairs]

    def _unbroadcast(self, g: Tensor | None, x: Tensor) -> Tensor | None:
        """Give a gradient the shape and dtype of what it is for."""
        if g is None:
            return None
        if g.shape != x.shape:
            extra = len(g.shape) - len(x.shape)
            broadcast_axes = [
                at for at, n in enumerate(g.shape) if at < extra or x.shape[at - extra] == 1 != n
            ]
            if broadcast_axes:
                g = self.sum(g, tuple(broadcast_axes), True)
                g = self.reshape(g, g.shape[max(extra, 0) :])
            g = g if g.shape == x.shape else self.broadcast_to(g, x.shape)
        if g.dtype != x.dtype:
            g = self.cast(self.real(g) if g.dtype.kind == "c" != x.dtype.kind else g, self.dtype(x))
        return g

    def from_numpy(self, array: Array) -> Tensor:
        return self.concrete.from_numpy(array)

    def to_numpy(self, x: Tensor) -> Array:
        return self.concrete.to_numpy(x)

    def stand_in(self, variable: Any) -> Tensor:
        return variable._read_on(self.concrete)

    def _views(self, x: Tensor, window: Axes, strides: Axes, padding: str, fill: float) -> Tensors:
        """Give, for each place in the window, what all windows have there."""
        if padding == "same":
            x = self.pad(x, [(0, 0), *same_padding(x.shape[1:-1], window, strides), (0, 0)], fill)
        ends = [size - width + 1 for size, width in zip(x.shape[1:-1], window, strict=True)]
        keys = (map(slice, at, np.add(at, ends).tolist(), strides) for at in np.ndindex(*window))
        return [self.index(x, (slice(None), *key)) for key in keys]

    def max_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        y = self.concrete.max_pool(_untracked(x), window, strides, padding)
        if type(x) is not Tracked:
            return y
        total, is_open = None, np.ones(y.shape, bool)
        for view in self._views(x, window, strides, padding, -math.inf):
            wins = is_open & (
                (_untracked(view) == y) | np.isnan(_untracked(view))
            )  # the first of equal ones
            is_open ^= wins
            total = view if total is None else self.where(wins, view, total)
        return total

    def average_pool(self, x: Tensor, window: Axes, strides: Axes, padding: str) -> Tensor:
        wide = self.cast(x, dtypes.promote([self.dtype(x), "float32"]))
        total, count = (
            functools.reduce(self.add, self._views(part, window, strides, padding, 0))
            for part in (wide, self.full((1, *x.shape[1:-1], 1), 1, self.dtype(wide)))
        )
        return self.cast(self.divide(total, count), self.dtype(x))

    def version(self, x: Tensor) -> object:
        return 0 if type(x) is Tracked else None

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        tape, grads = Tape(), {}
        with scoped(engine=self), contextlib.closing(tape):
            xs = [tape.track(x) for x in primals]
            outputs = fn(xs)
            if innermost(outputs[:1]) is tape:
                with np.errstate(all="ignore"):
                    grads = tape.backward(
                        outputs[0], self.number(1, self.dtype(outputs[0])), self.add
                    )
        found = self._conjugates(self._zeros_for_none([grads.get(x.slot) for x in xs], xs))
        return [_outside(y) for y in outputs], [_own(g) for g in found]

    def _conjugates(self, grads: Tensors) -> Tensors:
        """Go between the tape's complex gradients and ours, which point uphill."""
        return [g if g is None else vjp_elementwise.conjugate(self, g) for g in grads]

    def with_gradient(self, ys: Tensors, xs: Tensors, backward: Backward) -> Tensors:
        if (tape := innermost([*ys, *xs])) is None:
            return ys
        args = [*ys, *xs]
        places = [at for at, x in enumerate(args) if type(x) is Tracked and x.tape is tape]
        values = [x.value if at in places else x for at, x in enumerate(args)]
        results = self.with_gradient(values[: len(ys)], values[len(ys) :], backward)

        def step(upstream: Tensors) -> Tensors:
            upstream = self._zeros_for_none(upstream, results)
            grads = [
                *upstream,
                *self._conjugates(backward(values[len(ys) :], self._conjugates(upstream))),
            ]
            return [self._unbroadcast(grads[at], values[at]) for at in places]

        return (
            tape.record(results, [args[at].slot for at in places], step)
            if tape.is_open
            else results
        )

    def remat(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> None:
        return None


def _outside(y: Tensor) -> Tensor:
    while type(y) is Tracked and not y.tape.is_open:
        y = y.value
    return y


def _own(g: Tensor) -> Tensor:
    """A broadcast gradient is read-only."""
    return g if type(g) is Tracked or g.flags.writeable else np.array(g)
