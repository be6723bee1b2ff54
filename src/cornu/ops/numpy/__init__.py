"""The ops that follow NumPy's functions."""

# ruff: noqa: I001
# fmt: off
from cornu.ops.numpy.manipulation import (
    broadcast_to, concatenate, expand_dims, flip, moveaxis, reshape, split, squeeze, stack,
    swapaxes, tile, transpose,
)
from cornu.ops.numpy.complex_numbers import angle, conj, imag, isreal, real
from cornu.ops.numpy.elementwise import (
    absolute, add, ceil, clip, cos, divide, divide_no_nan, equal, exp, expm1, fabs, float_power,
    floor, floor_divide, fmax, fmin, fmod, greater, greater_equal, heaviside, isfinite, isinf,
    isnan, less, less_equal, log, log1p, logical_and, logical_not, logical_or, logical_xor, maximum,
    minimum, mod, multiply, negative, not_equal, power, reciprocal, select, sign, sin, sqrt, square,
    subtract, tanh, where,
)
from cornu.ops.numpy.floating_point import (
    allclose, copysign, isclose, isneginf, isposinf, ldexp, nan_to_num, nextafter, round, signbit,
    trunc, view,
)
from cornu.ops.numpy.indexing import get_item, take, take_along_axis, unravel_index
from cornu.ops.numpy.integers import (
    bitwise_and, bitwise_invert, bitwise_or, bitwise_xor, gcd, lcm, left_shift, right_shift,
)
from cornu.ops.numpy.stacking import (
    append, array_split, column_stack, dsplit, dstack, fliplr, flipud, hsplit, hstack, meshgrid,
    ravel, repeat, roll, rot90, vsplit, vstack,
)
from cornu.ops.linalg.decompositions import slogdet
from cornu.ops.mapping import vectorize
from cornu.ops.numpy.padding import pad
from cornu.ops.numpy.matrix_products import (
    cross, dot, einsum, inner, kron, matmul, outer, tensordot, vdot,
)
from cornu.ops.numpy.ranges import (
    bartlett, blackman, geomspace, hamming, hanning, kaiser, linspace, logspace,
)
from cornu.ops.numpy.reductions import (
    all, any, argmax, argmin, count_nonzero, cumprod, cumsum, max, mean, min, prod, ptp, std, sum,
    var,
)
from cornu.ops.segments import bincount
from cornu.ops.numpy.differences import correlate, diff, trapezoid, vander
from cornu.ops.numpy.nan_reductions import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd, nansum,
    nanvar,
)
from cornu.ops.numpy.sorting import (
    argpartition, argsort, digitize, isin, nonzero, searchsorted, sort, unique,
)
from cornu.ops.numpy.special import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cbrt, cosh, deg2rad, exp2, hypot,
    i0, log10, log2, logaddexp, logaddexp2, rad2deg, sinc, sinh, tan,
)
from cornu.ops.numpy.statistics import (
    average, corrcoef, cov, histogram, median, nanmedian, nanpercentile, nanquantile, percentile,
    quantile,
)
from cornu.ops.tensors import (
    arange, array, copy, empty, empty_like, full, full_like, ndim, ones, ones_like, size, zeros,
    zeros_like,
)
from cornu.ops.numpy.diagonals import (
    diag, diagflat, diagonal, eye, identity, trace, tri, tril, triu,
)

abs = absolute
amax = max
amin = min
bitwise_left_shift = left_shift
bitwise_not = bitwise_invert
bitwise_right_shift = right_shift
conjugate = conj
true_divide = divide

__all__ = [
    "abs", "absolute", "add", "all", "allclose", "amax", "amin", "angle", "any", "append", "arange",
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin",
    "argpartition", "argsort", "array", "array_split", "average", "bartlett", "bincount",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "blackman", "broadcast_to", "cbrt", "ceil", "clip",
    "column_stack", "concatenate", "conj", "conjugate", "copy", "copysign", "corrcoef", "correlate",
    "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum", "deg2rad", "diag",
    "diagflat", "diagonal", "diff", "digitize", "divide", "divide_no_nan", "dot", "dsplit",
    "dstack", "einsum", "empty", "empty_like", "equal", "exp", "exp2", "expand_dims", "expm1",
    "eye", "fabs", "flip", "fliplr", "flipud", "float_power", "floor", "floor_divide", "fmax",
    "fmin", "fmod", "full", "full_like", "gcd", "geomspace", "get_item", "greater", "greater_equal",
    "hamming", "hanning", "heaviside", "histogram", "hsplit", "hstack", "hypot", "i0", "identity",
    "imag", "inner", "isclose", "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf",
    "isreal", "kaiser", "kron", "lcm", "ldexp", "left_shift", "less", "less_equal", "linspace",
    "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logspace", "matmul", "max", "maximum", "mean", "median",
    "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply", "nan_to_num", "nanargmax",
    "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ndim", "negative",
    "nextafter", "nonzero", "not_equal", "ones", "ones_like", "outer", "pad", "percentile", "power",
    "prod", "ptp", "quantile", "rad2deg", "ravel", "real", "reciprocal", "repeat", "reshape",
    "right_shift", "roll", "rot90", "round", "searchsorted", "select", "sign", "signbit", "sin",
    "sinc", "sinh", "size", "slogdet", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "trace", "transpose", "trapezoid", "tri", "tril", "triu", "true_divide", "trunc", "unique",
    "unravel_index", "vander", "var", "vdot", "vectorize", "view", "vsplit", "vstack", "where",
    "zeros", "zeros_like",
]
