"""Saving and loading a large model: time beside Keras, and memory as a share of its size."""

import gc
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GIB = 2**30


def _resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _contestant(library, path, size, parts, job):
    lib, units = importlib.import_module(library), int((size * GIB / parts / 4) ** 0.5)

    def make(units):
        dense = [lib.layers.Dense(units, kernel_initializer="ones") for _ in range(parts)]
        return lib.Sequential([lib.Input((units,)), *dense])

    def settle(model):
        """JAX copies in the background, and lets go of the source only at its next call."""
        for weight in model.weights:
            getattr(weight.value, "block_until_ready", lambda: None)()
        lib.ops.convert_to_numpy(lib.ops.add(model.layers[-1].bias, 1.0))

    save = "save" if path.endswith(".keras") else "save_weights"
    getattr(warm := make(2), save)(
        small := os.path.join(os.path.dirname(path), f"0{os.path.basename(path)}")
    )
    warm.load_weights(small)
    settle(warm)
    base = _resident("VmRSS")
    model = None if job == "load_model" else make(units)
    if model is not None:
        settle(model)
    gc.collect()
    os.sync()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
    start = time.perf_counter()
    if job == "save":
        getattr(model, save)(path)
        returned = time.perf_counter() - start
        with open(path, "rb") as file:  # Keras leaves this to chance
            os.fsync(file.fileno())
    elif job == "load_weights":
        model.load_weights(path)
    else:
        model = lib.saving.load_model(path)
    settle(model)
    seconds, peak = time.perf_counter() - start, (_resident("VmHWM") - base) / (size * GIB)
    print(
        json.dumps(
            {job: [seconds, peak]} | ({"save, unsynced": [returned, peak]} if job == "save" else {})
        )
    )


def measure(library, engine, path, size=2, parts=16):
    """Give seconds and peak memory for each job, run in a process of its own. `size` is in GiB."""
    results = {}
    for job in ("save", "load_weights", *["load_model"] * str(path).endswith(".keras")):
        given = json.dumps([library, str(path), size, parts, job])
        chosen = {**os.environ, "KERAS_BACKEND": engine, "CORNU_BACKEND": engine}
        done = subprocess.run(
            [sys.executable, "-m", __name__, given], env=chosen, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()[-2000:]
        results |= json.loads(done.stdout.splitlines()[-1])
    os.remove(path)
    return results


def run(engines, rounds=3):
    print("\nFiles of a 2 GiB model: time as a share of Keras', and memory / model (cornu, Keras)")
    with tempfile.TemporaryDirectory() as folder:
        for engine in engines:
            for name in ("m.keras", "m.weights.h5"):
                path = os.path.join(folder, name)
                pairs = [
                    [measure(lib, engine, path) for lib in ("cornu", "keras")]
                    for _ in range(rounds)
                ]
                for job in pairs[0][0]:
                    ratio = statistics.median(
                        ours[job][0] / theirs[job][0] for ours, theirs in pairs
                    )
                    (seconds, peak), (_, their_peak) = (side[job] for side in pairs[-1])
                    print(
                        f"{engine:11}{name:13}{job:15}{ratio:5.2f} {seconds:5.1f} s {peak:5.2f} "
                        f"{their_peak:5.2f}",
                        flush=True,
                    )


if __name__ == "__main__":
    _contestant(*json.loads(sys.argv[1]))
