"""Gradient descent, plain and with scaled steps."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options


class SGD(RuleOptimizer):
    """Gradient descent, with optional (Nesterov) momentum. See `Optimizer` for other options."""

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
        super().build(variables)

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum"]] if self.momentum else []

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step = grad * rate
        if not slots:
            return [weight - step]
        velocity = slots[0] * self.momentum - step
        return weight + (velocity * self.momentum - step if self.nesterov else velocity), velocity


class RMSprop(RuleOptimizer):
    """Divides each gradient by its recent root mean square. See `Optimizer` for the other options.

    Args:
        rho: The share of the mean square that each step keeps.
        momentum: The share of the last step that is added to the next.
        epsilon: Added to the mean square.
        centered: Whether to use the variance instead of the mean square.
    """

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

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        new = list(slots)
        new[0] = spread = slots[0] * self.rho + grad * grad * (1 - self.rho)
        if self.centered:
            new[-1] = slots[-1] * self.rho + grad * (1 - self.rho)
            spread = spread - new[-1] * new[-1]
        step = grad * rate * ops.rsqrt(spread + self.epsilon)
        if self.momentum:
            new[1] = step = slots[1] * self.momentum + step
        return weight - step, *new
