"""Notes the calls of a model's layers, and measures each on its own."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from cornu import ops, tree
from cornu.common import dtypes
from cornu.common.state import frame_path, local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import has_gradient, is_array, static_shape
from cornu.core.host_values import is_text
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Tensors
from cornu.ir.flops import count_flops
from cornu.ir.recorder import Recorder
from cornu.ir.tracer import Tracer
from cornu.models.profiling.timing import median_seconds
from cornu.transforms.gradients import differentiate


@dataclasses.dataclass
class LayerProfile:
    """One layer's part of a step, over all its calls and with the layers inside it.

    Attributes:
        path: The names of the layers from the model down to it.
        type: The name of its class.
        calls: How often a step calls it.
        forward_seconds: The time of its forward pass.
        backward_seconds: That of its backward pass; None if nothing is trained.
        own_seconds: Both together, less the time of the layers inside it.
        flops: Those of its forward pass's products and convolutions; None for an engine's own code.
        weight_bytes: The memory of its weights.
        activation_bytes: That of its outputs, or of those of the layers inside it.
    """

    path: str
    type: str
    calls: int = 0
    forward_seconds: float = 0.0
    backward_seconds: float | None = None
    own_seconds: float = 0.0
    flops: int | None = 0
    weight_bytes: int = 0
    activation_bytes: int = 0


@dataclasses.dataclass
class Call:
    """A call of a layer, with its arguments as a pair."""

    layer: Any
    path: str
    arguments: Nest
    output_bytes: int = 0


def _bytes(outputs: Nest) -> int:
    arrays = [y for y in tree.flatten(outputs) if is_array(y) and not is_text(y)]
    return sum(
        math.prod(n or 0 for n in static_shape(y)) * dtypes.bits(ops.dtype(y)) // 8 for y in arrays
    )


def _lasting(x: Any) -> Any:
    """A tensor of a trace or a gradient is of no use later, so one like it is made then."""
    if type(x) in local.engine.types and (local.gradient_depth or local.engine.tracing()):
        return functools.partial(ops.zeros, tuple(n or 1 for n in static_shape(x)), ops.dtype(x))
    return lambda: x


def _shown(layer: Any) -> Iterator[Any]:
    """Give a layer and those inside it. The parts of a built-in layer are no user's concern."""
    yield layer
    if layer._is_users or hasattr(layer, "summary"):
        for inner in layer._of_kind("layer"):
            yield from _shown(inner)


def calls_in(model: Any, run: Callable[[], Any]) -> list[Call]:
    """List the calls that `run` makes of the layers of a model, which has to be a copy."""
    calls: list[Call] = []

    def noted(layer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Nest:
        if local.engine.abstract or local.shapes_only:
            return call(*args, **kwargs)
        calls.append(own := Call(layer, frame_path(), tree.map_structure(_lasting, (args, kwargs))))
        outputs = call(*args, **kwargs)
        own.output_bytes = _bytes(outputs)
        return outputs

    with contextlib.ExitStack() as stack:
        for layer in dict.fromkeys(_shown(model)):
            vars(layer)["call"] = functools.partial(noted, layer, layer.call)
            stack.callback(vars(layer).pop, "call")
        run()
    for call in calls:
        call.arguments = tree.map_structure(lambda make: make(), call.arguments)
    return calls


def flops_of(call: Call) -> int | None:
    """Count those of a call's forward pass. A layer that runs on the host has none."""
    leaves, spec = tree.flatten_with_spec(call.arguments)
    if any(map(is_text, leaves)) or call.layer._takes_raw:
        return None if call.layer.trainable_weights else 0
    types, recorder = local.engine.types, Recorder(local.engine.concrete)
    leaves = [Tracer(x.shape, ops.dtype(x)) if type(x) in types else x for x in leaves]

    def run(_: Tensors) -> Tensors:
        args, kwargs = spec.unflatten(leaves)
        call.layer(*args, **kwargs)
        return []

    try:
        with scoped(engine=recorder, exporting=True), VariableScope():
            count = count_flops(recorder.block(run, []).nodes)
    except Exception:  # it has an engine's own code, or needs values
        return None
    return count if isinstance(count, int) else None


def _seconds(model: Any, call: Call, trains: bool, by_inputs: bool) -> tuple[float, float]:
    """Time the forward and the backward pass."""
    engine, layer = local.engine, call.layer
    leaves, spec = tree.flatten_with_spec(call.arguments)
    variables = layer.trainable_variables
    floats = [at for at, x in enumerate(leaves) if by_inputs and has_gradient(x)]

    def forward(leaves: list[Any]) -> Nest:
        args, kwargs = spec.unflatten(leaves)
        return layer(*args, **kwargs)

    def both(leaves: list[Any], upstream: Tensors) -> Nest:
        def total(xs: Tensors) -> tuple[Tensor, Nest]:
            given = dict(enumerate(leaves)) | dict(zip(floats, xs[len(variables) :], strict=True))
            ys = list(filter(has_gradient, tree.flatten(forward(list(given.values())))))
            return sum(ops.sum(y * z) for y, z in zip(ys, upstream, strict=True)), ys

        primals = [*(v._uncast() for v in variables), *(leaves[at] for at in floats)]
        return differentiate(total, primals, list(map(id, variables)))

    with engine.no_gradients():
        alone = median_seconds(model, forward, leaves)
        upstream = [ops.ones_like(y) for y in tree.flatten(forward(leaves)) if has_gradient(y)]
    if not (trains and upstream and (variables or floats)):
        return alone, 0.0
    return alone, max(median_seconds(model, both, leaves, upstream) - alone, 0.0)


def _kind(call: Call) -> object:
    """Give a key that is equal for calls that cost the same."""
    forms = [
        (tuple(x.shape), str(x.dtype)) if is_array(x) else x for x in tree.flatten(call.arguments)
    ]
    config: object = id(call.layer)
    if not call.layer._is_users:
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):
            config = call.layer.get_config() | {"name": None}
    return type(call.layer), repr((config, forms))


def measure(model: Any, calls: list[Call], trains: bool) -> list[LayerProfile]:
    """Give a row for each layer that the calls are of, in their order."""
    rows: dict[str, LayerProfile] = {}
    known: dict[object, tuple[float, float, int | None]] = {}
    by_inputs = False  # gradients flow no further back than the first trainable layer
    for at, call in enumerate(calls):
        layer, inside = call.layer, f"{call.path}/"
        is_leaf = not any(other.path.startswith(inside) for other in calls[at + 1 : at + 2])
        if (key := (_kind(call), by_inputs)) not in known:
            known[key] = *_seconds(model, call, trains, by_inputs), flops_of(call)
        by_inputs = by_inputs or (is_leaf and bool(layer.trainable_variables))
        forward, backward, flops = known[key]
        row = rows.setdefault(call.path, LayerProfile(call.path, type(layer).__name__))
        row.calls, row.weight_bytes = row.calls + 1, sum(v.nbytes for v in layer.weights)
        row.forward_seconds += forward
        row.backward_seconds = (row.backward_seconds or 0.0) + backward if trains else None
        row.flops = None if flops is None or row.flops is None else row.flops + flops
        row.own_seconds += forward + backward
        row.activation_bytes += call.output_bytes * is_leaf
    for row in reversed(rows.values()):
        if (outer := rows.get(row.path.rpartition("/")[0])) is not None:
            outer.own_seconds -= row.forward_seconds + (row.backward_seconds or 0.0)
            outer.activation_bytes += row.activation_bytes
        row.own_seconds = max(row.own_seconds, 0.0)
    return list(rows.values())
