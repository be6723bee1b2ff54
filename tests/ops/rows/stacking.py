import numpy as np
from scipy import spatial

from tests.helpers import floats, integers
from tests.ops.contract import (
    COMPLEX,
    EMPTY,
    HOLES,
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
    invalid,
    kinks,
    rows,
)

MATRIX = floats(4, 6)

rows("ravel", np.ravel, call(X), call(SCALAR))
rows(
    "size",
    np.size,
    call(X).but(smooth=False, keras_lacks="a node"),
    call(EMPTY).but(keras_lacks="a node"),
)
rows("append", np.append, call(X, VECTOR), call(X, INTS, axis=-1))
for name in ("hstack", "vstack", "dstack", "column_stack"):
    rows(
        name,
        getattr(np, name),
        call([X, INTS]),
        call([VECTOR, VECTOR]),
        call([SCALAR, SCALAR]),
        call([MATRIX, MATRIX]),
    )
rows(
    "array_split",
    np.array_split,
    call(X, 3, -1),
    call(X, 2).but(vague=True),
    call(X, [1], axis=1).but(keras_lacks="positions"),
)
for name in ("hsplit", "vsplit", "dsplit"):
    rows(name, getattr(np, name), call(floats(4, 2, 6), 2), call(floats(4, 2, 6), [1]))
rows("hsplit", np.hsplit, call(VECTOR, 2))
for name in ("fliplr", "flipud"):
    rows(name, getattr(np, name), call(X))
rows("rot90", np.rot90, call(X), call(X, 2), call(X, -1, (2, 0)), call(MATRIX, 4))
rows(
    "roll",
    np.roll,
    call(X, 9),
    call(X, -1, 0),
    call(X, (1, 6), axis=(0, -1)),
    call(MASK, 1, (1, 2)),
    call(EMPTY, 1, 0),
    call(X, np.array(2, "int32"), 1),
)
rows(
    "repeat",
    np.repeat,
    call(X, 2),
    call(X, 3, axis=0),
    call(X, [2, 0, 1], -2),
    call(MASK, 0, 1),
    call(VECTOR, np.int32([1, 0, 2, 3])).but(by_value=True, keras_lacks="counts that are tensors"),
)
rows(
    "meshgrid",
    np.meshgrid,
    call(VECTOR, floats(5)),
    call(VECTOR, floats(5), floats(2), indexing="ij"),
    call(VECTOR, floats(3), floats(2)),
)

MODES = "edge reflect symmetric wrap linear_ramp maximum mean median minimum".split()
rows(
    "pad",
    np.pad,
    call(X, 1),
    call(X, ((0, 1), (2, 0), (1, 3)), constant_values=2.5),
    call(MASK, (1, 2)),
    call(SCALAR, 1),
    *[call(X, ((1, 2), (0, 0), (6, 3)), mode) for mode in MODES],
    call(INTS, ((1, 0),), "mean"),
)
rows(
    "pad",
    lambda x, width, mode: np.pad(x, width, {"circular": "wrap", "empty": "constant"}[mode]),
    *[call(X, 1, mode).but(keras_lacks="that mode") for mode in ("circular", "empty")],
)
rows("pad", np.pad, call(VECTOR, 2, constant_values=SCALAR))

rows("eye tri", KERAS, call(3), call(2, 4, 1, "int32"), call(4, M=3, k=-1, dtype="bool"), call(0))
rows("identity", np.identity, call(3), call(2, "int8"))
for name in ("tril", "triu"):
    rows(
        name,
        getattr(np, name),
        call(X),
        call(HOLES, 1),
        call(MASK, k=-1),
        call(VECTOR).but(keras_lacks="vectors"),
    )
for name in ("diagonal", "trace"):
    rows(
        name,
        getattr(np, name),
        call(X).but(vague=True),
        call(X, 1, 1, -1),
        call(INTS, -1, 2, 1),
        call(MATRIX, 9),
    )
rows(
    "diag",
    np.diag,
    call(MATRIX),
    call(MATRIX, -1),
    call(floats(5)),
    call(VECTOR, 2),
    call(MASK[0, 0], -1),
)
rows("diagflat", np.diagflat, call(X[:, 0, :2]), call(VECTOR, k=-2))

rows("empty", np.zeros, call((2, 3)), call(2, "int8"))
rows("empty_like", np.zeros_like, call(X), call(X, "int32").but(smooth=False))
rows(
    "full_like",
    np.full_like,
    call(INTS, 2.5),
    call(X, 3, "float16").but(smooth=False),
    call(X, VECTOR),
)
rows(
    "linspace",
    np.linspace,
    call(0, 1),
    call(-2.5, 3, 4, endpoint=False, retstep=True),
    call(VECTOR, floats(3, 1), 6, axis=-1),
    call(-5, 0, 3, dtype="int32"),
    call(2, 3, 1),
    call(2, 3, 0),
)
rows(
    "logspace",
    np.logspace,
    call(0, 1),
    call(VECTOR, 2.0, 3, False, 2, "float16", 1).but(smooth=False),
    call(VECTOR, 1.0, 3),
)
rows(
    "geomspace",
    np.geomspace,
    call(1, 1000),
    call(-POSITIVE[0, 0], -8.0, 3, False, "float16", 1).but(smooth=False),
    call(POSITIVE[0, 0], 3.0, 3),
)
for name in ("bartlett", "blackman", "hamming", "hanning"):
    rows(name, getattr(np, name), call(6), call(1), call(0))
