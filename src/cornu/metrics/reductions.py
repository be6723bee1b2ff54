"""Metrics that add up or average values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cornu import ops
from cornu.core.conversion import to_tensor
from cornu.core.masks import get_mask
from cornu.losses.base import as_operands, combined_weights, joint_mask
from cornu.metrics.base import Metric
from cornu.serialization import serialize
from cornu.types import Config, Tensor, TensorLike


class Sum(Metric):
    """The weighted sum of all values seen."""

    def __init__(self, name: str = "sum", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total = self.add_weight(name="total")

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> None:
        """Take in a batch of values."""
        mask, values = get_mask(values), to_tensor(values, self.dtype)
        weights = combined_weights(values, sample_weight, mask)
        self.total.assign_add(ops.sum(values if weights is None else values * weights))

    def result(self) -> Tensor:
        return ops.copy(self.total)


class Mean(Metric):
    """The weighted mean of all values seen.

    >>> mean = Mean()
    >>> mean.update_state([1.0, 5.0], sample_weight=[3, 1])
    >>> float(mean.result())
    2.0
    """

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total, self.count = self.add_weight(name="total"), self.add_weight(name="count")

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> None:
        """Take in a batch of values."""
        self._add(to_tensor(values, self.dtype), sample_weight, get_mask(values))

    def _add(self, values: Tensor, sample_weight: TensorLike | None, mask: Tensor | None) -> None:
        if not len(values.shape) and not getattr(sample_weight, "shape", ()):
            weight = 1 if sample_weight is None else sample_weight
            total, count = ops.multiply(values, weight), weight
        else:
            # Each sample counts once, or each step if it has its own weight.
            ranks = [ops.ndim(factor) for factor in (sample_weight, mask) if factor is not None]
            if not len(values.shape):
                values = ops.broadcast_to(values, ops.shape(sample_weight))
            values = ops.mean(values, tuple(range(max([1, *ranks]), len(values.shape))))
            weights = combined_weights(values, sample_weight, mask)
            sizes = ops.shape(values)
            total = ops.sum(values if weights is None else values * weights)
            count = sizes[0] if weights is None else ops.sum(ops.broadcast_to(weights, sizes))
        self.total.assign_add(total)
        self.count.assign_add(count)

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total.value, self.count.value)


class MeanMetricWrapper(Mean):
    """The mean of `fn(y_true, y_pred, **kwargs)` over all samples seen."""

    def __init__(
        self, fn: Callable[..., Tensor], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name or getattr(fn, "__name__", None), dtype)
        self.fn, self._fn_options = fn, tuple(kwargs)
        vars(self).update(kwargs)
        home = str(getattr(fn, "__module__", "")).split(".")
        if home[0] == "cornu":
            self._direction = {"losses": "down", "metrics": "up"}.get(home[1])

    def update_state(  # type: ignore[override]
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        """Take in a batch of targets and predictions."""
        operands = as_operands(y_true, y_pred, self.dtype, getattr(self.fn, "takes_labels", False))
        values = self.fn(*operands, **{name: getattr(self, name) for name in self._fn_options})
        mask = joint_mask(values, y_pred) if ops.ndim(values) else None
        self._add(to_tensor(values, self.dtype), sample_weight, mask)

    def get_config(self) -> Config:
        return super().get_config() | {n: serialize(getattr(self, n)) for n in self._fn_options}
