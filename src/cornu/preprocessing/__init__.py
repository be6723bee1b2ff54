"""Keras' older home for some of `cornu.utils`."""

from cornu.data.loaders import image_dataset_from_directory, text_dataset_from_directory
from cornu.data.timeseries import timeseries_dataset_from_array
from cornu.preprocessing import image, sequence

__all__ = [
    "image",
    "image_dataset_from_directory",
    "sequence",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
]
