"""Calls that cannot take the usual way: from input pipelines, or with text and Python's lists."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cornu import tree
from cornu.common import dtypes
from cornu.common.state import local, scoped
from cornu.common.types import Config, Nest
from cornu.core.call_stack import outside_traces
from cornu.core.conversion import is_array, static_shape
from cornu.core.host_values import TEXT, HostExpr, HostValue, as_array, is_text, stays_on_host
from cornu.core.pipelines import is_worker
from cornu.core.variable import Variable
from cornu.data.batches import convert_inputs
from cornu.engines import registry
from cornu.engines.base import Array, Engine
from cornu.layers.base import host_calls

F = TypeVar("F", bound=Callable[..., Any])


def redirected_call(
    layer: Any, args: tuple[Any, ...], kwargs: Config, leaves: list[Any]
) -> Callable[[], Nest] | None:
    """Give what to do in place of calling the layer as usual, if anything."""
    if args and not all(x is None or _is_ready(x) for x in tree.flatten(args[0])):
        data_spec = layer._data_spec()
        if data_spec.raw or layer._prepares_data:
            first = convert_inputs(args[0], data_spec._replace(raw=True))
            return functools.partial(layer, first, *args[1:], **kwargs)
    if not local.in_pipeline and (engine := _engine_of_pipeline(layer, leaves)) is not None:
        return functools.partial(_call_in_pipeline, engine, layer, args, kwargs)
    has_text = any(isinstance(x, HostValue) and is_text(x) for x in leaves)
    if has_text and not (layer._prepares_data or layer._of_kind("layer") or layer.weights):
        return _as_host_call(layer, *tree.flatten_with_spec((args, kwargs)))
    return None


def raw_argument_test(layer: Any, leaves: list[Any]) -> Callable[[Any], bool] | None:
    """Give the test for arguments that reach the layer as they are, and not as tensors."""
    if layer._takes_raw:
        return lambda x: not isinstance(x, Variable)
    return stays_on_host if any(map(stays_on_host, leaves)) and layer._data_spec().raw else None


def _is_ready(x: Any) -> bool:
    return hasattr(x, "dtype") and not hasattr(x, "iloc") and not isinstance(x, np.generic)


def _engine_of_pipeline(layer: Any, leaves: list[Any]) -> Engine | None:
    if local.variable_scope is not None or local.engine.tracing():
        return None
    if not any(x._prepares_data for x in layer._all_layers()):
        return None
    if (engine := _tracing_owner(leaves)) is not None:
        return engine
    # NumPy survives a fork, and leaves the accelerator to the model.
    is_plain = local.frame is None and not layer.trainable_weights
    return registry.load("numpy") if is_plain and is_worker() else None


def _tracing_owner(leaves: list[Any]) -> Engine | None:
    owners = {registry.owner(x) for x in leaves if is_array(x)} - {local.engine}
    return next((e for e in owners if e is not None and e.can_call_host and e.tracing()), None)


def also_in_pipelines(fn: F) -> F:
    """Let a function of tensors run in input pipelines, as preprocessing layers do."""

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if local.in_pipeline or local.variable_scope is not None or local.frame is not None:
            return fn(*args, **kwargs)
        engine = _tracing_owner(tree.flatten((args, kwargs)))
        engine = engine or (registry.load("numpy") if is_worker() else None)
        return (
            fn(*args, **kwargs) if engine is None else _call_in_pipeline(engine, fn, args, kwargs)
        )

    return cast(F, wrapper)


def _call_in_pipeline(engine: Engine, layer: Any, args: tuple[Any, ...], kwargs: Config) -> Nest:
    with scoped(engine=engine, in_pipeline=True):
        return layer(*args, **kwargs)


def _as_host_call(layer: Any, leaves: list[Any], spec: Any) -> Callable[[], Nest] | None:
    """A layer without weights that is given text, such as a `Lambda`, runs on the host."""
    slots = tuple(None if hasattr(x, "shape") else (x,) for x in leaves)
    tensors = [x for x in leaves if hasattr(x, "shape")]
    options = (layer, spec, slots, local.engine.concrete, local.frame and local.frame[1])
    if local.shapes_only:
        return functools.partial(_probe_output_shapes, tensors, options)
    if (origin := host_calls.origin_for(_call_on_host, tensors, options)) is None:
        return None

    def results() -> Nest:
        flat, structure = tree.flatten_with_spec(local.batch_trace.value(origin))
        parts = [HostExpr(_part, (origin,), (at,)) for at in range(len(flat))]
        return structure.unflatten(list(map(local.batch_trace.result, parts)))

    return results


def _call_on_host(*arguments: Any) -> Nest:
    *arrays, (layer, spec, slots, engine, training) = arguments
    args, kwargs = spec.unflatten([arrays.pop(0) if s is None else s[0] for s in slots])
    with scoped(engine=engine, frame=(layer, training, None)), outside_traces():
        return tree.map_structure(as_array, layer(*args, **kwargs))


def _part(nest: Nest, at: int) -> Array:
    return tree.flatten(nest)[at]  # type: ignore[no-any-return]


def _probe_output_shapes(tensors: list[Any], options: tuple[Any, ...]) -> Nest:
    """Find the outputs' shapes on made-up values. A size that differs between two tries is free."""

    def dummy(x: Any, count: int) -> Array:
        sizes = [count if size is None else size for size in static_shape(x)]
        if is_text(x):
            return np.full(sizes, " ".join("1" * count), object)
        return np.zeros(sizes, dtypes.to_numpy(dtypes.standardize_dtype(x.dtype)))

    def placeholder(a: Array, b: Array) -> Any:
        sizes = [m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)]
        if sizes[:1] == [None] and tensors[0].shape:
            sizes[0] = tensors[0].shape[0]
        dtype = dtypes.standardize_dtype(a.dtype)
        return host_calls.placeholder(sizes, TEXT if is_text(a) else dtypes.for_host_data(dtype))

    tries = [_call_on_host(*[dummy(x, count) for x in tensors], options) for count in (2, 3)]
    return tree.map_structure(placeholder, *tries)
