import numpy as np
from scipy import special

from tests.helpers import floats, integers
from tests.ops.contract import (
    COMPLEX,
    EXTREMES,
    INTS,
    MASK,
    OTHER_MASK,
    POSITIVE,
    VECTOR,
    X,
    Y,
    call,
    invalid,
    kinks,
    rows,
)

UNIT = floats(5, 3, 4, low=-0.9, high=0.9)
PAIRS = call(X, VECTOR), call(EXTREMES[:, None], EXTREMES), call(INTS, 2.5)
f32 = np.float32

for name in "tan sinh cosh arcsin arccos arctan arcsinh arctanh sinc deg2rad rad2deg exp2".split():
    rows(name, getattr(np, name), call(UNIT), call(EXTREMES[[0, 2, 3, 4, 6, 7]]))
rows("arccosh", np.arccosh, call(POSITIVE + 1), call(EXTREMES))
for name in ("log2", "log10", "cbrt", "reciprocal", "fabs"):
    rows(name, getattr(np, name), call(POSITIVE), call(EXTREMES))
rows("reciprocal", lambda x: 1 / x, call(INTS))
rows("erfc", special.erfc, call(X), call(EXTREMES))
rows("lgamma", special.gammaln, call(POSITIVE), call(f32([-1.5, -1, 0, 100, np.inf, np.nan])))
rows("i0", special.i0, call(X), call(INTS))
rows(
    "gammainc",
    special.gammainc,
    call(2.5, POSITIVE),
    call(POSITIVE, POSITIVE[0, 0]).but(smooth=False),
)
for name in "arctan2 hypot logaddexp logaddexp2 fmax fmin copysign heaviside".split():
    rows(name, getattr(np, name), *PAIRS)
rows("hypot", np.hypot, call(f32([3e30, 3e-30]), f32([4e30, 4e-30])).but(smooth=False))
rows("fmod", np.fmod, call(X, VECTOR), call(INTS, -4), call(EXTREMES, 3))
rows("float_power", np.float_power, call(POSITIVE, VECTOR), call(INTS, 2))
rows(
    "ldexp",
    np.ldexp,
    call(X, INTS),
    call(f32([2.0**-100, 0, 1]), np.int32([200, 999, 999])).but(smooth=False),
)
rows("select", np.select, call([MASK, OTHER_MASK], [X, VECTOR]), call([MASK], [INTS], default=0.5))
rows("where", np.where, call(MASK).but(by_value=True, keras_lacks="a working node"))

HALVES = f32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, np.inf, np.nan])
rows(
    "round",
    np.round,
    call(HALVES),
    call(X, 1).but(smooth=False),
    call(X * 99, -1).but(smooth=False),
    call(INTS),
)
rows("round", np.round, call(INTS * 5, -1).but(keras_lacks="rounding of integers"))
rows("trunc", np.trunc, call(HALVES), call(INTS))
rows("signbit", np.signbit, call(f32([-0.0, 0, -1, 1, -np.inf])), call(INTS))
rows(
    "nextafter",
    np.nextafter,
    call(f32([1, 1, -1, -1, 2, np.inf, np.nan]), f32([2, 0, 0, -2, 2, 0, 1])).but(
        settle=lambda ys: np.nan_to_num(ys[0]).view("int32")
    ),
)
rows(
    "nan_to_num",
    lambda x, *args: np.nan_to_num(x, True, *args),
    call(EXTREMES),
    call(EXTREMES, 5, 6, -7),
    call(INTS),
    call(X),
)
for name in ("isneginf", "isposinf", "isreal"):
    rows(name, getattr(np, name), call(EXTREMES), call(INTS))
for name in ("isclose", "allclose"):
    calls = call(X, X + 1e-6), call(X, Y, 0.5, 0.25), call(EXTREMES, EXTREMES, equal_nan=True)
    rows(
        name,
        getattr(np, name),
        *[c.but(smooth=False) for c in calls],
        call(EXTREMES[:, None], EXTREMES),
    )