rows("kaiser", np.kaiser, call(7, 3.5), call(1, 2.0))

rows(
    "rearrange", lambda x, pattern: x.transpose(2, 0, 1).reshape(4, -1), call(X, "a b c -> c (a b)")
)
rows(
    "rearrange",
    lambda x, pattern, h: x.reshape(-1, 3, h, 2).transpose(3, 0, 1, 2),
    call(X, "a b (h w) -> w a b h", h=2),
)
rows(
    "rearrange",
    lambda x, pattern: x.reshape(-1, 4).T[:, None],
    call(X, "... c -> c 1 (...)").but(keras_lacks="dots"),
)
rows(
    "rearrange",
    lambda x, pattern: np.moveaxis(x[:, 0], -1, 0),
    call(X[:, :1], "b () ... -> ... b").but(keras_lacks="dots"),
)

rows(
    "dot",
    np.dot,
    call(X, MATRIX),
    call(X, VECTOR),
    call(X, floats(2, 4, 3)),
    call(X, 2.0),
    call(INTS, integers(4, 2)),
)
rows("inner", np.inner, call(X, Y[0]), call(SCALAR, VECTOR))
rows("outer", np.outer, call(X, VECTOR), call(MASK[0], OTHER_MASK[0]))
rows("vdot", np.vdot, call(X, Y), call(COMPLEX[0], COMPLEX[1]))
rows(
    "tensordot",
    np.tensordot,
    call(X, floats(3, 4, 2)),
    call(X, MATRIX, 1),
    call(X, Y, ([0, -1], [0, 2])),
    call(VECTOR, VECTOR, axes=0),
)
rows("kron", np.kron, call(X, floats(2, 2)), call(VECTOR, INTS[0]))
rows(
    "cross",
    np.cross,
    call(X[..., :3], Y[0, 0, :3]),
    call(X, Y, axis=1),
    call(X, floats(3, 4), 1, 0, 0),
)
rows("cross", KERAS, call(X[..., :2], Y[..., :2]), call(X[..., :2], Y[..., :3]))
rows(
    "cdist",
    lambda x, y: np.stack([spatial.distance.cdist(rows, y) for rows in x]),
    call(X, floats(2, 4)),
)
rows(
    "matmul",
    lambda a, b: a.astype("int32") @ b,
    call((INTS * 20).astype("int8"), (integers(4, 2) * 30).astype("int8")),
)
rows("einsum", np.einsum, call("abc,abc->ab", X, Y[:, :1]))

invalid("reshape", ValueError, call(X, (7, -1)), call(X, (-1, -1)), call(X, (-2, 30)))
invalid("broadcast_to", ValueError, call(X, (3, 4)), call(X, (5, 3, 8)))
invalid("concatenate stack hstack", ValueError, call([X, Y[..., :2]]), call([]))
invalid("transpose", ValueError, call(X, (0, 1)), call(X, (0, 0, 1)))
invalid("squeeze", ValueError, call(X, 0))
invalid("split hsplit dsplit", ValueError, call(X, 7))
invalid("fliplr diagonal trace rot90", ValueError, call(VECTOR))
invalid("diag", ValueError, call(X))
invalid("tile repeat", ValueError, call(X, -1))
invalid("repeat", ValueError, call(X, [1, 2], 1))
invalid("roll", ValueError, call(X, (1, 2), (0, 1, 2)))
invalid(
    "pad",
    ValueError,
    call(X, -1),
    call(X, ((1, 1), (1, 1))),
    call(X, 1, "edge", 2),
    call(X, 1, "mirror"),
    call(EMPTY, 1, "edge"),
)
invalid("matmul dot inner tensordot vdot cdist cross", ValueError, call(X, floats(3, 6)))
invalid("einsum", ValueError, call("abc,cd->ad", X, X[0]), call("ab->a", X), call("abc->d", X))
invalid(
    "rearrange",
    ValueError,
    call(X, "a b -> b a"),
    call(X, "a b c -> a b"),
    call(X, "a b (h w) -> a b h w", h=3),
    call(X, "a b (h w) -> a b h w"),
    call(X, "a b c"),
)
invalid("zeros eye", ValueError, call(-1))
invalid("linspace", ValueError, call(0, 1, -1))
invalid("arange", ValueError, call(0, 1, 0))
invalid("get_item", IndexError, call(X, 5), call(X, (0, 0, 0, 0)))

kinks("cdist", [[0, 0]], call(np.float32([[1, 2]]), np.float32([[1, 2]])))
