"""Notices when a user's layer holds code or tensors of an engine that is not the active one."""

from __future__ import annotations

import contextlib
import traceback
import types
from typing import Any

from cornu import tree
from cornu.common.errors import BackendError
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.call_stack import outside_traces
from cornu.core.conversion import is_array, to_tensor
from cornu.engines import registry

_ENGINE_OF = {
    "jax": "jax",
    "jaxlib": "jax",
    "flax": "jax",
    "torch": "torch",
    "tensorflow": "tensorflow",
}


def wrong_engine(layer: Any, needed: str) -> BackendError:
    """Build the error for a layer that runs only on another backend."""
    error = BackendError(
        f"Layer '{layer.name}' ({type(layer).__name__}) holds native {needed} code, but the "
        f"backend is {registry.active_name()}. Call cornu.set_backend('{needed}'), or write the "
        "layer with `cornu.ops`."
    )
    vars(error)["needed"] = needed
    return error


def check_outputs(layer: Any, outputs: Nest) -> None:
    """Refuse another engine's results: gradients and compilation would not pass through them."""
    engine = local.engine
    for y in tree.flatten(outputs):
        source = None if type(y) in engine.types else registry.owner(y)
        if source is not None and source is not engine.concrete:
            raise wrong_engine(layer, source.name)


def engine_behind(error: Exception) -> str | None:
    """Name the inactive engine whose function the user's code was calling when `error` arose."""
    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    suspects = list(packages)
    for (frame, line), package in zip(frames, packages, strict=True):
        if package != "cornu":
            suspects += _packages_used_at(frame, line)  # functions written in C leave no frame
    engines = (_ENGINE_OF.get(package) for package in suspects)
    return next((name for name in engines if name not in (None, registry.active_name())), None)


def _packages_used_at(frame: types.FrameType, line: int) -> list[str]:
    import dis

    packages = []
    for step in dis.get_instructions(frame.f_code):
        if step.opname.startswith("LOAD_") and step.positions and step.positions.lineno == line:
            name = (
                step.argval if isinstance(step.argval, str) and "CONST" not in step.opname else ""
            )
            value = frame.f_locals.get(name, frame.f_globals.get(name))
            home = (
                value.__name__
                if isinstance(value, types.ModuleType)
                else getattr(value, "__module__", "")
            )
            if isinstance(value, types.ModuleType) or (
                callable(value) and not hasattr(value, "shape")
            ):
                packages.append(str(home).partition(".")[0])
    return packages


def move_constants(layer: Any) -> None:
    """Bring the tensors that a layer keeps in its attributes over to the active engine."""
    engine = local.engine
    # On NumPy a tensor looks like any other array of the user's, which has to stay an array.
    moved = vars(layer).setdefault("_moved_constants", set())
    for name, value in list(vars(layer).items()):
        if registry.owner(value) not in (None, engine) or (name in moved and is_array(value)):
            moved.add(name)
            # A tracer left over from an earlier call has no values, and is of no use anyway.
            with (
                outside_traces(),
                contextlib.suppress(TypeError, RuntimeError, NotImplementedError),
            ):
                vars(layer)[name] = to_tensor(value)
    vars(layer)["_engine_name"] = engine.name
