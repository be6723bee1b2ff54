"""The base of the built-in optimizers, each of which is only a formula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Config, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.initializers.base import InitializerLike
from cornu.optimizers.base import Optimizer
from cornu.optimizers.rows import RowGradient
from cornu.serialization.builtins import is_built_in


def common_options(arguments: Config) -> Config:
    """Pick what `Optimizer` takes from a constructor's `locals()`."""
    return {name: arguments[name] for name in Optimizer._options}


def moving_average(average: Tensor, value: Tensor, decay: Any) -> Tensor:
    """Return an exponential moving average after one more value."""
    return average + (value - average) * (1 - decay)


def root_mean_square(x: Tensor) -> Tensor:
    """Return `sqrt(mean(x ** 2))` over all axes."""
    return ops.sqrt(ops.mean(ops.square(x)))


class RuleOptimizer(Optimizer):
    """An optimizer that is a pure rule on one weight and its slots (state such as momentum)."""

    _is_elementwise = False  # the rule needs only a value, its gradient and its slots' values

    def _keeps_idle_weights(self) -> bool:
        """Tell whether the rule changes nothing where the gradient is zero."""
        return False

    def _slot_groups(self) -> list[list[str]]:
        """Name the slots. Files interleave those of a group, and put groups one after another."""
        return []

    def _slot_initializer(self, slot: str) -> InitializerLike:
        """Return the initializer of a slot."""
        return "zeros"

    def _make_slots(self, variables: Sequence[Variable]) -> list[tuple[Variable, ...]]:
        """Give the slots of each variable, having made them in the order of files."""
        columns = [
            column
            for group in self._slot_groups()
            for column in self.add_optimizer_variables(
                variables, group, list(map(self._slot_initializer, group))
            )
        ]
        return [tuple(column[i] for column in columns) for i in range(len(variables))]

    def _step(self, dtype: str = "float32") -> Tensor:
        """Give the number of the update in progress, from 1."""
        return ops.cast(self.iterations, dtype) + 1

    def _step_size(self, learning_rate: Tensor) -> Tensor:
        """Compute, once for all weights, the `lr` that the rule gets, as by bias correction."""
        return learning_rate

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        """Give the new weight and the new slots."""
        raise NotImplementedError

    def _update_fused(self, grads: Tensors, variables: list[Variable], lr: Tensor) -> bool:
        """Update all weights with the engine's own kernel, if it has one."""
        return False

    def build(self, var_list: Sequence[Variable]) -> None:
        """Create the optimizer's state for `var_list`, all the variables that it will update.

        The first update does this if need be, and later calls do nothing.
        """
        if not self.built:
            super().build(var_list)
            self._slots = self._make_slots(var_list)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        self._apply_rule(gradient, variable, self._step_size(to_tensor(learning_rate)))

    def _update_all(self, grads: Tensors, variables: list[Variable], lr: Tensor) -> None:
        if not is_built_in(type(self).update_step):
            super()._update_all(grads, variables, lr)
            return
        if self._update_fused(grads, variables, lr):
            return
        lr = self._step_size(lr)
        for grad, variable in zip(grads, variables, strict=True):
            self._apply_rule(grad, variable, lr)

    def _takes_rows(self, variable: Variable, is_lazy: bool) -> bool:
        needs_all = self.use_ema or self.gradient_accumulation_steps or variable.constraint
        is_same = self._keeps_idle_weights() and not self._decay_of(variable)
        is_plain = is_built_in(type(self)) and not variable.overwrite_with_gradient
        return is_plain and self._is_elementwise and not needs_all and (is_lazy or is_same)

    def _update_rows(self, table: Variable, gradient: RowGradient, learning_rate: Tensor) -> None:
        engine, scope, ids = local.engine, local.variable_scope, gradient.ids
        targets = [table, *self._slots[self._get_variable_index(table)]]
        is_direct = not engine.tracing() if scope is None else scope.writes_through
        is_direct = is_direct and engine.updates_in_place
        wholes = self._storage_to_update(targets) if is_direct else [v._uncast() for v in targets]
        weight, *slots = (engine.take(whole, ids, 0) for whole in wholes)
        if decay := self._decay_of(table):
            weight = weight * (1 - learning_rate * decay)
        grad = engine.take(gradient.sums, gradient.places, 0)
        rows = self._rule(weight, grad, self._step_size(learning_rate), *slots)
        for target, whole, new in zip(targets, wholes, rows, strict=True):
            updated = engine.update_rows(whole, ids, new, is_direct)
            if not is_direct:
                target.assign(updated)

    def _apply_rule(self, grad: Tensor, variable: Variable, lr: Tensor) -> None:
        slots = self._slots[self._get_variable_index(variable)]
        given = [variable._as_tensor(), grad, lr, *[slot._as_tensor() for slot in slots]]
        # Squares of gradients, and epsilons, would vanish in half precision.
        dtype = "float32" if variable.dtype in dtypes.HALVES else variable.dtype
        values = self._rule(*[to_tensor(x, dtype) for x in given])
        for target, value in zip((variable, *slots), values, strict=True):
            target.assign(value)
