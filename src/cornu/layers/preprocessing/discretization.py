"""Puts numbers in bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.state import local
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.conversion import to_numpy
from cornu.engines.base import Array
from cornu.layers.base import host_calls
from cornu.layers.preprocessing.base import Adaptable
from cornu.layers.preprocessing.encoding import Encoding, encode_indices
from cornu.layers.preprocessing.numeric import checked_finite


def _compress_quantiles(values: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Sum up sorted, weighted values by at most `count` evenly spaced quantiles."""
    if len(values) <= count:
        return values, weights
    totals = np.cumsum(weights)
    step = totals[-1] / count
    return np.interp(step * np.arange(1, count + 1), totals, values), np.full(count, step)


class Discretization(Encoding, Adaptable):
    """Turn numbers into categories, by the bin that each falls in.

    A value's index is the number of boundaries that it has reached. So the boundaries `[0, 1]` make
    the bins `(-inf, 0)`, `[0, 1)` and `[1, inf)`.

    Args:
        bin_boundaries: The boundaries, in rising order.
        num_bins: Instead of those, the number of equally full bins that `adapt` is to find.
        epsilon: The accuracy of `adapt`: a boundary may be off by about this fraction of the data.
        output_mode: "int" gives int32 indices in the input's shape. "one_hot" gives a vector for
            each value. "multi_hot" marks the bins that occur along the last axis, and "count"
            counts them.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.

    Example:
        >>> cornu.layers.Discretization([0.0, 1.0])([-5.0, 0.0, 0.5, 1.0]).tolist()
        [0, 1, 1, 2]
    """

    _options = ("name",)

    def __init__(
        self,
        bin_boundaries: Sequence[float] | None = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype, autocast=False)
        if (bin_boundaries is None) == (num_bins is None):
            raise ValueError("Give either `bin_boundaries` or `num_bins`.")
        self.num_bins = num_bins if num_bins is None else errors.whole_number("num_bins", num_bins)
        self.epsilon, self.bin_boundaries = errors.positive("epsilon", epsilon), None
        if bin_boundaries is not None:
            self._set_boundaries(bin_boundaries)
        self._choose_output(output_mode, sparse)
        self.reset_state()

    bin_boundaries: list[float] | None

    def _set_boundaries(self, boundaries: TensorLike) -> None:
        edges = to_numpy(boundaries).astype("float64")
        if edges.ndim != 1 or not (edges[1:] >= edges[:-1]).all():
            raise ValueError(
                f"`bin_boundaries` must be a list of rising numbers, not {boundaries}."
            )
        self.bin_boundaries = edges.tolist()
        self._changed(None)  # a compiled step may hold the old ones

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        is_adapted = None not in (config.get("bin_boundaries"), config.get("num_bins"))
        options = {k: v for k, v in config.items() if k != "trainable"}
        layer = super().from_config(
            options | {"bin_boundaries": None} if is_adapted else options, custom_objects
        )
        if is_adapted:
            layer._set_boundaries(config["bin_boundaries"])
        return layer

    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Set the boundaries to quantiles of the data. If that fails, nothing changes.

        Args:
            data: An array, a list or a dataset of any kind that `fit` takes. It is read batch by
                batch, and its targets are left out.
            steps: The most batches to read. By default all are read.

        Raises:
            ValueError: If the data has NaN or infinite values, or the layer has no `num_bins`.

        Example:
            >>> layer = cornu.layers.Discretization(num_bins=2)
            >>> layer.adapt(np.arange(100.0))
            >>> layer([10.0, 90.0]).tolist()
            [0, 1]
        """
        if self.num_bins is None:
            raise ValueError(f"Layer '{self.name}' was given its boundaries. Use `num_bins`.")
        self._adapt(data, None, steps)

    def reset_state(self) -> None:
        self._sketch: list[tuple[Array, Array]] = []  # values and their weights
        self._waiting = 0

    def _merged(self, count: int) -> tuple[Array, Array]:
        values, weights = map(np.concatenate, zip(*self._sketch, strict=True))
        order = np.argsort(values, kind="stable")
        return _compress_quantiles(values[order], weights[order], count)

    def update_state(self, data: TensorLike) -> None:
        values = checked_finite(self.name, data).ravel()
        self._sketch.append((values, np.ones(len(values))))
        self._waiting += len(values)
        # Each merge may shift a quantile by one step, so the steps are much finer than `epsilon`.
        if self._waiting > 10 * (count := round(1000 / self.epsilon)):
            self._sketch, self._waiting = [self._merged(count)], 0

    def finalize_state(self) -> None:
        if self.num_bins is not None and any(len(values) for values, _ in self._sketch):
            values, weights = self._merged(max(round(1 / self.epsilon), self.num_bins))
            shares = np.arange(1, self.num_bins) / self.num_bins
            self._set_boundaries(
                np.interp(shares * weights.sum(), np.cumsum(weights), values).astype("float32")
            )

    def _discretize(self, x: Tensor) -> Tensor:
        if self.bin_boundaries is None and not local.shapes_only:
            raise RuntimeError(f"Layer '{self.name}' has no boundaries yet. Call `adapt` first.")
        wide = dtypes.promote([ops.dtype(x), "float32"])
        edges = ops.cast(np.array(self.bin_boundaries or [np.inf]), wide)
        depth = self.num_bins or len(self.bin_boundaries or ()) + 1
        indices = ops.minimum(ops.digitize(ops.cast(x, wide), edges), depth - 1)
        indices = self._counted_last(indices)
        return encode_indices(indices, self.output_mode, depth, self.output_dtype)

    def call(self, inputs: Tensor) -> Tensor:
        if local.engine.is_ragged(inputs) and self.output_mode == "int":
            return inputs.with_flat_values(self._discretize(inputs.flat_values))
        return self._maybe_sparse(
            host_calls.replayable(self._discretize, inputs)
        )  # it may be crossed next
