"""Optimizers that scale steps by squared gradients."""

from __future__ import annotations

from collections.abc import Sequence

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.types import Tensor
from cornu.core.variable import Variable
from cornu.initializers.base import InitializerLike
from cornu.optimizers.base import LearningRate
from cornu.optimizers.rule import RuleOptimizer, common_options, moving_average, root_mean_square


class Adagrad(RuleOptimizer):
    """Adagrad: divides each gradient by the root of the sum of its squares so far.

    Weights that are rarely updated, such as the embeddings of rare words, keep taking large steps
    (Duchi et al., 2011). For a weight `w` with the gradient `g`, an update is:

        total = total + g ** 2
        w = w - learning_rate * g / sqrt(total + epsilon)

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it. Adagrad usually needs a higher one than Adam.
        initial_accumulator_value: The value that `total` starts from.
        epsilon: A small number that keeps the divisor above zero.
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
        >>> optimizer = cornu.optimizers.Adagrad(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.915
    """

    _is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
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
        self.initial_accumulator_value = errors.positive(
            "initial_accumulator_value", initial_accumulator_value, or_zero=True
        )
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def _keeps_idle_weights(self) -> bool:
        return bool(self.initial_accumulator_value or self.epsilon)

    def _slot_groups(self) -> list[list[str]]:
        return [["accumulator"]]

    def _slot_initializer(self, slot: str) -> InitializerLike:
        return initializers.Constant(self.initial_accumulator_value)

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        total = slots[0] + grad * grad
        return weight - grad * lr * ops.rsqrt(total + self.epsilon), total


