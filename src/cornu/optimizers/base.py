"""`Optimizer`: the bookkeeping around an update rule."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from cornu import ops, serialization
from cornu.common import errors, naming
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.call_stack import concretely, inside
from cornu.core.conversion import to_tensor
from cornu.core.nan_check import require_finite
from cornu.core.variable import Variable, assign_all
from cornu.core.variable_scope import StatelessScope, paired
from cornu.engines.base import Tensors
from cornu.optimizers import clipping
from cornu.optimizers.schedules import LearningRateSchedule
from cornu.optimizers.state import OptimizerState
from cornu.serialization import Configurable
from cornu.serialization.builtins import is_built_in
from cornu.serialization.custom import CustomObjectScope

LearningRate: TypeAlias = float | LearningRateSchedule | Callable[[], Any]
_NO_SCOPE = contextlib.nullcontext()
_CLIPPERS = {
    "clipnorm": clipping.by_norm,
    "global_clipnorm": clipping.by_global_norm,
    "clipvalue": clipping.by_value,
}


class Optimizer(OptimizerState, Configurable):
    """Updates variables from their gradients. Subclasses define `update_step`, and often `build`.

    Args:
        learning_rate: A number, a schedule, or a function without arguments.
        weight_decay: Each update also takes `weight_decay * learning_rate` of a weight away.
        clipnorm: The most that each gradient's norm may be.
        clipvalue: The most that each number in a gradient may be, either way.
        global_clipnorm: The most that the norm of all gradients together may be.
        use_ema: Whether to keep a moving average of the weights, which `fit` ends with.
        ema_momentum: The share of that average that each step keeps.
        ema_overwrite_frequency: Every so many steps, the average replaces the weights.
        loss_scale_factor: What `scale_loss` multiplies by, and gradients are divided by.
        gradient_accumulation_steps: Update only every so many steps, with their mean gradient.
            A schedule still counts every step.
        name: By default from the class.
    """

    _options: ClassVar[tuple[str, ...]] = (
        *("name", "learning_rate", "weight_decay", *_CLIPPERS, "use_ema", "ema_momentum"),
        *("ema_overwrite_frequency", "loss_scale_factor", "gradient_accumulation_steps"),
    )

    def __init__(
        self,
        learning_rate: LearningRate,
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
        limits = [limit for limit in (clipnorm, clipvalue, global_clipnorm) if limit is not None]
        if len(limits) > 1 or any(limit <= 0 for limit in limits):
            raise ValueError(
                "Give at most one of `clipnorm`, `clipvalue` and `global_clipnorm`, above zero."
            )
        if ema_overwrite_frequency is not None:
            errors.whole_number("ema_overwrite_frequency", ema_overwrite_frequency)
        if gradient_accumulation_steps is not None:
            errors.whole_number("gradient_accumulation_steps", gradient_accumulation_steps, least=2)
        for option, value in (
            ("weight_decay", weight_decay),
            ("loss_scale_factor", loss_scale_factor),
        ):
            errors.positive(option, value or 0, or_zero=True)
        self.name = naming.choose_name(name, type(self).__name__)
        self.weight_decay, self.loss_scale_factor = weight_decay, loss_scale_factor
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self.use_ema, self.ema_momentum = use_ema, errors.fraction("ema_momentum", ema_momentum)
        self.ema_overwrite_frequency = ema_overwrite_frequency
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self.built = False
        vars(self)["_first_values"] = {}
        self._take_on([])
        self.exclude_from_weight_decay()
        self._iterations = self.add_variable((), dtype="int32", name="iteration")
        self._learning_rate: Any = serialization.deserialize(learning_rate)
        if not callable(self._learning_rate):
            if not hasattr(learning_rate, "__float__"):
                raise ValueError(
                    f"`learning_rate` must be a number or a schedule, not {learning_rate!r}."
                )
            with inside(self):
                self._learning_rate = Variable(
                    learning_rate, (), "float32", False, False, name="learning_rate"
                )

    _skips_overflows = False
    _undecayed: tuple[set[Variable], list[str]]

    @property
    def iterations(self) -> Any:
        """How many updates have been made."""
        steps = self.gradient_accumulation_steps
        return ops.floor_divide(self._iterations, steps) if steps else self._iterations

    @property
    def learning_rate(self) -> Any:
        """The current rate: a variable that can be assigned to, unless it is scheduled."""
        rate = self._learning_rate
        if isinstance(rate, LearningRateSchedule):
            return rate(to_tensor(self._iterations))
        return rate() if callable(rate) else rate

    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None:
        if callable(rate):
            self._learning_rate = rate
            self._changed(None)
        elif callable(self._learning_rate):
            raise TypeError(
                f"Optimizer '{self.name}' follows a schedule, so its rate cannot be set."
            )
        else:
            self._learning_rate.assign(rate)

    def _option(self, name: str) -> Any:
        if name == "learning_rate":
            rate = self._learning_rate
            return rate if callable(rate) else float(rate)
        return super()._option(name)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        """Make an optimizer with fresh state from what `get_config` gave."""
        with CustomObjectScope(custom_objects):
            return super().from_config(config)

    def _fingerprint(self) -> object:
        return self._revision

    def build(self, variables: Sequence[Variable]) -> None:
        """Make the state for updating `variables`. The first update does this if need be."""
        if self.built:
            return
        self._take_on(variables)
        if self.use_ema:
            self._averages = self.add_optimizer_variables(variables, "average")
        if self.gradient_accumulation_steps:
            self._sums = self.add_optimizer_variables(variables, "gradient_accumulator")
        self.built = True

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these variables, and those whose name matches one of these regular expressions."""
        vars(self)["_undecayed"] = (set(var_list or ()), list(var_names or ()))
        self._changed(None)

    def _decay_of(self, variable: Variable) -> float | None:
        return self.weight_decay

    def _decays(self, variable: Variable) -> bool:
        spared, patterns = self._undecayed
        return variable not in spared and not any(re.search(p, variable.name) for p in patterns)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Update one variable."""
        raise NotImplementedError(f"{type(self).__name__} needs an `update_step` method.")

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Multiply by `loss_scale_factor`, which keeps small float16 gradients from vanishing."""
        return loss * self.loss_scale_factor if self.loss_scale_factor else loss

    def apply_gradients(self, grads_and_vars: Iterable[tuple[TensorLike, Variable]]) -> Variable:
        """Like `apply`, for pairs of a gradient and its variable. Gives the step counter."""
        pairs = list(grads_and_vars)
        self.apply([grad for grad, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(
        self, grads: Sequence[TensorLike], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """Update variables, by default those that it was built for, from their gradients."""
        engine = local.engine
        if engine.abstract or not len(grads):  # layers may yet be built, and add variables
            return
        if trainable_variables is None and not self.built:
            raise ValueError("Pass `trainable_variables`, or call `optimizer.build` first.")
        variables = (
            self._trainable_variables if trainable_variables is None else trainable_variables
        )
        if not self.built:
            with concretely():
                self.build(list(variables))
        if local.watched is not None:
            local.watched[id(self)] = self
        replica = local.replica
        with engine.no_gradients(), _NO_SCOPE if replica is None else replica.updating(variables):
            gradients, chosen = self._checked(grads, variables)
            if replica is not None:
                gradients = replica.all_reduce_gradients(gradients, chosen)
            if settings.nan_check and not self._skips_overflows:
                for grad, variable in zip(gradients, chosen, strict=True):
                    require_finite(grad, f"The gradient of '{variable.path}'")
            undo_log = local.undo_log
            is_last = (
                undo_log is not None and undo_log.ends_with_update and self._is_all_ours(chosen)
            )
            with (
                self._updating(),
                undo_log.finishing() if is_last else engine.once_computed(gradients),
            ):
                if any(variable.overwrite_with_gradient for variable in chosen):
                    gradients, chosen = self._overwrite(gradients, chosen)
                if self.loss_scale_factor:
                    gradients = [grad / self.loss_scale_factor for grad in gradients]
                self._apply(gradients, chosen)

    def _is_all_ours(self, variables: list[Variable]) -> bool:
        """Tell whether an update runs no code of a user's, which might raise."""
        rate = self._learning_rate
        parts = [self, *[v.constraint for v in variables if v.constraint], *[rate] * callable(rate)]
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
                most, turn = self._sums[self._positions[variable]], self._iterations % steps
                most.assign(ops.where(turn > 0, ops.maximum(most, grad), grad))
                variable.assign(ops.where(turn < steps - 1, variable, most))
            else:
                variable.assign(grad)
        return [grads[at] for at in others], [variables[at] for at in others]

    def _apply(self, grads: Tensors, variables: list[Variable]) -> None:
        if self.gradient_accumulation_steps:
            self._accumulate(grads, variables, self.gradient_accumulation_steps)
        else:
            self._update(grads, variables)
        if self.use_ema:
            self._follow_with_averages()
        self._iterations.assign_add(1)

    def _checked(self, grads: Any, variables: Sequence[Variable]) -> tuple[Tensors, list[Variable]]:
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
            if grad.shape != variable.shape and None not in tuple(grad.shape):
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
        for option, clip in _CLIPPERS.items():
            if limit := getattr(self, option):
                grads = clip(grads, limit)
        rate = to_tensor(self.learning_rate, "float32")
        decays = [self._decay_of(variable) for variable in variables]
        kept = {decay: 1 - rate * decay for decay in set(decays) if decay}
        for variable, decay in zip(variables, decays, strict=True):
            if decay and self._decays(variable):
                variable.assign(variable * kept[decay])
        self._update_all(grads, variables, rate)
        for variable in variables:
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable._as_tensor()))

    def _update_all(self, grads: Tensors, variables: list[Variable], rate: Tensor) -> None:
        for grad, variable in zip(grads, variables, strict=True):
            self.update_step(grad, variable, rate)

    def _follow_with_averages(self) -> None:
        kept = ops.where(ops.equal(self.iterations, 0), 0.0, self.ema_momentum)
        every = self.ema_overwrite_frequency
        due = every and ops.equal(ops.mod(ops.add(self.iterations, 1), every), 0)
        for variable, average in zip(self._trainable_variables, self._averages, strict=True):
            share = 0 if variable.overwrite_with_gradient else kept
            average.assign(average * share + variable * (1 - share))
            if every:
                variable.assign(ops.where(due, average, variable))

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, replace the variables by their moving averages."""
        if self.use_ema and self.built and int(self._iterations):
            known = [variable for variable in var_list if variable in self._positions]
            averages = [self._averages[self._positions[variable]] for variable in known]
            assign_all(known, averages, f"Optimizer '{self.name}'")

    def stateless_apply(
        self,
        optimizer_variables: Sequence[Tensor],
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Tensor],
    ) -> tuple[Tensors, Tensors]:
        """Give what `apply` would make of the model's and its own values, and change nothing."""
        if not self.built:
            raise ValueError("Call `optimizer.build(model.trainable_variables)` first.")
        mapping = paired(self._trainable_variables, trainable_variables, "trainable_variables")
        with StatelessScope(
            mapping + paired(self.variables, optimizer_variables, "optimizer_variables")
        ):
            self.apply(grads)
            return [v._as_tensor() for v in self._trainable_variables], [
                v._as_tensor() for v in self.variables
            ]
