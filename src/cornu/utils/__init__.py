"""Utilities."""

from cornu import tree
from cornu.backend import clear_session, is_keras_tensor
from cornu.callbacks.progress import Progbar
from cornu.common.console import (
    disable_interactive_logging,
    enable_interactive_logging,
    is_interactive_logging_enabled,
)
from cornu.common.dtypes import standardize_dtype
from cornu.core.graph import get_source_inputs
from cornu.data.batches import pack_x_y_sample_weight, unpack_x_y_sample_weight
from cornu.data.dataset import Dataset
from cornu.data.encoding import normalize, pad_sequences, to_categorical
from cornu.data.image_io import array_to_img, img_to_array, load_img, save_img
from cornu.data.loaders import (
    audio_dataset_from_directory,
    image_dataset_from_directory,
    text_dataset_from_directory,
)
from cornu.data.py_dataset import PyDataset
from cornu.data.splitting import split_dataset
from cornu.data.timeseries import timeseries_dataset_from_array
from cornu.datasets.downloads import get_file
from cornu.layers.preprocessing.feature_space import FeatureSpace
from cornu.models.diagram import model_to_dot, plot_model
from cornu.random.seeds import set_random_seed
from cornu.saving import deserialize_keras_object, serialize_keras_object
from cornu.serialization.custom import (
    CustomObjectScope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)
from cornu.utils import bounding_boxes, legacy
from cornu.utils.options import Config

__all__ = [
    "Config",
    "CustomObjectScope",
    "Dataset",
    "FeatureSpace",
    "Progbar",
    "PyDataset",
    "Sequence",
    "array_to_img",
    "audio_dataset_from_directory",
    "bounding_boxes",
    "clear_session",
    "custom_object_scope",
    "deserialize_keras_object",
    "disable_interactive_logging",
    "enable_interactive_logging",
    "get_custom_objects",
    "get_file",
    "get_registered_name",
    "get_registered_object",
    "get_source_inputs",
    "image_dataset_from_directory",
    "img_to_array",
    "is_interactive_logging_enabled",
    "is_keras_tensor",
    "legacy",
    "load_img",
    "model_to_dot",
    "normalize",
    "pack_x_y_sample_weight",
    "pad_sequences",
    "plot_model",
    "register_keras_serializable",
    "save_img",
    "serialize_keras_object",
    "set_random_seed",
    "split_dataset",
    "standardize_dtype",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
    "to_categorical",
    "tree",
    "unpack_x_y_sample_weight",
]

custom_object_scope = CustomObjectScope
Sequence = PyDataset
