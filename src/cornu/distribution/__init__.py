"""Training on several devices and machines, through each engine's own runtime."""

from cornu.distribution.cluster import get_device_count, initialize, list_devices
from cornu.distribution.layouts import DeviceMesh, LayoutMap, TensorLayout, distribute_tensor
from cornu.distribution.strategies import (
    DataParallel,
    ModelParallel,
    distribution,
    set_distribution,
)

__all__ = [
    "DataParallel",
    "DeviceMesh",
    "LayoutMap",
    "ModelParallel",
    "TensorLayout",
    "distribute_tensor",
    "distribution",
    "get_device_count",
    "initialize",
    "list_devices",
    "set_distribution",
]
