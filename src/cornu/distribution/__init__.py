"""Train on several devices and machines.

Call `set_distribution` before you make a model. `DataParallel` gives each device a copy of the
model and a part of each batch. `FullyShardedDataParallel` and `ModelParallel` also shard the
weights, for a model that is too large for one device. Either way, `fit`, `evaluate` and `predict`
give what one device would give for the same batches, and `batch_size` is the size of the global
batch.

The work is done by the backend's own runtime: `jax.sharding`, `torch.distributed` or
`tf.distribute`. NumPy and OpenVINO have one device, on which the same program still runs.
"""

from cornu.distribution.cluster import get_device_count, initialize, list_devices
from cornu.distribution.fully_sharded import FullyShardedDataParallel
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
    "FullyShardedDataParallel",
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
