"""What the layers that wrap an engine's own code have in common."""

from __future__ import annotations

from cornu.common.state import local
from cornu.layers.base.layer import Layer
from cornu.layers.base.native_code import wrong_engine


def require_engine(layer: Layer, name: str) -> None:
    """Go on only if the tensors at hand are that engine's."""
    if local.engine.concrete.name != name:
        raise wrong_engine(layer, name)
    # Shape inference then tries again, with the engine's own tensors.
    if local.engine.concrete is not local.engine:
        raise TypeError(f"Layer '{layer.name}' needs {name} tensors.")
