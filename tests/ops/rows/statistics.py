import numpy as np

from tests.helpers import floats
from tests.ops.contract import (
    COMPLEX,
    EMPTY,
    EXTREMES,
    HOLES,
    INTS,
    KERAS,
    MASK,
    POSITIVE,
    SCALAR,
    VECTOR,
    X,
    Y,
    call,
    invalid,
    kinks,
    rows,
)

f32 = np.float32
AXES = call(X), call(HOLES, -1), call(HOLES, axis=(0, 1), keepdims=True), call(INTS, 1)
METHODS = ("lower", "higher", "midpoint", "nearest")

rows("amax", np.amax, call(X, axis=(0, -1), keepdims=True, initial=1.9))
rows("amin", np.amin, call(X, axis=1, keepdims=True, initial=1.0))
rows(
    "prod",
    np.prod,
    call(X, -1),
    call(X[:2], (0, -1), keepdims=True).but(fixed=True),
    call(INTS.astype("int8"), 1),
    call(INTS, 1, dtype="float32"),
    call(EMPTY, 0),
    call(SCALAR),
)
rows("ptp", np.ptp, call(X), call(INTS, (0, -1), keepdims=True))
rows("count_nonzero", np.count_nonzero, call(INTS), call(EXTREMES, 0), call(MASK, axis=(0, -1)))
for name in ("cumprod", "nancumprod", "nancumsum"):
    rows(
        name,
        getattr(np, name),
        call(VECTOR),
        call(X, -2),
        call(HOLES, 2),
        call(INTS, 1, dtype="float32"),
    )
for name in "nansum nanmax nanmin nanmean nanvar nanstd median nanmedian".split():
    rows(name, getattr(np, name), *AXES)
rows("nanprod", np.nanprod, call(VECTOR), call(HOLES, (1, -1), keepdims=True))
rows("median", np.median, call(X, 0), call(f32([np.inf, np.inf, 0])), call(SCALAR))
rows("nanargmax nanargmin", KERAS, call(HOLES), call(HOLES, -1), call(INTS, 1, True))
rows("nanargmax", lambda x: np.int32(1), call(f32([np.nan, -np.inf])).but(keras_lacks="this case"))
rows("nanargmin", lambda x: np.int32(1), call(f32([np.nan, np.inf])).but(keras_lacks="this case"))
for name, whole in (
    ("quantile", 1),
    ("percentile", 100),
    ("nanquantile", 1),
    ("nanpercentile", 100),
):
    rows(
        name,
        getattr(np, name),
        call(X, 0.3 * whole, 0),
        call(HOLES, f32([0, 0.45, 1]) * whole, (0, -1), keepdims=True),
        call(INTS, [0.45 * whole], -1, method="higher").but(dtype="float32"),
    )
rows("quantile", np.quantile, *[call(X, [0.4, 0.5], -1, method=method) for method in METHODS])
rows(
    "average",
    np.average,
    call(X),
    call(X, 1, POSITIVE),
    call(X, -1, POSITIVE[0, 0]),
    call(INTS, weights=POSITIVE),
)
rows("average", np.average, call(X, (2, 1), POSITIVE[0].T).but(keras_lacks="weights for two axes"))
for name in ("cov", "corrcoef"):
    rows(name, getattr(np, name), call(floats(3, 7)), call(VECTOR).but(keras_lacks="vectors"))
rows(
    "histogram",
    np.histogram,
    *[
        c.but(smooth=False)
        for c in (call(X.ravel()), call(X.ravel(), 3, (-1, 1)), call(f32([2, 2]), bins=2))
    ],
    call(INTS, 4).but(keras_lacks="more than one axis"),
)
rows("diff", np.diff, call(X), call(X, 2, 0), call(MASK), call(INTS, 0))
rows(
    "trapezoid",
    np.trapezoid,
    call(X),
    call(X, dx=0.5, axis=0),
    call(X, VECTOR).but(keras_lacks="tensors as `x`"),
    call(X, Y, axis=1).but(keras_lacks="tensors as `x`"),
)
rows(
    "correlate",
    np.correlate,
    call(floats(7), VECTOR),
    *[
        call(a, b, mode).but(vague=True)
        for mode in ("valid", "same", "full")
        for a, b in ((floats(6), VECTOR), (VECTOR, floats(6)), (floats(3), floats(7)))
    ][1:],
    call(COMPLEX[0, 0], COMPLEX[1, 0, :2], "full"),
)
rows("vander", np.vander, call(VECTOR), call(floats(5), 3, increasing=True), call(INTS[0, 0], 2))

invalid("sum max mean cumsum argmax prod median nanmax sort flip", ValueError, call(X, 3))
invalid("sum var ptp", ValueError, call(X, (0, -3)))
invalid("max min argmax nanmax ptp", ValueError, call(EMPTY, 0))
invalid("quantile", ValueError, call(X, 1.5), call(X, 0.5, method="best"))
invalid("average", ValueError, call(X, 1, VECTOR))
invalid("histogram", ValueError, call(X, 0), call(X, 3, (2, 1)))
invalid("cov vander", ValueError, call(X))
invalid("correlate", ValueError, call(X, VECTOR), call(VECTOR, VECTOR, "half"))
invalid("diff", ValueError, call(X, -1), call(SCALAR))

kinks("max min nanmax nanmin", [0.5, 0.5], call(f32([1, 1])))
kinks("std nanstd var", [0, 0], call(f32([1, 1])))
kinks("prod", [6, 0, 0], call(f32([0, 2, 3])))
kinks("prod", [0, 0, 0], call(f32([0, 0, 3])))
kinks("cumprod", [1, 8, 0, 0, 0], call(f32([2, 0, 3, 0, 5])))
kinks("logsumexp", [0, 0.5, 0.5], call(f32([-np.inf, 1000, 1000])))
kinks("nansum nanmean nanmax nanmedian", [0, 1], call(f32([np.nan, 2])))
kinks("nanvar nanstd median", None, call(f32([1, 1, 3, 1])))
kinks("nanvar", [0, -1, 1], call(f32([np.nan, 1, 3])))
