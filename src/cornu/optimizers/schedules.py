"""Learning rate schedules: functions from the step number to a learning rate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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
    """The base class of learning rate schedules, which map the step number to a learning rate.

    Pass a schedule to an optimizer as its `learning_rate`. Steps are batches, not epochs, and count
    from 0; with gradient accumulation, every batch still counts. To write your own, define
    `__call__(step)`. It runs inside the compiled training step, so use `cornu.ops`, and `ops.where`
    instead of `if`.

    Example:
        >>> class Warmup(cornu.optimizers.schedules.LearningRateSchedule):
        ...     def __call__(self, step):
        ...         return 0.1 * ops.minimum((ops.cast(step, "float32") + 1) / 10, 1.0)
        >>> optimizer = cornu.optimizers.Adam(learning_rate=Warmup())
        >>> round(float(optimizer.learning_rate), 3)
        0.01
    """

    def __call__(self, step: TensorLike) -> Tensor:
        """Return the learning rate, as a scalar tensor, after `step` earlier steps."""
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__(step)` method.")


def _to_float(step: TensorLike) -> Tensor:
    return ops.cast(step, "float32")


def _cosine(progress: Tensor, floor: float, height: Any = 1) -> Tensor:
    return (1 + ops.cos(progress * math.pi)) * (0.5 * (1 - floor)) * height + floor


class _Periodic(LearningRateSchedule):
    def _configure(self, lr: float, steps: float, decay: float, staircase: bool, name: str) -> None:
        self.initial_learning_rate, self.decay_steps = lr, errors.positive("decay_steps", steps)
        self.decay_rate, self.staircase, self.name = decay, staircase, name

    def _periods(self, step: TensorLike) -> Tensor:
        if self.staircase:
            return ops.floor_divide(_to_float(step), self.decay_steps)
        return _to_float(step) / self.decay_steps


class ExponentialDecay(_Periodic):
    """A learning rate that is multiplied by `decay_rate` every `decay_steps` steps.

    It is `initial_learning_rate * decay_rate ** (step / decay_steps)`.

    Args:
        initial_learning_rate: The learning rate at step 0.
        decay_steps: The number of steps over which the factor applies once.
        decay_rate: The factor, such as 0.5 to halve the learning rate.
        staircase: Whether to round `step / decay_steps` down, so that the learning rate falls in
            jumps.

    Example:
        >>> schedule = cornu.optimizers.schedules.ExponentialDecay(1.0, 10, decay_rate=0.5)
        >>> [round(float(schedule(step)), 3) for step in (0, 10, 20)]
        [1.0, 0.5, 0.25]
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str = "ExponentialDecay",
    ) -> None:
        self._configure(initial_learning_rate, decay_steps, decay_rate, staircase, name)

    def __call__(self, step: TensorLike) -> Tensor:
        return ops.power(self.decay_rate, self._periods(step)) * self.initial_learning_rate


class InverseTimeDecay(_Periodic):
    """A learning rate that falls in inverse proportion to the step.

    It is `initial_learning_rate / (1 + decay_rate * step / decay_steps)`.

    Args:
        initial_learning_rate: The learning rate at step 0.
        decay_steps: The number of steps over which the divisor grows by `decay_rate`.
        decay_rate: How much the divisor grows in that time.
        staircase: Whether to round `step / decay_steps` down, so that the learning rate falls in
            jumps.

    Example:
        >>> schedule = cornu.optimizers.schedules.InverseTimeDecay(1.0, 10, decay_rate=1.0)
        >>> [round(float(schedule(step)), 3) for step in (0, 10, 30)]
        [1.0, 0.5, 0.25]
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str = "InverseTimeDecay",
    ) -> None:
        self._configure(initial_learning_rate, decay_steps, decay_rate, staircase, name)

    def __call__(self, step: TensorLike) -> Tensor:
        return ops.divide(self.initial_learning_rate, 1 + self._periods(step) * self.decay_rate)


class PiecewiseConstantDecay(LearningRateSchedule):
    """A learning rate that jumps to given values at given steps.

    Args:
        boundaries: The last step of each interval, in rising order.
        values: The learning rates, one more than `boundaries`. `values[i]` holds up to and
            including step `boundaries[i]`, and the last one from then on.

    Example:
        >>> schedule = cornu.optimizers.schedules.PiecewiseConstantDecay([10, 20], [1.0, 0.5, 0.1])
        >>> [round(float(schedule(step)), 3) for step in (0, 10, 11, 21)]
        [1.0, 1.0, 0.5, 0.1]
    """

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
    """A learning rate that falls to a final value along a polynomial; by default linearly.

    With `left = max(1 - step / decay_steps, 0)`, it is
    `end_learning_rate + (initial_learning_rate - end_learning_rate) * left ** power`.

    Args:
        initial_learning_rate: The learning rate at step 0.
        decay_steps: The step at which it reaches `end_learning_rate`.
        end_learning_rate: The final learning rate.
        power: The exponent. Above 1, the learning rate falls fastest at first.
        cycle: Whether to go on after `decay_steps`, with the next multiple of it as the end. The
            learning rate then jumps up and falls again.

    Example:
        >>> schedule = cornu.optimizers.schedules.PolynomialDecay(1.0, 10, end_learning_rate=0.2)
        >>> [round(float(schedule(step)), 3) for step in (0, 5, 10, 20)]
        [1.0, 0.6, 0.2, 0.2]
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
        step, end = _to_float(step), self.decay_steps
        if self.cycle:
            end = ops.maximum(-ops.floor_divide(-step, end), 1) * end
        left = ops.power(ops.relu(end - step) / end, self.power)
        return left * (self.initial_learning_rate - self.end_learning_rate) + self.end_learning_rate


