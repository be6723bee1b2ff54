"""Whether a step's cost follows the rows that it reads, and the pause that a checkpoint makes."""

import statistics
import sys
import tempfile
import time

import numpy as np
import scipy.sparse

import cornu
from cornu import callbacks, layers, optimizers

STEPS, BATCH = 50, 256
OPTIMIZERS = {"SGD": optimizers.SGD, "Adagrad": optimizers.Adagrad, "lazy Adam": optimizers.Adam}


def _epoch(kind, rows):
    chance, count = np.random.default_rng(0), STEPS * BATCH
    if kind == "sparse":
        entries = np.arange(count).repeat(8), chance.integers(0, rows, count * 8)
        x = scipy.sparse.csr_array((np.ones(count * 8, "float32"), entries), (count, rows))
        first = [cornu.Input((rows,)), layers.Dense(32, kernel_initializer="zeros")]
    else:
        x = chance.integers(0, rows, (count, 8), "int32")
        table = layers.Embedding(rows, 32, "ones", lazy_updates="lazy" in kind)
        first = [cornu.Input((8,), dtype="int32"), table, layers.Flatten()]
    model = cornu.Sequential([*first, layers.Dense(1)])
    model.compile(OPTIMIZERS.get(kind, optimizers.SGD)(1e-4), "mse")
    y = np.ones((count, 1), "float32")

    def seconds():
        """Time the second epoch: JAX copies the weights once as `fit` begins."""
        ends = []
        clock = callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
        model.fit(x, y, BATCH, 2, 0, [clock])
        return (ends[1] - ends[0]) / STEPS

    return seconds


def _pause(folder, in_background):
    """Give the pauses at the first and at later backups of 1 GiB, each after the last has ended."""
    dense = [layers.Dense(4096, kernel_initializer="zeros") for _ in range(16)]
    model, pauses = cornu.Sequential([cornu.Input((4096,)), *dense]), []
    model.compile("sgd", "mse")

    class Timed(callbacks.BackupAndRestore):
        def on_epoch_end(self, epoch, logs=None):
            start = time.perf_counter()
            super().on_epoch_end(epoch, logs)
            pauses.append(time.perf_counter() - start)
            self._run.writer.finish()

    x = np.ones((1, 4096), "float32")
    model.fit(
        x, x, epochs=4, verbose=0, callbacks=[Timed(folder, save_on_background=in_background)]
    )
    return pauses[0], statistics.median(pauses[1:])


def run(engines, rounds):
    print("\nA step with 20,000 rows in ms, and that with 2 million as a multiple of it")
    for engine in engines:
        cornu.set_backend(engine)
        for kind in (*OPTIMIZERS, "sparse"):
            small, large = _epoch(kind, 20_000), _epoch(kind, 2_000_000)
            times = [(small(), large()) for _ in range(rounds + 1)][1:]
            ratio = statistics.median(b / a for a, b in times)
            print(f"{engine:11}{kind:10}{times[-1][0] * 1e3:6.2f} {ratio:6.1f}", flush=True)


def run_checkpoints(engines):
    print("\nThe pause for a backup of 1 GiB: seconds unaided; first and later shares of that")
    for engine in engines:
        cornu.set_backend(engine)
        with tempfile.TemporaryDirectory() as folder:
            whole, (first, later) = _pause(folder, False)[1], _pause(folder, True)
        print(f"{engine:11}{whole:6.2f} {first / whole:6.2f} {later / whole:6.2f}", flush=True)


if __name__ == "__main__":
    run_checkpoints(sys.argv[2:]) if sys.argv[1] == "pause" else run(sys.argv[2:], int(sys.argv[1]))
