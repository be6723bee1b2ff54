"""Zeroes, cuts and flips regions of a file, and loads it. It is refused, or no harm was done.

This runs in a process of its own, since a parser in C may crash or hang.
"""

import contextlib
import random
import tarfile
from pathlib import Path

import numpy as np

import cornu
from cornu.io.backups import backup_writer, read_backup
from tests.saving import zoo
from tests.saving.files import FORMATS, WHOLE, X, Y, save, small, state, stepped
from tests.saving.mutations import is_refused

# Outside `.keras`, Keras' files have no checksums, so damage to their numbers cannot be noticed.
FOREIGN = {
    "Keras 2 model": ("keras-2.15.0-tensorflow", "convnet.h5"),
    "Keras 2 weights": ("keras-2.15.0-tensorflow", "convnet.only.h5"),
    "Keras 3 model": ("keras-3.16.0-jax", "convnet.keras"),
    "Keras 3 weights": ("keras-3.16.0-jax", "convnet.weights.h5"),
}
KINDS = (*FORMATS, *FOREIGN, "backup", "Orbax")


def damaged(whole, chance):
    """Yield a zeroed end, a zeroed region, a cut end, a flipped region and a flipped bit."""
    at, content = chance.randrange(len(whole)), bytearray(whole)
    start, region = whole[:at], whole[at : at + chance.choice([1, 8, 64, 512, 4096])]
    rest = whole[at + len(region) :]
    yield start.ljust(len(whole), b"\0")
    yield start + bytes(len(region)) + rest
    yield start
    yield start + bytes(255 - byte for byte in region) + rest
    content[at] ^= 1 << chance.randrange(8)
    yield content


def written(kind, folder):
    """Give a path, and the model that it is of."""
    if kind in FOREIGN:
        archive, name = FOREIGN[kind]
        with tarfile.open(Path(__file__).with_name("fixtures") / f"{archive}.tar.xz") as files:
            (folder / name).write_bytes(files.extractfile(name).read())
        (model := zoo.convnet(cornu)[0]).load_weights(folder / name)
        return folder / name, model
    model = stepped(small())
    if kind == "backup":
        backup_writer(folder / "backup.h5", {"weights": model.weights})()
        return folder / "backup.h5", model
    if kind == "Orbax":
        model.fit(X, Y, verbose=0, callbacks=[cornu.callbacks.OrbaxCheckpoint(folder / "run")])
        return folder / "run", model
    return save(model, folder / kind), model


def run(kind, folder, rounds):
    """Print the share of the damaged files that were refused."""
    chance, refusals = random.Random(kind), []
    path, model = written(kind, Path(folder))
    files = sorted(p for p in Path(folder).rglob("*") if p.is_file() and "m_0" not in p.name)
    saved = model.get_weights()

    def load(path):
        if kind == "backup":
            with contextlib.ExitStack() as stack:
                return model.set_weights(read_backup(path, stack)["weights"])
        return model.load_weights(path)

    for file in chance.choices([file for file in files if file.stat().st_size], k=rounds):
        for number, content in enumerate(damaged(whole := file.read_bytes(), chance)):
            file.write_bytes(content)
            model.set_weights([np.full(weight.shape, 7) for weight in saved])
            before, case = state(model), (file.name, len(refusals), number)
            refusals.append(is_refused(load, path, case))
            if refusals[-1] or kind not in FOREIGN:
                expected = before if refusals[-1] else saved
                assert all(map(np.array_equal, state(model), expected)), case
            if kind in (*WHOLE, "Keras 2 model", "Keras 3 model", "Orbax"):
                is_refused(cornu.saving.load_model, path, case)
        file.write_bytes(whole)
    print(np.mean(refusals))
