"""`Loss`: turns per-sample values into one number, honouring weights and masks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeGuard, TypeVar, cast

from cornu import dtype_policies, ops, tree
from cornu.common import dtypes, errors, naming
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Config, Nest, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.core.masks import get_mask, set_mask
from cornu.ops.masks import intersect
from cornu.serialization import Configurable, serialize
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import parameters

F = TypeVar("F", bound=Callable[..., Tensor])
_REDUCTIONS = ("sum_over_batch_size", "sum", "mean", "mean_with_sample_weight", "none", None)


def combined_weights(values: Tensor, *factors: TensorLike | None) -> Tensor | None:
    """Multiply sample weights and masks into a tensor that broadcasts along `values`' last axes."""
    weights = None
    rank = len(values.shape)
    for factor in factors:
        if factor is not None:
            factor = ops.cast(factor, ops.dtype(values))
            if len(factor.shape) == rank + 1 and factor.shape[-1] == 1:
                factor = ops.squeeze(factor, -1)
            pairs = zip(factor.shape, values.shape, strict=False)
            if len(factor.shape) > rank or any(
                None not in (a, b) and a not in (1, b) for a, b in pairs
            ):
                raise ShapeError(
                    f"Weights or a mask of shape {tuple(factor.shape)} do not fit per-sample "
                    f"values of shape {tuple(values.shape)}. Give one for each sample, or step."
                )
            factor = ops.reshape(factor, (*ops.shape(factor), *[1] * (rank - len(factor.shape))))
            weights = factor if weights is None else weights * factor
    return weights


def joint_mask(values: Tensor, y_pred: Nest) -> Tensor | None:
    """Combine the masks of the predictions and of the values computed from them."""
    return intersect(get_mask(values), get_mask(y_pred))


def convert_inputs(y_true: Nest, y_pred: Nest, dtype: str, labels: bool) -> tuple[Nest, Nest]:
    """Give targets and predictions as tensors of `dtype`. Class `labels` keep their own."""

    def convert(value: Nest, dtype: str | None) -> Nest:
        if hasattr(value, "shape") or not any(hasattr(x, "shape") for x in tree.flatten(value)):
            return None if value is None else to_tensor(value, dtype)
        return tree.map_structure(lambda x: to_tensor(x, dtype), value, none_is_leaf=False)

    return convert(y_true, None if labels else dtype), convert(y_pred, dtype)


