"""`jit`: keeps the traces of a function, and picks or makes the one for each call."""

from __future__ import annotations

import functools
import os
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from cornu import tree
from cornu.common.errors import BackendError, ShapeError, first_line
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Shape
from cornu.core.conversion import is_array, to_host, to_tensor
from cornu.core.declared_dtypes import is_wide_array, supported
from cornu.core.host_values import NeedsValuesError, stays_on_host
from cornu.core.packing import Layout, attached_tensors
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Engine, Tensors
from cornu.ir.recorder import UnsupportedOpError
from cornu.transforms.tracing import Trace, VariablesMovedError, varying_axes

P = ParamSpec("P")
R = TypeVar("R")
_MANY_SIGNATURES = 32
_MOST_OUTDATED = 8  # traces that are kept in case an attribute gets its old value back
_ADVICE = " Use `cornu.ops` there, and `ops.cond` to branch on a tensor."


class _TraceCache:
    """The traces for arguments that differ in nothing but their sizes."""

    def __init__(self) -> None:
        self.by_shapes: dict[tuple[Any, ...], list[Trace]] = {}
        self.traces: list[Trace] = []
        self.keeps_sizes = False  # the function could not be traced with free axes
        self.untraceable = False


class Compiled(Generic[P, R]):
    """What `jit` returns.

    Args:
        fn: The function.
        optimize: Whether to use the engine's optimising compiler where that is optional.
        donate: Whether a written variable's old value may be destroyed.
        lent: Whether arrays come in the dtypes to trace with, and stay unchanged for good, so that
            they need no copy.
        expected: Lists the variables that `fn` probably touches, to save tracing it twice.
        open_axes: Lists the axes of an input of that shape whose size is likely to change.
        repeatable: Whether results must not depend on which of two batch sizes came first.
        logits: Whether probabilities take their logits in and out, for a loss on the other side.
    """

    def __init__(
        self,
        fn: Callable[P, R],
        optimize: bool | str = "auto",
        donate: bool = False,
        lent: bool = False,
        expected: Callable[[], Iterable[Variable]] = tuple,
        open_axes: Callable[[Shape], Iterable[int]] = lambda shape: (),
        repeatable: bool = False,
        logits: bool = False,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._expected, self._lent = fn, expected, lent
        self._open_axes, self._repeatable = open_axes, repeatable
        self._options: dict[str, Any] = {"optimize": optimize, "donate": donate}
        self._logits = logits
        self._declaring = getattr(fn, "_in_declared_dtypes", None)  # a layer knows what it takes
        self._caches: dict[Any, _TraceCache] = {}
        self._warned = self._has_dropped = False
        self.trace_count = 0  # how many programs have been compiled so far

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        # One per instance and kept on it, so that the class holds no model alive.
        key = f"_jit_{id(self)}"
        if key not in vars(instance):
            vars(instance)[key] = jit(self._fn.__get__(instance, owner))
        return vars(instance)[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return jit, (self._fn,)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        while True:
            try:
                return self._call(*args, **kwargs)
            except VariablesMovedError:
                pass

    def _call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        engine = local.engine
        if local.variable_scope is not None or not engine.compiles or engine.tracing():
            return self._fn(*args, **kwargs)  # it becomes part of the enclosing transform
        if (
            local.captures or settings.nan_check
        ):  # a compiled program keeps its layers' outputs to itself
            args, kwargs = tree.map_structure(_as_tensor, (args, kwargs))
            return self._fn(*args, **kwargs)
        leaves, spec = tree.flatten_with_spec((args, kwargs))
        is_exact = self._lent
        if self._declaring is not None and any(map(is_wide_array, leaves)):
            leaves, is_exact = tree.flatten(self._declaring(args, kwargs)), True
        inputs, slots, signature = _arguments(leaves, engine, self._lent, is_exact, self._logits)
        if engine.needs_fetching:
            inputs = [engine.fetch(x) for x in inputs]
        frame = local.frame
        key = (engine, spec, local.autocast, frame and frame[1], *signature)
        cache = self._caches.get(key) or self._new_cache(key)
        shapes = tuple([tuple(x.shape) for x in inputs])
        for trace in cache.by_shapes.get(shapes, ()):
            if trace.is_current():
                return trace(inputs)  # type: ignore[no-any-return]
        layout = Layout(spec, tuple(slots))
        failure = None
        if not cache.untraceable:
            try:
                trace = self._trace_for(cache, shapes, layout, inputs)
            except Exception as error:
                needs_values = isinstance(error, NeedsValuesError) or engine.needs_values(error)
                if isinstance(error, (BackendError, ShapeError)) or not needs_values:
                    raise
                failure = error
            else:
                cache.by_shapes[shapes].insert(0, trace)
                return trace(inputs)  # type: ignore[no-any-return]
        args, kwargs = layout.unpack([to_tensor(x) for x in inputs])
        if failure is None:
            return self._fn(*args, **kwargs)
        with (
            VariableScope() as trial
        ):  # a real mistake is raised again here, and must change nothing
            result = self._fn(*args, **kwargs)
        trial.commit()
        cache.untraceable = True
        self._warn_uncompiled(failure)
        return result

    def _new_cache(self, key: Any) -> _TraceCache:
        self._caches[key] = cache = _TraceCache()
        if len(self._caches) == _MANY_SIGNATURES:
            warnings.warn(
                f"{self._name} has been compiled for {_MANY_SIGNATURES} sets of Python arguments. "
                "Pass numbers that change as arrays or tensors.",
                stacklevel=4,
            )
        return cache

    def _trace_for(self, cache: _TraceCache, shapes: Any, layout: Layout, inputs: Tensors) -> Trace:
        cache.by_shapes.setdefault(shapes, [])
        for trace in cache.traces:
            if trace.is_current() and trace.program.accepts(inputs):
                return trace
        expected = [*(cache.traces[-1].variables if cache.traces else ()), *self._expected()]
        self._drop_outdated(cache)
        make = functools.partial(
            Trace, self._fn, layout, inputs, expected, self._logits, **self._options
        )
        free, made = varying_axes(cache.by_shapes), None
        if local.engine.frees_axes_at_once:
            free = [
                tuple({*axes, *self._open_axes(x.shape)})
                for axes, x in zip(free, inputs, strict=True)
            ]
        is_second_batch_size = len(cache.by_shapes) == 2 and set(free) <= {(), (0,)}
        if is_second_batch_size and self._repeatable and local.engine.free_axes_round_otherwise:
            free = []
        if any(free) and local.engine.frees_axes and not cache.keeps_sizes:
            try:
                made = make(free_axes=free)
            except Exception:  # the code wants to know sizes; any other fault recurs below
                cache.keeps_sizes = True
        cache.traces.append(made or make(free_axes=[()] * len(inputs)))
        self.trace_count += 1
        return cache.traces[-1]

    def _drop_outdated(self, cache: _TraceCache) -> None:
        outdated = [trace for trace in cache.traces if trace.reads.changed()]
        if len(outdated) < _MOST_OUTDATED:
            return
        for traces in (cache.traces, *cache.by_shapes.values()):
            traces[:] = [trace for trace in traces if trace is not outdated[0]]
        if not self._has_dropped:
            self._has_dropped = True
            warnings.warn(
                f"{self._name} is compiled again each time {outdated[-1].reads.changed()} changes. "
                "Keep a number that changes often in a `cornu.Variable` with trainable=False.",
                stacklevel=5,
            )

    @property
    def _name(self) -> str:
        return f"`{getattr(self._fn, '__qualname__', type(self._fn).__name__)}`"

    def _warn_uncompiled(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            advice = "" if isinstance(error, UnsupportedOpError) else _ADVICE
            warnings.warn(
                f"{self._name} runs uncompiled, because {_users_line(error)} could not be traced "
                f"({first_line(error)}).{advice}",
                stacklevel=4,
            )


def _arguments(
    leaves: list[Any], engine: Engine, lent: bool, is_exact: bool, logits: bool
) -> tuple[Tensors, list[Any], list[Any]]:
    """Sort leaves into tensors and the rest; give the tensors, the slots, and a cache key."""
    inputs: Tensors = []
    slots: list[Any] = []
    signature: list[Any] = []
    for leaf in leaves:
        if type(leaf) in engine.types:
            x = leaf
            if is_wide_array(x):  # arrays are the tensors here; narrowed integers would wrap
                x = x if is_exact or x.dtype.kind in "iu" else to_host(x)
                signature.append(stays_on_host(x))  # a compiler may refuse large integers
        elif type(leaf) is not np.ndarray and (parts := engine.take_apart(leaf)):
            inputs += parts[0]
            slots.append(parts[1])
            signature += [parts[1], *[part.dtype for part in parts[0]]]
            continue
        elif is_array(leaf):
            is_lent = lent and type(leaf) is np.ndarray
            x = engine.feed(supported(leaf)) if is_lent else to_tensor(leaf)
        else:
            slots.append((leaf,))
            signature.append(_static_key(leaf))
            continue
        slot, more = attached_tensors(leaf, logits)
        slots.append(slot)
        for tensor in (x, *more):
            inputs.append(tensor)
            signature.append((tensor.dtype, len(tensor.shape), slot))
    return inputs, slots, signature


def _as_tensor(leaf: Any) -> Any:
    return to_tensor(leaf) if isinstance(leaf, np.ndarray) and is_array(leaf) else leaf


def _static_key(leaf: Any) -> Any:
    if isinstance(leaf, Variable) or type(leaf).__hash__ is None:
        return id(leaf)  # the trace keeps the object alive
    return type(leaf), leaf


def _users_line(error: Exception) -> str:
    libraries = ("cornu", *local.engine.packages, "numpy", "optree", "contextlib", "sympy")
    for frame, line in list(traceback.walk_tb(error.__traceback__))[::-1]:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries:
            return f"line {line} of {os.path.basename(frame.f_code.co_filename)}"
    return "part of it"


def jit(fn: Callable[P, R]) -> Compiled[P, R]:
    """Compile a function with whichever backend is active when it is called.

    The function is traced: it runs on placeholders, and the ops that it calls are compiled. The
    variables that it reads, writes or makes are found on the way, so a whole training step works.

    - Python code runs only while tracing, which may take several passes. Keep state in variables.
    - Arrays and tensors are inputs. Any other argument is a constant: a new value is a new trace.
    - So is a change to an attribute of a layer, loss, metric or optimizer that the trace has read,
      also inside a list, dict, set, dataclass, namespace or an array of up to 64 KiB. Earlier
      traces are kept. Other objects and globals are constants.
    - JAX compiles for each shape. torch and TensorFlow leave an axis open once it has had two
      sizes, so take sizes from `ops.shape(x)`.
    - Branch and loop on tensors with `ops.cond`, `ops.scan` and `ops.while_loop`. Code that needs
      a value, such as `if x > 0`, runs uncompiled, and one warning names its line.
    - Inside another transform, the function becomes part of that one. Put `jit` outermost.

    Args:
        fn: A function, a method or a layer.

    Example:
        >>> total = cornu.Variable(0.0)
        >>> @cornu.jit
        ... def add(x):
        ...     total.assign_add(ops.sum(x))
        >>> add(np.ones(3))
        >>> add(np.ones(3))
        >>> float(total)
        6.0
    """
    return Compiled(fn, logits=True)