class Adadelta(RuleOptimizer):
    """Adadelta: scales each gradient by the size of recent steps over that of recent gradients.

    Unlike Adagrad's, its steps do not shrink for ever (Zeiler, 2012). For a weight `w` with the
    gradient `g`, an update is:

        v = rho * v + (1 - rho) * g ** 2
        step = g * sqrt(u + epsilon) / sqrt(v + epsilon)
        u = rho * u + (1 - rho) * step ** 2
        w = w - learning_rate * step

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it. The paper's method has 1.0.
        rho: The decay rate of both moving averages.
        epsilon: A small number that keeps the divisor above zero. It also sets the size of the
            first steps.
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
        >>> optimizer = cornu.optimizers.Adadelta(learning_rate=1.0)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        0.999
    """

    _is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.95,
        epsilon: float = 1e-7,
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
        self.rho = errors.fraction("rho", rho)
        self.epsilon = errors.positive("epsilon", epsilon, or_zero=True)

    def update_step(self, grad: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Update `variable` in place from its gradient `grad`, with this `learning_rate`."""
        super().update_step(grad, variable, learning_rate)  # under Keras' name for the argument

    def _slot_groups(self) -> list[list[str]]:
        return [["accumulated_grad", "accumulated_delta_var"]]

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        square = moving_average(slots[0], grad * grad, self.rho)
        step = grad * ops.sqrt((slots[1] + self.epsilon) / (square + self.epsilon))
        return weight - step * lr, square, moving_average(slots[1], step * step, self.rho)


class Adafactor(RuleOptimizer):
    """Adafactor: adaptive steps from a factored estimate of the squared gradients.

    For a matrix, it keeps moving averages of the row means and column means of
    `g ** 2 + epsilon_1`, and estimates `v` from their outer product (Shazeer and Stern, 2018). For
    a vector, `v` is the moving average itself. With `rms` for the root mean square, a weight `w`
    with the gradient `g` then becomes:

        u = g / sqrt(v)
        u = u / max(1, rms(u) / clip_threshold)
        w = w - learning_rate * max(epsilon_2, rms(w)) * u

    The whole of `v` is stored too, as Keras' files have it. The state is therefore about half of
    Adam's, and not as small as in the paper.

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        beta_2_decay: Sets the decay rate of the averages, which is `1 - t ** beta_2_decay` at
            update `t`. It must not be positive.
        epsilon_1: A small number that is added to the squared gradients.
        epsilon_2: The lower limit of a weight's scale, so that weights at zero can move.
        clip_threshold: The upper limit of the root mean square of `u`.
        relative_step: Whether to cap a constant learning rate at `1 / sqrt(t)`. A schedule is never
            capped.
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
        >>> w = cornu.Variable(2.0)
        >>> optimizer = cornu.optimizers.Adafactor(learning_rate=0.1)
        >>> optimizer.apply([0.5], [w])  # one step, with a gradient of 0.5
        >>> round(float(w), 3)
        1.8
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_2_decay: float = -0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 1e-3,
        clip_threshold: float = 1.0,
        relative_step: bool = True,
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
        if beta_2_decay > 0:
            raise ValueError(f"`beta_2_decay` must not be above zero, but is {beta_2_decay}.")
        self.beta_2_decay, self.relative_step = beta_2_decay, relative_step
        self.epsilon_1, self.epsilon_2 = epsilon_1, epsilon_2
        self.clip_threshold = errors.positive("clip_threshold", clip_threshold)

    def _make_slots(self, variables: Sequence[Variable]) -> list[tuple[Variable, ...]]:
        def slots(v: Variable) -> tuple[Variable, ...]:
            # Files hold two unused scalars for a vector, and the whole estimate for a matrix.
            shapes = (v.shape[:-1], v.shape[:-2] + v.shape[-1:]) if len(v.shape) > 1 else ((), ())
            stem = v.path.replace("/", "_")
            factors = [
                self.add_variable(shape, dtype=v.dtype, name=f"{stem}_{name}")
                for shape, name in zip(shapes, ("rows", "columns"), strict=True)
            ]
            return *factors, self.add_variable_from_reference(v, "velocity")

        return list(map(slots, variables))

    def _step_size(self, learning_rate: Tensor) -> Tensor:
        is_capped = self.relative_step and not callable(self._learning_rate)
        return ops.minimum(learning_rate, ops.rsqrt(self._step())) if is_capped else learning_rate

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        rows, columns, square = slots
        decay, new = (
            1 - self._step(ops.dtype(weight)) ** self.beta_2_decay,
            grad * grad + self.epsilon_1,
        )
        if len(weight.shape) < 2:
            square = moving_average(square, new, decay)
        else:
            rows, columns = (
                moving_average(rows, ops.mean(new, -1), decay),
                moving_average(columns, ops.mean(new, -2), decay),
            )
            square = (rows / ops.mean(rows, -1, keepdims=True))[..., None] * columns[..., None, :]
        direction = ops.divide_no_nan(grad, ops.sqrt(square))
        direction = direction / ops.maximum(root_mean_square(direction) / self.clip_threshold, 1)
        size = ops.maximum(root_mean_square(weight), self.epsilon_2)
        return weight - direction * (size * lr), rows, columns, square


class Ftrl(RuleOptimizer):
    """FTRL-Proximal ("follow the regularised leader"), for wide linear models with sparse inputs.

    With an L1 strength, it sets many weights to exactly zero (McMahan et al., 2013). With
    `p = -learning_rate_power`, and `l1`, `l2` and `shrinkage` for the three strengths, a weight `w`
    with the gradient `g` becomes:

        sigma = ((n + g ** 2) ** p - n ** p) / learning_rate
        n = n + g ** 2
        z = z + g + 2 * shrinkage * w - sigma * w
        w = (clip(z, -l1, l1) - z) / ((n ** p + beta) / learning_rate + 2 * l2)

    The weights are computed anew from `z` and `n`, so their initial values are mostly lost: do not
    use it to fine-tune.

    Args:
        learning_rate: The step size: a number, a `LearningRateSchedule`, or a function without
            arguments that returns it.
        learning_rate_power: How the steps shrink as `n` grows. It must not be positive, and at 0
            they do not shrink.
        initial_accumulator_value: The value that `n`, the sum of squared gradients, starts from.
        l1_regularization_strength: A weight is zero while `abs(z)` is at most this.
        l2_regularization_strength: An L2 term that damps the weights.
        l2_shrinkage_regularization_strength: An L2 term that acts as a penalty in the loss would.
        beta: A constant in the divisor, which damps the first steps.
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
        >>> w = cornu.Variable([0.0, 0.0])
        >>> optimizer = cornu.optimizers.Ftrl(learning_rate=0.1, l1_regularization_strength=1.0)
        >>> optimizer.apply([[0.5, -3.0]], [w])  # only the large gradient moves its weight
        >>> [round(value, 3) for value in w.numpy().tolist()]
        [0.0, 0.066]
    """

    _is_elementwise = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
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
        if learning_rate_power > 0:
            raise ValueError(
                f"`learning_rate_power` must not be above zero, but is {learning_rate_power}."
            )
        self.learning_rate_power = learning_rate_power
        self.initial_accumulator_value = initial_accumulator_value
        self.l1_regularization_strength = l1_regularization_strength
        self.l2_regularization_strength = l2_regularization_strength
        self.l2_shrinkage_regularization_strength = l2_shrinkage_regularization_strength
        self.beta = beta
        for option, value in vars(self).items():
            if option.endswith(("_strength", "_value", "beta")):
                errors.positive(option, value, or_zero=True)

    def _slot_groups(self) -> list[list[str]]:
        return [["accumulator", "linear"]]

    def _slot_initializer(self, slot: str) -> InitializerLike:
        return initializers.Constant(self.initial_accumulator_value * (slot == "accumulator"))

    def _rule(self, weight: Tensor, grad: Tensor, lr: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        total, l1 = slots[0] + grad * grad, self.l1_regularization_strength
        before, after = (x**-self.learning_rate_power for x in (slots[0], total))
        shrinkage = 2 * self.l2_shrinkage_regularization_strength
        linear = slots[1] + grad + weight * (shrinkage - ops.divide_no_nan(after - before, lr))
        damping = after + self.beta + 2 * self.l2_regularization_strength * lr
        return (
            ops.divide_no_nan((ops.clip(linear, -l1, l1) - linear) * lr, damping),
            total,
            linear,
        )
