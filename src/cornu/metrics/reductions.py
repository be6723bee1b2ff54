"""Metrics that add up or average values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu import ops, tree
from cornu.common.types import Config, Nest, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.masks import get_mask
from cornu.core.variable import Variable
from cornu.losses.base import (
    combined_weights,
    convert_inputs,
    joint_mask,
    operand_dtype,
    uses_default_reduction,
)
from cornu.metrics.base import Metric
from cornu.metrics.summation import total_of
from cornu.serialization import serialize


def sample_count(data: Nest) -> Any:
    """Give the size of a batch."""
    first = data if hasattr(data, "shape") else next(x for x in tree.flatten(data) if x is not None)
    if hasattr(first, "times"):  # sparse rows, which an op would make dense
        return first.count
    return ops.shape(first)[0] if ops.ndim(first) else 1


class Sum(Metric):
    """The weighted sum of all values seen since the last reset.

    It takes values, and not targets and predictions, so use it in a training step of your own.

    Example:
        >>> total = cornu.metrics.Sum()
        >>> total.update_state([1.0, 5.0], sample_weight=[3, 1])
        >>> float(total.result())
        8.0
    """

    total: Variable

    def __init__(self, name: str = "sum", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self._add_totals((), "total")

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> None:
        """Add a batch of values to the sum.

        Args:
            values: A number or a tensor. Masked steps are left out.
            sample_weight: A weight for each sample, or each time step. By default all weigh 1.
        """
        mask, values = get_mask(values), to_tensor(values, self._wide_dtype)
        weights = combined_weights(values, sample_weight, mask)
        self._accumulate("total", total_of(values if weights is None else values * weights))

    def result(self) -> Tensor:
        return ops.copy(self.total)


class Mean(Metric):
    """The weighted mean of all values seen since the last reset: `sum(w * values) / sum(w)`.

    It takes values, and not targets and predictions. Use it to track a quantity, such as a loss, in
    a training step of your own. Before any value it is 0.

    Example:
        >>> mean = cornu.metrics.Mean()
        >>> mean.update_state([1.0, 5.0], sample_weight=[3, 1])
        >>> float(mean.result())
        2.0
    """

    total: Variable
    count: Variable

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self._add_totals((), "total", "count")

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> None:
        """Add a batch of values to the mean.

        Args:
            values: A number, or a tensor whose first axis is the batch. Each sample counts once;
                with a mask or with weights for time steps, each step does.
            sample_weight: A weight for each sample, or each time step. By default all weigh 1.
        """
        self._add(values, sample_weight, get_mask(values))

    def _add(
        self, values: TensorLike, sample_weight: TensorLike | None, mask: Tensor | None
    ) -> None:
        values = to_tensor(values, self._wide_dtype)
        if not len(values.shape) and not getattr(sample_weight, "shape", ()):
            count = to_tensor(1 if sample_weight is None else sample_weight, self._wide_dtype)
            total = ops.multiply(values, count)
        else:
            # Each sample counts once, or each step if it has its own weight.
            ranks = [ops.ndim(factor) for factor in (sample_weight, mask) if factor is not None]
            if not len(values.shape):
                values = ops.broadcast_to(values, ops.shape(sample_weight))
            if (rank := max([1, *ranks])) < len(values.shape):
                values = ops.mean(values, tuple(range(rank, len(values.shape))))
            weights = combined_weights(values, sample_weight, mask)
            sizes = ops.shape(values)
            if weights is None and isinstance(sizes[0], int) and sizes[0] > 2**24:
                weights = ops.ones_like(values)  # float32 would round their number
            total = total_of(values if weights is None else values * weights)
            count = sizes[0] if weights is None else total_of(ops.broadcast_to(weights, sizes))
        self._accumulate("total", total)
        self._accumulate("count", count)

    def _mean(self) -> Tensor:
        return ops.divide_no_nan(self.total._as_tensor(), self.count._as_tensor())

    def result(self) -> Tensor:
        return self._mean()


class MeanMetricWrapper(Mean):
    """The mean of a function of targets and predictions, over all samples seen.

    This is the easiest way to write a metric. `model.compile` wraps plain functions in it.

    Args:
        fn: A function `fn(y_true, y_pred, **kwargs)` that returns a value for each sample, or a
            `Loss`. If it returns one number for the batch, that counts once for each sample.
        name: The metric's key in the logs; by default the function's name.
        **kwargs: Further arguments for `fn`.

    Example:
        >>> def is_close(y_true, y_pred, tolerance):
        ...     return ops.abs(y_true - y_pred) <= tolerance
        >>> metric = cornu.metrics.MeanMetricWrapper(is_close, tolerance=0.5)
        >>> float(metric([1.0, 2.0], [1.2, 3.0]))
        0.5
    """

    def __init__(
        self, fn: Callable[..., Tensor], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name or getattr(fn, "__name__", None), dtype)
        self.fn, self._fn_options = fn, tuple(kwargs)
        vars(self).update(kwargs)
        module = str(getattr(fn, "__module__", "")).split(".")
        if module[0] == "cornu":
            self._direction = {"losses": "down", "metrics": "up"}.get(module[1])

    def update_state(  # type: ignore[override]
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        """Add the values of a batch to the mean.

        Args:
            y_true: The targets.
            y_pred: The predictions. If they carry a mask, masked steps are left out.
            sample_weight: A weight for each sample, or each time step. By default all weigh 1.
        """
        values, mask = self._values(y_true, y_pred)
        if sample_weight is None and not ops.ndim(values):
            sample_weight = sample_count(y_pred)
        self._add(values, sample_weight, mask)

    def _values(self, y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor | None]:
        fn = self.fn
        if uses_default_reduction(fn) and fn.reduction != "sum" and not self._fn_options:
            return fn._values(y_true, y_pred)
        dtype, labels = operand_dtype(fn, self.dtype, y_pred), getattr(fn, "takes_labels", False)
        options = {name: getattr(self, name) for name in self._fn_options}
        values = fn(*convert_inputs(y_true, y_pred, dtype, labels), **options)
        return values, joint_mask(values, y_pred) if ops.ndim(values) else None

    def get_config(self) -> Config:
        return super().get_config() | {n: serialize(getattr(self, n)) for n in self._fn_options}
