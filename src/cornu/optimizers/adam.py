"""Adam and AdamW."""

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
from cornu.optimizers.rule import RuleOptimizer, common_options, moving_average
from cornu.serialization.configurable import without_self


def bias_corrected_step_size(lr: Tensor, step: Tensor, beta_1: float, beta_2: float) -> Tensor:
    """Correct Adam's learning rate for moving averages that have started from zero."""
    return lr * ops.sqrt(1 - beta_2**step) / (1 - beta_1**step)


class Adam(RuleOptimizer):
    """Adam: gradient descent with momentum and an adaptive step size for each weight.

    It is a good first choice for most models (Kingma and Ba, 2015). For a weight `w` with the
    gradient `g`, update number `t` is:

        m = beta_1 * m + (1 - beta_1) * g
        v = beta_2 * v + (1 - beta_2) * g ** 2
        step_size = learning_rate * sqrt(1 - beta_2 ** t) / (1 - beta_1 ** t)
        w = w - step_size * m / (sqrt(v) + epsilon)

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_1: The decay rate of `m`, the moving average of the gradients.
        beta_2: The decay rate of `v`, the moving average of their squares.
        epsilon: A small number that keeps the divisor above zero. It is added before the bias
            correction, whereas `torch.optim` adds it after.
        amsgrad: Whether to divide by the largest `v` so far (AMSGrad; Reddi et al., 2018).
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
        >>> optimizer = cornu.optimizers.Adam(learning_rate=0.1)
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

    def _step_size(self, learning_rate: Tensor) -> Tensor:
        return bias_corrected_step_size(learning_rate, self._step(), self.beta_1, self.beta_2)

    def _update_fused(self, grads: Tensors, variables: list[Variable], lr: Tensor) -> bool:
        engine = local.engine
        if self.amsgrad or not engine.updates_in_place:
            return False
        slots = [slot for v in variables for slot in self._slots[self._positions[v]]]
        rest = grads, lr, to_tensor(self.iterations), self.beta_1, self.beta_2, self.epsilon
        if (scope := local.variable_scope) is None or scope.writes_through:
            flat, count = self._storage_to_update([*variables, *slots]), len(variables)
            return engine.adam_in_place([flat[:count], flat[count::2], flat[count + 1 :: 2]], *rest)
        # It pays only as the last thing that happens to the weights, outside any branch.
        if scope.outer is not None or self.use_ema or any(v.constraint for v in variables):
            return False
        targets = [*variables, *slots[::2], *slots[1::2]]
        values = engine.adam_in_trace([v._uncast() for v in targets], *rest)
        for target, value in zip(targets, values or (), strict=False):
            target.assign(value)
        return values is not None

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        mean = moving_average(slots[0], grad, self.beta_1)
        squares = [moving_average(slots[1], grad * grad, self.beta_2)]
        if self.amsgrad:
            squares.append(ops.maximum(slots[2], squares[0]))
        return weight - mean * lr / (ops.sqrt(squares[-1]) + self.epsilon), mean, *squares


class AdamW(Adam):
    """Adam with decoupled weight decay, the usual optimizer for transformers.

    Unlike an L2 penalty in the loss, the decay does not pass through the moving averages
    (Loshchilov and Hutter, 2019). For a weight `w` with the gradient `g`, update number `t` is:

        w = w * (1 - learning_rate * weight_decay)
        m = beta_1 * m + (1 - beta_1) * g
        v = beta_2 * v + (1 - beta_2) * g ** 2
        step_size = learning_rate * sqrt(1 - beta_2 ** t) / (1 - beta_1 ** t)
        w = w - step_size * m / (sqrt(v) + epsilon)

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        weight_decay: The strength of the decay. It applies to all weights, biases included, unless
            you call `exclude_from_weight_decay`.
        beta_1: The decay rate of `m`, the moving average of the gradients.
        beta_2: The decay rate of `v`, the moving average of their squares.
        epsilon: A small number that keeps the divisor above zero. It is added before the bias
            correction, whereas `torch.optim` adds it after.
        amsgrad: Whether to divide by the largest `v` so far (AMSGrad; Reddi et al., 2018).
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
        >>> optimizer = cornu.optimizers.AdamW(learning_rate=0.1, weight_decay=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.89
    """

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
