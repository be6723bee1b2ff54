"""Times functions of tensors in the way that a model's steps run: compiled or not."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

from cornu import ops, tree
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.host_values import stays_on_host
from cornu.ops.composites import linear
from cornu.transforms.compilation import Compiled

_RUNS, _ENOUGH_SECONDS = 15, 0.05


def median_seconds(model: Any, fn: Callable[..., Nest], *args: Nest) -> float:
    """Time `fn(*args)`, after a first call that may compile it."""
    engine = local.engine
    is_compiled = engine.compiles_steps(model.jit_compile) and not model.run_eagerly
    if is_compiled and not any(map(stays_on_host, tree.flatten(args))):
        fn = Compiled(fn, model.jit_compile, donate=True)
    times: list[float] = []
    while len(times) < 4 or (len(times) <= _RUNS and sum(times[1:]) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        engine.wait([y for y in tree.flatten(fn(*args)) if type(y) in engine.types])
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def peak_flops(model: Any) -> float:
    """Measure the FLOPs a second that a large matrix product reaches in the model's dtype."""
    side = 8192 if local.engine.is_accelerated() else 1024
    dtypes = [layer.compute_dtype for layer in model._all_layers() if layer.weights]
    dtype = max(dtypes, key=dtypes.count) if dtypes and local.engine.is_accelerated() else "float32"
    x = ops.full((side, side), 0.5, dtype)
    with local.engine.no_gradients():
        return 2 * side**3 / median_seconds(model, lambda a, b: linear(a, b, None), x, x + 1)
