"""The base of the built-in optimizers, each of which is only a formula."""

from __future__ import annotations

from collections.abc import Sequence

from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.optimizers.base import Optimizer
from cornu.state import local
from cornu.types import Tensor


class RuleOptimizer(Optimizer):
    """An optimizer that is a pure rule on one weight and its slots."""

    def _slot_groups(self) -> list[list[str]]:
        """Name the slots. Files interleave those of a group, and put groups one after another."""
        return []

    def _rate(self, learning_rate: Tensor) -> Tensor:
        """Work out, once for all weights, the rate that the rule gets."""
        return learning_rate

    def _rule(self, weight: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        """Give the new weight and the new slots."""
        raise NotImplementedError

    def _update_fused(self, grads: Tensors, variables: list[Variable], rate: Tensor) -> bool:
        """Update the storage of all weights with the engine's own kernel, if it has one."""
        return False

    def build(self, variables: Sequence[Variable]) -> None:
        if not self.built:
            super().build(variables)
            columns = [
                c for g in self._slot_groups() for c in self.add_optimizer_variables(variables, g)
            ]
            self._slots = [tuple(column[i] for column in columns) for i in range(len(variables))]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        self._apply_rule(gradient, variable, self._rate(to_tensor(learning_rate)))

    def _update_all(self, grads: Tensors, variables: list[Variable], rate: Tensor) -> None:
        if type(self).update_step is not RuleOptimizer.update_step:
            super()._update_all(grads, variables, rate)
            return
        overlay = local.overlay
        if (overlay is None or overlay.writes_through) and self._update_fused(
            grads, variables, rate
        ):
            return
        rate = self._rate(rate)
        for grad, variable in zip(grads, variables, strict=True):
            self._apply_rule(grad, variable, rate)

    def _apply_rule(self, grad: Tensor, variable: Variable, rate: Tensor) -> None:
        slots = self._slots[self._get_variable_index(variable)]
        grad, rate = to_tensor(grad, variable.dtype), to_tensor(rate, variable.dtype)
        values = self._rule(variable.value, grad, rate, *[slot.value for slot in slots])
        for target, value in zip((variable, *slots), values, strict=True):
            target.assign(value)
