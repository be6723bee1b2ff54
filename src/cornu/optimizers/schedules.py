"""Learning rates that depend on the step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cornu import ops, serialization
from cornu.common import errors
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.serialization import Configurable
from cornu.serialization.lookup import Lookup

__all__ = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
    "deserialize",
    "serialize",
]


class LearningRateSchedule(Configurable):
    """Pass one to an optimizer as its `learning_rate`. Subclasses define `__call__` with ops."""

    def __call__(self, step: TensorLike) -> Tensor:
        """Give the rate for the step that follows `step` earlier ones."""
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__(step)` method.")


def _float(step: TensorLike) -> Tensor:
    return ops.cast(step, "float32")


def _cosine(progress: Tensor, floor: float, height: Any = 1) -> Tensor:
    return (1 + ops.cos(progress * math.pi)) * (0.5 * (1 - floor)) * height + floor


class _Periodic(LearningRateSchedule):
    def _start(self, rate: float, steps: float, decay: float, staircase: bool, name: str) -> None:
        self.initial_learning_rate, self.decay_steps = rate, errors.positive("decay_steps", steps)
        self.decay_rate, self.staircase, self.name = decay, staircase, name

    def _periods(self, step: TensorLike) -> Tensor:
        if self.staircase:
            return ops.floor_divide(_float(step), self.decay_steps)
        return _float(step) / self.decay_steps


class ExponentialDecay(_Periodic):
    """Multiplies the rate by `decay_rate` every `decay_steps`: smoothly, or as a `staircase`.

    >>> float(ExponentialDecay(1.0, 10, 0.5)(20))
    0.25
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str = "ExponentialDecay",
    ) -> None:
        self._start(initial_learning_rate, decay_steps, decay_rate, staircase, name)

    def __call__(self, step: TensorLike) -> Tensor:
        return ops.power(self.decay_rate, self._periods(step)) * self.initial_learning_rate


class InverseTimeDecay(_Periodic):
    """Divides the rate by `1 + decay_rate * step / decay_steps`: smoothly, or as a `staircase`."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str = "InverseTimeDecay",
    ) -> None:
        self._start(initial_learning_rate, decay_steps, decay_rate, staircase, name)

    def __call__(self, step: TensorLike) -> Tensor:
        return ops.divide(self.initial_learning_rate, 1 + self._periods(step) * self.decay_rate)


class PiecewiseConstantDecay(LearningRateSchedule):
    """Gives `values[i]` up to and including the step `boundaries[i]`, and then the last value."""

    def __init__(
        self, boundaries: Sequence[float], values: Sequence[float], name: str = "PiecewiseConstant"
    ) -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise ValueError(
                f"`boundaries` {boundaries} must rise, and be one fewer than `values` {values}."
            )
        self.boundaries, self.values, self.name = boundaries, values, name

    def __call__(self, step: TensorLike) -> Tensor:
        passed = ops.sum(ops.greater(ops.expand_dims(step, -1), to_tensor(self.boundaries)), -1)
        return ops.take(to_tensor(self.values, "float32"), passed)


class PolynomialDecay(LearningRateSchedule):
    """Goes to `end_learning_rate` in `decay_steps`, along `(1 - progress) ** power`.

    With `cycle`, the end moves on by `decay_steps` each time that it is passed.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        self.initial_learning_rate, self.end_learning_rate = (
            initial_learning_rate,
            end_learning_rate,
        )
        self.decay_steps = errors.positive("decay_steps", decay_steps)
        self.power, self.cycle, self.name = power, cycle, name

    def __call__(self, step: TensorLike) -> Tensor:
        step, end = _float(step), self.decay_steps
        if self.cycle:
            end = ops.maximum(-ops.floor_divide(-step, end), 1) * end
        left = ops.power(ops.relu(end - step) / end, self.power)
        return left * (self.initial_learning_rate - self.end_learning_rate) + self.end_learning_rate


class CosineDecay(LearningRateSchedule):
    """Falls along half a cosine wave in `decay_steps`, to the share `alpha` of where it began.

    With a `warmup_target`, it first goes there in a straight line, in `warmup_steps`.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        self.initial_learning_rate, self.alpha, self.name = initial_learning_rate, alpha, name
        self.decay_steps = errors.positive("decay_steps", decay_steps)
        self.warmup_target = warmup_target
        self.warmup_steps = errors.positive("warmup_steps", warmup_steps, or_zero=True)

    def __call__(self, step: TensorLike) -> Tensor:
        step, start, peak = _float(step), self.initial_learning_rate, self.warmup_target
        delay = 0 if peak is None else self.warmup_steps
        peak = start if peak is None else peak
        falling = _cosine(ops.minimum((step - delay) / self.decay_steps, 1), self.alpha) * peak
        return ops.where(step < delay, step * ((peak - start) / (delay or 1)) + start, falling)


class CosineDecayRestarts(LearningRateSchedule):
    """Repeats `CosineDecay`, each time for `t_mul` times as long and from `m_mul` times as high."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: float,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        self.initial_learning_rate, self.alpha, self.name = initial_learning_rate, alpha, name
        self.first_decay_steps = errors.positive("first_decay_steps", first_decay_steps)
        self.t_mul, self.m_mul = errors.positive("t_mul", t_mul), m_mul

    def __call__(self, step: TensorLike) -> Tensor:
        step, growth = _float(step), self.t_mul
        if growth == 1:
            restarts = ops.floor_divide(step, self.first_decay_steps)
            progress = step / self.first_decay_steps - restarts
        else:  # the lengths are a geometric series
            reach = 1 + step / self.first_decay_steps * (growth - 1)
            # Engines round the logarithm differently at the very step of a restart.
            restarts = ops.floor(ops.log(reach) / math.log(growth) + 1e-6)
            progress = (reach / growth**restarts - 1) / (growth - 1)
        return _cosine(progress, self.alpha, self.m_mul**restarts) * self.initial_learning_rate


_, _, deserialize = Lookup("optimizers.schedules").functions()


def serialize(learning_rate_schedule: LearningRateSchedule) -> Any:
    """Describe the schedule in JSON's types."""
    return serialization.serialize(learning_rate_schedule)
