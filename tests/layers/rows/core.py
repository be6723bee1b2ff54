import numpy as np

from tests.helpers import floats, integers
from tests.layers.contract import (
    GAPS,
    IMAGES,
    SEQUENCES,
    STEPS,
    VECTORS,
    Masked,
    halved,
    halved_shape,
    inner,
    make,
    rows,
    same_mask,
    weight_options,
)

PADDED, GAPPED = Masked(SEQUENCES, STEPS), Masked(floats(5, 7, 4, seed=1), GAPS)
BOTH = weight_options("kernel", "bias")
LORA = {"lora_rank": 2, "lora_alpha": 3}
INDICES = integers(5, 7, high=6)

rows(
    "Dense",
    make(3).on(VECTORS),
    make(3, "relu", activity_regularizer="l1", **BOTH).on(PADDED),
    make(3, "softmax", use_bias=False).on(integers(5, 4)),
    make(3, **LORA).on(SEQUENCES),
)
rows(
    "TernaryDense",
    make(3, use_bias=False).on(VECTORS),
    make(3, 0.2, "relu", activity_regularizer="l1", **BOTH).on(PADDED),
)
rows(
    "EinsumDense",
    make("ab,bc->ac", 3, "gelu", "c", **BOTH).on(VECTORS),
    make("abc,cde->abde", (None, 2, 3), bias_axes="d").on(PADDED),
    make("...c,cd->...d", 3, bias_axes="d", activity_regularizer="l2").on(IMAGES),
    make("ab...,bc->ac...", 3, bias_axes="c").on(floats(5, 4, 2, 6)),
    make("abc,bcd->abd", (2, 3), bias_axes="bd").on(floats(5, 2, 4)),
    make("abcd,cde->abe", (None, 3)).on(IMAGES),
    make("abc,cde->abde", (None, 2, 3), bias_axes="e", **LORA).on(SEQUENCES),
)
rows(
    "ReversibleEmbedding",
    make(6, 4, mask_zero=True, **weight_options("embeddings")).on(INDICES),
    make(6, 4, logit_soft_cap=0.5, **LORA).on(SEQUENCES, reverse=True),
    make(6, 4, False, reverse_dtype="float32").on(INDICES),
    make(6, 4, False).on(SEQUENCES, reverse=True),
)
rows(
    "Embedding",
    make(6, 3, **LORA).on(INDICES),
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
    make(momentum=0.6, renorm=True, renorm_momentum=0.7).on(SEQUENCES, training=True),
    make(renorm=True, scale=False, renorm_clipping={"rmin": 2.0, "rmax": 2.5, "dmax": 0.5}).on(
        VECTORS, training=True
    ),
)
rows(
    "LayerNormalization",
    make(**AFFINE).on(PADDED),
    make((2, 3), 0.1, center=False).on(IMAGES),
    make(1, scale=False).on(np.swapaxes(SEQUENCES, 1, 2)),
    make(rms_scaling=True).on(SEQUENCES),
)
rows(
    "GroupNormalization",
    make(2, **AFFINE).on(IMAGES),
    make(-1, 1, 0.1, center=False).on(floats(5, 4, 7)),
    make(1, scale=False).on(VECTORS),
    make(2).on(PADDED),
)
rows("RMSNormalization", make().on(SEQUENCES), make((2, 3), 0.1).on(IMAGES))
rows("UnitNormalization", make().on(PADDED), make((1, 2)).on(IMAGES))
rows(
    "SpectralNormalization",
    make(inner("Dense", 3)).on(VECTORS),
    make(inner("Conv2D", 3, 2), 2).on(IMAGES, training=True),
    make(inner("Embedding", 6, 3)).on(INDICES.astype("float32"), training=True),
)

rows("ReLU", make().on(PADDED), make(1.5, 0.2, 0.5).on(VECTORS))
rows("LeakyReLU", make().on(PADDED), make(0.1).on(VECTORS), make(alpha=0.6).on(VECTORS))
rows("ELU", make(0.5).on(PADDED))
rows(
    "PReLU",
    make(**weight_options("alpha")).on(VECTORS),
    make(shared_axes=[1, 2]).on(IMAGES),
    make(shared_axes=1).on(PADDED),
)
rows("Softmax", make().on(VECTORS), make((1, 2)).on(IMAGES), make().on(floats(5, 7), mask=STEPS))

rows("Identity", make().on(PADDED), make().on([VECTORS, SEQUENCES]))
rows(
    "Masking",
    make().on(SEQUENCES * GAPS[..., None]),
    make(0.5).on(np.where(GAPS[..., None], SEQUENCES, 0.5)),
)
rows(
    "Lambda",
    make(halved).on(SEQUENCES),
    make(halved, (2,), arguments={"factor": 3.0}).on(VECTORS),
    make(halved, halved_shape, same_mask).on(PADDED),
)
rows("Permute", make((3, 1, 2)).on(IMAGES))
rows("RepeatVector", make(3).on(VECTORS))

rows("ActivityRegularization", make(0.1, 0.2).on(PADDED))
rows("AlphaDropout", make(0.5, (None, 1, 4), seed=1).on(PADDED))
rows("GaussianDropout", make(0.5, seed=1).on(PADDED))
rows("GaussianNoise", make(0.5, seed=1).on(PADDED))

for name in ("Average", "Maximum", "Minimum", "Multiply"):
    rows(
        name,
        make().on([SEQUENCES, floats(5, 1, 4), VECTORS]),
        make().on([PADDED, GAPPED]),
        make().on([GAPPED, SEQUENCES]),
    )
rows("Subtract", make().on([PADDED, GAPPED]), make().on([VECTORS, SEQUENCES]))
rows(
    "Dot",
    make(1).on([VECTORS, floats(5, 4, seed=1)]),
    make(-1, True).on([PADDED, floats(5, 3, 4)]),
    make((1, 2)).on([floats(5, 4, 2, 3), SEQUENCES]),
    make((2, 1)).on([SEQUENCES, VECTORS]),
)
