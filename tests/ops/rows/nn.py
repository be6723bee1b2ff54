import numpy as np
from scipy import special

from tests.helpers import floats, integers
from tests.ops.contract import INTS, KERAS, POSITIVE, VECTOR, X, Y, call, invalid, kinks, rows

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

SMOOTH_ENDS = "celu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh log_sigmoid relu6"
rows(
    f"{SMOOTH_ENDS} soft_shrink sparse_plus sparse_sigmoid tanh_shrink",
    KERAS,
    call(X * 3.3),
    call(FAR[:-1]).but(smooth=False),
)
rows("celu hard_shrink soft_shrink squareplus", KERAS, call(X, 0.7))
rows("relu6", lambda x: np.clip(x, 0, 6), call(INTS * 2))
rows("threshold", KERAS, call(X, 0.5, -3.0))
rows("glu", KERAS, call(X), call(floats(4, 5), axis=0))
rows("sparsemax", KERAS, call(X), call(X, 0))
rows(
    "sparsemax",
    lambda x: np.float32([0.5, 0, 0.5]),
    call(np.float32([1e4, -np.inf, 1e4])).but(keras_lacks="infinity"),
)

rows(
    "layer_normalization",
    lambda x, gamma, rms_scaling: x / np.sqrt(x.var(-1, keepdims=True)) * gamma,
    call(X, VECTOR, rms_scaling=True),
)
rows("rms_normalization", KERAS, call(X), call(X, VECTOR, epsilon=0.1), call(X, Y[0], (1, -1)))
rows(
    "normalize", KERAS, call(X), call(X, 1, 1), call(X, 0, 3), call(X, (0, -1)), call(X, 0, 1, 5.0)
)
rows(
    "moments",
    lambda x, axes, keepdims=False, synchronized=False: (
        x.mean(tuple(axes), keepdims=keepdims),
        x.var(tuple(axes), keepdims=keepdims),
    ),
    call(X, [0, -1]),
    call(X, [1], True),
    call(X, [0], synchronized=True).but(keras_lacks="that on JAX"),
)
rows("psnr", KERAS, call(X, Y, 4.0))

QUERY, KEY, VALUE = floats(5, 3, 4, 2), floats(5, 6, 4, 2), floats(5, 6, 4, 2, seed=1)
SEEN = (floats(5, 1, 3, 6) > 0) | (np.arange(6) == 0)


def capped_attention(query, key, value, attn_logits_soft_cap):
    scores = np.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(2) / attn_logits_soft_cap
    weights = special.softmax(np.tanh(scores) * attn_logits_soft_cap, -1)
    return np.einsum("bhqk,bkhd->bqhd", weights, value)


rows(
    "dot_product_attention",
    KERAS,
    call(QUERY, KEY, VALUE),
    call(QUERY, KEY, VALUE, floats(1, 4, 3, 6), SEEN, 0.3),
    call(QUERY, KEY[:, :, :2], VALUE[:, :, :2], mask=SEEN, is_causal=True),
    call(QUERY, KEY, VALUE, is_causal=True, flash_attention=False),
)
rows(
    "dot_product_attention",
    capped_attention,
    call(QUERY, KEY, VALUE, attn_logits_soft_cap=1.5).but(keras_lacks="that on CPUs"),
)


def linear_cross_entropy(
    x, kernel, labels, bias=0, ignore_class=None, reduction="mean", logit_soft_cap=None
):
    logits, cap, kept = x @ kernel + bias, logit_soft_cap, labels != ignore_class
    logs = special.log_softmax(logits if cap is None else np.tanh(logits / cap) * cap, -1)
    losses = -np.take_along_axis(logs, labels[..., None], -1)[..., 0] * kept
    return {None: losses, "sum": losses.sum(), "mean": losses[kept].mean()}[reduction]


TOKENS = floats(2, 3, 4), floats(4, 6) / 2, integers(2, 3)
rows(
    "linear_cross_entropy",
    linear_cross_entropy,
    call(*TOKENS).but(keras_lacks="the op", stays_wide=True),
    call(*TOKENS, floats(6), 1, "sum", 1.5).but(keras_lacks="the op", stays_wide=True),
    call(*TOKENS, ignore_class=2, reduction=None).but(keras_lacks="the op", stays_wide=True),
)

