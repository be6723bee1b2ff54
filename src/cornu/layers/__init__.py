"""Layers: the building blocks of models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cornu import serialization
from cornu.common.lazy import lazy_members
from cornu.layers.activation import ELU, Activation, LeakyReLU, PReLU, ReLU, Softmax
from cornu.layers.attention.dot_product import AdditiveAttention, Attention
from cornu.layers.attention.multi_head import GroupedQueryAttention, MultiHeadAttention
from cornu.layers.attention.positions import PositionEmbedding, RotaryEmbedding
from cornu.layers.base.generation_cache import GenerationCache
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.convolution.conv import Conv1D, Conv2D, Conv3D
from cornu.layers.convolution.conv_transpose import (
    Conv1DTranspose,
    Conv2DTranspose,
    Conv3DTranspose,
)
from cornu.layers.convolution.depthwise import (
    DepthwiseConv1D,
    DepthwiseConv2D,
    SeparableConv1D,
    SeparableConv2D,
)
from cornu.layers.core.dense import Dense, EinsumDense
from cornu.layers.core.embedding import Embedding, ReversibleEmbedding
from cornu.layers.core.inputs import Input, InputLayer
from cornu.layers.core.lambda_layer import Identity, Lambda
from cornu.layers.core.masking import Masking
from cornu.layers.core.ternary import TernaryDense
from cornu.layers.core.wrappers import SpectralNormalization, TimeDistributed, Wrapper
from cornu.layers.merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    dot,
    maximum,
    minimum,
    multiply,
    subtract,
)
from cornu.layers.normalization.batch_norm import BatchNormalization
from cornu.layers.normalization.layer_norm import (
    GroupNormalization,
    LayerNormalization,
    RMSNormalization,
    UnitNormalization,
)
from cornu.layers.pooling.adaptive import (
    AdaptiveAveragePooling1D,
    AdaptiveAveragePooling2D,
    AdaptiveAveragePooling3D,
    AdaptiveMaxPooling1D,
    AdaptiveMaxPooling2D,
    AdaptiveMaxPooling3D,
)
from cornu.layers.pooling.global_pooling import (
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalAveragePooling3D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    GlobalMaxPooling3D,
)
from cornu.layers.pooling.windowed import (
    AveragePooling1D,
    AveragePooling2D,
    AveragePooling3D,
    MaxPooling1D,
    MaxPooling2D,
    MaxPooling3D,
)
from cornu.layers.regularization import (
    ActivityRegularization,
    AlphaDropout,
    Dropout,
    GaussianDropout,
    GaussianNoise,
    SpatialDropout1D,
    SpatialDropout2D,
    SpatialDropout3D,
)
from cornu.layers.reshaping.reshape import Flatten, Permute, RepeatVector, Reshape
from cornu.layers.reshaping.spatial import (
    Cropping1D,
    Cropping2D,
    Cropping3D,
    UpSampling1D,
    UpSampling2D,
    UpSampling3D,
    ZeroPadding1D,
    ZeroPadding2D,
    ZeroPadding3D,
)
from cornu.layers.rnn.base_rnn import RNN
from cornu.layers.rnn.bidirectional import Bidirectional
from cornu.layers.rnn.cells import StackedRNNCells
from cornu.layers.rnn.conv_lstm import ConvLSTM1D, ConvLSTM2D, ConvLSTM3D
from cornu.layers.rnn.gru import GRU, GRUCell, SimpleRNN, SimpleRNNCell
from cornu.layers.rnn.lstm import LSTM, LSTMCell
from cornu.serialization.lookup import Lookup

MaxPool1D = MaxPooling1D
MaxPool2D = MaxPooling2D
AvgPool1D = AveragePooling1D
AvgPool2D = AveragePooling2D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
MaxPool3D = MaxPooling3D
AvgPool3D = AveragePooling3D
GlobalMaxPool3D = GlobalMaxPooling3D
GlobalAvgPool3D = GlobalAveragePooling3D
GroupQueryAttention = GroupedQueryAttention
Convolution1D = Conv1D
Convolution2D = Conv2D
Convolution3D = Conv3D
Convolution1DTranspose = Conv1DTranspose
Convolution2DTranspose = Conv2DTranspose
Convolution3DTranspose = Conv3DTranspose
SeparableConvolution1D = SeparableConv1D
SeparableConvolution2D = SeparableConv2D
_lookup = Lookup("layers", Layer)


def serialize(layer: Any) -> Any:
    """Describe a layer's class and arguments, without its weights, in JSON's types.

    Args:
        layer: The layer or model.

    Returns:
        A dict from which `deserialize` makes a new layer.

    Example:
        >>> config = cornu.layers.serialize(cornu.layers.Dense(4))
        >>> config["class_name"], config["config"]["units"]
        ('Dense', 4)
    """
    return serialization.serialize(layer)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a new layer, with fresh weights, from the result of `serialize`.

    Args:
        config: The layer's description.
        custom_objects: Your own classes and functions that it names, by name. Registered ones need
            not be listed.

    Example:
        >>> cornu.layers.deserialize(cornu.layers.serialize(cornu.layers.Dense(4))).units
        4
    """
    return _lookup.deserialize(config, custom_objects)


