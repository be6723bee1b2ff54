"""Reading a folder of JPEGs, beside Keras' default loader, which is `tf.data`."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import cornu

COUNT = 2000
CASES = [  # the stored size, the loaded size, and cornu's `fast_decode`
    ((375, 500), (256, 256), False),
    ((375, 500), (128, 128), False),
    ((375, 500), (128, 128), True),
    ((160, 160), (224, 224), False),
]


def _write(folder, height, width):
    """Noise at several scales compresses about as photographs do."""
    chance = np.random.default_rng(0)

    def noise(step):
        small = chance.integers(0, 256, (height // step, width // step, 3), "uint8")
        return np.asarray(Image.fromarray(small).resize((width, height), Image.Resampling.BICUBIC))

    pictures = [0.6 * noise(40) + 0.3 * noise(8) + 0.1 * noise(1) for _ in range(20)]
    for at in range(COUNT):
        path = Path(folder, f"class{at % 4}", f"{at}.jpg")
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(np.roll(pictures[at % 20], at, 1).astype("uint8")).save(path, quality=90)


def _seconds(lib, folder, size, **options):
    start = time.perf_counter()
    dataset = lib.utils.image_dataset_from_directory(
        folder, image_size=size, verbose=False, **options
    )
    assert sum(len(np.asarray(images)) for images, _ in dataset) == COUNT
    return time.perf_counter() - start


def run(rounds):
    import keras

    print("\n| JPEGs | Resized to | cornu, images/s | Keras, images/s | Time / Keras' |")
    print("| --- " * 5 + "|")
    for stored, size, is_fast in CASES:
        with tempfile.TemporaryDirectory() as folder:
            _write(folder, *stored)
            times = [
                (_seconds(cornu, folder, size, fast_decode=is_fast), _seconds(keras, folder, size))
                for _ in range(rounds + 1)
            ]
        ours, theirs = (
            COUNT / statistics.median(column) for column in zip(*times[1:], strict=True)
        )
        ratio = statistics.median(a / b for a, b in times[1:])
        names = ["{} x {}".format(*pair[::-1]) for pair in (stored, size)]
        names[1] += ", `fast_decode=True`" * is_fast
        print(f"| {' | '.join(names)} | {ours:.0f} | {theirs:.0f} | {ratio:.2f} |", flush=True)
