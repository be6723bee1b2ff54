"""Layers: the building blocks of models."""

from typing import TYPE_CHECKING, Any

from cornu import serialization
from cornu.layers.activation import Activation
from cornu.layers.attention import MultiHeadAttention
from cornu.layers.base import Layer
from cornu.layers.convolution import Conv2D
from cornu.layers.dense import Dense, EinsumDense
from cornu.layers.embedding import Embedding
from cornu.layers.input_spec import InputSpec
from cornu.layers.inputs import Input, InputLayer
from cornu.layers.lstm import LSTM, LSTMCell
from cornu.layers.merging import Add, Concatenate, add, concatenate
from cornu.layers.normalization import BatchNormalization, LayerNormalization
from cornu.layers.pooling import (
    AveragePooling1D,
    AveragePooling2D,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    MaxPooling1D,
    MaxPooling2D,
)
from cornu.layers.recurrent import RNN
from cornu.layers.regularization import Dropout
from cornu.layers.reshaping import Flatten, Reshape
from cornu.lazy import lazy_members
from cornu.serialization.lookup import Lookup

MaxPool1D = MaxPooling1D
MaxPool2D = MaxPooling2D
AvgPool1D = AveragePooling1D
AvgPool2D = AveragePooling2D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
Convolution2D = Conv2D
deserialize = Lookup("layers", Layer).deserialize


def serialize(layer: Any) -> Any:
    """Describe the layer in JSON's types."""
    return serialization.serialize(layer)


# These import an engine, so they are loaded on first use and left out of `__all__`.
if TYPE_CHECKING:
    from cornu.interop import FlaxLayer, JaxLayer, TorchModuleWrapper  # noqa: F401
else:
    __getattr__ = lazy_members(__name__, {"cornu.interop": "FlaxLayer JaxLayer TorchModuleWrapper"})

__all__ = [
    "LSTM",
    "RNN",
    "Activation",
    "Add",
    "AveragePooling1D",
    "AveragePooling2D",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNormalization",
    "Concatenate",
    "Conv2D",
    "Convolution2D",
    "Dense",
    "Dropout",
    "EinsumDense",
    "Embedding",
    "Flatten",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "Input",
    "InputLayer",
    "InputSpec",
    "LSTMCell",
    "Layer",
    "LayerNormalization",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPooling1D",
    "MaxPooling2D",
    "MultiHeadAttention",
    "Reshape",
    "add",
    "concatenate",
    "deserialize",
    "serialize",
]
