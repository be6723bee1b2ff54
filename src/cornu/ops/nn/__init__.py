"""The ops that neural networks are made of."""

# ruff: noqa: I001
# fmt: off
from cornu.ops.nn.activations import (
    celu, elu, gelu, glu, hard_shrink, hard_sigmoid, hard_silu, hard_tanh, leaky_relu, log_sigmoid,
    log_softmax, relu, relu6, selu, sigmoid, silu, soft_shrink, softmax, softplus, softsign,
    sparse_plus, sparse_sigmoid, sparsemax, squareplus, tanh_shrink, threshold,
)
from cornu.ops.nn.attention import dot_product_attention
from cornu.ops.numpy.complex_numbers import polar
from cornu.ops.nn.ctc import ctc_decode, ctc_loss
from cornu.ops.nn.crossentropy import (
    binary_crossentropy, categorical_crossentropy, sparse_categorical_crossentropy,
)
from cornu.ops.numpy.indexing import multi_hot, one_hot
from cornu.ops.nn.linear_crossentropy import linear_cross_entropy
from cornu.ops.nn.normalization import (
    batch_normalization, layer_normalization, moments, normalize, psnr, rms_normalization,
)
from cornu.ops.nn.patches import depth_to_space, fold, space_to_depth, unfold
from cornu.ops.nn.convolution import conv, conv_transpose, depthwise_conv, separable_conv
from cornu.ops.nn.pooling import adaptive_average_pool, adaptive_max_pool, average_pool, max_pool

hard_swish = hard_silu
swish = silu

__all__ = [
    "adaptive_average_pool", "adaptive_max_pool", "average_pool", "batch_normalization",
    "binary_crossentropy", "categorical_crossentropy", "celu", "conv", "conv_transpose",
    "ctc_decode", "ctc_loss", "depth_to_space", "depthwise_conv", "dot_product_attention", "elu",
    "fold", "gelu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh",
    "layer_normalization", "leaky_relu", "linear_cross_entropy", "log_sigmoid", "log_softmax",
    "max_pool", "moments", "multi_hot", "normalize", "one_hot", "polar", "psnr", "relu", "relu6",
    "rms_normalization", "selu", "separable_conv", "sigmoid", "silu", "soft_shrink", "softmax",
    "softplus", "softsign", "space_to_depth", "sparse_categorical_crossentropy", "sparse_plus",
    "sparse_sigmoid", "sparsemax", "squareplus", "swish", "tanh_shrink", "threshold", "unfold",
]
