"""Utilities."""

from cornu import tree
from cornu.backend import clear_session, is_keras_tensor
from cornu.callbacks.progress import Progbar
from cornu.data.batches import pack_x_y_sample_weight, unpack_x_y_sample_weight
from cornu.data.py_dataset import PyDataset
from cornu.random.seeds import set_random_seed
from cornu.serialization.custom import (
    CustomObjectScope,
    get_custom_objects,
    register_keras_serializable,
)

__all__ = [
    "CustomObjectScope",
    "Progbar",
    "PyDataset",
    "Sequence",
    "clear_session",
    "custom_object_scope",
    "get_custom_objects",
    "is_keras_tensor",
    "pack_x_y_sample_weight",
    "register_keras_serializable",
    "set_random_seed",
    "tree",
    "unpack_x_y_sample_weight",
]

custom_object_scope = CustomObjectScope
Sequence = PyDataset
