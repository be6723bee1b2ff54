"""Costs outside the training step: importing, trees, very deep models, and the memory of `fit`."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc

import numpy as np
import optree

import cornu
from cornu import tree


def median_ratio(ours, theirs, rounds):
    return statistics.median(ours() / theirs() for _ in range(rounds))


def import_ratio():
    def seconds(statement):
        code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return lambda: float(subprocess.check_output([sys.executable, "-c", code]))

    yield (
        "`import cornu; cornu.layers.Dense` / `import numpy`",
        median_ratio(seconds("import cornu; cornu.layers.Dense"), seconds("import numpy"), 11),
    )


def tree_ratios():
    def seconds(fn):
        return lambda: timeit.timeit(fn, number=2000)

    def compare(nest):
        flat = tree.flatten(nest)
        pairs = {
            "flatten": (
                lambda: tree.flatten(nest),
                lambda: optree.tree_leaves(nest, none_is_leaf=True),
            ),
            "map_structure": (
                lambda: tree.map_structure(abs, nest),
                lambda: optree.tree_map(abs, nest, none_is_leaf=True),
            ),
            "pack_sequence_as": (
                lambda: tree.pack_sequence_as(nest, flat),
                lambda: optree.tree_structure(nest, none_is_leaf=True).unflatten(flat),
            ),
        }
        for name, pair in pairs.items():
            yield (
                f"`tree.{name}` / optree, {len(flat)} leaves",
                median_ratio(*map(seconds, pair), 21),
            )

    yield from compare(({"a": 1, "b": 2}, 3))
    yield from compare([{"kernel": 1, "bias": 2, "slots": (3, 4)} for _ in range(10)])


def depth_ratios():
    def graph(count):
        x = inputs = cornu.Input((4,))
        for _ in range(count):
            x = cornu.layers.Dense(4)(x)
        return cornu.Model(inputs, x)

    def stack(count):
        model = cornu.Sequential([cornu.Input((4,))])
        for _ in range(count):
            model.add(cornu.layers.Dense(4))
        return model

    def seconds(make, count, path):
        marks = [time.perf_counter()]
        model = make(count)
        marks.append(time.perf_counter())
        for use in (
            lambda: model.summary(print_fn=len),
            lambda: model.save(path),
            lambda: cornu.saving.load_model(path),
        ):
            use()
            marks.append(time.perf_counter())
        return np.diff(marks)

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "deep.keras")
        for kind, make in (("functional", graph), ("sequential", stack)):
            ratios = np.median(
                [seconds(make, 2000, path) / seconds(make, 200, path) for _ in range(2)], 0
            )
            for what, ratio in zip(("build", "summary", "save", "load"), ratios, strict=True):
                yield f"{what}, {kind}: 2,000 layers / 200", ratio


def fit_memory():
    x, y = np.ones((50_000, 256)), np.ones(50_000)  # float64, which has to be converted
    with cornu.use_backend("torch"):
        model = cornu.Sequential([cornu.Input((256,)), cornu.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.train_on_batch(x[:2], y[:2])
        tracemalloc.start()
        model.fit(x, y, 256, validation_split=0.2, verbose=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    yield "peak of NumPy memory added by `fit` / its arrays", peak / x.nbytes


def portable_random_ratios():
    def seconds(fn, x, portable):
        def measure():
            (cornu.config.enable_portable_random if portable else off)()
            return min(timeit.repeat(lambda: np.asarray(fn(x)), number=1, repeat=2))

        return measure

    off = cornu.config.disable_portable_random
    for engine, wrap in (("jax", cornu.jit), ("torch", None), ("tensorflow", cornu.jit)):
        with cornu.use_backend(engine):
            drop, x = functools.partial(cornu.random.dropout, rate=0.5), cornu.ops.ones(10**6)
            drop = wrap(drop) if wrap else drop
            ratio = median_ratio(seconds(drop, x, True), seconds(drop, x, False), 5)
        yield f"dropout, portable / native random, {engine} as in `fit`", ratio


def run():
    cornu.set_backend("numpy")
    print("\n| Measure | Ratio |\n| --- | --- |")
    for measure in (import_ratio, tree_ratios, depth_ratios, fit_memory, portable_random_ratios):
        for name, ratio in measure():
            print(f"| {name} | {ratio:.2f} |", flush=True)
