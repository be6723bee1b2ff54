"""Operations on tensors, with the same meaning on every backend.

An op takes tensors of any backend, variables, NumPy arrays, lists and numbers, and returns tensors
of the active backend. It never changes its arguments. Given the symbolic tensors that come from
`cornu.Input`, it becomes a node of the model instead.

Dtypes are promoted by JAX's rules on every backend. A Python number takes the dtype of the tensor
that it meets, and a result has 64 bits only if an operand does. Fractional results of integers have
the dtype `config.floatx()`, and indices and counts are int32. Arithmetic, sums, products, linear
algebra and the ops that only move values also take complex numbers.

Shapes, axes or options that do not fit raise a `ValueError`, and a dtype that an op does not take
raises a `TypeError`.
"""

# ruff: noqa: I001
# fmt: off
from cornu.ops import numpy  # first, as the others are written in its ops
from cornu.ops import linalg, nn
from cornu.ops import image, sparse_rules  # noqa: F401 - the rules register themselves
from cornu.ops.numpy.manipulation import unstack
from cornu.ops.slicing import slice, slice_update
from cornu.ops.numpy.complex_numbers import view_as_complex, view_as_real
from cornu.ops.control_flow import cond, fori_loop, scan, switch, while_loop
from cornu.ops.numpy.elementwise import erf, erfinv, rsqrt
from cornu.ops.numpy.floating_point import saturate_cast
from cornu.ops.fourier import extract_sequences, fft, fft2, ifft2, irfft, istft, rfft, stft
from cornu.ops.linalg import (
    cholesky, cholesky_inverse, det, eig, eigh, inv, jvp, lstsq, lu_factor, matrix_power,
    matrix_rank, norm, pinv, qr, solve, solve_triangular, svd,
)
from cornu.ops.linalg.decompositions import logdet
from cornu.ops.mapping import associative_scan, map, vectorized_map
from cornu.ops.nn import (
    adaptive_average_pool, adaptive_max_pool, average_pool, batch_normalization,
    binary_crossentropy, categorical_crossentropy, celu, conv, conv_transpose, ctc_decode, ctc_loss,
    depth_to_space, depthwise_conv, dot_product_attention, elu, fold, gelu, glu, hard_shrink,
    hard_sigmoid, hard_silu, hard_swish, hard_tanh, layer_normalization, leaky_relu,
    linear_cross_entropy, log_sigmoid, log_softmax, max_pool, moments, multi_hot, normalize,
    one_hot, polar, psnr, relu, relu6, rms_normalization, selu, separable_conv, sigmoid, silu,
    soft_shrink, softmax, softplus, softsign, space_to_depth, sparse_categorical_crossentropy,
    sparse_plus, sparse_sigmoid, sparsemax, squareplus, swish, tanh_shrink, threshold, unfold,
)
from cornu.ops.numpy import (
    abs, absolute, add, all, allclose, amax, amin, angle, any, append, arange, arccos, arccosh,
    arcsin, arcsinh, arctan, arctan2, arctanh, argmax, argmin, argpartition, argsort, array,
    array_split, average, bartlett, bincount, bitwise_and, bitwise_invert, bitwise_left_shift,
    bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, blackman, broadcast_to, cbrt, ceil,
    clip, column_stack, concatenate, conj, conjugate, copy, copysign, corrcoef, correlate, cos,
    cosh, count_nonzero, cov, cross, cumprod, cumsum, deg2rad, diag, diagflat, diagonal, diff,
    digitize, divide, divide_no_nan, dot, dsplit, dstack, einsum, empty, empty_like, equal, exp,
    exp2, expand_dims, expm1, eye, fabs, flip, fliplr, flipud, float_power, floor, floor_divide,
    fmax, fmin, fmod, full, full_like, gcd, geomspace, get_item, greater, greater_equal, hamming,
    hanning, heaviside, histogram, hsplit, hstack, hypot, i0, identity, imag, inner, isclose,
    isfinite, isin, isinf, isnan, isneginf, isposinf, isreal, kaiser, kron, lcm, ldexp, left_shift,
    less, less_equal, linspace, log, log10, log1p, log2, logaddexp, logaddexp2, logical_and,
    logical_not, logical_or, logical_xor, logspace, matmul, max, maximum, mean, median, meshgrid,
    min, minimum, mod, moveaxis, multiply, nan_to_num, nanargmax, nanargmin, nancumprod, nancumsum,
    nanmax, nanmean, nanmedian, nanmin, nanpercentile, nanprod, nanquantile, nanstd, nansum, nanvar,
    ndim, negative, nextafter, nonzero, not_equal, ones, ones_like, outer, pad, percentile, power,
    prod, ptp, quantile, rad2deg, ravel, real, reciprocal, repeat, reshape, right_shift, roll,
    rot90, round, searchsorted, select, sign, signbit, sin, sinc, sinh, size, slogdet, sort, split,
    sqrt, square, squeeze, stack, std, subtract, sum, swapaxes, take, take_along_axis, tan, tanh,
    tensordot, tile, trace, transpose, trapezoid, tri, tril, triu, true_divide, trunc, unique,
    unravel_index, vander, var, vdot, vectorize, view, vsplit, vstack, where, zeros, zeros_like,
)
from cornu.ops.einops import rearrange
from cornu.ops.numpy.matrix_products import cdist
from cornu.ops.numpy.reductions import logsumexp
from cornu.ops.segments import (
    scatter, scatter_update, segment_max, segment_min, segment_prod, segment_sum,
)
from cornu.ops.numpy.sorting import in_top_k, top_k
from cornu.ops.numpy.special import erfc, gammainc, lgamma
from cornu.ops.tensors import (
    cast, convert_to_numpy, convert_to_tensor, dtype, is_tensor, shape, stop_gradient,
)
from cornu.transforms import custom_gradient, grad

