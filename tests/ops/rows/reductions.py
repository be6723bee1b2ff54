import numpy as np
from scipy import special

from tests.ops.contract import EMPTY, EXTREMES, INTS, MASK, SCALAR, X, call, rows


def along_axes(x):
    return call(x), call(x, -1), call(x, axis=(0, -1), keepdims=True)


for name in ("sum", "mean", "max", "min", "var", "std"):
    rows(name, getattr(np, name), *along_axes(X), call(INTS, 1), call(EXTREMES))
for name in ("sum", "mean", "max"):
    rows(name, getattr(np, name), call(SCALAR), call(X, ()), call(MASK, 1))
rows("sum", np.sum, call(EMPTY, 0), call((INTS * 20).astype("int8")), call(INTS.astype("uint8"), 1))
for name in ("max", "min"):
    calls = call(X, 1, initial=0.5), call(INTS, 2, initial=2), call(EMPTY, 0, initial=1.0)
    rows(name, getattr(np, name), *calls)
rows("min", np.min, call(MASK, 1))
for name in ("any", "all"):
    rows(name, getattr(np, name), *along_axes(MASK), call(INTS, 1), call(EMPTY, 0))
rows(
    "logsumexp",
    special.logsumexp,
    *along_axes(X),
    call(np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1]], "float32"), 1),
)
for name in ("argmax", "argmin"):
    rows(
        name,
        getattr(np, name),
        call(X),
        call(X, -1),
        call(INTS, axis=1, keepdims=True),  # with ties
        call(X, keepdims=True),
        call(MASK, 1),
    )
rows("cumsum", np.cumsum, call(X), call(X, -2), call(MASK, 0), call(INTS, 1, dtype="float32"))
