"""Muon."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from cornu import ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.optimizers.adam import unbiased_rate
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moved


class Muon(RuleOptimizer):
    """Steps matrices along their orthogonalised momentum, and the other weights with AdamW.

    Exclude a model's output layer. See `Optimizer` for the other options.

    Args:
        adam_beta_1: Adam's `beta_1`.
        adam_beta_2: Adam's `beta_2`.
        adam_weight_decay: In place of `weight_decay`, for the weights that Adam updates.
        epsilon: Adam's.
        exclude_layers: Patterns; Adam updates the weights in whose path one is found.
        exclude_embeddings: Whether Adam updates those with "embedding" in their path.
        muon_a: The coefficient of `x` in the polynomial that drives singular values to one.
        muon_b: That of `x ** 3`.
        muon_c: That of `x ** 5`.
        adam_lr_ratio: Adam's rate, as a multiple of `learning_rate`.
        momentum: The share of the sum of gradients that each step keeps.
        ns_steps: How often the polynomial is applied.
        nesterov: Whether the momentum looks one step ahead.
        rms_rate: The root mean square that steps are scaled to, so that Adam's rates suit; None
            leaves them orthogonal.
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

    def _decay_of(self, variable: Variable) -> float | None:
        return self.adam_weight_decay if self._uses_adam(variable) else self.weight_decay

    def lr_adjust(self, x: Tensor) -> Tensor:
        """Scale an orthogonal matrix to the root mean square `rms_rate`."""
        return x if self.rms_rate is None else x * (self.rms_rate * math.sqrt(max(x.shape)))

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        """Bring a matrix's singular values close to one."""
        if x.shape[0] > x.shape[1]:  # so that the Gram matrix is the small one
            return ops.transpose(self.zeropower_via_newtonschulz5(ops.transpose(x), steps))
        x = x / (ops.sqrt(ops.sum(x * x)) + 1e-7)
        for _ in range(steps):
            gram = x @ ops.transpose(x)
            x = x * self.muon_a + (gram * self.muon_b + (gram @ gram) * self.muon_c) @ x
        return x

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        if len(slots) == 2:
            betas = self.adam_beta_1, self.adam_beta_2
            mean, square = moved(slots[0], grad, betas[0]), moved(slots[1], grad * grad, betas[1])
            rate = unbiased_rate(rate * self.adam_lr_ratio, self._step(ops.dtype(weight)), *betas)
            return weight - mean * rate / (ops.sqrt(square) + self.epsilon), mean, square
        total = slots[0] * self.momentum + grad
        ahead = grad + total * self.momentum if self.nesterov else total
        return weight - self.lr_adjust(
            self.zeropower_via_newtonschulz5(ahead, self.ns_steps)
        ) * rate, total
