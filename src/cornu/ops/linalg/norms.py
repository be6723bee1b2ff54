"""Norms of vectors and matrices."""

from __future__ import annotations

import math

from cornu.common.state import local
from cornu.common.types import Axis, Tensor, TensorLike
from cornu.engines.base import Axes
from cornu.ops.dispatch import many_axes, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.manipulation import expand_dims, moveaxis


@fusable
def vector_norm(x: Tensor, order: float, axes: Axes, keepdims: bool) -> Tensor:
    """Return the norm of all values along `axes`."""
    if order == 2:
        return reductions.safe_root(reductions.sum(reductions.abs_squared(x), axes, keepdims))
    sizes = ew.absolute(x)
    if math.isinf(order):
        return (reductions.max if order > 0 else reductions.min)(sizes, axes, keepdims)
    if order in (0, 1):
        return reductions.sum(sizes if order else ew.sign(sizes), axes, keepdims)
    return reductions.safe_root(
        reductions.sum(reductions.safe_root(sizes, order), axes, keepdims), 1 / order
    )


@wide_op
@fusable
def norm(
    x: TensorLike, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False
) -> Tensor:
    """Compute a vector norm or a matrix norm. The gradient of a zero norm is zero.

    Args:
        ord: Which norm. None is the Euclidean one, or for matrices the Frobenius norm. For vectors,
            a number `p` gives `sum(|x| ** p) ** (1 / p)`, 0 counts the elements that are not zero,
            and `inf` and `-inf` give the largest and smallest `|x|`. For matrices, "fro" is the
            Frobenius norm, "nuc" the sum of the singular values, and 2 the largest of them; 1 is
            the largest column sum of `|x|`, and `inf` the largest row sum. -2, -1 and `-inf` take
            the smallest instead.
        axis: One axis for vector norms, or two for matrix norms. None means all axes, of which
            there must then be one or two unless `ord` is None.
        keepdims: Whether reduced axes stay in the result, with size 1.

    Example:
        >>> ops.norm([[3.0, 4.0], [0.0, 1.0]], axis=1).tolist()
        [5.0, 1.0]
        >>> float(ops.norm([3.0, -4.0], ord=1))
        7.0
    """
    axes = many_axes(axis, len(x.shape))
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1 and isinstance(ord, (int, float)):
        return vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"There is no norm with ord={ord!r} over {len(axes)} axes.")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdims)
    matrices = moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        parts = local.engine.singular_values(matrices)
    else:
        parts = reductions.sum(ew.absolute(matrices), -2 if ord in (1, -1) else -1)
    pick = reductions.sum if isinstance(ord, str) else reductions.max if ord > 0 else reductions.min
    return expand_dims(pick(parts, -1), axes) if keepdims else pick(parts, -1)