class CosineDecay(LearningRateSchedule):
    """A learning rate that falls along half a cosine wave, after an optional linear warmup.

    With `progress` going from 0 to 1 over `decay_steps`, it is
    `peak * (alpha + (1 - alpha) * (1 + cos(pi * progress)) / 2)` (Loshchilov and Hutter, 2017).
    Afterwards it stays at `peak * alpha`.

    Args:
        initial_learning_rate: The learning rate at step 0. Without a warmup, this is the peak.
        decay_steps: The length of the decay, not counting the warmup.
        alpha: The final learning rate, as a fraction of the peak.
        warmup_target: The peak that the warmup rises to. With None there is no warmup, whatever
            `warmup_steps` is.
        warmup_steps: The length of the warmup.

    Example:
        >>> schedule = cornu.optimizers.schedules.CosineDecay(
        ...     0.0, decay_steps=100, warmup_target=1.0, warmup_steps=10
        ... )
        >>> [round(float(schedule(step)), 3) for step in (0, 5, 10, 60, 110)]
        [0.0, 0.5, 1.0, 0.5, 0.0]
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
        step, start, peak = _to_float(step), self.initial_learning_rate, self.warmup_target
        delay = 0 if peak is None else self.warmup_steps
        peak = start if peak is None else peak
        falling = _cosine(ops.minimum((step - delay) / self.decay_steps, 1), self.alpha) * peak
        return ops.where(step < delay, step * ((peak - start) / (delay or 1)) + start, falling)


class CosineDecayRestarts(LearningRateSchedule):
    """Cosine decay with warm restarts (SGDR; Loshchilov and Hutter, 2017).

    The learning rate falls along half a cosine wave, jumps back up, and falls again. With
    `progress` going from 0 to 1 in period `i`, counted from 0, it is `initial_learning_rate` times
    `alpha + (1 - alpha) * m_mul ** i * (1 + cos(pi * progress)) / 2`.

    Args:
        initial_learning_rate: The learning rate at step 0.
        first_decay_steps: The length of the first period.
        t_mul: Each period is so many times as long as the one before. Below 1, the periods add up
            to a finite length, beyond which the schedule is undefined.
        m_mul: Each period's wave is so many times as high as the one before.
        alpha: The lowest learning rate, as a fraction of the initial one.

    Example:
        >>> schedule = cornu.optimizers.schedules.CosineDecayRestarts(1.0, 10, m_mul=0.5)
        >>> [round(float(schedule(step)), 3) for step in (0, 5, 10, 20)]
        [1.0, 0.5, 0.5, 0.25]
    """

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
        step, growth = _to_float(step), self.t_mul
        if growth == 1:
            restarts = ops.floor_divide(step, self.first_decay_steps)
            progress = step / self.first_decay_steps - restarts
        else:  # the lengths are a geometric series
            reach = 1 + step / self.first_decay_steps * (growth - 1)
            # Engines round the logarithm differently at the very step of a restart.
            restarts = ops.floor(ops.log(reach) / math.log(growth) + 1e-6)
            progress = (reach / growth**restarts - 1) / (growth - 1)
        return _cosine(progress, self.alpha, self.m_mul**restarts) * self.initial_learning_rate


_lookup = Lookup("optimizers.schedules")


def serialize(learning_rate_schedule: LearningRateSchedule) -> Any:
    """Describe a schedule in JSON's types, so that `deserialize` can make it again.

    Args:
        learning_rate_schedule: The schedule.

    Example:
        >>> schedules = cornu.optimizers.schedules
        >>> schedules.serialize(schedules.CosineDecay(0.1, 100))["config"]["decay_steps"]
        100
    """
    return serialization.serialize(learning_rate_schedule)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a schedule from what `serialize` returned.

    Args:
        config: The config.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> schedules = cornu.optimizers.schedules
        >>> schedules.deserialize(schedules.serialize(schedules.CosineDecay(0.1, 100))).decay_steps
        100
    """
    return _lookup.deserialize(config, custom_objects)
