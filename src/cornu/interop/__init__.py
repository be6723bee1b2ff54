"""Engines' own modules as layers, and layers as theirs. Each part imports its engine when used."""

from typing import TYPE_CHECKING

from cornu.common.lazy import lazy_members

if TYPE_CHECKING:
    from cornu.interop.jax import FlaxLayer, JaxLayer
    from cornu.interop.saved_model import TFSMLayer
    from cornu.interop.torch import TorchModuleWrapper
else:
    __getattr__ = lazy_members(
        __name__,
        {
            "cornu.interop.jax": "FlaxLayer JaxLayer",
            "cornu.interop.saved_model": "TFSMLayer",
            "cornu.interop.torch": "TorchModuleWrapper",
        },
    )

__all__ = ["FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper"]
