"""Averages, quantiles, covariances and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Axis, Selector, Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_numpy, to_tensor
from cornu.ops.dispatch import many_axes, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.manipulation import moveaxis, transpose
from cornu.ops.numpy.ranges import linspace
from cornu.ops.numpy.sorting import searchsorted, sort_last
from cornu.ops.segments import segment_reduce
from cornu.ops.sizes import flat, pad_axis

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


@wide_op
@fusable
def average(x: TensorLike, axis: Axis = None, weights: TensorLike | None = None) -> Tensor:
    """Compute the weighted mean, `sum(x * weights) / sum(weights)`.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        weights: A tensor with the shape of `x`, or with just its sizes along `axis`. None gives the
            plain mean.

    Example:
        >>> float(ops.average([1.0, 5.0], weights=[3.0, 1.0]))
        2.0
    """
    if weights is None:
        return reductions.mean(x, axis)
    engine, rank = local.engine, len(x.shape)
    axes = many_axes(axis, rank)
    wanted = tuple(x.shape) if len(weights.shape) == rank else tuple(x.shape[i] for i in axes)
    if shapes_differ(tuple(weights.shape), wanted):
        raise ShapeError(
            f"Weights of shape {tuple(weights.shape)} fit neither the shape {tuple(x.shape)} nor "
            f"its axis {axis}."
        )
    if len(weights.shape) != rank:
        weights = engine.reshape(weights, (*engine.shape(weights), *[1] * (rank - len(axes))))
        weights = moveaxis(weights, range(len(axes)), axes)
    return ew.divide(reductions.sum(x * weights, axis), reductions.sum(weights, axis))


@fusable
def quantiles(
    x: Tensor, q: Tensor, axis: Axis, method: str, keepdims: bool, skip_nan: bool
) -> Tensor:
    """Sort and interpolate: the fusable core of the quantile, percentile and median ops."""
    engine, rank, sizes = local.engine, len(x.shape), local.engine.shape(x)
    axes, dtype = many_axes(axis, rank), engine.dtype(x)
    kept = [i for i in range(rank) if i not in axes]
    rows = flat(transpose(x, [*kept, *axes]), len(kept))
    if rows.shape[-1] == 0:
        rows = pad_axis(rows, len(kept), 0, 1, math.nan)
    rows = sort_last(rows)
    count = reductions.sum(ew.logical_not(ew.isnan(rows)), -1, True)
    position = ew.multiply(flat(to_tensor(q, dtype)), ew.maximum(count - 1, 0))
    if method in ("lower", "higher", "nearest"):
        position = {"lower": engine.floor, "higher": engine.ceil, "nearest": engine.round}[method](
            position
        )
    low, high = (
        engine.take_along_axis(
            rows,
            ew.minimum(to_tensor(end(position), "int32"), engine.shape(rows)[-1] - 1),
            len(kept),
        )
        for end in (engine.floor, engine.ceil)
    )
    fraction = 0.5 if method == "midpoint" else position - engine.floor(position)
    is_tie = ew.equal(low, high)  # also of infinities, whose difference would be NaN
    y = ew.where(
        is_tie,
        low,
        ew.where(is_tie, 0, low) * (1 - fraction) + ew.where(is_tie, 0, high) * fraction,
    )
    if not skip_nan:
        y = ew.where(ew.less(count, engine.shape(rows)[-1]), math.nan, y)
    left = [1 if i in axes else size for i, size in enumerate(sizes) if keepdims or i in kept]
    return engine.reshape(moveaxis(y, -1, 0), (*engine.shape(q), *left))


def _check_q(q: Tensor, most: int, method: str) -> Tensor:
    errors.one_of("method", method, _METHODS)
    if (
        local.engine.has_value(q)
        and not ((values := to_numpy(q)) >= 0).all() & (values <= most).all()
    ):
        raise ValueError(f"`q` must lie from 0 to {most}, but is {values.tolist()}.")
    return q if most == 1 else ew.divide(q, most)


@wide_op
def quantile(
    x: TensorLike, q: Selector, axis: Axis = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Compute quantiles: the values below which given fractions of the data lie.

    Args:
        x: The data. NaN in it gives NaN; `nanquantile` ignores it.
        q: A fraction from 0 to 1, or a tensor of them, whose axes come first in the result.
        axis: The axis or axes to reduce. None reduces all of them.
        method: What to return for a position between two values: "linear" interpolates, and
            "lower", "higher", "nearest" and "midpoint" pick that value or their mean.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.quantile([1, 2, 3, 4, 5], [0.25, 0.5]).tolist()
        [2.0, 3.0]
    """
    return quantiles(x, _check_q(q, 1, method), axis, method, keepdims, False)


