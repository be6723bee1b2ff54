"""The product with a quantised matrix."""

from __future__ import annotations

from cornu import ops
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.quantized_matrix import QuantizedMatrix
from cornu.ops.composites import linear
from cornu.ops.fusable import fusable
from cornu.quantizers import packing
from cornu.quantizers.rounding import upcast


def unpacked(matrix: QuantizedMatrix) -> Tensor:
    """Give the codes, one to a byte."""
    if (axis := matrix.packed_axis) is None:
        return matrix.codes
    return packing.unpack_int4(matrix.codes, matrix.shape[axis], axis - 2, ops.dtype(matrix.codes))


def dequantize(matrix: QuantizedMatrix) -> Tensor:
    """Give the floats as they are stored. If transposed, rows may come in any number of axes."""
    codes, along = unpacked(matrix), -1 if matrix.transposed else -2
    scale, zero, length = matrix.scale, matrix.zero, codes.shape[along]
    if zero is None:
        return upcast(codes) if scale is None else upcast(codes) / ops.expand_dims(scale, along)
    count = zero.shape[along]
    if matrix.groups is not None or (count > 1 and length % matrix.block):
        groups = ops.arange(length) // matrix.block if matrix.groups is None else matrix.groups
        zero, scale = (ops.take(upcast(x), ops.cast(groups, "int32"), along) for x in (zero, scale))
        return (upcast(codes) - zero) * scale
    # Whole groups can share their numbers by broadcasting, which is much faster.
    shape, axis = ops.shape(codes), len(codes.shape) + along
    blocks = ops.reshape(codes, (*shape[:axis], count, length // count, *shape[axis + 1 :]))
    zero, scale = (ops.expand_dims(x, along) for x in (zero, scale))
    return ops.reshape((upcast(blocks) - upcast(zero)) * scale, shape)


def _multiply(x: Tensor, matrix: QuantizedMatrix, backward: bool = False) -> Tensor:
    """Multiply by the matrix, or going `backward`, by its transpose."""
    dtype, divisor = ops.dtype(x), matrix.scale if matrix.zero is None else None
    if divisor is not None:  # there are fewer outputs than codes to divide
        x, matrix = upcast(x) / divisor if backward else upcast(x), matrix._replace(scale=None)
    floats = ops.cast(dequantize(matrix), ops.dtype(x))
    y = linear(x, ops.transpose(floats) if matrix.transposed != backward else floats, None)
    return ops.cast(y if backward or divisor is None else y / divisor, dtype)


@fusable
def quantized_matmul(
    x: Tensor,
    codes: Tensor,
    shape: tuple[int, ...],
    transposed: bool = False,
    packed_axis: int | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    block: int = 0,
    groups: Tensor | None = None,
) -> Tensor:
    """Multiply the matrix `x` by a `QuantizedMatrix`, given field by field.

    The backward pass dequantises again, or training would hold floats for all layers at once.
    """
    engine = local.engine
    matrix = QuantizedMatrix(codes, shape, transposed, packed_axis, scale, zero, block, groups)

    def product(xs: Tensors, backward: bool = False) -> Tensors:
        with scoped(engine=engine):  # torch may run the backward pass in a thread of its own
            # Or a compiler may dequantise for all layers before it multiplies for the first.
            late = matrix._replace(codes=engine.after([codes], xs)[0])
            return [_multiply(xs[0], late, backward)]

    if (ys := engine.remat(product, [x])) is None:
        if not engine.wants_gradient(x):
            return product([x])[0]
        ys = product([engine.stop_gradient(x)])
        ys = engine.with_gradient(ys, [x], lambda _, upstream: product(upstream, True))
    return ys[0]
