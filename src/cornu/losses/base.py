"""`Loss`: turns per-sample values into one number, honouring weights and masks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from cornu import dtype_policies, errors, naming, ops, tree
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.core.masks import get_mask
from cornu.errors import ShapeError
from cornu.serialization import Configurable, serialize
from cornu.serialization.configurable import parameters
from cornu.state import local
from cornu.types import Config, Nest, Tensor, TensorLike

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
    """Give where both the predictions and the values computed from them count."""
    ours, theirs = get_mask(values), get_mask(y_pred)
    if ours is None or theirs is None:
        return theirs if ours is None else ours
    return ops.logical_and(ours, theirs)


def as_operands(y_true: Nest, y_pred: Nest, dtype: str, labels: bool) -> tuple[Nest, Nest]:
    """Give targets and predictions as tensors of `dtype`. Class `labels` keep their own."""

    def convert(value: Nest, dtype: str | None) -> Nest:
        if hasattr(value, "shape") or not any(hasattr(x, "shape") for x in tree.flatten(value)):
            return None if value is None else to_tensor(value, dtype)
        return tree.map_structure(lambda x: to_tensor(x, dtype), value, none_is_leaf=False)

    return convert(y_true, None if labels else dtype), convert(y_pred, dtype)


def same_rank(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Let shapes (n,) and (n, 1) match, where broadcasting would silently make an (n, n)."""
    y_pred = to_tensor(y_pred)
    y_true = to_tensor(y_true)
    if len(y_true.shape) + 1 == len(y_pred.shape) and y_pred.shape[-1] == 1:
        return ops.expand_dims(y_true, -1), y_pred
    if len(y_pred.shape) + 1 == len(y_true.shape) and y_true.shape[-1] == 1:
        return y_true, ops.expand_dims(y_pred, -1)
    return y_true, y_pred


def comparable(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Like `same_rank`, and make sure that the two broadcast."""
    y_true, y_pred = same_rank(y_true, y_pred)
    pairs = zip(tuple(y_true.shape)[::-1], tuple(y_pred.shape)[::-1], strict=False)
    if any(a is not None and b is not None and a != b and 1 not in (a, b) for a, b in pairs):
        raise misfit(y_true, y_pred, "Make the model's last layer match the targets.")
    return y_true, y_pred


def misfit(y_true: Tensor, y_pred: Tensor, advice: str) -> ShapeError:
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
        raise misfit(labels, y_pred, f"Labels need the shape {tuple(wanted)}. {advice}")
    return labels


def takes_labels(fn: F) -> F:
    """Mark a loss or metric function whose targets are class numbers, and so keep their dtype."""
    vars(fn)["takes_labels"] = True
    return fn


class Loss(Configurable):
    """A loss. Subclasses define `call(y_true, y_pred)`, which gives one value per sample.

    Args:
        name: By default from the class.
        reduction: "sum_over_batch_size" or "mean" divide the weighted sum by the number of
            unmasked values, "mean_with_sample_weight" by the weights' sum. "sum" does not divide,
            and "none" or None keeps the values.
        dtype: What to compute in; by default `floatx`.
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
        config = super().get_config()
        names, takes_any = parameters(type(self).__init__)
        if self._has_own_dtype and (takes_any or "dtype" in names):
            config["dtype"] = self.dtype
        return config

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Compute the loss of each sample."""
        raise NotImplementedError(f"{type(self).__name__} needs a `call(y_true, y_pred)` method.")

    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Tensor:
        values = self.call(*as_operands(y_true, y_pred, self.dtype, self._takes_labels))
        mask = joint_mask(values, y_pred)
        values = to_tensor(values, self.dtype)
        if mask is not None and not len(values.shape):
            mask = None  # `call` has reduced already
        weights = combined_weights(values, sample_weight, mask)
        if weights is None:
            if self.reduction in (None, "none"):
                return values
            return _divided(ops.sum(values), None) if self.reduction == "sum" else ops.mean(values)
        weighted = values * weights
        if self.reduction in (None, "none", "sum"):
            return _divided(ops.sum(weighted), None) if self.reduction == "sum" else weighted
        counted = (
            weights
            if self.reduction == "mean_with_sample_weight"
            else combined_weights(values, mask)
        )
        sizes = ops.shape(values)
        if counted is None:
            return ops.divide_no_nan(ops.sum(weighted), math.prod(sizes))
        return _divided(ops.sum(weighted), ops.sum(ops.broadcast_to(counted, sizes)))


def _divided(total: Tensor, count: Tensor | None) -> Tensor:
    """Divide a sum, if by anything. The replicas' results average to that of the whole batch."""
    if local.replica is not None:
        count = to_tensor(local.replica.divisor(count), ops.dtype(total))
    return total if count is None else ops.divide_no_nan(total, count)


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

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if not self._takes_labels and hasattr(y_true, "shape") and hasattr(y_pred, "shape"):
            y_true, y_pred = same_rank(y_true, y_pred)
        return self.fn(y_true, y_pred, **{name: getattr(self, name) for name in self._fn_options})

    def get_config(self) -> Config:
        return super().get_config() | {n: serialize(getattr(self, n)) for n in self._fn_options}
