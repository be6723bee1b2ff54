"""The way from layers to `cornu.interop`, whose adapters are layers too and import an engine."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.engines import registry


def adapter(engine: str) -> Any:
    """Load the module that converts between layers and this engine's own modules."""
    return importlib.import_module(f"cornu.interop.{engine}")


def as_layer(value: Any) -> Any:
    """Wrap `value` as a layer if it is a `torch.nn.Module`; else give None."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.nn.Module):
        return adapter("torch").TorchModuleWrapper.around(value)
    return None


def torch_parameters(variables: list[Variable]) -> Iterator[tuple[str, Tensor]]:
    """Yield the path and the torch `Parameter` of each variable."""
    torch = registry.load("torch")
    return ((variable.path, variable._hand_out(torch)) for variable in variables)
