import numpy as np
from scipy import signal, special

from tests.helpers import floats, integers
from tests.ops.contract import KERAS, SCALAR, X, Y, call, invalid, rows

WAVE, WINDOW = floats(5, 20), floats(6, low=0.5)
SPECTRUM = (floats(5, 6, 5), floats(5, 6, 5, seed=1))
LOGITS, LABELS = floats(5, 6, 4), integers(5, 3, low=1)
LABEL_COUNTS, STEPS = np.int32([3, 2, 0, 1, 3]), np.int32([6, 4, 3, 1, 6])


def parts(z):
    return z.real, z.imag


for name in ("fft", "fft2", "ifft2"):
    rows(name, lambda x, name=name: parts(getattr(np.fft, name)(x[0] + 1j * x[1])), call((X, Y)))
rows(
    "rfft",
    lambda x, fft_length=None: parts(np.fft.rfft(x, fft_length)),
    call(X),
    call(floats(2, 7)),
    call(X, 3),
    call(X, 9),
)
rows(
    "irfft",
    lambda x, fft_length=None: np.fft.irfft(x[0] + 1j * x[1], fft_length),
    call((X, Y)),
    call((X, Y), 3),
    call((X, Y), 10),
)
rows(
    "extract_sequences",
    lambda x, length, stride: np.lib.stride_tricks.sliding_window_view(x, length, -1)[
        ..., ::stride, :
    ],
    call(WAVE, 6, 4),
    call(integers(7), 2, 1),
)


def taper(window, length, fft_length):
    window = (
        signal.get_window(window or "boxcar", length) if not hasattr(window, "shape") else window
    )
    return np.pad(window, ((fft_length - length) // 2, (fft_length - length + 1) // 2))


def stft(x, length, stride, fft_length, window="hann", center=True):
    x = np.pad(x, [(0, 0), (fft_length // 2 * center,) * 2], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(x, fft_length, -1)[:, ::stride]
    return parts(np.fft.rfft(frames * taper(window, length, fft_length)))


def istft(x, size, stride, fft_length, length=None, window="hann", center=True):
    window, pieces = taper(window, size, fft_length), np.fft.irfft(x[0] + 1j * x[1], fft_length)
    total = np.zeros((2, len(pieces), fft_length + stride * (pieces.shape[1] - 1)))
    for i in range(pieces.shape[1]):
        total[0, :, i * stride :][:, :fft_length] += pieces[:, i] * window
        total[1, :, i * stride :][:, :fft_length] += window**2
    y, margin = total[0] / np.where(total[1] > 0, total[1], 1), fft_length // 2 * center
    return y[:, margin:][:, :length] if length else y[:, margin : -margin or None]


EDGES = {"keras_lacks": "exact weights at the ends", "fixed": True}
rows("stft", KERAS, call(WAVE, 6, 2, 8), call(WAVE, 5, 3, 7, "hamming", False))
rows(
    "stft",
    stft,
    call(WAVE, 6, 4, 6, None),
    call(WAVE, 6, 2, 8, WINDOW).but(keras_lacks="symbolic windows"),
)
rows(
    "istft",
    istft,
    *[
        c.but(**EDGES)
        for c in (
            call(SPECTRUM, 6, 2, 8),
            call(SPECTRUM, 8, 3, 8, 12, "hamming", False),
            call(SPECTRUM, 6, 2, 9, window=WINDOW),
        )
    ],
)
rows(
    "istft",
    lambda *args, length: WAVE,
    call(tuple(np.float32(stft(WAVE, 8, 2, 8))), 8, 2, 8, length=20).but(**EDGES),
)


def alignments(logits, steps, blank, merge=True):
    """Add up the probability of each label sequence, by trying every path."""
    shares, totals = special.softmax(logits[:steps].astype(float), -1), {}
    for path in np.ndindex(*[shares.shape[1]] * steps):
        merged = [c for i, c in enumerate(path) if not (merge and i and c == path[i - 1])]
        labels = tuple(c for c in merged if c != blank)
        totals[labels] = totals.get(labels, 0) + shares[range(steps), path].prod()
    return totals


def ctc_loss(target, output, sizes, lengths, mask_index=0):
    batch = zip(target, output, sizes, lengths, strict=True)
    return np.array(
        [-np.log(alignments(x, t, mask_index).get(tuple(y[:n]), 0)) for y, x, n, t in batch]
    )


def ctc_decode(inputs, lengths, strategy, beam_width, top_paths, merge_repeated=True, mask_index=0):
    found = [
        alignments(x, t, mask_index, merge_repeated) for x, t in zip(inputs, lengths, strict=True)
    ]
    best = [sorted(totals.items(), key=lambda item: -item[1])[:top_paths] for totals in found]
    labels = [[(*y, *[-1] * (inputs.shape[1] - len(y))) for y, _ in row] for row in best]
    return np.swapaxes(labels, 0, 1), np.log([[p for _, p in row] for row in best])


SHORT = floats(5, 3, 3), np.int32([3, 2, 3, 1, 3])
rows(
    "ctc_loss",
    ctc_loss,
    call(LABELS, LOGITS, LABEL_COUNTS, STEPS),
    call(LABELS - 1, LOGITS, LABEL_COUNTS, STEPS, mask_index=3),
    call(np.int32([[1, 1]]), LOGITS[:1], np.int32([2]), np.int32([2])).but(
        smooth=False, keras_lacks="infinity"
    ),
)
rows(
    "ctc_decode",
    KERAS,
    *[
        c.but(smooth=False)
        for c in (call(LOGITS, STEPS), call(LOGITS, STEPS, merge_repeated=False, mask_index=2))
    ],
)
rows(
    "ctc_decode",
    ctc_decode,
    call(*SHORT, "beam_search", 20, 3).but(smooth=False),
    call(*SHORT, "beam_search", 20, 2, False, 1).but(
        smooth=False, keras_lacks="repeats in a beam search"
    ),
)

invalid("fft fft2 irfft", ValueError, call((X, Y[0])), call((X,)))
invalid("rfft", ValueError, call(X, 0), call(SCALAR))
invalid("extract_sequences", ValueError, call(X, 9, 1), call(X, 2, 0))
invalid(
    "stft",
    ValueError,
    call(WAVE, 8, 2, 6),
    call(WAVE, 6, 2, 8, "tukey"),
    call(WAVE, 4, 2, 8, WINDOW),
)
invalid(
    "ctc_loss",
    ValueError,
    call(LABELS, LOGITS[0], LABEL_COUNTS, STEPS),
    call(LABELS, LOGITS, LABEL_COUNTS, STEPS, 4),
)
invalid(
    "ctc_decode", ValueError, call(LOGITS, STEPS, "best"), call(LOGITS, STEPS, "beam_search", 1, 2)
)
