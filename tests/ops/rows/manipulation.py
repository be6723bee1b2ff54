import operator

import numpy as np
from numpy import s_

from tests.helpers import floats, integers
from tests.ops.contract import EMPTY, INTS, KERAS, MASK, SCALAR, VECTOR, X, Y, call, rows

THIN = floats(5, 1, 4, 1)
PICKS = np.array([[2, 0], [-1, 2]], "int32")

rows(
    "reshape",
    np.reshape,
    call(X, (-1, 12)),
    call(X, [2, -1, 2]),
    call(X, -1),
    call(X, (3, 20)).but(fixed=True),
    call(SCALAR, (1, 1)),
    call(floats(1), ()),
)
rows("broadcast_to", np.broadcast_to, call(VECTOR, (2, 3, 4)), call(floats(3, 1), (3, 2)))
rows("expand_dims", np.expand_dims, call(X, 1), call(X, -1), call(X, (0, -2)), call(SCALAR, 0))
rows("squeeze", np.squeeze, call(THIN), call(THIN, -1), call(THIN, axis=(1, -1)))
rows("transpose", np.transpose, call(X), call(X, (1, -1, 0)), call(SCALAR))
rows("swapaxes", np.swapaxes, call(X, 0, -1))
rows("moveaxis", np.moveaxis, call(X, 0, -1), call(X, (0, -1), (1, 0)))
rows("flip", np.flip, call(X), call(X, -1), call(MASK, (0, -1)), call(SCALAR))
rows("concatenate", np.concatenate, call([X, VECTOR], None))
rows(
    "concatenate",
    np.concatenate,
    call([X, Y]),
    call((X, Y[..., :2], X), axis=-1),
    call([INTS, X], 1),
    call([EMPTY, X[0]]),
)
rows("stack", np.stack, call([X, Y]), call([X, INTS], axis=-1), call([SCALAR, 2.0]))
rows(
    "unstack",
    lambda x, num=None, axis=0: list(np.moveaxis(x, axis, 0)),
    call(X, axis=-2),
    call(VECTOR, num=4),
)
rows(
    "split",
    np.split,
    call(X, 2, axis=-1),
    call(X, [1, 3], 2),
    call(X, [2]).but(vague=True),
    call(VECTOR, 1),
)
rows("tile", np.tile, call(X, (2, 3, 2)), call(X, 2), call(VECTOR, (2, 1)), call(MASK, (1, 2)))

rows(
    "take",
    np.take,
    call(X, PICKS),
    call(X, PICKS, -2),
    call(X[0], PICKS, axis=0),
    call(X, 1, axis=1),
    call(MASK, np.abs(PICKS).astype("uint8"), 1),
)
rows(
    "take_along_axis",
    lambda x, indices, axis=None: np.take_along_axis(x, indices, axis),
    call(X, integers(5, 3, 2, low=-4), -1),
    call(X, integers(1, 2, 4, high=3), axis=1),
    call(X[:1], integers(5, 3, 1), 2),
    call(X, integers(6, high=60)),
)
rows(
    "one_hot",
    KERAS,
    call(integers(5, 3), 4),
    call(integers(5, 3, low=-1, high=6), 4, axis=1, dtype="int32"),
    call(integers(), 4, 0, "bool"),
)
rows(
    "get_item",
    operator.getitem,
    *[
        call(X, key)
        for key in (
            -1,
            s_[:, 1],
            s_[0, 1],
            s_[..., 1:-1],
            s_[:, None, ::2],
            s_[::-1, :, 3:0:-2],
            s_[:, 9:-9:-1],
            s_[1:, ..., None],
            s_[:, 2:1],
        )
    ],
    call(X, s_[:2]).but(vague=True, keras_lacks="a lone slice as the key"),
    call(X, [2, 0]).but(keras_lacks="lists as keys"),
    *[
        call(X, key).but(keras_lacks="arrays as keys")
        for key in (PICKS, s_[:, PICKS], s_[0, :, PICKS], s_[:, 1, PICKS])
    ],
)
rows(
    "get_item",
    operator.getitem,
    *[
        call(X, key).but(keras_lacks="arrays as keys")
        for key in (s_[:, PICKS, PICKS[0]], s_[PICKS, 1:, PICKS], s_[PICKS[0], 1, PICKS])
    ],
    *[
        call(X, key).but(keras_lacks="masks as keys", by_value=True)
        for key in (MASK, s_[..., MASK[0, 0]], s_[MASK[..., 0], ::-1])
    ],
)
