import numpy as np

from tests.helpers import floats, integers
from tests.layers.contract import (
    GAPS,
    IMAGES,
    SEQUENCES,
    STEPS,
    VECTORS,
    Masked,
    make,
    rows,
    weight_options,
)

PADDED, GAPPED = Masked(SEQUENCES, STEPS), Masked(floats(5, 7, 4, seed=1), GAPS)
BOTH = weight_options("kernel", "bias")
INDICES = integers(5, 7, high=6)

rows(
    "Dense",
    make(3).on(VECTORS),
    make(3, "relu", activity_regularizer="l1", **BOTH).on(PADDED),
    make(3, "softmax", use_bias=False).on(integers(5, 4)),
)
rows(
    "EinsumDense",
    make("ab,bc->ac", 3, "gelu", "c", **BOTH).on(VECTORS),
    make("abc,cde->abde", (None, 2, 3), bias_axes="d").on(PADDED),
    make("...c,cd->...d", 3, bias_axes="d", activity_regularizer="l2").on(IMAGES),
    make("ab...,bc->ac...", 3, bias_axes="c").on(floats(5, 4, 2, 6)),
    make("abc,bcd->abd", (2, 3), bias_axes="bd").on(floats(5, 2, 4)),
    make("abcd,cde->abe", (None, 3)).on(IMAGES),
)
rows(
    "Embedding",
    make(6, 3).on(INDICES),
    make(6, 3, mask_zero=True, **weight_options("embeddings")).on(INDICES),
    make(6, 3, weights=floats(6, 3)).on(INDICES.astype("float32")),
)
rows("Activation", make("tanh").on(PADDED))
rows("Dropout", make(0.5, (None, 1, 4), seed=1).on(PADDED), make(0.0).on(VECTORS, training=True))
rows("Flatten", make().on(IMAGES), make("channels_first").on(IMAGES), make().on(floats(5)))
rows("Reshape", make((2, 2)).on(VECTORS), make((-1, 2)).on(SEQUENCES))
rows(
    "Add",
    make().on([SEQUENCES, floats(5, 1, 4), floats(5, 7, 1)]),
    make().on([SEQUENCES, VECTORS]),
    make().on([PADDED, GAPPED]),
    make().on([PADDED, SEQUENCES]),
)
rows(
    "Concatenate",
    make().on([VECTORS, floats(5, 2), VECTORS]),
    make().on([PADDED, GAPPED]),
    make().on([PADDED, SEQUENCES]),
    make(axis=1).on([PADDED, GAPPED, floats(5, 2, 4)]),
)

AFFINE = weight_options("beta", "gamma")
MOVING = {"moving_mean_initializer": "ones", "moving_variance_initializer": "zeros"}
rows(
    "BatchNormalization",
    make(**AFFINE, **MOVING).on(IMAGES),
    make(momentum=0.6, epsilon=0.1).on(IMAGES, training=True),
    make(1, 0.6, center=False).on(floats(5, 3, 7), training=True),
    make(momentum=0.6, scale=False).on(PADDED, training=True),
    make(momentum=0.6).on(SEQUENCES, training=True, mask=GAPS),
    make(trainable=False).on(VECTORS, training=True),
)
rows(
    "LayerNormalization",
    make(**AFFINE).on(PADDED),
    make((2, 3), 0.1, center=False).on(IMAGES),
    make(1, scale=False).on(np.swapaxes(SEQUENCES, 1, 2)),
)
