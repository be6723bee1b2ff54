"""Runs part of a model on the host, also when the rest is being traced.

A compiled step gets that part's results as further inputs, which
`training/host_preprocessing.py` computes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.state import local, scoped
from cornu.common.types import Sizes, Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.conversion import static_shape, to_tensor
from cornu.core.host_values import TEXT, HostExpr, HostValue, as_array, is_text, stays_on_host
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.ir import Dim


def run_on_numpy(fn: Callable[..., Any], *args: Any) -> Any:
    """Call a function with NumPy as the engine, outside any trace."""
    with outside_traces(), scoped(engine=registry.load("numpy")):
        return fn(*args)


def stand_in(array: Array, origin: HostExpr) -> Any:
    """Give an array itself if a step can take it, and else what stands for it there."""
    if not stays_on_host(array):
        return array
    return HostValue(array.shape, dtypes.standardize_dtype(array.dtype), origin)


class BatchTrace:
    """One batch while a step is traced: its host values, and the origin of each tensor."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = [HostExpr(None, (), (at,)) for at in range(len(leaves))]
        self._values: dict[HostExpr, Any] = dict(zip(self.leaves, leaves, strict=True))
        self.start({})

    def start(self, given: dict[HostExpr, Any]) -> None:
        """Begin a trace, which has these among its inputs."""
        self._given, self.missing = given, list[HostExpr]()
        self._origins = {id(x): (x, origin) for origin, x in given.items()}

    def value(self, origin: HostExpr) -> Any:
        """Compute something for this batch, once."""
        if origin not in self._values:
            assert origin.fn is not None
            sources = map(self.value, origin.sources)
            self._values[origin] = run_on_numpy(origin.fn, *sources, *origin.options)
        return self._values[origin]

    def origin_of(self, x: Any) -> HostExpr | None:
        """Tell how the host can get the values of `x`, if it can."""
        return x.origin if isinstance(x, HostValue) else self._origins.get(id(x), (x, None))[1]

    def note(self, x: Tensor, origin: HostExpr) -> Tensor:
        """Remember the origin of a tensor, which is kept so that its id stays its own."""
        self._origins.setdefault(id(x), (x, origin))
        return x

    def result(self, origin: HostExpr) -> Any:
        """Give a value to the trace. If that is no input of it, it has to be done again."""
        if origin in self._given:
            return self._given[origin]
        self.missing.append(origin)
        found = stand_in(self.value(origin), origin)
        self._given[origin] = found = found if isinstance(found, HostValue) else to_tensor(found)
        return self.note(found, origin)


def origin_for(fn: Callable[..., Any], inputs: Sequence[Any], *options: Any) -> HostExpr | None:
    """Describe a call, if a step is being traced and all the inputs come from its batch."""
    if local.batch_trace is None:
        return None
    sources = tuple(map(local.batch_trace.origin_of, inputs))
    return HostExpr(fn, sources, options) if all(sources) else None


def replayable(fn: Callable[..., Tensor], x: Any, *options: Any) -> Any:
    """Give `fn(x, *options)`, and note that the host can repeat it for a later layer."""
    result = fn(x, *options)
    origin = None if result is x else origin_for(fn, [x], *options)
    return result if origin is None else local.batch_trace.note(result, origin)


def _reshaped(x: Any, change: int) -> Any:
    return x[..., None] if change > 0 else x[..., 0]


def with_last_axis(x: Any, change: int) -> Any:
    """Add a last axis of size one, or with a negative `change` drop it. This works on text too."""
    if isinstance(x, HostValue):
        return _reshaped(x, change)
    return replayable(_reshaped, x, change)


def placeholder(sizes: Sizes, dtype: str) -> Any:
    """Give a result for shape inference. None is a size that depends on the values."""
    free = Dim if local.engine.abstract else lambda: sizes[0] or 1
    shape = tuple(free() if size is None else size for size in sizes)
    return HostValue(shape, TEXT) if dtype == TEXT else local.engine.full(shape, 0, dtype)


def sizes_of(x: Any) -> tuple[Any, ...]:
    """Give the sizes of `x`. In shape inference, unknown ones keep their identity."""
    return tuple(x.shape) if local.shapes_only else static_shape(x)


def can_call_host() -> bool:
    """Tell whether this is the user's own trace, as in `tf.data`, and it can call Python."""
    engine = local.engine
    return engine.can_call_host and local.variable_scope is None and engine.tracing()


def to_engine_tensor(array: Array) -> Any:
    """Make a result of the host's a tensor, if the engine can hold it."""
    if not stays_on_host(array):
        return to_tensor(array)
    dtype = dtypes.standardize_dtype(array.dtype)
    return array if is_text(array) or not local.engine.supports(dtype) else to_tensor(array, dtype)


def on_host(fn: Callable[..., Array], inputs: Sequence[Any], sizes: Sizes, dtype: str) -> Any:
    """Apply a function of arrays to arrays, tensors or text, wherever this is called from.

    Args:
        fn: It has to be equal from call to call, as a method is.
        inputs: Its arguments.
        sizes: The result's, with None for those that depend on the values.
        dtype: The result's.
    """
    if local.shapes_only:
        return placeholder(sizes, dtype)
    if local.host_export is not None and not all(isinstance(x, np.ndarray) for x in inputs):
        return local.host_export(fn, *inputs)
    if origin := origin_for(fn, inputs):
        return local.batch_trace.result(origin)
    if can_call_host() and not all(isinstance(x, np.ndarray) for x in inputs):
        return local.engine.call_host(
            functools.partial(run_on_numpy, fn), list(inputs), sizes, dtype
        )
    return to_engine_tensor(run_on_numpy(fn, *map(as_array, inputs)))
