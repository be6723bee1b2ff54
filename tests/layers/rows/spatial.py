from tests.helpers import floats
from tests.layers.contract import IMAGES, SEQUENCES, STEPS, Masked, make, rows, weight_options

FIRST = "channels_first"

rows(
    "Conv2D",
    make(3, 3, activity_regularizer="l2", **weight_options("kernel", "bias")).on(IMAGES),
    make(6, (2, 3), (2, 1), "same", groups=2, activation="relu").on(IMAGES),
    make(3, 2, data_format=FIRST, dilation_rate=2, use_bias=False).on(floats(5, 4, 7, 6)),
)
for kind in ("Max", "Average"):
    rows(f"{kind}Pooling1D", make(2).on(SEQUENCES), make(3, 2, "same", FIRST).on(SEQUENCES))
    rows(f"{kind}Pooling2D", make(2).on(IMAGES), make((3, 2), (2, 1), "same", FIRST).on(IMAGES))
    rows(f"Global{kind}Pooling2D", make().on(IMAGES), make(FIRST, True).on(IMAGES))
rows("GlobalMaxPooling1D", make().on(SEQUENCES), make(FIRST, True).on(SEQUENCES))
rows(
    "GlobalAveragePooling1D",
    make().on(SEQUENCES),
    make().on(Masked(SEQUENCES, STEPS)),
    make(FIRST, True).on(floats(5, 4, 7), mask=STEPS),
)