__all__ = [
    "abs", "absolute", "adaptive_average_pool", "adaptive_max_pool", "add", "all", "allclose",
    "amax", "amin", "angle", "any", "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition", "argsort", "array",
    "array_split", "associative_scan", "average", "average_pool", "bartlett", "batch_normalization",
    "binary_crossentropy", "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman", "broadcast_to",
    "cast", "categorical_crossentropy", "cbrt", "cdist", "ceil", "celu", "cholesky",
    "cholesky_inverse", "clip", "column_stack", "concatenate", "cond", "conj", "conjugate", "conv",
    "conv_transpose", "convert_to_numpy", "convert_to_tensor", "copy", "copysign", "corrcoef",
    "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "ctc_decode", "ctc_loss",
    "cumprod", "cumsum", "custom_gradient", "deg2rad", "depth_to_space", "depthwise_conv", "det",
    "diag", "diagflat", "diagonal", "diff", "digitize", "divide", "divide_no_nan", "dot",
    "dot_product_attention", "dsplit", "dstack", "dtype", "eig", "eigh", "einsum", "elu", "empty",
    "empty_like", "equal", "erf", "erfc", "erfinv", "exp", "exp2", "expand_dims", "expm1",
    "extract_sequences", "eye", "fabs", "fft", "fft2", "flip", "fliplr", "flipud", "float_power",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "fold", "fori_loop", "full", "full_like",
    "gammainc", "gcd", "gelu", "geomspace", "get_item", "glu", "grad", "greater", "greater_equal",
    "hamming", "hanning", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh",
    "heaviside", "histogram", "hsplit", "hstack", "hypot", "i0", "identity", "ifft2", "imag",
    "image", "in_top_k", "inner", "inv", "irfft", "is_tensor", "isclose", "isfinite", "isin",
    "isinf", "isnan", "isneginf", "isposinf", "isreal", "istft", "jvp", "kaiser", "kron",
    "layer_normalization", "lcm", "ldexp", "leaky_relu", "left_shift", "less", "less_equal",
    "lgamma", "linalg", "linear_cross_entropy", "linspace", "log", "log1p", "log2", "log10",
    "log_sigmoid", "log_softmax", "logaddexp", "logaddexp2", "logdet", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logspace", "logsumexp", "lstsq", "lu_factor", "map", "matmul",
    "matrix_power", "matrix_rank", "max", "max_pool", "maximum", "mean", "median", "meshgrid",
    "min", "minimum", "mod", "moments", "moveaxis", "multi_hot", "multiply", "nan_to_num",
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ndim", "negative",
    "nextafter", "nn", "nonzero", "norm", "normalize", "not_equal", "numpy", "one_hot", "ones",
    "ones_like", "outer", "pad", "percentile", "pinv", "polar", "power", "prod", "psnr", "ptp",
    "qr", "quantile", "rad2deg", "ravel", "real", "rearrange", "reciprocal", "relu", "relu6",
    "repeat", "reshape", "rfft", "right_shift", "rms_normalization", "roll", "rot90", "round",
    "rsqrt", "saturate_cast", "scan", "scatter", "scatter_update", "searchsorted", "segment_max",
    "segment_min", "segment_prod", "segment_sum", "select", "selu", "separable_conv", "shape",
    "sigmoid", "sign", "signbit", "silu", "sin", "sinc", "sinh", "size", "slice", "slice_update",
    "slogdet", "soft_shrink", "softmax", "softplus", "softsign", "solve", "solve_triangular",
    "sort", "space_to_depth", "sparse_categorical_crossentropy", "sparse_plus", "sparse_sigmoid",
    "sparsemax", "split", "sqrt", "square", "squareplus", "squeeze", "stack", "std", "stft",
    "stop_gradient", "subtract", "sum", "svd", "swapaxes", "swish", "switch", "take",
    "take_along_axis", "tan", "tanh", "tanh_shrink", "tensordot", "threshold", "tile", "top_k",
    "trace", "transpose", "trapezoid", "tri", "tril", "triu", "true_divide", "trunc", "unfold",
    "unique", "unravel_index", "unstack", "vander", "var", "vdot", "vectorize", "vectorized_map",
    "view", "view_as_complex", "view_as_real", "vsplit", "vstack", "where", "while_loop", "zeros",
    "zeros_like",
]
