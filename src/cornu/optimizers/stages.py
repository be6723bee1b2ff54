"""What happens between a step's gradients and an optimizer's rule, and after it."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cornu import ops
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import to_tensor
from cornu.core.nan_check import require_finite
from cornu.core.undo_log import UndoLog
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.optimizers import clipping
from cornu.optimizers.rows import RowGradient
from cornu.optimizers.state import OptimizerState
from cornu.serialization.builtins import is_built_in

_NO_SCOPE = contextlib.nullcontext()
CLIPPERS = {
    "clipnorm": clipping.by_norm,
    "global_clipnorm": clipping.by_global_norm,
    "clipvalue": clipping.by_value,
}


class UpdateStages(OptimizerState):
    """The part of `Optimizer` that checks, reduces, accumulates, clips, decays and averages."""

    weight_decay: float | None
    loss_scale_factor: float | None
    gradient_accumulation_steps: int | None
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int | None
    _iterations: Variable
    _learning_rate: Any
    _sums: list[Variable]
    _averages: list[Variable]
    _skips_overflows = False
    _undecayed: tuple[set[Variable], list[str]]
    _by_rows: dict[Variable, RowGradient] = {}  # noqa: RUF012

    if TYPE_CHECKING:  # `Optimizer` has these

        @property
        def iterations(self) -> Any: ...
        @property
        def learning_rate(self) -> Any: ...
        def update_step(
            self, gradient: Tensor, variable: Variable, learning_rate: Tensor
        ) -> None: ...

    def _weight_decay_of(self, variable: Variable) -> float | None:
        return self.weight_decay

    def _is_decayed(self, variable: Variable) -> bool:
        excluded, patterns = self._undecayed
        return variable not in excluded and not any(re.search(p, variable.name) for p in patterns)

    def _decay_of(self, variable: Variable) -> float:
        decay = self._weight_decay_of(variable)
        return decay if decay and self._is_decayed(variable) else 0.0

    def _apply_dense_and_rows(self, grads: Sequence[Any], variables: Sequence[Variable]) -> None:
        if by_rows := {
            v: g for g, v in zip(grads, variables, strict=False) if type(g) is RowGradient
        }:
            grads = [
                by_rows[v].sums if v in by_rows else g
                for g, v in zip(grads, variables, strict=True)
            ]
        vars(self)["_by_rows"] = by_rows
        try:
            self._apply_given(grads, variables)
        finally:
            vars(self)["_by_rows"] = {}

    def _takes_rows(self, variable: Variable, is_lazy: bool) -> bool:
        """Tell whether `apply` takes a `RowGradient`, with the same result unless `is_lazy`."""
        return False

    def _apply_given(self, grads: Sequence[Any], variables: Sequence[Variable]) -> None:
        # Inside another optimizer's update, the gradients have been all-reduced already.
        engine, replica = local.engine, None if local.is_updating else local.replica
        with engine.no_gradients(), _NO_SCOPE if replica is None else replica.updating(variables):
            gradients, chosen = self._check_gradients(grads, variables)
            if replica is not None:
                gradients = replica.all_reduce_gradients(gradients, chosen)
            if settings.nan_check and not self._skips_overflows:
                for grad, variable in zip(gradients, chosen, strict=True):
                    require_finite(grad, f"The gradient of '{variable.path}'")
            update, undo_log = functools.partial(self._write, gradients, chosen), local.undo_log
            if undo_log is None or not self._runs_no_user_code(chosen):
                update()
            elif undo_log.ends_with_update:
                with self._updating(), undo_log.finishing():
                    self._apply_checked(gradients, chosen)
            elif self._by_rows or not self._postpone(undo_log, gradients, update):
                update()

    def _write(self, grads: Tensors, variables: list[Variable]) -> None:
        engine = local.engine
        with engine.no_gradients(), self._updating(), engine.once_computed(grads):
            self._apply_checked(grads, variables)

    def _apply_checked(self, grads: Tensors, variables: list[Variable]) -> None:
        if any(variable.overwrite_with_gradient for variable in variables):
            grads, variables = self._overwrite(grads, variables)
        if self.loss_scale_factor:
            grads = [grad / self.loss_scale_factor for grad in grads]
        self._apply(grads, variables)

    def _postpone(self, undo_log: UndoLog, grads: Tensors, update: Callable[[], None]) -> bool:
        if local.variable_scope is not None or local.replica is not None or local.engine.tracing():
            return False
        with self._updating():  # which brings the variables here, and drops their replicas
            return undo_log.postpone(self, self._updated().variables, grads, update)

    def __setattr__(self, name: str, value: Any) -> None:
        if local.undo_log is not None:  # an update that has been put off needs the old options
            local.undo_log.catch_up()
        super().__setattr__(name, value)

    def _runs_no_user_code(self, variables: list[Variable]) -> bool:
        """Tell whether an update runs no code of a user's, which might raise."""
        learning_rate = self._learning_rate
        parts = [
            self,
            *[v.constraint for v in variables if v.constraint],
            *[learning_rate] * callable(learning_rate),
        ]
        return all(map(is_built_in, parts)) and not self._of_kind("optimizer")

    def _overwrite(
        self, grads: Tensors, variables: list[Variable]
    ) -> tuple[Tensors, list[Variable]]:
        """Deal with the variables that take their gradient as their value, and give the others."""
        others, steps = [], self.gradient_accumulation_steps
        for at, (grad, variable) in enumerate(zip(grads, variables, strict=True)):
            if not variable.overwrite_with_gradient:
                others.append(at)
            elif steps:  # they hold maxima
                maximum, phase = self._sums[self._positions[variable]], self._iterations % steps
                maximum.assign(ops.where(phase > 0, ops.maximum(maximum, grad), grad))
                variable.assign(ops.where(phase < steps - 1, variable, maximum))
            else:
                variable.assign(grad)
        return [grads[at] for at in others], [variables[at] for at in others]

    def _apply(self, grads: Tensors, variables: list[Variable]) -> None:
        if self.gradient_accumulation_steps:
            self._accumulate(grads, variables, self.gradient_accumulation_steps)
        else:
            self._update(grads, variables)
        if self.use_ema:
            self._update_ema()
        self._iterations.assign_add(1)

    def _check_gradients(
        self, grads: Any, variables: Sequence[Variable]
    ) -> tuple[Tensors, list[Variable]]:
        if len(grads) != len(variables):
            raise ValueError(f"There are {len(grads)} gradients for {len(variables)} variables.")
        gradients, chosen, skipped = [], [], []
        for grad, variable in zip(grads, variables, strict=True):
            self._get_variable_index(variable)
            if grad is None:
                skipped.append(variable.path)
                continue
            if getattr(grad, "is_sparse", False):  # torch's pass for ordinary tensors
                grad = grad.to_dense()
            gradients.append(grad := to_tensor(grad, variable.dtype))
            chosen.append(variable)
            if (
                variable not in self._by_rows
                and grad.shape != variable.shape
                and None not in tuple(grad.shape)
            ):
                raise ShapeError(
                    f"Variable '{variable.path}' has shape {variable.shape}, but its gradient "
                    f"{tuple(grad.shape)}. Check the order of the gradients."
                )
        if not chosen:
            raise ValueError(
                "Every gradient is None. Check that the loss depends on the variables."
            )
        if skipped:
            warnings.warn(
                f"These variables have no gradient, and stay as they are: {skipped}", stacklevel=3
            )
        return gradients, chosen

    def _accumulate(self, grads: Tensors, variables: list[Variable], steps: int) -> None:
        sums = [self._sums[self._positions[variable]] for variable in variables]
        for total, grad in zip(sums, grads, strict=True):
            total.assign_add(grad)

        def update() -> None:
            self._update([total / steps for total in sums], variables)
            for total in sums:
                total.assign(ops.zeros_like(total))

        ops.cond((self._iterations + 1) % steps == 0, update, lambda: None)

    def _update(self, grads: Tensors, variables: list[Variable]) -> None:
        if not variables:
            return
        for option, clip in CLIPPERS.items():
            if limit := getattr(self, option):
                grads = clip(grads, limit)
        learning_rate = to_tensor(self.learning_rate, "float32")
        decayed: dict[float, list[Variable]] = {}
        for variable in variables:
            if variable not in self._by_rows and (decay := self._decay_of(variable)):
                decayed.setdefault(decay, []).append(variable)
        for decay, group in decayed.items():
            self._multiply(group, 1 - learning_rate * decay)
        if self._by_rows:
            pairs = dict(zip(variables, grads, strict=True))
            for table, found in self._by_rows.items():
                self._update_rows(table, found._replace(sums=pairs.pop(table)), learning_rate)
            grads, variables = list(pairs.values()), list(pairs)
        if variables:
            self._update_all(grads, variables, learning_rate)
        for variable in variables:
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable._as_tensor()))

    def _update_rows(self, table: Variable, gradient: RowGradient, learning_rate: Tensor) -> None:
        raise NotImplementedError

    def _multiply(self, variables: list[Variable], factor: Tensor) -> None:
        engine, scope = local.engine, local.variable_scope
        is_direct = engine.updates_in_place and scope is None and not engine.tracing()
        if not (is_direct and engine.multiply_in_place(self._storage_to_update(variables), factor)):
            for variable in variables:
                variable.assign(variable * factor)

    def _update_all(self, grads: Tensors, variables: list[Variable], learning_rate: Tensor) -> None:
        for grad, variable in zip(grads, variables, strict=True):
            self.update_step(grad, variable, learning_rate)

    def _update_ema(self) -> None:
        decay = ops.where(ops.equal(self.iterations, 0), 0.0, self.ema_momentum)
        every = self.ema_overwrite_frequency
        due = every and ops.equal(ops.mod(ops.add(self.iterations, 1), every), 0)
        for variable, average in zip(self._trainable_variables, self._averages, strict=True):
            momentum = 0 if variable.overwrite_with_gradient else decay
            average.assign(average * momentum + variable * (1 - momentum))
            if every:
                variable.assign(ops.where(due, average, variable))
