"""Optimizers that wrap others: for loss scaling, and for groups of variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.path_map import PathMap
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.optimizers.base import LearningRate, Optimizer
from cornu.serialization import Configurable
from cornu.serialization.builtins import is_built_in


def _optimizer(argument: str, value: Any) -> Optimizer:
    if not isinstance(value, Optimizer):
        raise ValueError(f"`{argument}` must be an optimizer, such as `Adam()`, not {value!r}.")
    return value


class _Wrapper(Optimizer):
    _options = ("name",)

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        super().exclude_from_weight_decay(var_list, var_names)
        self._propagate_exclusions()

    def _propagate_exclusions(self) -> None:
        if any(self._undecayed):
            for inner in self._of_kind("optimizer"):
                inner.exclude_from_weight_decay(*self._undecayed)

    def _delegate(self, inner: Optimizer, grads: Tensors, variables: list[Variable]) -> None:
        # It expects gradients of a loss that it has scaled itself.
        inner.apply([inner.scale_loss(grad) for grad in grads], variables)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        variables = list(var_list)
        for inner in self._of_kind("optimizer"):
            inner.finalize_variable_values([v for v in variables if v in inner._positions])


class LossScaleOptimizer(_Wrapper):
    """Wraps an optimizer with dynamic loss scaling, for mixed-precision training in float16.

    Small float16 gradients underflow to zero. So the loss is multiplied by a large scale, and the
    gradients are divided by it again before the update (Micikevicius et al., 2018). A step with a
    gradient that is not finite is skipped, and halves the scale.

    Under the policy "mixed_float16", `model.compile` adds this wrapper for you. In a training step
    of your own, take the gradients of `optimizer.scale_loss(loss)`.

    Args:
        inner_optimizer: The optimizer that makes the updates. Set the learning rate, weight decay,
            gradient clipping, moving averages and gradient accumulation on it.
        initial_scale: The first scale. Too high is better than too low, since the scale falls much
            faster than it rises.
        dynamic_growth_steps: The scale doubles after so many finite steps in a row.

    Example:
        >>> w = cornu.Variable(1.0)
        >>> inner = cornu.optimizers.SGD(0.1)
        >>> optimizer = cornu.optimizers.LossScaleOptimizer(inner, initial_scale=1024.0)
        >>> loss, grads = cornu.value_and_grad(lambda: optimizer.scale_loss(w * 0.5), [w])()
        >>> optimizer.apply(grads, [w])
        >>> float(grads[0]), round(float(w), 3)
        (512.0, 0.95)
    """

    _skips_overflows = True
    _expects_scaling = False  # `compile` made it, so a user's own step may not know of it

    def __init__(
        self,
        inner_optimizer: Optimizer,
        initial_scale: float = 2.0**15,
        dynamic_growth_steps: int = 2000,
        name: str | None = None,
    ) -> None:
        super().__init__(0.0, name=name)
        if isinstance(inner_optimizer, LossScaleOptimizer):
            raise ValueError("`inner_optimizer` scales the loss already. Use it as it is.")
        self.inner_optimizer = _optimizer("inner_optimizer", inner_optimizer)
        self.initial_scale = errors.positive("initial_scale", initial_scale)
        self.dynamic_growth_steps = errors.whole_number(
            "dynamic_growth_steps", dynamic_growth_steps
        )

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        # Early Keras 3 wrote options here that only the inner optimizer uses.
        idle = set(Optimizer._options) - {"name"}
        return super().from_config(
            {k: v for k, v in config.items() if k not in idle}, custom_objects
        )

    def build(self, var_list: Sequence[Variable]) -> None:
        if not self.built:
            super().build(var_list)
            self.step_counter = self.add_variable((), dtype="int32", name="step_counter")
            start = initializers.Constant(self.initial_scale)
            self.dynamic_scale = self.add_variable((), start, "float32", name="dynamic_scale")
            self.inner_optimizer.build(var_list)

    @property
    def iterations(self) -> Any:
        """How many updates have been made; skipped steps do not count."""
        return self.inner_optimizer.iterations

    @property
    def learning_rate(self) -> Any:
        """The inner optimizer's learning rate. Assigning to it sets that one."""
        return self.inner_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: LearningRate) -> None:
        self.inner_optimizer.learning_rate = learning_rate

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Multiply `loss` by the current loss scale, in float32 at least."""
        vars(self)["_expects_scaling"] = False
        scale = self.dynamic_scale if self.built else to_tensor(self.initial_scale, "float32")
        return ops.multiply(loss, scale)

    def _runs_no_user_code(self, variables: list[Variable]) -> bool:
        is_ready = is_built_in(self) and not self._expects_scaling
        return is_ready and self.inner_optimizer._runs_no_user_code(variables)

    def check_finite(self, grads: Sequence[TensorLike]) -> Tensor:
        """Return a boolean scalar: whether all of `grads` are finite. None is skipped."""
        checks = [ops.all(ops.isfinite(grad)) for grad in grads if grad is not None]
        return ops.all(ops.stack(checks))

    def _apply(self, grads: Tensors, variables: list[Variable]) -> None:
        if self._expects_scaling:
            raise ValueError(
                "Under mixed_float16, gradients have to be those of "
                "`self.optimizer.scale_loss(loss)`. Use that in `train_step`, or `compile` with "
                "auto_scale_loss=False."
            )
        scale, is_finite = ops.copy(self.dynamic_scale), self.check_finite(grads)

        def update() -> None:
            self._delegate(
                self.inner_optimizer, [ops.divide(grad, scale) for grad in grads], variables
            )

        ops.cond(is_finite, update, lambda: None)
        streak = ops.where(is_finite, self.step_counter + 1, 0)
        is_due = streak >= self.dynamic_growth_steps
        self.step_counter.assign(ops.where(is_due, 0, streak))
        changed = scale * ops.where(is_finite, ops.where(is_due, 2.0, 1.0), 0.5)
        # From zero or infinity it would never come back.
        self.dynamic_scale.assign(ops.clip(changed, 2.0**-64, 2.0**64))


class OptimizerMap(Configurable, PathMap[Optimizer]):
    """A mapping from variables' paths to optimizers, for a `MultiOptimizer`.

    Add entries as to a dict. A key that equals a variable's `path` wins. Otherwise keys are regular
    expressions that must match the whole path, and it is an error if several do.

    Args:
        default_optimizer: The optimizer of the variables that no key matches.
        optimizer_map: The first entries: optimizers by path or regular expression.

    Example:
        >>> mapping = cornu.optimizers.OptimizerMap(cornu.optimizers.SGD())
        >>> mapping[".*encoder/.*"] = cornu.optimizers.Adam()
        >>> [type(mapping[path]).__name__ for path in ("net/encoder/kernel", "net/head/kernel")]
        ['Adam', 'SGD']
    """

    def __init__(
        self, default_optimizer: Optimizer, optimizer_map: Mapping[str, Optimizer] | None = None
    ) -> None:
        self.default_optimizer = _optimizer("default_optimizer", default_optimizer)
        super().__init__(optimizer_map)

    def _default(self) -> Optimizer:
        return self.default_optimizer

    def _checked(self, value: Any) -> Optimizer:
        return _optimizer("optimizer_map", value)

    def _option(self, name: str) -> Any:
        return self._entries if name == "optimizer_map" else super()._option(name)

    def __call__(self, variable: Variable) -> Optimizer:
        """Return the optimizer for `variable`, by its path."""
        return self[variable.path]


class MultiOptimizer(_Wrapper):
    """Updates different variables with different optimizers.

    Use it, for example, to fine-tune a backbone with a lower learning rate than its new head. Each
    inner optimizer applies its own weight decay, gradient clipping, moving averages and gradient
    accumulation, to its own variables alone. The attribute `optimizers` lists them. There is no
    single `learning_rate`, so give each a schedule instead of using a callback that sets it.

    Args:
        optimizer_map: An `OptimizerMap`, or a function that returns the optimizer for a variable.
        loss_scale_factor: A fixed loss scale against float16 underflow: `scale_loss` multiplies the
            loss by it, and `apply` divides the gradients by it.

    Example:
        >>> backbone, head = cornu.Variable(1.0, name="backbone"), cornu.Variable(1.0, name="head")
        >>> slow, fast = cornu.optimizers.SGD(0.01), cornu.optimizers.SGD(0.1)
        >>> mapping = cornu.optimizers.OptimizerMap(fast, {"backbone": slow})
        >>> cornu.optimizers.MultiOptimizer(mapping).apply([1.0, 1.0], [backbone, head])
        >>> round(float(backbone), 3), round(float(head), 3)
        (0.99, 0.9)
    """

    def __init__(
        self,
        optimizer_map: Callable[[Variable], Optimizer],
        loss_scale_factor: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(0.0, loss_scale_factor=loss_scale_factor, name=name)
        if not callable(optimizer_map):
            raise ValueError(
                f"`optimizer_map` must be an OptimizerMap or a function, not {optimizer_map!r}."
            )
        self.optimizer_map = optimizer_map
        self.optimizers = self._inner_optimizers()

    def _inner_optimizers(self, *more: Optimizer) -> list[Optimizer]:
        table = self.optimizer_map
        known = (
            [*table.values(), table.default_optimizer] if isinstance(table, OptimizerMap) else []
        )
        return list(dict.fromkeys([*known, *more]))

    def build(self, var_list: Sequence[Variable]) -> None:
        if self.built:
            return
        chosen = [_optimizer("optimizer_map(variable)", self.optimizer_map(v)) for v in var_list]
        super().build(var_list)
        self.optimizers = self._inner_optimizers(*chosen)
        self._owners = list(map(self.optimizers.index, chosen))
        self._propagate_exclusions()
        for inner in dict.fromkeys(chosen):
            inner.build([v for v, owner in zip(var_list, chosen, strict=True) if owner is inner])

    @property
    def learning_rate(self) -> Any:
        """Raises an `AttributeError`, since each of `optimizers` has its own learning rate."""
        raise AttributeError(
            f"'{self.name}' has no one `learning_rate`. Each of its `optimizers` has."
        )

    @learning_rate.setter
    def learning_rate(self, learning_rate: LearningRate) -> None:
        raise AttributeError(
            f"Set the `learning_rate` of each of the `optimizers` of '{self.name}'."
        )

    def _apply(self, grads: Tensors, variables: list[Variable]) -> None:
        owners = [self._owners[self._positions[variable]] for variable in variables]
        for number, inner in enumerate(self.optimizers):
            if own := [at for at, owner in enumerate(owners) if owner == number]:
                self._delegate(inner, [grads[at] for at in own], [variables[at] for at in own])
        self._iterations.assign_add(1)
