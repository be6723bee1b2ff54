"""The preprocessing layers that are plain functions of tensors. `preprocessing/` has the rest."""

import numpy as np

from tests.helpers import floats, integers
from tests.layers.contract import IMAGES, SEQUENCES, VECTORS, inner, make, rows

FIRST = {"data_format": "channels_first"}
SIGNALS = floats(5, 40, 2)

rows("Rescaling", make(0.5).on(VECTORS), make([1, 2, 3, 4.0], [0, 1, 0, -1.0]).on(IMAGES))
rows(
    "Normalization",
    make(mean=[0.0, 1, 2, 3], variance=[1.0, 2, 3, 4]).on(SEQUENCES),
    make(None, 0.5, 2.0, invert=True).on(VECTORS),
    make((2, 3), np.ones((6, 4)), np.full((6, 4), 2.0)).on(IMAGES),
)
rows(
    "CategoryEncoding",
    make(4).on(integers(5, 7)),
    make(4, "one_hot").on(integers(5, 1)),
    make(4, "count").on(integers(5, 7), count_weights=floats(5, 7)),
)
rows(
    "Resizing",
    make(3, 9).on(IMAGES),
    make(4, 2, "bicubic", True, antialias=True).on(IMAGES),
    make(4, 8, "nearest", pad_to_aspect_ratio=True, fill_value=1.0, **FIRST).on(floats(5, 2, 4, 4)),
)
rows("CenterCrop", make(3, 4).on(IMAGES), make(8, 2, **FIRST).on(floats(5, 2, 4, 6)))
rows("AutoContrast", make().on(IMAGES * 50 + 120), make((-2, 2)).on(IMAGES))
rows("Pipeline", make([inner("Rescaling", 2.0), inner("CenterCrop", 2, 2)]).on(IMAGES))
rows(
    "MelSpectrogram",
    make(16, 8, num_mel_bins=3, top_db=500.0, ref_power=2.0, min_power=0.1).on(SIGNALS[..., 0]),
    make(16, 4, 12, "hamming", 8000, 4, 100.0, 3000.0, False, mag_exp=1.0).on(SIGNALS[..., 0]),
)
rows(
    "STFTSpectrogram",
    make(frame_length=8).on(SIGNALS),
    make("magnitude", 6, 4, 8, "hamming", True, "spectrum", "same", True).on(SIGNALS),
    make("psd", 8, **FIRST).on(SIGNALS.swapaxes(1, 2)),
    make("stft", 8, expand_dims=True, **FIRST).on(SIGNALS.swapaxes(1, 2)),
    *[make(mode, 8).on(SIGNALS) for mode in ("real", "imag", "angle")],
)
