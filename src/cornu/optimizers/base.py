"""`Optimizer`: the bookkeeping around an update rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeAlias, cast

from cornu import ops, serialization
from cornu.common import errors, naming
from cornu.common.obsolete import F, ignoring
from cornu.common.state import local
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.call_stack import inside, outside_traces
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable, assign_all
from cornu.core.variable_scope import StatelessScope, paired
from cornu.engines.base import Tensors
from cornu.optimizers.schedules import LearningRateSchedule
from cornu.optimizers.stages import CLIPPERS, UpdateStages
from cornu.serialization import Configurable
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import parameters
from cornu.serialization.custom import CustomObjectScope

LearningRate: TypeAlias = float | LearningRateSchedule | Callable[[], Any]


def _checking_keywords(init: F) -> F:
    names, takes_any = parameters(init)

    @ignoring("decay", "Use a schedule such as `InverseTimeDecay` as the learning rate.")
    @functools.wraps(init)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        if not takes_any:
            errors.refuse_unknown(type(self).__name__, kwargs, names)
        init(self, *args, **kwargs)

    return cast(F, checked)


class Optimizer(UpdateStages, Configurable):
    """The base class of optimizers, which update variables from their gradients.

    Pass an optimizer to `model.compile`, or call `apply` in a training loop of your own. An update
    unscales and accumulates the gradients, clips them, decays the weights, runs `update_step`,
    applies each variable's constraint, and then updates the moving averages. An optimizer serves
    only the variables that it was built for, so use a new one after unfreezing or adding weights.

    To write your own, define `update_step` with `cornu.ops`. If it needs state, create that in
    `build`, with `add_optimizer_variables`.

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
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
            many steps, with the mean of their gradients. This imitates a larger batch. A schedule
            still counts every step.
        name: The optimizer's name. By default it is derived from the class.

    Example:
        >>> class SignSGD(cornu.optimizers.Optimizer):
        ...     def update_step(self, gradient, variable, learning_rate):
        ...         self.assign_sub(variable, learning_rate * ops.sign(gradient))
        >>> w = cornu.Variable(1.0)
        >>> optimizer = SignSGD(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.9
    """

    _options: ClassVar[tuple[str, ...]] = (
        *("name", "learning_rate", "weight_decay", *CLIPPERS, "use_ema", "ema_momentum"),
        *("ema_overwrite_frequency", "loss_scale_factor", "gradient_accumulation_steps"),
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) and is_built_in(cls):
            cls.__init__ = _checking_keywords(cls.__init__)  # type: ignore[method-assign]

    @_checking_keywords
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
        self._set_trainable_variables([])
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

    @property
    def iterations(self) -> Any:
        """The number of updates so far. Steps that only accumulate gradients do not count."""
        steps = self.gradient_accumulation_steps
        return ops.floor_divide(self._iterations, steps) if steps else self._iterations

    @property
    def learning_rate(self) -> Any:
        """The current learning rate.

        Assign a number to change it between steps. That raises a `TypeError` if the optimizer
        follows a schedule or a function.

        Example:
            >>> optimizer = cornu.optimizers.SGD(learning_rate=0.1)
            >>> optimizer.learning_rate = 0.5
            >>> float(optimizer.learning_rate)
            0.5
        """
        learning_rate = self._learning_rate
        if isinstance(learning_rate, LearningRateSchedule):
            return learning_rate(to_tensor(self._iterations))
        return learning_rate() if callable(learning_rate) else learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: LearningRate) -> None:
        if callable(learning_rate):
            self._learning_rate = learning_rate
            self._changed(None)
        elif callable(self._learning_rate):
            raise TypeError(
                f"Optimizer '{self.name}' follows a schedule, so its rate cannot be set."
            )
        else:
            self._learning_rate.assign(learning_rate)

    def _option(self, name: str) -> Any:
        if name == "learning_rate":
            learning_rate = self._learning_rate
            return learning_rate if callable(learning_rate) else float(learning_rate)
        return super()._option(name)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        """Make an optimizer with fresh state from a config.

        Args:
            config: What `get_config` returned.
            custom_objects: Your own classes that the config names, such as a schedule, by name.

        Example:
            >>> config = cornu.optimizers.SGD(momentum=0.9).get_config()
            >>> cornu.optimizers.SGD.from_config(config).momentum
            0.9
        """
        with CustomObjectScope(custom_objects):
            return super().from_config(config)

    def _fingerprint(self) -> object:
        return self._revision

    def build(self, variables: Sequence[Variable]) -> None:
        """Create the optimizer's state, such as momenta, for the variables that it will update.

        The first update does this if need be, and later calls do nothing. Call it yourself before
        `stateless_apply`, or if different steps update different variables. A subclass that
        overrides it must call `super().build(variables)`.

        Args:
            variables: All variables that the optimizer will update.

        Example:
            >>> optimizer = cornu.optimizers.Adam()
            >>> optimizer.build([cornu.Variable([1.0, 2.0])])
            >>> [v.shape for v in optimizer.variables]  # step, learning rate and two moments
            [(), (), (2,), (2,)]
        """
        if self.built:
            return
        self._set_trainable_variables(variables)
        if self.use_ema:
            self._averages = self.add_optimizer_variables(variables, "average")
        if self.gradient_accumulation_steps:
            self._sums = self.add_optimizer_variables(variables, "gradient_accumulator")
        self.built = True

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Turn weight decay off for some variables, typically biases and normalisation scales.

        Each call replaces the exclusions of the one before.

        Args:
            var_list: The variables to exclude.
            var_names: Regular expressions. A variable is excluded if one is found in its `name`,
                such as "bias". The path of its layer is not searched.

        Example:
            >>> bias = cornu.Variable(1.0, name="bias")
            >>> optimizer = cornu.optimizers.SGD(0.1, weight_decay=0.5)
            >>> optimizer.exclude_from_weight_decay(var_names=["bias"])
            >>> optimizer.apply([0.0], [bias])
            >>> float(bias)
            1.0
        """
        vars(self)["_undecayed"] = (set(var_list or ()), list(var_names or ()))
        self._changed(None)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Update one variable in place. Subclasses define this, and `apply` calls it.

        Args:
            gradient: The variable's gradient, after clipping.
            variable: The variable, after weight decay.
            learning_rate: The learning rate of this step, as a scalar tensor.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an `update_step` method.")

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Multiply a loss by the loss scale, which keeps small float16 gradients from vanishing.

        In a training step of your own, take the gradients of the result. `apply` divides them by
        the scale again.

        Args:
            loss: The loss. Without a `loss_scale_factor`, it is returned as it is.

        Example:
            >>> float(cornu.optimizers.SGD(loss_scale_factor=128.0).scale_loss(0.5))
            64.0
        """
        return loss * self.loss_scale_factor if self.loss_scale_factor else loss

    def apply_gradients(self, grads_and_vars: Iterable[tuple[TensorLike, Variable]]) -> Variable:
        """Update variables from pairs of a gradient and its variable, as `apply` does from lists.

        Args:
            grads_and_vars: The pairs, such as `zip(grads, model.trainable_variables)`.

        Returns:
            The variable that counts the optimizer's steps.

        Example:
            >>> w = cornu.Variable(1.0)
            >>> int(cornu.optimizers.SGD(0.1).apply_gradients([(0.5, w)]))
            1
            >>> round(float(w), 3)
            0.95
        """
        pairs = list(grads_and_vars)
        self.apply([grad for grad, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(
        self, grads: Sequence[TensorLike], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """Take one optimisation step: update variables in place from their gradients.

        Args:
            grads: A gradient for each variable. A variable whose gradient is None is skipped, with
                a warning. Sparse gradients, `tf.IndexedSlices` included, are made dense, so results
                and costs are those of the dense gradient.
            trainable_variables: The variables, in the same order. By default they are those that
                the optimizer was built for.

        Raises:
            ValueError: If the gradients do not match the variables, if all are None, or if the
                optimizer was built without one of the variables.

        Example:
            >>> w = cornu.Variable(3.0)
            >>> optimizer = cornu.optimizers.SGD(learning_rate=0.1)
            >>> loss, grads = cornu.value_and_grad(lambda: ops.square(w), [w])()
            >>> optimizer.apply(grads, [w])
            >>> round(float(w), 3)
            2.4
        """
        engine = local.engine
        if engine.abstract or not len(grads):  # layers may yet be built, and add variables
            return
        if trainable_variables is None and not self.built:
            raise ValueError("Pass `trainable_variables`, or call `optimizer.build` first.")
        variables = (
            self._trainable_variables if trainable_variables is None else trainable_variables
        )
        if not self.built:
            with outside_traces():
                self.build(list(variables))
        if local.watched is not None:
            local.watched[id(self)] = self
        self._apply_dense_and_rows(grads, variables)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """Replace variables by their moving averages, if `use_ema` is set.

        `fit` does this when it ends. In a loop of your own, call it after the last step.

        Args:
            var_list: The variables to replace. Those that the optimizer does not update are
                skipped.

        Example:
            >>> w = cornu.Variable(1.0)
            >>> optimizer = cornu.optimizers.SGD(1.0, use_ema=True, ema_momentum=0.5)
            >>> optimizer.apply([1.0], [w])  # to 0
            >>> optimizer.apply([1.0], [w])  # to -1
            >>> optimizer.finalize_variable_values([w])
            >>> float(w)
            -0.5
        """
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
        """Run `apply` as a pure function, as JAX's transforms need. No variable is changed.

        The optimizer must have been built.

        Args:
            optimizer_variables: A value for each of the optimizer's `variables`.
            grads: A gradient for each variable that it was built for.
            trainable_variables: A value for each of those variables.

        Returns:
            Two lists: the new values of the trainable variables, and of the optimizer's.

        Example:
            >>> w = cornu.Variable(1.0)
            >>> optimizer = cornu.optimizers.SGD(learning_rate=0.1)
            >>> optimizer.build([w])
            >>> state = [v.value for v in optimizer.variables]
            >>> weights, state = optimizer.stateless_apply(state, [0.5], [w.value])
            >>> round(float(weights[0]), 3), float(w)
            (0.95, 1.0)
        """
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
