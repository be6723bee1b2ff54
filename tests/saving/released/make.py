"""Writes a release's files, and what it computed from them, to `<release>.tar.xz`.

Run it from the project's root, with the release's code first on the path:

    PYTHONPATH=<its checkout>/src python -m tests.saving.released.make <release>
"""

import contextlib
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import cornu
from tests.saving.files import FORMATS, save
from tests.saving.released.models import MODELS, RESUMED, step, train


class CrashError(Exception):
    pass


def write_model(folder, make):
    """Save a model after one step, with its outputs then and its state after one more."""
    model, x, y = make()
    if y is not None:
        step(model, x, y)
    for name in FORMATS:
        save(model, folder / name)
    np.save(folder / "outputs.npy", model.predict(x, verbose=0))
    if y is not None:
        step(model, x, y)
        np.savez(folder / "next step.npz", *model.get_weights())


def write_backup(folder, make):
    """Crash in the middle of the second epoch, and note how an unbroken run ends."""
    batches = iter(range(5))

    def crash(*_):
        if next(batches, None) is None:
            raise CrashError

    cornu.utils.set_random_seed(0)
    with contextlib.suppress(CrashError):
        train(make, folder / "backup", cornu.callbacks.LambdaCallback(on_train_batch_begin=crash))
    cornu.utils.set_random_seed(0)
    weights, history = train(make, folder / "unbroken")
    np.savez(folder / "final weights.npz", *weights)
    np.savez(folder / "history.npz", **history)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(release):
    cornu.set_backend("numpy")
    cornu.config.enable_portable_random()
    with tempfile.TemporaryDirectory() as scratch:
        for write, table in ((write_model, MODELS), (write_backup, RESUMED)):
            for name, make in table.items():
                cornu.utils.set_random_seed(0)
                (folder := Path(scratch, name)).mkdir(exist_ok=True)
                write(folder, make)
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz"), "w:xz") as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
