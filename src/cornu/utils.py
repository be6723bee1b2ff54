"""Utilities."""

from cornu import tree
from cornu.backend import clear_session, is_keras_tensor
from cornu.callbacks.progress import Progbar
from cornu.data.batches import pack_x_y_sample_weight, unpack_x_y_sample_weight
from cornu.data.encoding import normalize, pad_sequences, to_categorical
from cornu.data.py_dataset import PyDataset
from cornu.datasets.downloads import get_file
from cornu.random.seeds import set_random_seed
from cornu.saving import deserialize_keras_object, serialize_keras_object
from cornu.serialization.custom import (
    CustomObjectScope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)

__all__ = [
    "CustomObjectScope",
    "Progbar",
    "PyDataset",
    "Sequence",
    "clear_session",
    "custom_object_scope",
    "deserialize_keras_object",
    "get_custom_objects",
    "get_file",
    "get_registered_name",
    "get_registered_object",
    "is_keras_tensor",
    "normalize",
    "pack_x_y_sample_weight",
    "pad_sequences",
    "register_keras_serializable",
    "serialize_keras_object",
    "set_random_seed",
    "to_categorical",
    "tree",
    "unpack_x_y_sample_weight",
]

custom_object_scope = CustomObjectScope
Sequence = PyDataset