# Loaded on first use, as they need the data pipeline, which is slow to import.
_PREPROCESSING = {
    "audio": "MelSpectrogram STFTSpectrogram",
    "base": "Pipeline",
    "discretization": "Discretization",
    "encoding": "CategoryEncoding",
    "hashing": "HashedCrossing Hashing",
    "images.colors": "RandomBrightness RandomColorDegeneration RandomColorJitter "
    "RandomContrast RandomGrayscale RandomHue RandomSaturation",
    "images.filters": "RandomGaussianBlur RandomSharpness",
    "images.tones": "RandomInvert RandomPosterization Solarization",
    "images.geometry": "RandomElasticTransform RandomFlip RandomPerspective RandomRotation "
    "RandomShear RandomTranslation RandomZoom",
    "images.histograms": "AutoContrast ContrastLimitedAdaptiveHistogramEqualization Equalization",
    "images.mixing": "CutMix MixUp Mosaic RandomErasing",
    "images.auto_augment": "AugMix RandAugment",
    "images.sizing": "CenterCrop MaxNumBoundingBoxes RandomCrop Resizing",
    "lookup": "IntegerLookup StringLookup",
    "numeric": "Normalization Rescaling",
    "text": "TextVectorization",
}

if TYPE_CHECKING:
    # These import an engine, so they are left out of `__all__`.
    from cornu.interop import FlaxLayer, JaxLayer, TFSMLayer, TorchModuleWrapper  # noqa: F401
    from cornu.layers.preprocessing.audio import MelSpectrogram, STFTSpectrogram
    from cornu.layers.preprocessing.base import Pipeline
    from cornu.layers.preprocessing.discretization import Discretization
    from cornu.layers.preprocessing.encoding import CategoryEncoding
    from cornu.layers.preprocessing.hashing import HashedCrossing, Hashing
    from cornu.layers.preprocessing.images.auto_augment import AugMix, RandAugment
    from cornu.layers.preprocessing.images.colors import (
        RandomBrightness,
        RandomColorDegeneration,
        RandomColorJitter,
        RandomContrast,
        RandomGrayscale,
        RandomHue,
        RandomSaturation,
    )
    from cornu.layers.preprocessing.images.filters import RandomGaussianBlur, RandomSharpness
    from cornu.layers.preprocessing.images.geometry import (
        RandomElasticTransform,
        RandomFlip,
        RandomPerspective,
        RandomRotation,
        RandomShear,
        RandomTranslation,
        RandomZoom,
    )
    from cornu.layers.preprocessing.images.histograms import (
        AutoContrast,
        ContrastLimitedAdaptiveHistogramEqualization,
        Equalization,
    )
    from cornu.layers.preprocessing.images.mixing import CutMix, MixUp, Mosaic, RandomErasing
    from cornu.layers.preprocessing.images.sizing import (
        CenterCrop,
        MaxNumBoundingBoxes,
        RandomCrop,
        Resizing,
    )
    from cornu.layers.preprocessing.images.tones import (
        RandomInvert,
        RandomPosterization,
        Solarization,
    )
    from cornu.layers.preprocessing.lookup import IntegerLookup, StringLookup
    from cornu.layers.preprocessing.numeric import Normalization, Rescaling
    from cornu.layers.preprocessing.text import TextVectorization