rows(
    "saturate_cast",
    lambda x, dtype: np.clip(
        x.astype(float),
        *[getattr((np.finfo if dtype[0] == "f" else np.iinfo)(dtype), e) for e in ("min", "max")],
    ).astype(dtype),
    call(X * 200, "uint8").but(smooth=False),
    call(INTS * 50, "int8"),
    call(INTS, "uint32"),
    call(f32([-np.inf, -3e9, 7, 3e9, np.inf]), "int32").but(keras_lacks="the upper end of int32"),
    call(f32([-1e9, 1, np.inf]), "float16"),
)
rows(
    "view",
    lambda x, dtype=None: x.view(dtype or x.dtype),
    call(INTS),
    *[
        call(x, dtype).but(smooth=False)
        for x, dtype in (
            (X, "int32"),
            (INTS, "uint8"),
            (INTS.astype("int8"), "int16"),
            (MASK, "int8"),
            (X, "complex64"),
        )
    ],
)

SMALL = integers(5, 3, 4, high=6, seed=1)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    rows(
        name,
        getattr(np, name),
        call(INTS, SMALL),
        call(MASK, OTHER_MASK),
        call(SMALL.astype("uint8"), 5),
    )
rows("bitwise_invert bitwise_not", np.invert, call(INTS), call(MASK), call(SMALL.astype("uint16")))
rows(
    "left_shift bitwise_left_shift", np.left_shift, call(INTS, SMALL), call(INTS.astype("int8"), 2)
)
rows(
    "right_shift bitwise_right_shift",
    np.right_shift,
    call(INTS, SMALL),
    call(INTS.astype("uint8"), 2),
)
for name in ("gcd", "lcm"):
    rows(name, getattr(np, name), call(INTS * 35, SMALL * 14), call(INTS, 4))

for name in "real imag conj conjugate angle isreal".split():
    rows(name, getattr(np, name), call(COMPLEX), call(X).but(smooth=name != "angle"))
for name in "absolute exp log sqrt square negative isnan isfinite sum mean var".split():
    rows(name, getattr(np, name), call(COMPLEX).but(keras_lacks="complex inputs to its nodes"))
rows(
    "multiply",
    np.multiply,
    call(COMPLEX, X),
    call(X, 2j).but(keras_lacks="complex constants", smooth=False),
)
rows("polar", lambda size, angle: size * np.exp(1j * angle), call(POSITIVE, X))
rows("view_as_complex", lambda x: x[..., 0] + 1j * x[..., 1], call(X[..., :2]))
rows("view_as_real", lambda x: np.stack([x.real, x.imag], -1), call(COMPLEX), call(X))

invalid("add maximum hypot isclose arctan2 gammainc logical_and", ValueError, call(X, Y[..., :3]))
invalid("bitwise_and left_shift gcd ldexp", TypeError, call(X, Y))
invalid("floor sort max relu softmax", TypeError, call(COMPLEX))
invalid("less maximum", TypeError, call(COMPLEX, 1))
invalid("where", ValueError, call(MASK, X), call(MASK, X, Y[:2]))
invalid("select", ValueError, call([MASK], [X, Y]))
invalid("view", ValueError, call(INTS[..., :3].astype("int8"), "int16"), call(X, "float33"))
invalid("view_as_complex", ValueError, call(X))

kinks("absolute fabs", [-1, 0, 1], call(f32([-1, 0, 1])))
kinks("maximum fmax minimum fmin logaddexp logaddexp2", [0.5], call(f32([1]), f32([1])))
kinks("logaddexp", [0, 1, 1], call(f32([-200, 200, 0]), f32([0, 0, -np.inf])))
kinks("clip", [0, 1, 1, 0], call(f32([-2, -1, 1, 2]), -1, 1))
kinks("hypot", [0, 1], call(f32([0, 1]), f32([0, 0])))
kinks("cbrt sinc sign round floor ceil trunc", [0], call(f32([0])))
kinks("fmod", [1, 1], call(f32([0, -3]), 2))
kinks("divide_no_nan", [0], call(f32([1]), f32([0])))
kinks("power", [0, 2], call(f32([0, 1]), 2))
kinks("tanh erf erfc", [0, 0], call(f32([-100, 100])))
kinks("nan_to_num", [0, 0, 1], call(f32([np.nan, np.inf, 1])))
invalid("power", ValueError, call(INTS, -1))
