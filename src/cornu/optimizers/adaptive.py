"""Optimizers that scale steps by squared gradients. See `Optimizer` for their other options."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.initializers.base import InitializerLike
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moved, root_mean_square


class Adagrad(RuleOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far.

    Args:
        initial_accumulator_value: What that sum starts from.
        epsilon: Added to it.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(**common_options(locals()))
        self.initial_accumulator_value = errors.positive(
            "initial_accumulator_value", initial_accumulator_value, or_zero=True
        )
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def _slot_groups(self) -> list[list[str]]:
        return [["accumulator"]]

    def _first_value(self, slot: str) -> InitializerLike:
        return initializers.Constant(self.initial_accumulator_value)

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        total = slots[0] + grad * grad
        return weight - grad * rate * ops.rsqrt(total + self.epsilon), total


class Adadelta(RuleOptimizer):
    """Scales each gradient by the size of recent steps over that of recent gradients.

    Args:
        learning_rate: The paper's is 1.
        rho: The share of both mean squares that each step keeps.
        epsilon: Added to both.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.95,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(**common_options(locals()))
        self.rho = errors.fraction("rho", rho)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def update_step(self, grad: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        super().update_step(grad, variable, learning_rate)  # under Keras' name for the argument

    def _slot_groups(self) -> list[list[str]]:
        return [["accumulated_grad", "accumulated_delta_var"]]

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        square = moved(slots[0], grad * grad, self.rho)
        step = grad * ops.sqrt((slots[1] + self.epsilon) / (square + self.epsilon))
        return weight - step * rate, square, moved(slots[1], step * step, self.rho)


class Adafactor(RuleOptimizer):
    """Estimates mean squares from those of rows and columns (Shazeer and Stern, 2018).

    Args:
        beta_2_decay: Step `t` keeps `1 - t ** beta_2_decay` of the mean squares.
        epsilon_1: Added to the squared gradients.
        epsilon_2: The least that a weight's size counts as, which its steps are scaled by.
        clip_threshold: The most that a step's root mean square may be, before scaling.
        relative_step: Whether a constant rate is capped at `1 / sqrt(t)`.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_2_decay: float = -0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 1e-3,
        clip_threshold: float = 1.0,
        relative_step: bool = True,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(**common_options(locals()))
        if beta_2_decay > 0:
            raise ValueError(f"`beta_2_decay` must not be above zero, but is {beta_2_decay}.")
        self.beta_2_decay, self.relative_step = beta_2_decay, relative_step
        self.epsilon_1, self.epsilon_2 = epsilon_1, epsilon_2
        self.clip_threshold = errors.positive("clip_threshold", clip_threshold)

    def _make_slots(self, variables: Sequence[Variable]) -> list[tuple[Variable, ...]]:
        def slots(v: Variable) -> tuple[Variable, ...]:
            # Files hold two idle numbers for a vector, and the whole estimate for a matrix.
            shapes = (v.shape[:-1], v.shape[:-2] + v.shape[-1:]) if len(v.shape) > 1 else ((), ())
            stem = v.path.replace("/", "_")
            factors = [
                self.add_variable(shape, dtype=v.dtype, name=f"{stem}_{name}")
                for shape, name in zip(shapes, ("rows", "columns"), strict=True)
            ]
            return *factors, self.add_variable_from_reference(v, "velocity")

        return list(map(slots, variables))

    def _rate(self, learning_rate: Tensor) -> Tensor:
        is_capped = self.relative_step and not callable(self._learning_rate)
        return ops.minimum(learning_rate, ops.rsqrt(self._step())) if is_capped else learning_rate

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        rows, columns, square = slots
        kept, new = (
            1 - self._step(ops.dtype(weight)) ** self.beta_2_decay,
            grad * grad + self.epsilon_1,
        )
        if len(weight.shape) < 2:
            square = moved(square, new, kept)
        else:
            rows, columns = (
                moved(rows, ops.mean(new, -1), kept),
                moved(columns, ops.mean(new, -2), kept),
            )
            square = (rows / ops.mean(rows, -1, keepdims=True))[..., None] * columns[..., None, :]
        direction = ops.divide_no_nan(grad, ops.sqrt(square))
        direction = direction / ops.maximum(root_mean_square(direction) / self.clip_threshold, 1)
        size = ops.maximum(root_mean_square(weight), self.epsilon_2)
        return weight - direction * (size * rate), rows, columns, square


class Ftrl(RuleOptimizer):
    """Follows the regularised leader (McMahan et al., 2013), which sets many weights to zero.

    Args:
        learning_rate_power: The rate is scaled by this power of the sum of squared gradients.
        initial_accumulator_value: What that sum starts from.
        l1_regularization_strength: What the sum of gradients must exceed for a weight not to be 0.
        l2_regularization_strength: Damps the weights.
        l2_shrinkage_regularization_strength: Acts as an L2 penalty in the loss would.
        beta: Damps the first steps.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(**common_options(locals()))
        if learning_rate_power > 0:
            raise ValueError(
                f"`learning_rate_power` must not be above zero, but is {learning_rate_power}."
            )
        self.learning_rate_power = learning_rate_power
        self.initial_accumulator_value = initial_accumulator_value
        self.l1_regularization_strength = l1_regularization_strength
        self.l2_regularization_strength = l2_regularization_strength
        self.l2_shrinkage_regularization_strength = l2_shrinkage_regularization_strength
        self.beta = beta
        for option, value in vars(self).items():
            if option.endswith(("_strength", "_value", "beta")):
                errors.positive(option, value, or_zero=True)

    def _slot_groups(self) -> list[list[str]]:
        return [["accumulator", "linear"]]

    def _first_value(self, slot: str) -> InitializerLike:
        return initializers.Constant(self.initial_accumulator_value * (slot == "accumulator"))

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        total, l1 = slots[0] + grad * grad, self.l1_regularization_strength
        before, after = (x**-self.learning_rate_power for x in (slots[0], total))
        shrinkage = 2 * self.l2_shrinkage_regularization_strength
        linear = slots[1] + grad + weight * (shrinkage - ops.divide_no_nan(after - before, rate))
        damping = after + self.beta + 2 * self.l2_regularization_strength * rate
        return (
            ops.divide_no_nan((ops.clip(linear, -l1, l1) - linear) * rate, damping),
            total,
            linear,
        )