else:
    __getattr__ = lazy_members(
        __name__,
        {f"{__name__}.preprocessing.{home}": names for home, names in _PREPROCESSING.items()}
        | {"cornu.interop": "FlaxLayer JaxLayer TFSMLayer TorchModuleWrapper"},
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "RNN",
    "Activation",
    "ActivityRegularization",
    "AdaptiveAveragePooling1D",
    "AdaptiveAveragePooling2D",
    "AdaptiveAveragePooling3D",
    "AdaptiveMaxPooling1D",
    "AdaptiveMaxPooling2D",
    "AdaptiveMaxPooling3D",
    "Add",
    "AdditiveAttention",
    "AlphaDropout",
    "Attention",
    "AugMix",
    "AutoContrast",
    "Average",
    "AveragePooling1D",
    "AveragePooling2D",
    "AveragePooling3D",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNormalization",
    "Bidirectional",
    "CategoryEncoding",
    "CenterCrop",
    "Concatenate",
    "ContrastLimitedAdaptiveHistogramEqualization",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "ConvLSTM1D",
    "ConvLSTM2D",
    "ConvLSTM3D",
    "Convolution1D",
    "Convolution1DTranspose",
    "Convolution2D",
    "Convolution2DTranspose",
    "Convolution3D",
    "Convolution3DTranspose",
    "Cropping1D",
    "Cropping2D",
    "Cropping3D",
    "CutMix",
    "Dense",
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    "Discretization",
    "Dot",
    "Dropout",
    "EinsumDense",
    "Embedding",
    "Equalization",
    "Flatten",
    "GRUCell",
    "GaussianDropout",
    "GaussianNoise",
    "GenerationCache",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalAveragePooling3D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "GlobalMaxPooling3D",
    "GroupNormalization",
    "GroupQueryAttention",
    "GroupedQueryAttention",
    "HashedCrossing",
    "Hashing",
    "Identity",
    "Input",
    "InputLayer",
    "InputSpec",
    "IntegerLookup",
    "LSTMCell",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Masking",
    "MaxNumBoundingBoxes",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxPooling1D",
    "MaxPooling2D",
    "MaxPooling3D",
    "Maximum",
    "MelSpectrogram",
    "Minimum",
    "MixUp",
    "Mosaic",
    "MultiHeadAttention",
    "Multiply",
    "Normalization",
    "PReLU",
    "Permute",
    "Pipeline",
    "PositionEmbedding",
    "RMSNormalization",
    "RandAugment",
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomElasticTransform",
    "RandomErasing",
    "RandomFlip",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomHue",
    "RandomInvert",
    "RandomPerspective",
    "RandomPosterization",
    "RandomRotation",
    "RandomSaturation",
    "RandomSharpness",
    "RandomShear",
    "RandomTranslation",
    "RandomZoom",
    "ReLU",
    "RepeatVector",
    "Rescaling",
    "Reshape",
    "Resizing",
    "ReversibleEmbedding",
    "RotaryEmbedding",
    "STFTSpectrogram",
    "SeparableConv1D",
    "SeparableConv2D",
    "SeparableConvolution1D",
    "SeparableConvolution2D",
    "SimpleRNN",
    "SimpleRNNCell",
    "Softmax",
    "Solarization",
    "SpatialDropout1D",
    "SpatialDropout2D",
    "SpatialDropout3D",
    "SpectralNormalization",
    "StackedRNNCells",
    "StringLookup",
    "Subtract",
    "TernaryDense",
    "TextVectorization",
    "TimeDistributed",
    "UnitNormalization",
    "UpSampling1D",
    "UpSampling2D",
    "UpSampling3D",
    "Wrapper",
    "ZeroPadding1D",
    "ZeroPadding2D",
    "ZeroPadding3D",
    "add",
    "average",
    "concatenate",
    "deserialize",
    "dot",
    "maximum",
    "minimum",
    "multiply",
    "serialize",
    "subtract",
]
