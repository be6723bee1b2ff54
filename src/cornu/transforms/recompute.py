"""`remat` and `custom_gradient`, which both run a function again in the backward pass."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from cornu import tree
from cornu.common.state import local, scoped
from cornu.common.types import Config, Nest, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.packing import pack
from cornu.core.symbolic import symbols_in
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Backward, Tensors
from cornu.transforms.gradients import is_float, pull_back

P = ParamSpec("P")
R = TypeVar("R")
_SCOPES = "engine autocast frame portable_random gradient_depth index_checks replica".split()


class _Recording(VariableScope):
    """Notes the first value read from each variable, and keeps the losses that layers add."""

    notes_reads = True

    def __init__(self, values: dict[int, Tensor], as_constants: bool) -> None:
        super().__init__(values)
        self.seen: dict[int, Tensor] = {}
        self.losses: list[tuple[Any, Tensor]] = []
        self._as_constants = as_constants

    def read(self, variable: Variable) -> Tensor:
        if id(variable) not in self.values:
            self.seen[id(variable)] = value = super().read(variable)
            stop = self._as_constants and is_float(value)
            self.values[id(variable)] = local.engine.stop_gradient(value) if stop else value
        return self.values[id(variable)]

    def write(self, variable: Variable, value: Tensor) -> None:
        if id(variable) in self.seen and id(variable) not in self.written:
            # The write may be made in place, before the value is needed again.
            self.seen[id(variable)] = local.engine.copy(self.seen[id(variable)])
        super().write(variable, value)

    def note_loss(self, layer: Any, loss: Tensor) -> None:
        self.losses.append((layer, loss))

    def __exit__(self, *exception: object) -> None:
        for layer, loss in self.losses:
            layer._losses[:] = [other for other in layer._losses if other is not loss]
        super().__exit__()


class _Replay:
    """A call that can be made again, when its scopes have closed and variables have changed.

    With `logits`, probabilities take theirs in and out, and gradients may go by way of them.
    """

    def __init__(
        self, fn: Callable[..., Nest], args: tuple[Any, ...], kwargs: Config, logits: bool = False
    ) -> None:
        self._fn, self._pack = fn, functools.partial(pack, logits=logits)
        self.inputs, self._layout = self._pack((args, kwargs))
        self._scopes = {name: getattr(local, name) for name in _SCOPES}
        self._first: _Recording | None = None

    def run(self, xs: Tensors, as_constants: bool = False) -> Tensors:
        """Give the outputs, new values of variables and added losses, all flat.

        After the first time, `xs` may go on with other values for those in `read`.
        """
        if self._first is not None:
            return self.again(xs, self._flat)
        with _Recording({}, as_constants) as self._first:
            args, kwargs = self._layout.unpack(xs)
            outputs, self._result = self._pack(self._fn(*args, **kwargs))
            self._count = len(outputs)
            return [*outputs, *_effects(self._first)]

    def _flat(self, *args: Any, **kwargs: Any) -> Tensors:
        scope: Any = local.variable_scope
        return [*self._pack(self._fn(*args, **kwargs))[0], *_effects(scope)]

    @property
    def read(self) -> Tensors:
        """The values of the variables that the call read."""
        return list(self._first.seen.values()) if self._first else []

    def again(self, xs: Tensors, fn: Callable[..., Tensors]) -> Tensors:
        """Call `fn` with the arguments and the surroundings of the first time. Writes are lost."""
        assert self._first is not None
        values = dict(zip(self._first.seen, xs[len(self.inputs) :] or self.read, strict=True))
        with scoped(**self._scopes, variable_scope=None, captures=()), _Recording(values, False):
            args, kwargs = self._layout.unpack(xs)
            return fn(*args, **kwargs)

    def attached(self, backward: Backward, as_constants: bool) -> Tensors:
        """Run with the inputs as constants, and let `backward` give their gradients."""
        engine = local.engine
        ys = self.run(
            [engine.stop_gradient(x) if is_float(x) else x for x in self.inputs], as_constants
        )
        if not (floats := list(filter(is_float, ys))) or not (xs := [*self.inputs, *self.read]):
            return ys

        def here(xs: Tensors, upstream: Tensors) -> Tensors:
            with scoped(engine=engine, variable_scope=None):  # torch may use a thread of its own
                return backward(xs, upstream)

        fill = iter(engine.with_gradient(floats, xs, here))
        return [next(fill) if is_float(y) else y for y in ys]

    def finish(self, ys: Tensors) -> Nest:
        """Make the writes and add the losses, and give the result."""
        assert self._first is not None
        rest = iter(ys[self._count :])
        for variable in self._first.written.values():
            variable.assign(next(rest))
        for layer, _ in self._first.losses:
            layer.add_loss(next(rest))
        return self._result.unpack(ys)


def _effects(scope: _Recording) -> Tensors:
    return [*[scope.values[key] for key in scope.written], *[x for _, x in scope.losses]]


def _is_plain(args: Any) -> bool:
    engine = local.engine
    return engine.abstract or not engine.differentiates or bool(symbols_in(args))


def remat(f: Callable[P, R]) -> Callable[P, R]:
    """Apply gradient checkpointing to a function: the backward pass computes its insides again.

    Only the inputs are kept in between, which saves memory. Values and gradients are those of `f`:
    the second run has the variables, random state and dtype policy of the first.

    Args:
        f: A function or a layer. It may read and write variables, draw random numbers and add
            losses.

    Example:
        >>> block = cornu.remat(lambda x: ops.square(ops.square(x)))
        >>> float(ops.grad(block)(2.0))
        32.0
    """

    def recomputed(*args: P.args, **kwargs: P.kwargs) -> R:
        if local.captures or _is_plain((args, kwargs)):
            return f(*args, **kwargs)
        engine, replay = local.engine, _Replay(f, args, kwargs, logits=True)

        def backward(xs: Tensors, upstream: Tensors) -> Tensors:
            return pull_back(replay.run, engine.after(xs, upstream), upstream)

        ys = engine.remat(replay.run, replay.inputs)
        return replay.finish(replay.attached(backward, True) if ys is None else ys)  # type: ignore[no-any-return]

    return functools.wraps(f, updated=())(recomputed)


def _call_rule(rule: Callable[..., Nest], args: tuple[Any, ...], upstream: Nest) -> Nest:
    """Call a gradient function in whichever of the engines' three conventions it is written."""
    parameters = inspect.signature(rule).parameters
    kinds = [p.kind for p in parameters.values()]
    named = parameters.get("upstream")
    if named and (named.kind is named.KEYWORD_ONLY or list(parameters).index("upstream")):
        return rule(*args if len(kinds) > 1 else (), upstream=upstream)
    is_spread = len(kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds
    return rule(*tree.flatten(upstream)) if is_spread else rule(upstream)


def custom_gradient(f: Callable[..., tuple[Nest, Callable[..., Nest]]]) -> Callable[..., Nest]:
    """Give a function a gradient of your own, as for a straight-through estimator.

    The backward pass calls `f` again. Variables that `f` reads without getting them as arguments
    keep their usual gradient.

    Args:
        f: Returns its output and a gradient function. That takes `(upstream)` or
            `(*args, upstream)`, where `upstream` is the gradient of the output, and gives a
            gradient or None for each tensor in `args`.

    Example:
        >>> @ops.custom_gradient
        ... def straight_through(x):
        ...     return ops.round(x), lambda upstream: upstream
        >>> float(ops.grad(straight_through)(0.3))
        1.0
    """

    @functools.wraps(f)
    def customised(*args: Any, **kwargs: Any) -> Nest:
        if _is_plain((args, kwargs)):
            if not symbols_in((args, kwargs)):  # `f` gets tensors here too
                tensors, layout = pack((args, kwargs))
                args, kwargs = layout.unpack(tensors)
            return f(*args, **kwargs)[0]
        replay = _Replay(lambda *args, **kwargs: f(*args, **kwargs)[0], args, kwargs)

        def backward(xs: Tensors, upstream: Tensors) -> Tensors:
            def input_grads(*args: Any, **kwargs: Any) -> Tensors:
                output, rule = f(*args, **kwargs)
                fill = iter(upstream)
                above = tree.map_structure(
                    lambda y: next(fill) if is_float(to_tensor(y)) else None, output
                )
                return _matched(tree.flatten(_call_rule(rule, args, above)), args, xs)

            # Copies, because one tensor may have been passed twice.
            xs = [local.engine.copy(x) for x in xs]
            return replay.again(xs, input_grads)

        return replay.finish(replay.attached(backward, False))

    return customised


def _matched(grads: Tensors, args: tuple[Any, ...], xs: Tensors) -> Tensors:
    """Line up users' gradients, one for each leaf of `args` or each tensor in it, with `xs`."""
    engine, leaves = local.engine, tree.flatten(args)
    tensors = [leaf for leaf in leaves if any(leaf is x for x in xs)]
    if len(grads) not in (len(leaves), len(tensors)):
        raise ValueError(
            f"The gradient function gave {len(grads)} gradients for {len(tensors)} tensors. Give "
            "one for each, or None."
        )
    by_id = dict(zip(map(id, leaves if len(grads) == len(leaves) else tensors), grads, strict=True))
    return [
        None
        if by_id.get(id(x)) is None or not is_float(x)
        else engine.broadcast_to(to_tensor(by_id[id(x)], engine.dtype(x)), engine.shape(x))
        for x in xs
    ]
