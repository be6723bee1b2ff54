"""Races single ops against each engine's own, on tiny tensors and on large ones."""

import importlib
import operator
import statistics
import timeit

import numpy as np

import cornu
from cornu import ops

# Where each engine keeps its functions. An op is raced if one of these has its name.
HOMES = {
    "torch": ["torch.nn.functional", "torch", "torch.linalg", "torch.special"],
    "jax": ["jax.nn", "jax.numpy", "jax.numpy.linalg", "jax.scipy.special", "jax.lax", "jax.ops"],
    "tensorflow": ["tensorflow.nn", "tensorflow.math", "tensorflow.linalg", "tensorflow"],
    "numpy": ["numpy", "numpy.linalg", "scipy.special"],
}
RENAMED = {
    "torch": "hard_sigmoid=hardsigmoid hard_silu=hardswish hard_tanh=hardtanh power=pow equal=eq "
    "hard_shrink=hardshrink soft_shrink=softshrink log_sigmoid=logsigmoid tanh_shrink=tanhshrink "
    "top_k=topk max=amax min=amin transpose=permute take=index_select repeat=repeat_interleave",
    "tensorflow": "sum=reduce_sum mean=reduce_mean max=reduce_max min=reduce_min prod=reduce_prod "
    "var=reduce_variance std=reduce_std logsumexp=reduce_logsumexp concatenate=concat take=gather "
    "isfinite=is_finite clip=clip_by_value segment_sum=unsorted_segment_sum "
    "segment_max=unsorted_segment_max",
}
# Arguments as letters: floats x and y, positive p, integers i and j, a mask m, vectors v and w
# (sorted), ids k and a matrix s.
COMMON = {
    "x": "exp tanh sqrt negative relu sigmoid",
    "x y": "add subtract multiply divide maximum matmul",
    "x 1": "sum mean softmax",
    "m x y": "where",
    "[x,y] 0": "concatenate stack",
    "x (-1,)": "reshape",
    "x (1,0)": "transpose",
}
COMPOSITES = {
    "x": "celu elu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid relu "
    "relu6 selu silu soft_shrink softplus softsign sparse_plus squareplus tanh_shrink cbrt "
    "deg2rad exp2 isfinite isposinf nan_to_num signbit sinc trunc tril triu diff trace norm "
    "angle cov count_nonzero corrcoef rot90 fliplr diagonal trapezoid sort argsort median "
    "nanmedian",
    "p": "log2 log10 reciprocal",
    "x 1": "softmax log_softmax logsumexp var std nansum nanmean nanmax nanvar nanargmax ptp prod "
    "cumprod nancumsum",
    "x y": "hypot logaddexp logaddexp2 fmax fmod copysign heaviside nextafter isclose "
    "divide_no_nan inner",
    "x -1.0 1.0": "clip",
    "i j": "gcd lcm",
    "i j[0,:50]": "isin",
    "x i": "ldexp",
    "i": "bitwise_invert unique",
    "m": "nonzero",
    "k": "bincount",
    "v": "histogram",
    "v 0.3": "quantile",
    "v 10": "top_k",
    "v 3": "repeat",
    "v v": "dot vdot",
    "w v": "searchsorted",
    "x 3 1": "roll",
    "x (2,1)": "tile",
    "v k 1000": "segment_sum segment_max",
    "s": "inv pinv cholesky slogdet",
}


def native(engine, name):
    renamed = dict(pair.split("=") for pair in RENAMED.get(engine, "").split())
    for home in HOMES[engine]:
        package, _, inner = home.partition(".")
        if engine == "tensorflow" and inner:
            module = operator.attrgetter(inner)(importlib.import_module(package))
        else:
            module = importlib.import_module(home)
        if found := getattr(module, renamed.get(name, name), None):
            return found
    return None


def operands(side):
    rng, count = np.random.default_rng(0), side * side
    x, y = rng.standard_normal((2, side, side), "float32")
    i, j = rng.integers(1, 50, (2, side, side), "int32")
    arrays = {"x": x, "y": y, "p": np.abs(x), "i": i, "j": j, "m": x > 0, "v": y.ravel()}
    arrays |= {"w": np.sort(x[0]), "k": rng.integers(0, 1000, count, "int32")}
    arrays["s"] = x @ x.T / side + np.eye(side, dtype="float32")
    return {name: ops.convert_to_tensor(array) for name, array in arrays.items()}


def pairs(engine, table, side):
    """Give each op that the engine has too, as two functions that compute it."""
    known, wait = operands(side), lambda y: y
    if engine == "jax" and side > 100:
        wait = importlib.import_module("jax").block_until_ready
    for spelled, names in table.items():
        args = [eval(part, known) for part in spelled.split()]
        for name in names.split():
            if theirs := native(engine, name):
                try:
                    theirs(*args)
                except Exception:  # it has the name, but other arguments
                    continue
                both = getattr(ops, name), theirs
                yield name, [lambda fn=fn, args=args, wait=wait: wait(fn(*args)) for fn in both]


def compare(contestants, number, rounds):
    """Give each one's best time for a call, from alternating rounds."""
    for fn in contestants:
        fn()
    times = [[timeit.timeit(fn, number=number) for fn in contestants] for _ in range(rounds)]
    return np.min(times, 0) / number


def run(engines):
    print(
        "\n| Engine | Measure | Ops | Median | Beyond the target |\n| --- | --- | --- | --- | --- |"
    )
    for engine in engines:
        cornu.set_backend(engine)
        extra = {n: -np.diff(compare(p, 200, 25))[0] * 1e6 for n, p in pairs(engine, COMMON, 4)}
        ratios = {n: np.divide(*compare(p, 1, 4)) for n, p in pairs(engine, COMPOSITES, 1000)}
        for what, found in (("µs more per call", extra), ("time / native, 10^6 values", ratios)):
            worst = sorted(found.items(), key=lambda item: -item[1])
            missed = ", ".join(f"`{name}` {value:.1f}" for name, value in worst if value > 2)
            middle = statistics.median(found.values())
            print(f"| {engine} | {what} | {len(found)} | {middle:.2f} | {missed} |", flush=True)
