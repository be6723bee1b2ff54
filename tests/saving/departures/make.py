"""Has the installed Keras write `models.py`'s models, with their outputs, to `<version>.tar.xz`.

Run it from the root as `python -m tests.saving.departures.make`, with Keras on TensorFlow.
"""

import importlib.metadata
import sys
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np

from tests.saving.departures.models import OTHERS, cases, inputs_for

VERSION = importlib.metadata.version("keras")
SUFFIX = ".h5" if VERSION.startswith("2") else ".keras"


def write(folder, name, model):
    model(x := inputs_for(name))
    chance = np.random.RandomState(0)  # few distinct values keep the archive small
    drawn = [
        chance.randint(-4, 5, v.shape) / 4 if v.trainable else v.numpy() for v in model.weights
    ]
    model.set_weights(drawn)
    model.run_eagerly = True
    outputs = model.predict(x, verbose=0) if name in OTHERS else model(x)
    model.save(str(folder / f"{name}{SUFFIX}"))
    np.savez(folder / f"{name}.npz", *(outputs if isinstance(outputs, list) else [outputs]))


def main(target):
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(target, "w:xz") as archive:
        for name, make in cases(keras):
            try:
                write(Path(scratch), name, make())
            except Exception as error:  # this version lacks a layer, or cannot run or save it so
                print(f"Left out {name}: {type(error).__name__}", file=sys.stderr)
                continue
            for suffix in (SUFFIX, ".npz"):
                archive.add(Path(scratch, name + suffix), name + suffix)


if __name__ == "__main__":
    main(Path(__file__).with_name(f"{VERSION}.tar.xz"))
