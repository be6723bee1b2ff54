"""One process in a race. It reports its first step, and then times a round for each line it reads.

python -m benchmarks.contestant WHO ENGINE WORKLOAD STEPS
"""

import importlib
import json
import os
import resource
import sys
import time

import numpy as np

from benchmarks.workloads import TRAINING, WORKLOADS


def timed(fn, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        fn()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def by_hand(module, name, x, y, **options):
    """Give a function that runs some steps, and returns how long they took."""
    batch = WORKLOADS[name].batch
    if name not in TRAINING:
        call = module.caller(x[:batch])
        return lambda steps: timed(call, steps)
    epoch, rng = module.trainer(name, x[:batch], **options), np.random.default_rng(0)

    def batches(steps):
        for rows in rng.permutation(steps * batch).reshape(steps, batch):
            yield x[rows], y[rows]

    return lambda steps: timed(lambda: epoch(batches(steps)))


def by_framework(keras, name, x, y, jit_compile):
    batch, model = WORKLOADS[name].batch, WORKLOADS[name].model(keras)
    if name == "predict":
        return lambda steps: timed(lambda: model.predict(x[:1], verbose=0), steps)
    if name == "eager":
        inputs = keras.ops.convert_to_tensor(x[:batch])
        wait = getattr(type(inputs), "block_until_ready", lambda y: y)
        return lambda steps: timed(lambda: wait(model(inputs)), steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(), loss, jit_compile=jit_compile)
    marks = []

    def mark(epoch, logs):
        if logs:
            float(logs["loss"])  # waits for the device
        marks.append(time.perf_counter())

    def fit(steps):
        clock = keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_epoch_end=mark)
        model.fit(x[: steps * batch], y[: steps * batch], batch, verbose=0, callbacks=[clock])
        return marks[-1] - marks[-2]

    return fit


def load(who, engine):
    os.environ["KERAS_BACKEND"] = os.environ["CORNU_BACKEND"] = engine
    if who.startswith("hand"):
        return importlib.import_module(f"benchmarks.by_hand_{engine}")
    return importlib.import_module("cornu" if who == "compiled" else who)


def prepare(who, module, name, x, y):
    if who.startswith("hand"):
        return by_hand(module, name, x, y, **dict.fromkeys(who.split()[1:], True))
    return by_framework(module, name, x, y, jit_compile=who == "compiled" or "auto")


def peak_bytes(engine):
    """Give the GPU's peak memory if the engine uses one, and else the process's."""
    library = sys.modules[engine]
    if engine == "torch" and library.cuda.is_initialized():
        return library.cuda.max_memory_allocated()
    if engine == "jax" and library.default_backend() == "gpu":
        return library.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main(who, engine, name, steps):
    x, y = WORKLOADS[name].data(steps)
    importlib.import_module(engine)
    start = time.perf_counter()  # before the framework's import: cornu loads its parts on demand
    run = prepare(who, load(who, engine), name, x, y)
    run(1)
    first = time.perf_counter() - start
    run(steps // 2)  # warms up
    print(json.dumps({"first": first}), flush=True)
    for _ in sys.stdin:
        step = run(steps) / steps
        print(json.dumps({"step": step, "peak": peak_bytes(engine) / 2**20}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:4], int(sys.argv[4]))
