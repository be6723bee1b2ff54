"""Stand-ins, for as long as an export takes, for the parts of a model that a format lacks."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
from collections.abc import Collection, Iterator
from typing import Any

from cornu import tree
from cornu.common.state import local, scoped
from cornu.common.types import Nest
from cornu.core.call_stack import outside_traces
from cornu.core.conversion import static_shape
from cornu.engines import registry
from cornu.export.signatures import example_shape


@contextlib.contextmanager
def _with_attribute(layer: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(layer).get(name)
    vars(layer)[name] = value
    try:
        yield
    finally:
        vars(layer)[name] = before
        if before is None:
            del vars(layer)[name]


def _call_imported(
    wrapper: Any, made: dict[str, Any], /, *args: Any, training: bool | None = None, **kwargs: Any
) -> Nest:
    """Call a wrapped torch module by way of `from_torch`. `made` keeps what that has given."""
    from_torch = importlib.import_module("cornu.importing.api").from_torch
    leaves, spec = tree.flatten_with_spec((args, kwargs))
    tensors = {at: x for at, x in enumerate(leaves) if type(x) in local.engine.types}
    forms = {
        at: (example_shape(static_shape(x)), local.engine.dtype(x)) for at, x in tensors.items()
    }
    engine = registry.load("torch")
    with scoped(engine=engine, frame=None, exporting=False), outside_traces():
        for at, (shape, dtype) in forms.items():
            leaves[at] = engine.full(shape, 0, dtype)
        key = repr([forms.get(at, x) for at, x in enumerate(leaves)])
        if (model := made.get(key)) is None:
            model = made[key] = from_torch(wrapper._module_with_weights(), *spec.unflatten(leaves))
    inputs = list(tensors.values())
    return model(inputs if inputs[1:] else inputs[0], training=False)


@contextlib.contextmanager
def substituted(model: Any, lacking: Collection[str], has_torch: bool) -> Iterator[None]:
    """Have layers compute in float32 and not a `lacking` dtype, and import wrapped modules."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(model._runners.lock)  # no step may be traced meanwhile
        for layer in model._all_layers():
            if layer.compute_dtype in lacking:
                vars(policy := copy.copy(layer._dtype_policy))["compute_dtype"] = "float32"
                stack.enter_context(_with_attribute(layer, "_dtype_policy", policy))
            if hasattr(type(layer), "_module_with_weights") and not has_torch:
                call = functools.partial(_call_imported, layer, {})
                stack.enter_context(_with_attribute(layer, "call", call))
        yield
