"""`fastest_backend`: tries a model on each engine."""

from __future__ import annotations

import copy
import statistics
import time
from contextlib import suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cornu import tree
from cornu.common.types import Nest
from cornu.core.conversion import to_numpy
from cornu.core.switching import use_backend
from cornu.data.arrays import Arrays
from cornu.engines import registry
from cornu.models import Model
from cornu.random.seeds import keeping_random_state
from cornu.training.batch_spec import step_data_spec

_ROUNDS, _STEPS_IN_ROUND, _TIME_BUDGET = 7, 3, 2.0  # the last in seconds


def fastest_backend(model: Model, x: Nest, y: Nest = None, batch_size: int = 32) -> str:
    """Time a model on every installed backend, print a table, and return the fastest one's name.

    The ranking is by the median time of a step after the first. The first, which includes
    compiling, is listed separately. A backend that cannot run the model is listed with the reason.

    The steps run on a copy of the model, so its weights, optimizer and metrics, the random state
    and the active backend all stay as they are.

    Args:
        model: The model to time. Its training step is timed if `y` is given, or if it was compiled
            without a loss and so learns from `x` alone. Otherwise its prediction step is.
        x: Input arrays, of which one batch is used.
        y: Their targets. The model must then be compiled.
        batch_size: The number of samples per step. Use the one that you will train with.

    Example:
        ```python
        model.compile("adam", "mse")
        cornu.set_backend(cornu.fastest_backend(model, x, y))
        model.fit(x, y)
        ```
    """
    batch = Arrays(x, y, batch_size=batch_size, data_spec=step_data_spec(model)).example()
    learns_alone = model.compiled and model._compile_loss is None
    mode = "train" if y is not None or learns_alone else "predict"
    model._runners.get(mode)  # says so if it is not compiled
    names = registry.installed()
    for name in names:  # first, so that their generators are kept too
        # Importing JAX or TensorFlow draws from NumPy's and Python's global generators.
        with suppress(Exception), keeping_random_state():
            registry.load(name)
    # A closure inside the model may still lead from the copy to the original's variables.
    optimizers = [o for layer in model._all_layers() for o in layer._of_kind("optimizer")]
    owned = [
        *model.variables,
        *model.metrics_variables,
        *(v for o in optimizers for v in o.variables),
    ]
    before = [(variable, variable.numpy()) for variable in owned]
    times: dict[str, tuple[float, float]] = {}
    failures: dict[str, Exception] = {}
    try:
        for name in names:
            try:
                with keeping_random_state(), use_backend(name):
                    times[name] = _time_steps(copy.deepcopy(model), mode, batch)
            except Exception as error:
                failures[name] = error
    finally:
        for variable, value in before:
            variable.assign(value)
    if not times:
        raise failures.get(registry.active_name(), failures[names[0]])
    ranking = sorted(times, key=lambda name: times[name][1])
    _print_table(mode, {name: times[name] for name in ranking}, failures)
    return ranking[0]


def _time_steps(model: Model, mode: str, batch: Nest) -> tuple[float, float]:
    """Return the seconds for the first step, and for a later one."""
    runner = model._runners.get(mode)

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        runner.prepare(batch)
        results = [runner([batch]) for _ in range(steps)]
        waited: list[Any] = [results[-1], model.trainable_variables[-1:]]  # engines run ahead
        tree.map_structure(to_numpy, waited, none_is_leaf=False)
        return (time.perf_counter() - start) / steps

    first, later = seconds(1), [seconds(_STEPS_IN_ROUND)]
    while len(later) < _ROUNDS and sum(later) * _STEPS_IN_ROUND < _TIME_BUDGET:
        later.append(seconds(_STEPS_IN_ROUND))
    return first, statistics.median(later)


def _print_table(
    mode: str, times: dict[str, tuple[float, float]], failures: dict[str, Exception]
) -> None:
    headers = "Backend", f"{mode.capitalize()} step", "Relative", "First step"
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False)
    best = min(step for _, step in times.values())
    for name, (first, step) in times.items():
        table.add_row(name, f"{step * 1e3:.2f} ms", f"{step / best:.2f}", f"{first:.2f} s")
    console = Console(highlight=False)
    console.print(table)
    for name, error in failures.items():
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        console.print(Text(f"Not on {name}: {reason}"))
