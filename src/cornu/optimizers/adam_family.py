"""Relatives of Adam: Adamax, Nadam, LAMB, Lion and schedule-free AdamW."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moving_average, root_mean_square


class Adamax(RuleOptimizer):
    """Adamax: Adam with the largest recent gradient in place of the root mean square.

    It is the infinity-norm variant in the Adam paper (Kingma and Ba, 2015). For a weight `w` with
    the gradient `g`, update number `t` is:

        m = beta_1 * m + (1 - beta_1) * g
        u = max(beta_2 * u, abs(g))
        w = w - learning_rate / (1 - beta_1 ** t) * m / (u + epsilon)

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_1: The decay rate of `m`, the moving average of the gradients.
        beta_2: The decay rate of `u`, their running maximum.
        epsilon: A small number that keeps the divisor above zero.
        weight_decay: If given, each update first multiplies the weights by
            `1 - learning_rate * weight_decay`. This is decoupled from the gradients.
        clipnorm: If given, each gradient is scaled down so that its norm is at most this.
        clipvalue: If given, each element of a gradient is clipped to at most this magnitude.
        global_clipnorm: If given, all gradients are scaled down together, so that their joint norm
            is at most this. Use at most one of the three kinds of gradient clipping.
        use_ema: Whether to keep an exponential moving average (EMA) of the weights. It replaces
            them when `fit` ends.
        ema_momentum: The decay rate of that average, from 0 to 1.
        ema_overwrite_frequency: If given, the average also replaces the weights every so many
            steps.
        loss_scale_factor: A fixed loss scale against float16 underflow: `scale_loss` multiplies the
            loss by it, and `apply` divides the gradients by it.
        gradient_accumulation_steps: If given (at least 2), the weights are updated only every so
            many steps, with the mean of their gradients. This imitates a larger batch.

    Example:
        >>> w = cornu.Variable(1.0)
        >>> optimizer = cornu.optimizers.Adamax(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.9
    """

    _is_elementwise = True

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

    def _step_size(self, learning_rate: Tensor) -> Tensor:
        return learning_rate / (1 - self.beta_1 ** self._step())

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        mean = moving_average(slots[0], grad, self.beta_1)
        largest = ops.maximum(slots[1] * self.beta_2, ops.absolute(grad))
        return weight - mean * lr / (largest + self.epsilon), mean, largest


class Nadam(RuleOptimizer):
    """Nadam: Adam with Nesterov momentum, which looks one step ahead (Dozat, 2016).

    The momentum `mu(t) = beta_1 * (1 - 0.5 * 0.96 ** t)` grows over the first steps, and `P(t)` is
    the product of its values so far. For a weight `w` with the gradient `g`, update number `t` is:

        m = beta_1 * m + (1 - beta_1) * g
        v = beta_2 * v + (1 - beta_2) * g ** 2
        m_hat = mu(t + 1) * m / (1 - P(t + 1)) + (1 - mu(t)) * g / (1 - P(t))
        w = w - learning_rate * m_hat / (sqrt(v / (1 - beta_2 ** t)) + epsilon)

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_1: The decay rate of `m`, the moving average of the gradients.
        beta_2: The decay rate of `v`, the moving average of their squares.
        epsilon: A small number that keeps the divisor above zero.
        weight_decay: If given, each update first multiplies the weights by
            `1 - learning_rate * weight_decay`. This is decoupled from the gradients.
        clipnorm: If given, each gradient is scaled down so that its norm is at most this.
        clipvalue: If given, each element of a gradient is clipped to at most this magnitude.
        global_clipnorm: If given, all gradients are scaled down together, so that their joint norm
            is at most this. Use at most one of the three kinds of gradient clipping.
        use_ema: Whether to keep an exponential moving average (EMA) of the weights. It replaces
            them when `fit` ends.
        ema_momentum: The decay rate of that average, from 0 to 1.
        ema_overwrite_frequency: If given, the average also replaces the weights every so many
            steps.
        loss_scale_factor: A fixed loss scale against float16 underflow: `scale_loss` multiplies the
            loss by it, and `apply` divides the gradients by it.
        gradient_accumulation_steps: If given (at least 2), the weights are updated only every so
            many steps, with the mean of their gradients. This imitates a larger batch.

    Example:
        >>> w = cornu.Variable(1.0)
        >>> optimizer = cornu.optimizers.Nadam(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.894
    """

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

    def _implied_by(self, steps: int) -> dict[Variable, float]:
        counted = range(1, min(steps, 10_000) + 1)  # by then nothing is left of it
        return {self._product: math.prod(map(self._momentum, counted))} if self.built else {}

    def _momentum(self, step: Tensor) -> Tensor:
        return self.beta_1 * (1 - 0.5 * 0.96**step)

    def _update_all(self, grads: Tensors, variables: list[Variable], lr: Tensor) -> None:
        self._product.assign(self._product * self._momentum(self._step()))
        super()._update_all(grads, variables, lr)

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step, product = self._step(), self._product._as_tensor()
        now, ahead = self._momentum(step), self._momentum(step + 1)
        mean, square = (
            moving_average(slots[0], grad, self.beta_1),
            moving_average(slots[1], grad * grad, self.beta_2),
        )
        direction = ops.multiply(mean, ahead / (1 - product * ahead)) + ops.multiply(
            grad, (1 - now) / (1 - product)
        )
        size = ops.sqrt(ops.divide(square, 1 - self.beta_2**step)) + self.epsilon
        return weight - direction * lr / size, mean, square


class Lamb(RuleOptimizer):
    """LAMB: Adam with each variable's step scaled to its own norm, for very large batches.

    The scaling keeps all layers learning at the same relative pace (You et al., 2020). For a weight
    `w` with the gradient `g`, update number `t` is:

        m = beta_1 * m + (1 - beta_1) * g
        v = beta_2 * v + (1 - beta_2) * g ** 2
        u = m / (1 - beta_1 ** t) / (sqrt(v / (1 - beta_2 ** t)) + epsilon)
        w = w - learning_rate * norm(w) / norm(u) * u

    If either norm is zero, their ratio counts as 1. Unlike in the paper, weight decay is not part
    of `u`.

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_1: The decay rate of `m`, the moving average of the gradients.
        beta_2: The decay rate of `v`, the moving average of their squares.
        epsilon: A small number that keeps the divisor above zero.
        weight_decay: If given, each update first multiplies the weights by
            `1 - learning_rate * weight_decay`. This is decoupled from the gradients.
        clipnorm: If given, each gradient is scaled down so that its norm is at most this.
        clipvalue: If given, each element of a gradient is clipped to at most this magnitude.
        global_clipnorm: If given, all gradients are scaled down together, so that their joint norm
            is at most this. Use at most one of the three kinds of gradient clipping.
        use_ema: Whether to keep an exponential moving average (EMA) of the weights. It replaces
            them when `fit` ends.
        ema_momentum: The decay rate of that average, from 0 to 1.
        ema_overwrite_frequency: If given, the average also replaces the weights every so many
            steps.
        loss_scale_factor: A fixed loss scale against float16 underflow: `scale_loss` multiplies the
            loss by it, and `apply` divides the gradients by it.
        gradient_accumulation_steps: If given (at least 2), the weights are updated only every so
            many steps, with the mean of their gradients. This imitates a larger batch.

    Example:
        >>> w = cornu.Variable(2.0)
        >>> optimizer = cornu.optimizers.Lamb(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        1.8
    """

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

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step = self._step(ops.dtype(weight))
        mean, square = (
            moving_average(slots[0], grad, self.beta_1),
            moving_average(slots[1], grad * grad, self.beta_2),
        )
        size = ops.sqrt(square / (1 - self.beta_2**step)) + self.epsilon
        direction = mean / (1 - self.beta_1**step) / size
        trust = ops.divide_no_nan(root_mean_square(weight), root_mean_square(direction))
        return weight - direction * (lr * ops.where(trust > 0, trust, 1)), mean, square


class Lion(RuleOptimizer):
    """Lion: steps by the sign of the momentum, with half of Adam's state (Chen et al., 2023).

    Every element moves by the full learning rate, so use one 3 to 10 times smaller than for Adam,
    and a weight decay as many times larger. For a weight `w` with the gradient `g`, an update is:

        w = w - learning_rate * sign(beta_1 * m + (1 - beta_1) * g)
        m = beta_2 * m + (1 - beta_2) * g

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_1: The weight of the momentum `m` against the gradient in the step's direction.
        beta_2: The decay rate of the momentum.
        weight_decay: If given, each update first multiplies the weights by
            `1 - learning_rate * weight_decay`. This is decoupled from the gradients.
        clipnorm: If given, each gradient is scaled down so that its norm is at most this.
        clipvalue: If given, each element of a gradient is clipped to at most this magnitude.
        global_clipnorm: If given, all gradients are scaled down together, so that their joint norm
            is at most this. Use at most one of the three kinds of gradient clipping.
        use_ema: Whether to keep an exponential moving average (EMA) of the weights. It replaces
            them when `fit` ends.
        ema_momentum: The decay rate of that average, from 0 to 1.
        ema_overwrite_frequency: If given, the average also replaces the weights every so many
            steps.
        loss_scale_factor: A fixed loss scale against float16 underflow: `scale_loss` multiplies the
            loss by it, and `apply` divides the gradients by it.
        gradient_accumulation_steps: If given (at least 2), the weights are updated only every so
            many steps, with the mean of their gradients. This imitates a larger batch.

    Example:
        >>> w = cornu.Variable(1.0)
        >>> optimizer = cornu.optimizers.Lion(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.9
    """

    _is_elementwise = True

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

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        direction = ops.sign(moving_average(slots[0], grad, self.beta_1))
        return weight - direction * lr, moving_average(slots[0], grad, self.beta_2)


class ScheduleFreeAdamW(RuleOptimizer):
    """Schedule-free AdamW, which averages its iterates instead of decaying the learning rate.

    You need not know the length of training in advance (Defazio et al., 2024). It keeps a fast
    sequence `z` and its average `x`, which both start at the weights. For a weight `w` with the
    gradient `g`, update number `t` is:

        v = beta_2 * v + (1 - beta_2) * g ** 2
        z = z - learning_rate * g / (sqrt(v / (1 - beta_2 ** t)) + epsilon)
        x = (1 - 1 / t) * x + z / t
        w = beta_1 * x + (1 - beta_1) * z

    The model always holds `w`, also when it is evaluated or saved. The paper evaluates at `x`.

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_1: The weight of the average `x` in the model's weights.
        beta_2: The decay rate of `v`, the moving average of the squared gradients.
        epsilon: A small number that keeps the divisor above zero.
        warmup_steps: The number of updates over which the learning rate rises linearly.
        weight_decay: If given, each update first multiplies the weights by
            `1 - learning_rate * weight_decay`. This is decoupled from the gradients.
        clipnorm: If given, each gradient is scaled down so that its norm is at most this.
        clipvalue: If given, each element of a gradient is clipped to at most this magnitude.
        global_clipnorm: If given, all gradients are scaled down together, so that their joint norm
            is at most this. Use at most one of the three kinds of gradient clipping.
        use_ema: Whether to keep an exponential moving average (EMA) of the weights. It replaces
            them when `fit` ends.
        ema_momentum: The decay rate of that average, from 0 to 1.
        ema_overwrite_frequency: If given, the average also replaces the weights every so many
            steps.
        loss_scale_factor: A fixed loss scale against float16 underflow: `scale_loss` multiplies the
            loss by it, and `apply` divides the gradients by it.
        gradient_accumulation_steps: If given (at least 2), the weights are updated only every so
            many steps, with the mean of their gradients. This imitates a larger batch.

    Example:
        >>> w = cornu.Variable(1.0)
        >>> optimizer = cornu.optimizers.ScheduleFreeAdamW(learning_rate=0.1, warmup_steps=10)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.99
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

    def _step_size(self, learning_rate: Tensor) -> Tensor:
        return learning_rate * ops.minimum(self._step() / (self.warmup_steps or 1), 1)

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step, square = (
            self._step(ops.dtype(weight)),
            moving_average(slots[1], grad * grad, self.beta_2),
        )
        old = slots[0]
        fast = old - grad * lr / (ops.sqrt(square / (1 - self.beta_2**step)) + self.epsilon)
        average_part = moving_average(
            weight - old * (1 - self.beta_1), fast * self.beta_1, 1 - 1 / step
        )
        return average_part + fast * (1 - self.beta_1), fast, square
