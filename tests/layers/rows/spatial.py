import numpy as np

from tests.helpers import floats
from tests.layers.contract import IMAGES, SEQUENCES, STEPS, Masked, make, rows, weight_options

FIRST = "channels_first"
LAST = {1: SEQUENCES, 2: IMAGES, 3: floats(5, 7, 4, 3, 4)}
BOTH = weight_options("kernel", "bias") | {"activity_regularizer": "l2"}
DEPTH = weight_options("depthwise", "bias") | {"activity_regularizer": "l2"}
PLAIN = {"data_format": FIRST, "dilation_rate": 2, "use_bias": False}
SAME = {"padding": "same", "activation": "tanh"}

for rank, x in LAST.items():
    first, uneven = np.moveaxis(x, -1, 1), (3, 2, 1)[:rank]
    rows(
        f"Conv{rank}D",
        make(3, 3, **BOTH).on(x),
        make(6, uneven, (2, 1, 2)[:rank], groups=2, **SAME).on(x),
        make(3, 2, lora_rank=2, lora_alpha=3, **PLAIN).on(first),
        *[make(3, 3, padding="causal", dilation_rate=2).on(x), make(2, 2, 2, "causal").on(x)]
        * (rank == 1),
    )
    rows(
        f"Conv{rank}DTranspose",
        make(3, uneven, **BOTH).on(x),
        make(2, 3, 2, output_padding=1, **SAME).on(x),
        make(3, 2, **PLAIN).on(first),
        make(2, uneven, 2, data_format=FIRST).on(first),
    )
    if rank < 3:
        rows(
            f"DepthwiseConv{rank}D",
            make(uneven, **DEPTH).on(x),
            make(3, 2, depth_multiplier=2, **SAME).on(x),
            make(2, **PLAIN).on(first),
        )
        rows(
            f"SeparableConv{rank}D",
            make(3, uneven, **DEPTH, **weight_options("pointwise")).on(x),
            make(3, 3, 2, depth_multiplier=2, **SAME).on(x),
            make(3, 2, **PLAIN).on(first),
        )
    for kind in ("Max", "Average"):
        rows(
            f"{kind}Pooling{rank}D",
            make(2).on(x),
            make(uneven, (2, 1, 2)[:rank], "same", FIRST).on(first),
        )
        rows(f"Adaptive{kind}Pooling{rank}D", make(1).on(x), make(uneven, FIRST).on(first))
        if rank > 1:
            rows(f"Global{kind}Pooling{rank}D", make().on(x), make(FIRST, True).on(first))
    if rank > 1:
        pairs = ((2, 1), (0, 2), (1, 0))[:rank]
        for name in ("Cropping", "ZeroPadding"):
            rows(
                f"{name}{rank}D",
                make(1).on(x),
                make((2, 1, 0)[:rank]).on(x),
                make(pairs, FIRST).on(first),
            )
        rows(f"UpSampling{rank}D", make().on(x), make(uneven, FIRST).on(first))
        rows(f"SpatialDropout{rank}D", make(0.5, FIRST, 1).on(first))

rows("Cropping1D", make().on(SEQUENCES), make((2, 0)).on(SEQUENCES))
rows("ZeroPadding1D", make().on(SEQUENCES), make((2, 0), FIRST).on(SEQUENCES))
rows("UpSampling1D", make(3).on(SEQUENCES))
rows(
    "UpSampling2D",
    *[make((2, 3), interpolation=kind).on(IMAGES) for kind in ("bilinear", "bicubic", "lanczos3")],
)
rows("SpatialDropout1D", make(0.5, 1).on(Masked(SEQUENCES, STEPS)))
rows("GlobalMaxPooling1D", make().on(SEQUENCES), make(FIRST, True).on(SEQUENCES))
rows(
    "GlobalAveragePooling1D",
    make().on(SEQUENCES),
    make().on(Masked(SEQUENCES, STEPS)),
    make(FIRST, True).on(floats(5, 4, 7), mask=STEPS),
)