def match_ranks(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Let shapes (n,) and (n, 1) match, where broadcasting would silently make an (n, n)."""
    y_pred = to_tensor(y_pred)
    y_true = to_tensor(y_true)
    if len(y_true.shape) + 1 == len(y_pred.shape) and y_pred.shape[-1] == 1:
        return ops.expand_dims(y_true, -1), y_pred
    if len(y_pred.shape) + 1 == len(y_true.shape) and y_true.shape[-1] == 1:
        return y_true, ops.expand_dims(y_pred, -1)
    return y_true, y_pred


def broadcastable(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Like `match_ranks`, and make sure that the two broadcast."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    for a, b in zip(tuple(y_true.shape)[::-1], tuple(y_pred.shape)[::-1], strict=False):
        if a is not None and b is not None and a != b and 1 not in (a, b):
            raise target_shape_error(
                y_true, y_pred, "Make the model's last layer match the targets."
            )
    return y_true, y_pred


def target_shape_error(y_true: Tensor, y_pred: Tensor, advice: str) -> ShapeError:
    """Make the error for targets of the wrong shape."""
    return ShapeError(
        f"The targets have shape {tuple(y_true.shape)}, but the predictions "
        f"{tuple(y_pred.shape)}. {advice}"
    )


def as_labels(y_true: TensorLike, y_pred: Tensor, axis: int = -1) -> Tensor:
    """Give integer targets in the shape of the predictions without their axis of classes."""
    labels, wanted = to_tensor(y_true), list(y_pred.shape)
    if len(labels.shape) == len(wanted) and labels.shape[axis] in (1, None):
        labels = ops.squeeze(labels, axis)
    del wanted[axis]
    if shapes_differ(tuple(labels.shape), tuple(wanted)):
        advice = 'For one-hot targets, use the categorical form without "sparse".'
        raise target_shape_error(labels, y_pred, f"Labels need the shape {tuple(wanted)}. {advice}")
    return labels


def takes_labels(fn: F) -> F:
    """Mark a loss or metric function whose targets are class numbers, and so keep their dtype."""
    vars(fn)["takes_labels"] = True
    return fn


def at_least_float32(dtype: str) -> str:
    """Give float32 for half precision, whose squares and sums overflow early."""
    return "float32" if dtype in dtypes.HALVES else dtype


def operand_dtype(fn: Callable[..., Tensor], dtype: str, y_pred: Nest) -> str:
    """Return the dtype of `fn`'s inputs. Only built-in functions get a wider one than `dtype`."""
    if not is_built_in(fn):
        return dtype
    # Rounding a float64 model's predictions could take away all of their error.
    is_double = type(y_pred) in local.engine.types and local.engine.dtype(y_pred) == "float64"
    return "float64" if is_double else at_least_float32(dtype)


def upcasts_half(fn: F) -> F:
    """Have a function of `(y_true, y_pred)` compute half precision in float32, and round once."""

    @functools.wraps(fn)
    def wrapper(y_true: TensorLike, y_pred: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        y_true, y_pred = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred)
        given = [ops.dtype(y_true), ops.dtype(y_pred)]
        if dtypes.HALVES.isdisjoint(given):
            return fn(y_true, y_pred, *args, **kwargs)
        wide = map(ops.cast, (y_true, y_pred), map(at_least_float32, given))
        values = fn(*wide, *args, **kwargs)
        rounded = ops.cast(values, dtypes.promote(given))
        set_mask(rounded, get_mask(values))
        return rounded

    return cast(F, wrapper)


class Loss(Configurable):
    """The base class of losses, which measure how wrong predictions are.

    Pass a loss to `model.compile`, and training minimises it. You can also call it, as
    `loss(y_true, y_pred, sample_weight=None)`. To write your own, subclass this and define
    `call(y_true, y_pred)` with `cornu.ops`. Return one value for each sample, or each time step:
    this class applies sample weights and masks, and reduces the values to one number.

    The loss that `fit` and `evaluate` report does not depend on the batch size. Each batch counts
    by its number of samples. Where time steps are masked or ignored, it counts by the steps that
    remain, whereas Keras still counts samples.

    Args:
        name: The loss's name. By default it is derived from the class.
        reduction: How the weighted losses of the samples are combined. "sum_over_batch_size" and
            "mean" divide their sum by the number of unmasked values, "mean_with_sample_weight"
            divides it by the sum of the weights, "sum" does not divide, and "none" or None keeps
            them all.
        dtype: The dtype of the result, and of what a subclass's `call` gets; by default
            `config.floatx()`. For half precision, the built-in losses and all reductions compute in
            float32 and round once. The built-in losses compare float64 predictions in float64.

    Example:
        >>> class CubicError(cornu.losses.Loss):
        ...     def call(self, y_true, y_pred):
        ...         return ops.mean(ops.abs(y_pred - y_true) ** 3, axis=-1)
        >>> float(CubicError()([[0.0], [0.0]], [[1.0], [2.0]]))
        4.5
    """

    _options = ("name", "reduction")
    _unsaved = ("dtype",)
    _takes_labels = False

    def __init__(
        self,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> None:
        self.name = naming.choose_name(name, type(self).__name__)
        self.reduction = errors.one_of("reduction", reduction, _REDUCTIONS)
        self.dtype = dtype_policies.get(dtype or float).compute_dtype
        self._has_own_dtype = dtype is not None

    def get_config(self) -> Config:
        """Return the constructor's arguments as a dict, from which `from_config` makes a copy."""
        config = super().get_config()
        names, takes_any = parameters(type(self).__init__)
        if self._has_own_dtype and (takes_any or "dtype" in names):
            config["dtype"] = self.dtype
        return config

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Compute the loss of each sample, before weighting and reduction. Subclasses define this.

        Args:
            y_true: The targets, as a tensor or a nested structure of tensors.
            y_pred: The model's predictions.

        Returns:
            A tensor of shape `(batch,)`, or `(batch, steps)` for sequences.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `call(y_true, y_pred)` method.")

    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Tensor:
        """Compute the weighted and reduced loss of a batch.

        Args:
            y_true: The targets.
            y_pred: The predictions. If they carry a mask, masked steps are left out.
            sample_weight: A factor for the loss: a scalar, one for each sample, or one for each
                time step.

        Returns:
            A scalar, or with `reduction=None` the weighted loss of each sample.

        Example:
            >>> loss = cornu.losses.MeanSquaredError()
            >>> float(loss([[0.0], [0.0]], [[1.0], [2.0]], sample_weight=[1.0, 0.5]))
            1.5
        """
        return self._loss_and_count(y_true, y_pred, sample_weight)[0]

    def _values(self, y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor | None]:
        """Give the loss of each sample in at least float32, and the mask of those that count."""
        dtype = self._operand_dtype(y_pred)
        values = self.call(*convert_inputs(y_true, y_pred, dtype, self._takes_labels))
        mask = joint_mask(values, y_pred)
        values = to_tensor(values, at_least_float32(self.dtype))
        return values, mask if len(values.shape) else None  # else `call` has reduced already

    def _operand_dtype(self, y_pred: Nest) -> str:
        return self.dtype

    def _loss_and_count(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the loss and, if it is a mean over masked or weighted values, its divisor."""
        values, mask = self._values(y_true, y_pred)
        weights = combined_weights(values, sample_weight, mask)
        weighted = values if weights is None else values * weights
        if self.reduction in (None, "none"):
            return to_tensor(weighted, self.dtype), None
        if weights is None and self.reduction != "sum":
            return to_tensor(ops.mean(values), self.dtype), None
        return self._reduce_total(ops.sum(weighted), values, weights, mask)

    def _reduce_total(
        self, total: Tensor, values: Tensor, weights: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Finish `_loss_and_count` from the weighted sum of the values."""
        count = None
        if self.reduction == "sum":
            divisor = None if local.replica is None else _divisor(total, None)
        else:
            by_weight = self.reduction == "mean_with_sample_weight"
            counted = weights if by_weight else combined_weights(values, mask)
            if counted is not None:
                count = _divisor(values, ops.sum(ops.broadcast_to(counted, ops.shape(values))))
            divisor = math.prod(ops.shape(values)) if count is None else count
        loss = total if divisor is None else ops.divide_no_nan(total, divisor)
        return to_tensor(loss, self.dtype), count


def _divisor(like: Tensor, count: Tensor | None) -> Tensor:
    """Give `count`; or for a replica, what makes all their results average to the whole batch's."""
    if local.replica is None:
        return count
    return to_tensor(local.replica.divisor(count), ops.dtype(like))


def uses_default_reduction(fn: Any) -> TypeGuard[Loss]:
    """Tell whether `fn` is a `Loss` that does not override `__call__`."""
    return isinstance(fn, Loss) and type(fn).__call__ is Loss.__call__


class LossFunctionWrapper(Loss):
    """Makes a `Loss` from a function `fn(y_true, y_pred, **options)`."""

    def __init__(
        self,
        fn: Callable[..., Tensor],
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(name or getattr(fn, "__name__", None), reduction, dtype)
        self.fn, self._fn_options = fn, tuple(options)
        self._takes_labels = getattr(fn, "takes_labels", False)
        errors.fraction("label_smoothing", options.get("label_smoothing", 0))
        vars(self).update(options)

    def _operand_dtype(self, y_pred: Nest) -> str:
        return operand_dtype(self.fn, self.dtype, y_pred)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if not self._takes_labels and hasattr(y_true, "shape") and hasattr(y_pred, "shape"):
            y_true, y_pred = match_ranks(y_true, y_pred)
        return self.fn(y_true, y_pred, **{name: getattr(self, name) for name in self._fn_options})

    def get_config(self) -> Config:
        return super().get_config() | {n: serialize(getattr(self, n)) for n in self._fn_options}
