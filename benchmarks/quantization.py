"""Size, quality and speed after `quantize`, on cornu and on Keras."""

import os
import subprocess
import sys
import tempfile
import timeit
import warnings

import numpy as np

import cornu
from cornu import layers
from tests.world.running import outcome

ENGINES = ("jax", "torch")


def _row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def _head(*cells):
    print()
    _row(*cells)
    _row(*["---"] * len(cells))


def _digits(engine, path):
    import keras

    warnings.simplefilter("ignore")
    cornu.utils.set_random_seed(0)
    (x, y), (x_test, y_test) = cornu.datasets.digits.load_data()
    x, x_test = (np.float32(images.reshape(-1, 64) / 16) for images in (x, x_test))
    stack = [layers.Dense(512, "relu"), layers.Dense(512, "relu"), layers.Dense(10, "softmax")]
    model = cornu.Sequential([cornu.Input((64,)), *stack])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=20, verbose=0)
    model.save(path, include_optimizer=False)
    floats, plain = sum(v.nbytes for v in model.weights), None
    for mode in ("float32", "int8", "int4", "ternary"):
        pair = [library.saving.load_model(path, compile=False) for library in (cornu, keras)]
        for model in pair if mode != "float32" else ():
            model.quantize(mode, verbose=False)
        right = [(model.predict_on_batch(x_test).argmax(1) == y_test).mean() for model in pair]
        rounds = [
            [timeit.timeit(lambda m=m: m.predict_on_batch(x_test), number=20) for m in pair]
            for _ in range(9)
        ]
        ours, theirs = np.median(rounds, 0)
        plain, size = plain or ours, sum(v.nbytes for v in pair[0].weights) / floats
        accuracy = " / ".join(f"{100 * share:.1f}" for share in right)
        _row(mode, engine, f"{size:.2f}", accuracy, f"{ours / plain:.2f}", f"{ours / theirs:.2f}")


def _language(engine, folder):
    plain = None
    # Calibration does not depend on the engine, and takes Keras long.
    for mode in ("float32", "int8", "int4", *("gptq", "awq") * (engine == "torch")):
        ours, theirs = (outcome(x, engine, "quantized", folder, mode) for x in ("cornu", "keras"))
        plain, jobs = plain or ours, ("predict", "generate")
        _row(
            mode,
            engine,
            f"{ours['bytes'] / plain['bytes']:.2f}",
            f"{ours['perplexity']:.1f} / {theirs['perplexity']:.1f}",
            *(", ".join(f"{ours[job] / x[job]:.2f}" for job in jobs) for x in (plain, theirs)),
            f"{ours['quantize']:.0f} / {theirs['quantize']:.0f}",
        )


def run():
    times = "Time / float32", "Time / Keras'"
    with tempfile.TemporaryDirectory() as folder:
        _head("Digits", "Engine", "Size", "Accuracy, %", *times)
        for engine in ENGINES:
            chosen = dict.fromkeys(("KERAS_BACKEND", "CORNU_BACKEND"), engine)
            command = [sys.executable, "-m", __name__, engine, f"{folder}/digits.keras"]
            subprocess.run(command, env=os.environ | chosen, check=True)
        _head("DistilGPT2", "Engine", "Size", "Perplexity", *times, "Quantising, s")
        for engine in ENGINES:
            _language(engine, folder)


if __name__ == "__main__":
    _digits(*sys.argv[1:])
