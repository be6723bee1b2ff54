import numpy as np
from scipy import special

from tests.helpers import floats, integers
from tests.ops.contract import INTS, KERAS, POSITIVE, VECTOR, X, Y, call, rows

FAR = np.array([-1e4, -100, -1, 0, 1, 100, 1e4, np.nan], "float32")
SHARES = special.softmax(X, -1)
LABELS = integers(5, 3)
LINE, IMAGE, VOLUME = floats(5, 7, 4), floats(2, 7, 6, 4), floats(1, 7, 4, 3, 2)
FIRST = {"data_format": "channels_first"}

rows("relu leaky_relu elu selu gelu sigmoid silu softplus softsign", KERAS, call(X), call(FAR))
rows("relu", KERAS, call(INTS))
rows("swish", lambda x: x * special.expit(x), call(X))
rows("leaky_relu elu", KERAS, call(X, 0.3))
rows("gelu", KERAS, call(X, approximate=False), call(FAR, False))
for name in ("softmax", "log_softmax"):
    rows(
        name,
        lambda x, axis=-1, name=name: getattr(special, name)(x.astype(float), axis),
        call(X),
        call(X, 0),
        call(X, axis=(1, -1)),
        call(X, None),
        call(np.array([[1000, 1001, -np.inf], [-1000, -1000, 0]], "float32")),
    )

rows(
    "binary_crossentropy",
    KERAS,
    call(POSITIVE / 2, SHARES),
    call(POSITIVE / 2, X, from_logits=True),
    call(np.float32([0, 1, 0, 1]), np.float32([100, 100, -100, -100]), True),
    call(np.float32([0, 1, 0, 1]), np.float32([0, 0, 1, 1])).but(smooth=False),
)
rows(
    "categorical_crossentropy",
    KERAS,
    call(special.softmax(Y, -1), SHARES),
    call(special.softmax(Y, 1), POSITIVE, axis=1),
    call(special.softmax(Y, -1), X, from_logits=True),
    call(np.float32([[0, 1]]), np.float32([[1, 0]])).but(smooth=False),
)
rows(
    "sparse_categorical_crossentropy",
    KERAS,
    call(LABELS, SHARES),
    call(LABELS[..., None], X, from_logits=True),
    call(LABELS.astype("uint8"), X, True),
)
rows(
    "sparse_categorical_crossentropy",
    lambda target, output, from_logits, axis: (
        -np.take_along_axis(special.log_softmax(output, axis), target[:, None], axis)[:, 0]
    ),
    call(integers(5, 4, high=3), X, True, 1).but(keras_lacks="classes on another axis"),
)

rows(
    "batch_normalization",
    KERAS,
    call(X, VECTOR, POSITIVE[0, 0], -1),
    call(X, floats(3), floats(3, low=0.2), 1, floats(3, seed=1), floats(3, seed=2), 0.1),
    call(X, VECTOR, POSITIVE[0, 0], axis=2, scale=Y[0, 0]),
)
rows(
    "layer_normalization",
    KERAS,
    call(X),
    call(X, VECTOR, Y[0, 0], epsilon=0.1),
    call(X, beta=floats(3), axis=1),
    call(X, Y[0], Y[1], (1, -1)),
)

rows(
    "conv",
    KERAS,
    call(LINE, floats(3, 4, 2)),
    call(LINE, floats(2, 4, 2), padding="same", dilation_rate=3),
    call(IMAGE, floats(3, 2, 4, 3), strides=(2, 1)),
    call(IMAGE, floats(2, 3, 4, 3), 2, "same"),
    call(IMAGE, floats(2, 2, 4, 3), dilation_rate=(2, 1)),
    call(IMAGE, floats(3, 3, 2, 6), padding="same").but(keras_lacks="groups"),
    call(floats(2, 4, 7, 6), floats(3, 3, 4, 2), **FIRST),
    call(VOLUME, floats(2, 2, 2, 2, 3), (2, 1, 2), "same"),
)
rows(
    "max_pool average_pool",
    KERAS,
    call(LINE, 2, 3, "same"),
    call(IMAGE, (3, 2), strides=(1, 2)).but(keras_lacks="reading back a tuple of sizes"),
    call(IMAGE, 3, 2, padding="same"),
    call(floats(2, 4, 7, 6), 2, 2, **FIRST),
    call(VOLUME, 2, 2, padding="same"),
)
for name, reduce in (("max_pool", np.max), ("average_pool", np.mean)):
    rows(
        name,
        lambda x, size, reduce=reduce: reduce(x[:, :6].reshape(5, -1, size, 4), 2),
        call(LINE, 2).but(keras_lacks="working default strides"),
    )