PLANES = floats(2, 4, 7, 6)
rows("conv", KERAS, call(IMAGE, floats(2, 2, 4, 3), 2, "same", dilation_rate=2))
rows(
    "depthwise_conv",
    KERAS,
    call(LINE, floats(3, 4, 2), 2),
    call(IMAGE, floats(3, 2, 4, 1), padding="same", dilation_rate=2),
    call(PLANES, floats(2, 2, 4, 2), (2, 1), **FIRST),
)
rows(
    "separable_conv",
    KERAS,
    call(LINE, floats(3, 4, 2), floats(1, 8, 3), dilation_rate=2),
    call(PLANES, floats(2, 3, 4, 1), floats(1, 1, 4, 2), 2, "same", **FIRST),
)
rows(
    "conv_transpose",
    KERAS,
    call(LINE, floats(3, 2, 4)),
    call(LINE, floats(2, 2, 4), 3),
    call(LINE, floats(2, 2, 4), 3, "same"),
    call(LINE, floats(4, 2, 4), 3, "same", 1),
    call(LINE, floats(3, 2, 4), padding="same", dilation_rate=2),
    call(IMAGE, floats(3, 4, 2, 4), 2, "same"),
    call(PLANES, floats(3, 2, 2, 4), 2, output_padding=(1, 0), **FIRST),
    call(VOLUME, floats(2, 2, 2, 3, 2), (2, 1, 2)),
)


def adaptive(reduce):
    def oracle(x, sizes, data_format="channels_last"):
        for axis, count in enumerate(
            np.broadcast_to(sizes, x.ndim - 2), 1 + (data_format != "channels_last")
        ):
            n = x.shape[axis]
            bins = [
                x.take(range(i * n // count, -(-(i + 1) * n // count)), axis) for i in range(count)
            ]
            x = np.stack([reduce(part, axis) for part in bins], axis)
        return x

    return oracle


for name, reduce in (("adaptive_max_pool", np.max), ("adaptive_average_pool", np.mean)):
    rows(
        name,
        adaptive(reduce),
        call(IMAGE, (3, 2)),
        call(PLANES, 4, **FIRST),
        call(LINE, 9),
        call(VOLUME, 2),
    )
rows("unfold", KERAS, call(PLANES, 2), call(PLANES, (3, 2), (1, 2), (1, 0), 2))
rows(
    "fold",
    KERAS,
    call(floats(5, 8, 6), (3, 4), 2),
    call(floats(5, 6, 4), 4, (3, 2), (1, 2), (1, 0), (2, 1)),
)
rows("depth_to_space", KERAS, call(floats(5, 2, 7, 8), 2), call(floats(5, 8, 2, 3), 2, **FIRST))
rows("space_to_depth", KERAS, call(floats(5, 4, 6, 2), 2), call(floats(5, 2, 6, 3), 3, **FIRST))

invalid(
    "conv depthwise_conv conv_transpose",
    ValueError,
    call(IMAGE, floats(3, 3, 3, 2)),
    call(IMAGE, floats(3, 4, 4)),
    call(IMAGE, floats(3, 3, 4, 4), 0),
    call(IMAGE, floats(3, 3, 4, 4), padding="full"),
)
invalid("conv_transpose", ValueError, call(LINE, floats(3, 2, 4), 2, output_padding=2))
invalid(
    "max_pool average_pool",
    ValueError,
    call(IMAGE, 9),
    call(X[0], 2),
    call(IMAGE, 2, data_format="nchw"),
)
invalid("unfold", ValueError, call(X, 2), call(PLANES, 9))
invalid("fold", ValueError, call(floats(5, 8, 7), (3, 4), 2))
invalid("depth_to_space space_to_depth", ValueError, call(IMAGE, 3))
invalid("glu", ValueError, call(X, 1))
invalid(
    "dot_product_attention",
    ValueError,
    call(X, X, X),
    call(QUERY, KEY[:, :, :3], VALUE[:, :, :3]),
    call(QUERY, KEY, VALUE[:, :2]),
    call(QUERY, KEY, VALUE, mask=SEEN[..., :4]),
)
invalid("layer_normalization rms_normalization", ValueError, call(X, floats(3)))
invalid("psnr", ValueError, call(X, VECTOR, 1.0))
invalid("binary_crossentropy categorical_crossentropy", ValueError, call(X, VECTOR))

ENDS = np.float32([-100, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 100])
kinks(
    f"{SMOOTH_ENDS} elu gelu leaky_relu relu selu sigmoid silu soft_shrink softplus "
    "softsign sparse_plus sparse_sigmoid squareplus tanh_shrink",
    None,
    call(ENDS),
)
kinks("relu relu6", [0], call(np.float32([0])))
kinks("softplus log_sigmoid", [0.5], call(np.float32([0])))
kinks("log_softmax", [-1, 1], call(np.float32([1000, -1000])))
rows("leaky_relu", lambda x, slope: np.where(x < 0, x * slope, x), call(X, floats(4)))