@wide_op
def percentile(
    x: TensorLike, q: Selector, axis: Axis = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Compute percentiles: the values below which given percentages of the data lie.

    Args:
        x: The data. NaN in it gives NaN; `nanpercentile` ignores it.
        q: A percentage from 0 to 100, or a tensor of them, whose axes come first in the result.
        axis: The axis or axes to reduce. None reduces all of them.
        method: What to return for a position between two values: "linear" interpolates, and
            "lower", "higher", "nearest" and "midpoint" pick that value or their mean.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.percentile([1, 2, 3, 4, 5], [25, 50]).tolist()
        [2.0, 3.0]
    """
    return quantiles(x, _check_q(q, 100, method), axis, method, keepdims, False)


@wide_op
def nanquantile(
    x: TensorLike, q: Selector, axis: Axis = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Compute quantiles, ignoring NaN.

    Args:
        q: A fraction from 0 to 1, or a tensor of them, whose axes come first in the result.
        axis: The axis or axes to reduce. None reduces all of them.
        method: What to return for a position between two values: "linear" interpolates, and
            "lower", "higher", "nearest" and "midpoint" pick that value or their mean.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanquantile([1.0, np.nan, 5.0], 0.25))
        2.0
    """
    return quantiles(x, _check_q(q, 1, method), axis, method, keepdims, True)


@wide_op
def nanpercentile(
    x: TensorLike, q: Selector, axis: Axis = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Compute percentiles, ignoring NaN.

    Args:
        q: A percentage from 0 to 100, or a tensor of them, whose axes come first in the result.
        axis: The axis or axes to reduce. None reduces all of them.
        method: What to return for a position between two values: "linear" interpolates, and
            "lower", "higher", "nearest" and "midpoint" pick that value or their mean.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanpercentile([1.0, np.nan, 5.0], 25))
        2.0
    """
    return quantiles(x, _check_q(q, 100, method), axis, method, keepdims, True)


@wide_op
@fusable
def median(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the median: the middle value, or the mean of the two middle ones.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.median([9, 1, 2, 3]))
        2.5
    """
    return quantiles(x, to_tensor(0.5), axis, "midpoint", keepdims, False)


@wide_op
@fusable
def nanmedian(x: TensorLike, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Compute the median, ignoring NaN.

    Args:
        axis: The axis or axes to reduce. None reduces all of them.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> float(ops.nanmedian([1.0, np.nan, 5.0]))
        3.0
    """
    return quantiles(x, to_tensor(0.5), axis, "midpoint", keepdims, True)


@wide_op
@fusable
def cov(x: TensorLike) -> Tensor:
    """Estimate the covariance matrix, dividing by the number of observations minus one.

    Args:
        x: A matrix of shape `(variables, observations)`. A vector, or one row, gives a scalar.

    Example:
        >>> ops.cov([[1.0, 2.0, 3.0], [6.0, 4.0, 2.0]]).tolist()
        [[1.0, -2.0], [-2.0, 4.0]]
    """
    engine = local.engine
    if len(x.shape) not in (1, 2):
        raise ShapeError(f"Expected one row for each variable, but got shape {tuple(x.shape)}.")
    rows = x if len(x.shape) == 2 else x[None]
    centred = rows - reductions.mean(rows, 1, True)
    y = ew.divide(engine.matmul(centred, transpose(centred)), engine.shape(rows)[1] - 1)
    return engine.reshape(y, ()) if rows.shape[0] == 1 else y


@wide_op
@fusable
def corrcoef(x: TensorLike) -> Tensor:
    """Compute the matrix of Pearson correlation coefficients, each from -1 to 1.

    Args:
        x: A matrix of shape `(variables, observations)`. A vector, or one row, gives a scalar.

    Example:
        >>> ops.corrcoef([[1.0, 2.0, 3.0], [6.0, 4.0, 2.0]]).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    joint = cov(x)
    if not len(joint.shape):
        return ew.divide(joint, joint)
    stddevs = ew.sqrt(OPS["diagonal"](joint))
    return ew.clip(ew.divide(joint, stddevs[:, None] * stddevs), -1, 1)


@wide_op
def histogram(
    x: TensorLike, bins: int = 10, range: Sequence[float] | None = None
) -> tuple[Tensor, Tensor]:
    """Count the elements of `x` in bins of equal width.

    Each bin includes its lower edge, and the last one also its upper edge.

    Args:
        bins: The number of bins.
        range: The lowest and the highest edge. Elements outside are not counted. None means the
            minimum and maximum of `x`.

    Returns:
        A pair of the int32 counts, of shape `(bins,)`, and the edges, of shape `(bins + 1,)`.

    Example:
        >>> counts, edges = ops.histogram([0.0, 1.0, 1.5, 4.0], bins=2)
        >>> counts.tolist(), edges.tolist()
        ([3, 1], [0.0, 2.0, 4.0])
    """
    if range is not None and (len(range) != 2 or not range[0] <= range[1]):
        raise ValueError(f"`range` must be a lower and an upper end, but is {range!r}.")
    return histogram_1d(flat(x), errors.whole_number("bins", bins), range)


@fusable
def histogram_1d(x: Tensor, bins: int, ends: Sequence[float] | None) -> tuple[Tensor, Tensor]:
    """Bin a vector: the fusable core of `histogram`."""
    dtype = local.engine.dtype(x)
    if ends is None:
        ends = (0, 1) if x.shape[0] == 0 else (OPS["nanmin"](x), OPS["nanmax"](x))
        x = ew.clip(x, *ends)  # a compiler may compute `x` again, and round it beyond its ends
    low, high = (to_tensor(end, dtype) for end in ends)
    margin = to_tensor(ew.equal(low, high), dtype) * 0.5
    edges = linspace(low - margin, high + margin, bins + 1)
    ids = ew.where(ew.equal(x, edges[-1]), bins, searchsorted(edges, x, "right")) - 1
    return segment_reduce(OPS["ones_like"](ids), ids, bins, "sum", False), edges
