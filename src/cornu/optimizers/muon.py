"""Muon."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.optimizers.adam import bias_corrected_step_size
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moving_average


class Muon(RuleOptimizer):
    """Muon: orthogonalised momentum for weight matrices, and AdamW for all other weights.

    A Newton-Schulz iteration brings all singular values of a step close to 1, so that no few
    directions dominate it (Jordan et al., 2024). The step is then scaled so that AdamW's learning
    rates suit it (Liu et al., 2025). For a matrix `w` with the gradient `g`, an update is:

        m = momentum * m + g
        u = orthogonalise(g + momentum * m if nesterov else m)
        w = w - learning_rate * rms_rate * sqrt(max(w.shape)) * u

    AdamW updates embeddings, and every weight that does not have exactly two axes, such as biases
    and convolution kernels. Name the model's output layer in `exclude_layers`, since Muon is meant
    for hidden layers.

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        adam_beta_1: The decay rate of AdamW's moving average of the gradients.
        adam_beta_2: The decay rate of its moving average of their squares.
        adam_weight_decay: The weight decay of the weights that AdamW updates.
        epsilon: A small number that keeps AdamW's divisor above zero.
        weight_decay: Each update first multiplies Muon's matrices by
            `1 - learning_rate * weight_decay`. None turns that off.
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
        exclude_layers: Regular expressions. AdamW updates a weight if one is found in its path.
        exclude_embeddings: Whether AdamW updates the weights with "embedding" in their path.
        muon_a: The coefficient of `s` in the polynomial that each iteration applies to the singular
            values `s`.
        muon_b: The coefficient of `s ** 3`.
        muon_c: The coefficient of `s ** 5`.
        adam_lr_ratio: AdamW's learning rate, as a multiple of `learning_rate`.
        momentum: The decay rate of `m`.
        ns_steps: The number of Newton-Schulz iterations.
        nesterov: Whether to use Nesterov momentum.
        rms_rate: The root mean square that `u` is scaled to. None leaves it unscaled.

    Example:
        >>> w = cornu.Variable(np.zeros((2, 2), "float32"))
        >>> optimizer = cornu.optimizers.Muon(learning_rate=1.0, rms_rate=None)
        >>> optimizer.apply([[[10.0, 0.0], [0.0, 1.0]]], [w])  # unequal gradients, similar steps
        >>> [round(value, 1) for value in np.diag(w.numpy()).tolist()]
        [-0.7, -0.7]
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        adam_beta_1: float = 0.9,
        adam_beta_2: float = 0.999,
        adam_weight_decay: float | None = 0.004,
        epsilon: float = 1e-7,
        weight_decay: float | None = 0.004,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
        exclude_layers: Sequence[str] | None = None,
        exclude_embeddings: bool = True,
        muon_a: float = 3.4445,
        muon_b: float = -4.775,
        muon_c: float = 2.0315,
        adam_lr_ratio: float = 1,
        momentum: float = 0.95,
        ns_steps: int = 5,
        nesterov: bool = True,
        rms_rate: float | None = 0.2,
    ) -> None:
        super().__init__(**common_options(locals()))
        self.adam_beta_1 = errors.fraction("adam_beta_1", adam_beta_1)
        self.adam_beta_2 = errors.fraction("adam_beta_2", adam_beta_2)
        self.adam_weight_decay, self.adam_lr_ratio = adam_weight_decay, adam_lr_ratio
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)
        self.exclude_layers = (
            [exclude_layers] if isinstance(exclude_layers, str) else list(exclude_layers or ())
        )
        self.exclude_embeddings = exclude_embeddings
        self.muon_a, self.muon_b, self.muon_c = muon_a, muon_b, muon_c
        self.momentum, self.nesterov = errors.fraction("momentum", momentum), nesterov
        self.ns_steps, self.rms_rate = errors.whole_number("ns_steps", ns_steps, least=0), rms_rate

    def _uses_adam(self, variable: Variable) -> bool:
        if len(variable.shape) != 2 or (
            self.exclude_embeddings and "embedding" in variable.path.lower()
        ):
            return True
        return any(re.search(pattern, variable.path) for pattern in self.exclude_layers)

    def _make_slots(self, variables: Sequence[Variable]) -> list[tuple[Variable, ...]]:
        names = {False: ["momentum"], True: ["momentum", "velocity"]}
        return [
            tuple(self.add_variable_from_reference(v, name) for name in names[self._uses_adam(v)])
            for v in variables
        ]

    def _weight_decay_of(self, variable: Variable) -> float | None:
        return self.adam_weight_decay if self._uses_adam(variable) else self.weight_decay

    def lr_adjust(self, x: Tensor) -> Tensor:
        """Scale the orthogonal matrix `x` so that its root mean square is `rms_rate`."""
        return x if self.rms_rate is None else x * (self.rms_rate * math.sqrt(max(x.shape)))

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        """Orthogonalise a matrix approximately: bring its singular values close to 1.

        Args:
            x: The matrix.
            steps: The number of Newton-Schulz iterations.
        """
        if x.shape[0] > x.shape[1]:  # so that the Gram matrix is the small one
            return ops.transpose(self.zeropower_via_newtonschulz5(ops.transpose(x), steps))
        x = x / (ops.sqrt(ops.sum(x * x)) + 1e-7)
        for _ in range(steps):
            gram = x @ ops.transpose(x)
            x = x * self.muon_a + (gram * self.muon_b + (gram @ gram) * self.muon_c) @ x
        return x

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        if len(slots) == 2:
            betas = self.adam_beta_1, self.adam_beta_2
            mean, square = (
                moving_average(slots[0], grad, betas[0]),
                moving_average(slots[1], grad * grad, betas[1]),
            )
            lr = bias_corrected_step_size(
                lr * self.adam_lr_ratio, self._step(ops.dtype(weight)), *betas
            )
            return weight - mean * lr / (ops.sqrt(square) + self.epsilon), mean, square
        total = slots[0] * self.momentum + grad
        ahead = grad + total * self.momentum if self.nesterov else total
        return weight - self.lr_adjust(
            self.zeropower_via_newtonschulz5(ahead, self.ns_steps)
        ) * lr, total
