"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import re
from typing import Any

from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import shapes_differ, to_tensor
from cornu.ops.dispatch import many_axes, numeric_op, promoted_op, wide_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.complex_numbers import conj
from cornu.ops.numpy.manipulation import expand_dims, moveaxis, squeeze
from cornu.ops.sizes import flat, pad_axis

_EQUATION = re.compile(r"(?:[a-zA-Z,]|\.\.\.)*->(?:[a-zA-Z]|\.\.\.)*")


def _upcast_int8(x: Tensor) -> Tensor:
    return to_tensor(x, "int32") if local.engine.dtype(x) == "int8" else x


@promoted_op
def matmul(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the matrix product `x1 @ x2`.

    Shapes `(..., m, k)` and `(..., k, n)` give `(..., m, n)`, and the leading axes broadcast. A
    vector counts as a row on the left and as a column on the right, and that axis is dropped from
    the result.

    int8 operands give int32. The product of sparse tensors is dense.

    Example:
        >>> ops.matmul([[1, 2], [3, 4]], [1, 10]).tolist()
        [21, 43]
    """
    if x1.dtype not in local.engine.floats:
        x1, x2 = _upcast_int8(x1), _upcast_int8(x2)
    left, right = len(x1.shape), len(x2.shape)
    if left >= 2 and right >= 2:
        return local.engine.matmul(x1, x2)
    if not (left and right):
        raise ShapeError("`matmul` takes no scalars. Use `multiply`.")
    if right == 1:
        return squeeze(matmul(x1, expand_dims(x2, -1)), -1)
    return squeeze(matmul(expand_dims(x1, 0), x2), -2)


@promoted_op
def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """Multiply and sum tensors as an equation in Einstein notation describes.

    int8 operands give int32.

    Args:
        subscripts: An equation such as "bij,bjk->bik", with a letter for each axis of each operand,
            and "..." for any further axes. Letters missing from the output are summed over. Without
            "->", the output has the letters that occur once, in alphabetical order.
        *operands: One tensor for each term on the left.

    Example:
        >>> ops.einsum("ij,ij->i", [[1, 2], [3, 4]], [[1, 1], [2, 2]]).tolist()
        [3, 14]
    """
    equation = subscripts.replace(" ", "")
    if "->" not in equation:
        once = sorted(c for c in equation if c.isalpha() and equation.count(c) == 1)
        equation += "->" + "..." * ("..." in equation) + "".join(once)
    if equation.count(",") + 1 != len(operands):
        raise ValueError(f"{subscripts!r} does not describe {len(operands)} operands.")
    inputs, _, output = equation.partition("->")
    letters = output.replace("...", "")
    if (
        len(set(letters)) != len(letters)
        or set(letters) - set(inputs)
        or not _EQUATION.fullmatch(equation)
    ):
        raise ValueError(
            f"Cannot read {subscripts!r}. The output names letters of the inputs, once."
        )
    return local.engine.einsum(equation, *map(_upcast_int8, operands))


@promoted_op
@fusable
def tensordot(x1: TensorLike, x2: TensorLike, axes: Any = 2) -> Tensor:
    """Contract two tensors: multiply them and sum over pairs of axes.

    Args:
        axes: A number `n`, to pair the last `n` axes of `x1` with the first `n` of `x2`; or two
            lists that name the paired axes of each.

    Returns:
        A tensor with the remaining axes of `x1`, followed by those of `x2`.

    Example:
        >>> tuple(ops.tensordot(ops.ones((2, 3, 4)), ops.ones((3, 4, 5))).shape)
        (2, 5)
    """
    engine = local.engine
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = (many_axes(side, len(x.shape)) for side, x in zip(pair, (x1, x2), strict=True))
    if shapes_differ(tuple(x1.shape[i] for i in left), tuple(x2.shape[i] for i in right)):
        raise ShapeError(
            f"The axes {axes} of shapes {tuple(x1.shape)} and {tuple(x2.shape)} differ."
        )
    a, b = moveaxis(x1, left, range(-len(left), 0)), moveaxis(x2, right, range(len(right)))
    cut = len(a.shape) - len(left)
    y = engine.matmul(flat(flat(a, cut), 0, cut), flat(flat(b, 0, len(right)), 1))
    return engine.reshape(y, (*engine.shape(a)[:cut], *engine.shape(b)[len(right) :]))


@promoted_op
@fusable
def dot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the dot product of vectors, or the product of matrices.

    In general it sums over the last axis of `x1` and the second-to-last of `x2`, or its only one. A
    scalar just multiplies. For batches of matrices, use `matmul`.

    Example:
        >>> int(ops.dot([1, 2, 3], [4, 5, 6]))
        32
    """
    if not (len(x1.shape) and len(x2.shape)):
        return ew.multiply(x1, x2)
    return tensordot(x1, x2, (-1, max(len(x2.shape) - 2, 0)))


@promoted_op
def inner(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute inner products over the last axis of `x1` and the last axis of `x2`.

    The result has the other axes of `x1`, followed by those of `x2`.

    Example:
        >>> ops.inner([[1, 2], [3, 4]], [1, 10]).tolist()
        [21, 43]
    """
    return tensordot(x1, x2, (-1, -1)) if len(x1.shape) and len(x2.shape) else ew.multiply(x1, x2)


@promoted_op
@fusable
def vdot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Flatten both tensors and compute their dot product. A complex `x1` is conjugated.

    Example:
        >>> int(ops.vdot([[1, 2], [3, 4]], [[1, 0], [0, 1]]))
        5
    """
    return tensordot(conj(flat(x1)), flat(x2), 1)


@promoted_op
@fusable
def outer(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Flatten both tensors and compute their outer product: `y[i, j] = x1[i] * x2[j]`.

    Example:
        >>> ops.outer([1, 2], [10, 20, 30]).tolist()
        [[10, 20, 30], [20, 40, 60]]
    """
    return ew.multiply(flat(x1)[:, None], flat(x2))


@promoted_op
@fusable
def kron(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the Kronecker product: a block tensor with `x2` scaled by each element of `x1`.

    Example:
        >>> ops.kron([1, 10], [1, 2, 3]).tolist()
        [1, 2, 3, 10, 20, 30]
    """
    engine, rank = local.engine, max(len(x1.shape), len(x2.shape))
    outside, inside = ((1,) * (rank - len(x.shape)) + engine.shape(x) for x in (x1, x2))
    blocks = engine.reshape(outer(x1, x2), (*outside, *inside))
    interleaved = engine.transpose(blocks, tuple(i + rank * j for i in range(rank) for j in (0, 1)))
    return engine.reshape(interleaved, [a * b for a, b in zip(outside, inside, strict=True)])


@numeric_op
@fusable
def cross(
    x1: TensorLike,
    x2: TensorLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """Compute the cross product of vectors with 2 or 3 components.

    A missing third component is zero. If both have only two, the result is just the third component
    of the product.

    Args:
        axisa: The axis of `x1` that holds the components.
        axisb: The same for `x2`.
        axisc: The same for the result.
        axis: If given, it sets all three.

    Example:
        >>> ops.cross([1, 0, 0], [0, 1, 0]).tolist()
        [0, 0, 1]
    """
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = moveaxis(x1, axisa, 0), moveaxis(x2, axisb, 0)
    if not {a.shape[0], b.shape[0]} <= {2, 3}:
        raise ShapeError(f"Vectors need 2 or 3 components, not {a.shape[0]} and {b.shape[0]}.")
    u, v = (local.engine.unstack(pad_axis(x, 0, 0, 3 - x.shape[0])) for x in (a, b))
    pairs = ((0, 1),) if a.shape[0] == b.shape[0] == 2 else ((1, 2), (2, 0), (0, 1))
    parts = [ew.subtract(ew.multiply(u[i], v[j]), ew.multiply(u[j], v[i])) for i, j in pairs]
    return OPS["stack"](parts, axisc) if len(parts) == 3 else parts[0]


@wide_op
@fusable
def cdist(x: TensorLike, y: TensorLike) -> Tensor:
    """Compute the Euclidean distance between every row of `x` and every row of `y`.

    Args:
        x: Points, of shape `(..., m, d)`.
        y: Points, of shape `(..., n, d)`.

    Returns:
        Distances of shape `(..., m, n)`. The gradient of a zero distance is zero.

    Example:
        >>> ops.cdist([[0.0, 0.0]], [[3.0, 4.0], [0.0, 1.0]]).tolist()
        [[5.0, 1.0]]
    """
    if min(len(x.shape), len(y.shape)) < 2 or shapes_differ((x.shape[-1],), (y.shape[-1],)):
        raise ShapeError(
            f"Shapes {tuple(x.shape)} and {tuple(y.shape)} hold no rows of one length."
        )
    differences = ew.subtract(x[..., :, None, :], y[..., None, :, :])
    return reductions.safe_root(reductions.sum(reductions.abs_squared(differences), -1))
