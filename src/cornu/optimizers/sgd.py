"""Stochastic gradient descent and RMSprop."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options


class SGD(RuleOptimizer):
    """Stochastic gradient descent, with optional momentum.

    Without momentum, a weight `w` with the gradient `g` becomes `w - learning_rate * g`. With
    momentum (Polyak, 1964), or Nesterov momentum (Sutskever et al., 2013), an update is:

        velocity = momentum * velocity - learning_rate * g
        w = w + velocity                                 # plain
        w = w + momentum * velocity - learning_rate * g  # Nesterov

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        momentum: The decay rate of the velocity, from 0 to 1. A common choice is 0.9.
        nesterov: Whether to use Nesterov momentum, which looks one step ahead.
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
        >>> optimizer = cornu.optimizers.SGD(learning_rate=0.1, momentum=0.9)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.95
    """

    _is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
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
        self.momentum, self.nesterov = errors.fraction("momentum", momentum), nesterov

    def build(self, variables: Sequence[Variable]) -> None:  # under Keras' name for the argument
        """Create the optimizer's state for `variables`. The first update does this if need be."""
        super().build(variables)

    def _keeps_idle_weights(self) -> bool:
        return not self.momentum

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum"]] if self.momentum else []

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step = grad * lr
        if not slots:
            return [weight - step]
        velocity = slots[0] * self.momentum - step
        return weight + (velocity * self.momentum - step if self.nesterov else velocity), velocity


class RMSprop(RuleOptimizer):
    """RMSprop: divides each gradient by its recent root mean square (Tieleman and Hinton, 2012).

    For a weight `w` with the gradient `g`, an update is:

        v = rho * v + (1 - rho) * g ** 2
        step = momentum * step + learning_rate * g / sqrt(v + epsilon)
        w = w - step

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        rho: The decay rate of `v`, the moving average of the squared gradients.
        momentum: The fraction of the last step that is added to the next.
        epsilon: A small number that keeps the divisor above zero. It is added under the root.
        centered: Whether to subtract the square of the mean gradient from `v`, which gives the
            variance. That takes one more variable for each weight.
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
        >>> optimizer = cornu.optimizers.RMSprop(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.684
    """

    _is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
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
        self.rho, self.momentum = errors.fraction("rho", rho), errors.fraction("momentum", momentum)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)
        self.centered = centered

    def _slot_groups(self) -> list[list[str]]:
        wanted = {"velocity": True, "momentum": self.momentum, "average_gradient": self.centered}
        return [[name] for name, used in wanted.items() if used]

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        new = list(slots)
        new[0] = variance = slots[0] * self.rho + grad * grad * (1 - self.rho)
        if self.centered:
            new[-1] = slots[-1] * self.rho + grad * (1 - self.rho)
            variance = variance - new[-1] * new[-1]
        step = grad * lr * ops.rsqrt(variance + self.epsilon)
        if self.momentum:
            new[1] = step = slots[1] * self.momentum + step
        return weight - step, *new
