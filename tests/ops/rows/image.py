import numpy as np
from scipy import ndimage

from tests.helpers import floats
from tests.ops.contract import KERAS, VECTOR, call, invalid, kinks, rows

IMAGES, FIRST = floats(2, 7, 6, 3, low=0, high=1), {"data_format": "channels_first"}
ONE, PLANES = IMAGES[0], np.moveaxis(IMAGES, -1, 1)
BYTES, VOLUMES = (IMAGES * 255).astype("uint8"), floats(2, 4, 7, 4, 2)
FILLS = ("constant", "nearest", "wrap", "reflect", "mirror")
FORMS = call(IMAGES), call(ONE), call(PLANES, **FIRST)

rows("rgb_to_grayscale rgb_to_hsv hsv_to_rgb", KERAS, *FORMS)
rows(
    "rgb_to_hsv hsv_to_rgb",
    KERAS,
    call(np.float32([[[0, 0, 0], [1, 1, 1], [1, 1, 0], [0.5, 0, 0.5]]])).but(smooth=False),
)
rows(
    "rgb_to_grayscale",
    lambda x: np.round(x @ [[0.2989], [0.587], [0.114]]).astype("uint8"),
    call(BYTES).but(keras_lacks="rounding"),
)
rows("rgb_to_grayscale", np.copy, call(IMAGES[..., :1]))
rows(
    "resize",
    KERAS,
    *[
        call(IMAGES, (4, 9), method)
        for method in ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
    ],
    *[call(ONE, (3, 4), method, antialias=True) for method in ("bilinear", "bicubic")],
    call(PLANES, (4, 8), crop_to_aspect_ratio=True, **FIRST),
    call(IMAGES, (4, 8), pad_to_aspect_ratio=True, fill_value=0.5),
    call(BYTES, (3, 11), "nearest"),
    call(BYTES, (9, 6)),
)
rows(
    "scale_and_translate",
    KERAS,
    call(
        IMAGES[..., 0], (2, 4, 9), np.float32([0.6, 1.4]), np.float32([0.3, -1.1]), (1, 2), "linear"
    ),
    call(ONE, (4, 6, 3), np.float32([0.55]), np.float32([0.8]), (0,), "cubic", False),
)
for name in ("pad_images", "crop_images"):
    sign = 1 if name == "pad_images" else -1
    rows(
        name,
        KERAS,
        call(IMAGES, 1, 2, 0, 1),
        call(PLANES, 1, None, None, 2, 7 + 3 * sign, 6 + 2 * sign, **FIRST).but(fixed=True),
        call(BYTES[0], None, 1, 1, None, 7 + 2 * sign, 6 + sign).but(fixed=True),
    )
rows("gaussian_blur", KERAS, *FORMS, call(IMAGES, (5, 3), (0.7, 2.0)), call(ONE, (2, 4)))
rows("sobel_edges", KERAS, call(IMAGES), call(PLANES, **FIRST))
rows(
    "ssim",
    KERAS,
    call(floats(12, 11, 1, low=0, high=1), floats(12, 11, 1, low=0, high=1, seed=1)),
    call(PLANES, PLANES**2, 2.0, 3, 1.0, 0.1, 0.2, **FIRST),
)

PLACES = floats(2, 3, 4, low=-9, high=12)
rows(
    "map_coordinates",
    KERAS,
    *[call(ONE[..., 0], PLACES, 1, mode) for mode in FILLS],
    call(ONE[..., 0], PLACES / 2, 0, fill_value=0.5),
    call(BYTES[0, ..., 0], PLACES / 2, 1),
)
TURN = np.float32(
    [
        [0.83, 0.41, -1.2345, -0.37, 1.13, 0.6789, 0, 0],
        [1.21, 0.01, 0.4321, 0.02, 0.71, -2.3345, 0, 0],
    ]
)
rows(
    "affine_transform",
    KERAS,
    call(IMAGES, TURN),
    call(ONE, TURN[0], "nearest", "reflect"),
    call(PLANES, TURN, fill_value=0.5, **FIRST),
    call(BYTES, TURN, fill_mode="wrap").but(smooth=False),
)


def projected(image, transform):
    y, x = np.indices(image.shape[:2])
    across, down, depth = np.tensordot(np.append(transform, 1).reshape(3, 3), [x, y, x * 0 + 1], 1)
    return ndimage.map_coordinates(
        image[..., 0], [down / depth, across / depth], order=1, mode="grid-constant"
    )[..., None]


rows(
    "affine_transform",
    projected,
    call(ONE[..., :1], np.float32([*TURN[0, :6], 0.03, 0.05])).but(
        keras_lacks="projections on JAX"
    ),
)
CORNERS = np.float32([[0, 0], [5, 0], [0, 6], [5, 6]])
MOVED = CORNERS + floats(2, 4, 2, low=-0.8, high=0.8)
rows(
    "perspective_transform",
    KERAS,
    call(ONE, CORNERS, MOVED[0]).but(smooth=False),
    call(PLANES, np.stack([CORNERS] * 2), MOVED, "nearest", 0.5, **FIRST).but(smooth=False),
)

rows(
    "extract_patches",
    KERAS,
    call(IMAGES, 2),
    call(ONE, (3, 2), (2, 1), padding="same"),
    call(PLANES, 2, 1, 2, **FIRST),
    call(VOLUMES, (2, 3, 2)),
)
rows(
    "extract_patches_3d",
    KERAS,
    *[
        c.but(keras_lacks="a node")
        for c in (call(VOLUMES, 2), call(np.moveaxis(VOLUMES[0], -1, 0), 2, 1, 2, "same", **FIRST))
    ],
)
rows(
    "reconstruct_patches",
    KERAS,
    call(floats(5, 3, 2, 12), 2),
    call(floats(3, 2, 12), (3, 2), strides=(2, 3)),
    call(floats(2, 18, 3, 2), 3, (6, 4), 2, "same", reduction="sum", **FIRST),
    call(floats(2, 2, 2, 3, 8), (2, 2, 2), strides=1),
)

invalid("rgb_to_hsv hsv_to_rgb rgb_to_grayscale", ValueError, call(PLANES), call(ONE[0]))
invalid("rgb_to_hsv", ValueError, call(BYTES))
invalid(
    "resize",
    ValueError,
    call(ONE, (3,)),
    call(ONE, (0, 3)),
    call(ONE, (3, 3), "area"),
    call(ONE, (3, 3), fill_mode="wrap"),
    call(ONE, (3, 3), crop_to_aspect_ratio=True, pad_to_aspect_ratio=True),
)
invalid("pad_images crop_images", ValueError, call(ONE, 1, 1), call(ONE, -1, 1, 1, 1))
invalid("crop_images", ValueError, call(ONE, 4, 0, 4, 0))
invalid(
    "affine_transform",
    ValueError,
    call(ONE, VECTOR),
    call(ONE, TURN[0], "bicubic"),
    call(ONE, TURN[0], fill_mode="edge"),
)
invalid("map_coordinates", ValueError, call(ONE, PLACES, 1), call(ONE[..., 0], PLACES, 3))
invalid("ssim", ValueError, call(ONE, ONE), call(ONE, IMAGES))
invalid(
    "reconstruct_patches",
    ValueError,
    call(floats(3, 2, 12), 2, padding="same"),
    call(floats(3, 2, 12), 2, (7, 4)),
)

kinks("rgb_to_hsv", None, call(np.float32([[[0, 0, 0], [1, 1, 1], [1, 1, 0]]])))
