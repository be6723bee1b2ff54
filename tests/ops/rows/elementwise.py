import numpy as np
from scipy import special

from tests.helpers import floats, integers
from tests.ops.contract import (
    EMPTY,
    EXTREMES,
    INTS,
    KERAS,
    MASK,
    OTHER_MASK,
    POSITIVE,
    SCALAR,
    VECTOR,
    X,
    Y,
    call,
    rows,
)

DIVISORS = integers(5, 3, 4, low=1, high=5) * np.where(MASK, 1, -1).astype("int32")
BYTES = integers(5, 3, 4, high=256).astype("uint8")
UNARY = call(X), call(EXTREMES), call(INTS).but(dtype="float32")

for name in ("cos", "sin", "tanh", "exp", "expm1", "floor", "ceil"):
    rows(name, getattr(np, name), *UNARY)
for name in ("log", "log1p", "sqrt"):
    rows(name, getattr(np, name), call(POSITIVE), call(EXTREMES))
rows("rsqrt", lambda x: 1 / np.sqrt(x), call(POSITIVE), call(EXTREMES))
rows("erf", special.erf, *UNARY)
rows("erfinv", special.erfinv, call(floats(5, 3, 4, low=-0.9, high=0.9)), call(EXTREMES))
rows("exp", np.exp, call(SCALAR), call(EMPTY), call(0.5))
rows("exp", lambda x: np.exp(x * 1.0), call(MASK))
for name in ("absolute", "negative", "sign", "square"):
    rows(name, getattr(np, name), call(X), call(EXTREMES), call(INTS), call(BYTES))
rows("abs", np.abs, call(X), call(MASK))
for name in ("isnan", "isinf", "isfinite"):
    rows(name, getattr(np, name), call(EXTREMES), call(INTS))

BINARY = call(X, VECTOR), call(INTS, DIVISORS), call(2, X), call(INTS, 2.5)
for name in ("add", "subtract", "multiply", "floor_divide", "mod", "maximum", "minimum"):
    rows(name, getattr(np, name), *BINARY)
for name in ("add", "multiply", "maximum", "minimum"):
    rows(name, getattr(np, name), call(MASK, OTHER_MASK), call(EXTREMES, EXTREMES[::-1]))
rows("divide true_divide", np.divide, *BINARY, call(EXTREMES, 0))
rows(
    "add",
    np.add,
    call(1, 2.5),
    call(SCALAR, EMPTY),
    call(BYTES, 3),
    call(BYTES, INTS.astype("int8")),
    call(MASK, 1),
    call(X.astype("float16"), 0.5),
    call(X.astype("float16"), INTS).but(dtype="float16"),
    call(X.astype("float16"), Y),
)
rows("power", np.power, call(POSITIVE, VECTOR), call(X, 3), call(INTS, 2), call(2.0, X))
rows("divide_no_nan", KERAS, call(X, VECTOR), call(X, np.floor(Y)).but(smooth=False))

for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    pairs = (INTS, DIVISORS), (X, 0.5), (EXTREMES[:, None], EXTREMES), (MASK, OTHER_MASK)
    rows(name, getattr(np, name), *[call(*pair) for pair in pairs])
for name in ("logical_and", "logical_or", "logical_xor"):
    rows(name, getattr(np, name), call(MASK, OTHER_MASK), call(INTS, VECTOR), call(MASK, True))
rows("logical_not", np.logical_not, call(MASK), call(INTS))

rows("where", np.where, call(MASK, X, VECTOR), call(MASK, 1, 0), call(INTS, 0.5, Y))
rows(
    "clip",
    lambda x, x_min, x_max: np.clip(x, x_min, x_max),
    call(X, -0.5, 1.0),
    call(INTS, -2, 3),
    call(EXTREMES, x_min=-1, x_max=2),
    call(X, -POSITIVE, POSITIVE).but(keras_lacks="bounds that are tensors"),
)
