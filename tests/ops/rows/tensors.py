import numpy as np

from tests.ops.contract import INTS, KERAS, MASK, VECTOR, X, call, rows

rows(
    "array convert_to_tensor",
    np.array,
    call(X),
    call(X, "int32").but(smooth=False),
    call([[1, 2]]),
    call([1, 2.5]),
    call(True),
    call(3, dtype="float16"),
)
rows(
    "cast",
    lambda x, dtype: x.astype(dtype),
    call(X, "int32").but(smooth=False),
    call(X, "float16").but(smooth=False),
    call(INTS, "bool"),
    call(MASK, "float32"),
)
rows("copy", np.copy, call(X), call(MASK))
rows("stop_gradient", np.copy, call(X).but(smooth=False), call(INTS))
rows("zeros ones", KERAS, call((2, 3)), call((), "bool"), call([0, 2], dtype="int8"), call(3))
rows("full", KERAS, call((2, 3), 7), call((2,), 1.5, "float16"), call((2,), True, dtype="bool"))
rows(
    "full", np.full, call((2, 4), VECTOR).but(dtype="float32", keras_lacks="a symbolic fill value")
)
for name in ("zeros_like", "ones_like"):
    rows(name, getattr(np, name), call(X), call(MASK), call(INTS, dtype="float16"))
rows("arange", lambda *args, dtype: np.arange(*args).astype(dtype), call(0, 2, 0.5, dtype="int32"))
rows(
    "arange",
    np.arange,
    call(4),
    call(0),
    call(1, 8, step=3),
    call(4, 0, -1),
    call(4, 0),
    call(0, 1, 0.1),
    call(2.5),
    call(1, stop=4, dtype="float16"),
)
