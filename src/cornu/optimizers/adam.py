"""Adam and its variants."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moved
from cornu.serialization.configurable import without_self


def unbiased_rate(rate: Tensor, step: Tensor, beta_1: float, beta_2: float) -> Tensor:
    """Correct Adam's rate for moving averages that have started from zero."""
    return rate * ops.sqrt(1 - beta_2**step) / (1 - beta_1**step)


class Adam(RuleOptimizer):
    """Steps along the mean gradient, over its root mean square. See `Optimizer` for other options.

    Args:
        beta_1: The share of the mean that each step keeps.
        beta_2: The share of the mean square that each step keeps.
        epsilon: Added to the root mean square, before its bias is corrected.
        amsgrad: Whether to divide by the largest root mean square so far.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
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
        self.amsgrad = amsgrad

    def _slot_groups(self) -> list[list[str]]:
        return [["momentum", "velocity"], *([["velocity_hat"]] if self.amsgrad else [])]

    def _rate(self, learning_rate: Tensor) -> Tensor:
        return unbiased_rate(learning_rate, self._step(), self.beta_1, self.beta_2)

    def _update_fused(self, grads: Tensors, variables: list[Variable], rate: Tensor) -> bool:
        engine = local.engine
        if self.amsgrad or not engine.updates_in_place:
            return False
        slots = [slot for v in variables for slot in self._slots[self._positions[v]]]
        flat, count = self._storage_to_update([*variables, *slots]), len(variables)
        storage = [flat[:count], flat[count::2], flat[count + 1 :: 2]]
        numbers = self.beta_1, self.beta_2, self.epsilon
        return engine.adam_in_place(storage, grads, rate, to_tensor(self.iterations), *numbers)

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        mean = moved(slots[0], grad, self.beta_1)
        squares = [moved(slots[1], grad * grad, self.beta_2)]
        if self.amsgrad:
            squares.append(ops.maximum(slots[2], squares[0]))
        return weight - mean * rate / (ops.sqrt(squares[-1]) + self.epsilon), mean, *squares


class AdamW(Adam):
    """Adam with weight decay switched on. The decay does not go through the moving averages."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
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
        if weight_decay is None:
            raise ValueError("AdamW needs a `weight_decay`. For none, use Adam.")
        super().__init__(**without_self(locals()))
