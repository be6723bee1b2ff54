"""Relatives of Adam. See there for the betas and `epsilon`, and `Optimizer` for other options."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moved, root_mean_square


class Adamax(RuleOptimizer):
    """Adam with the largest recent gradient in place of the root mean square."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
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
        self.beta_1 = errors.fraction("beta_1", beta_1)
        self.beta_2 = errors.fraction("beta_2", beta_2)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum", "norm"]]

    def _rate(self, learning_rate: Tensor) -> Tensor:
        return learning_rate / (1 - self.beta_1 ** self._step())

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        mean = moved(slots[0], grad, self.beta_1)
        largest = ops.maximum(slots[1] * self.beta_2, ops.absolute(grad))
        return weight - mean * rate / (largest + self.epsilon), mean, largest


class Nadam(RuleOptimizer):
    """Adam with Nesterov momentum, which grows over the first steps (Dozat, 2016)."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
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
        self.beta_1 = errors.fraction("beta_1", beta_1)
        self.beta_2 = errors.fraction("beta_2", beta_2)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum", "velocity"]]

    def build(self, var_list: Sequence[Variable]) -> None:
        if not self.built:
            super().build(var_list)
            self._product = self.add_variable((), "ones", "float32", name="momentum_product")

    def _momentum(self, step: Tensor) -> Tensor:
        return self.beta_1 * (1 - 0.5 * 0.96**step)

    def _update_all(self, grads: Tensors, variables: list[Variable], rate: Tensor) -> None:
        self._product.assign(self._product * self._momentum(self._step()))
        super()._update_all(grads, variables, rate)

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step, product = self._step(), self._product._as_tensor()
        now, ahead = self._momentum(step), self._momentum(step + 1)
        mean, square = moved(slots[0], grad, self.beta_1), moved(slots[1], grad * grad, self.beta_2)
        direction = ops.multiply(mean, ahead / (1 - product * ahead)) + ops.multiply(
            grad, (1 - now) / (1 - product)
        )
        size = ops.sqrt(ops.divide(square, 1 - self.beta_2**step)) + self.epsilon
        return weight - direction * rate / size, mean, square


class Lamb(RuleOptimizer):
    """Adam with each weight's step scaled to that weight's own norm, for very large batches."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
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
        self.beta_1 = errors.fraction("beta_1", beta_1)
        self.beta_2 = errors.fraction("beta_2", beta_2)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum", "velocity"]]

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step = self._step(ops.dtype(weight))
        mean, square = moved(slots[0], grad, self.beta_1), moved(slots[1], grad * grad, self.beta_2)
        size = ops.sqrt(square / (1 - self.beta_2**step)) + self.epsilon
        direction = mean / (1 - self.beta_1**step) / size
        trust = ops.divide_no_nan(root_mean_square(weight), root_mean_square(direction))
        return weight - direction * (rate * ops.where(trust > 0, trust, 1)), mean, square


class Lion(RuleOptimizer):
    """Steps by the sign of the momentum, so it wants a rate 3 to 10 times below Adam's.

    Args:
        beta_1: The share of the momentum in what the sign is taken of; the rest is the gradient.
        beta_2: The share of the momentum that each step keeps.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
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
        self.beta_1 = errors.fraction("beta_1", beta_1)
        self.beta_2 = errors.fraction("beta_2", beta_2)

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum"]]

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        direction = ops.sign(moved(slots[0], grad, self.beta_1))
        return weight - direction * rate, moved(slots[0], grad, self.beta_2)


class ScheduleFreeAdamW(RuleOptimizer):
    """Needs no schedule, since it averages its own steps (Defazio et al., 2024).

    A weight is `beta_1` parts that average, and the rest the sequence that the steps move.

    Args:
        warmup_steps: Over how many steps the rate rises to `learning_rate`.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.0025,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        warmup_steps: int = 0,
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
        self.beta_1 = errors.fraction("beta_1", beta_1)
        self.beta_2 = errors.fraction("beta_2", beta_2)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)
        self.warmup_steps = errors.whole_number("warmup_steps", warmup_steps, least=0)

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum", "velocity"]]

    def build(self, var_list: Sequence[Variable]) -> None:
        if not self.built:
            super().build(var_list)
            for variable, (fast, _) in zip(var_list, self._slots, strict=True):
                fast.assign(variable)

    def _update(self, grads: Tensors, variables: list[Variable]) -> None:
        is_first = ops.equal(self.iterations, 0)
        for variable in variables:  # it may have been loaded since `build`
            fast = self._slots[self._positions[variable]][0]
            fast.assign(ops.where(is_first, variable, fast))
        super()._update(grads, variables)

    def _rate(self, learning_rate: Tensor) -> Tensor:
        return learning_rate * ops.minimum(self._step() / (self.warmup_steps or 1), 1)

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step, square = self._step(ops.dtype(weight)), moved(slots[1], grad * grad, self.beta_2)
        old = slots[0]
        fast = old - grad * rate / (ops.sqrt(square / (1 - self.beta_2**step)) + self.epsilon)
        average_part = moved(weight - old * (1 - self.beta_1), fast * self.beta_1, 1 - 1 / step)
        return average_part + fast * (1 - self.beta_1), fast, square
