"""Tells which matrices the kernels of `matmul.h` take, and describes those to them."""

from __future__ import annotations

from cornu.common.types import Tensor
from cornu.engines.base import Engine
from cornu.engines.quantized_matrix import QuantizedMatrix

SMALLEST = 1 << 16  # a matrix with fewer values is not worth compiling anything for
# By the dtype of the codes, their packed axis, and whether they are in groups.
FORMS = {
    ("float32", None, False): 0,
    ("int8", None, False): 1,
    ("uint8", None, True): 2,
    ("int8", 1, False): 3,
    ("int8", 1, True): 3,
    ("uint8", 1, True): 4,
    ("int8", 0, False): 5,
    ("int8", 0, True): 5,
}


def describe(engine: Engine, x: Tensor, matrix: QuantizedMatrix) -> tuple[int, ...] | None:
    """Give the numbers of a `Product` from `rows` to `group_count`; None if no kernel has this form.

    The kernels read memory unchecked, so this checks every shape and dtype.
    """
    codes, (rows, columns), transposed, packed, scale, zero, block, groups = matrix
    dtype, inputs = engine.dtype(codes), columns if transposed else rows
    form = FORMS.get((dtype, packed, zero is not None))
    if form is None or rows * columns < SMALLEST or x.shape[1] != inputs:
        return None
    if transposed and (dtype == "uint8" or groups is not None):
        return None
    count = 0 if zero is None else zero.shape[transposed] if not block else -(-inputs // block)
    by_group = (rows, count) if transposed else (count, columns)
    stored = tuple(-(-n // 2) if at == packed else n for at, n in enumerate(matrix.shape))
    expected = (
        (codes, stored, dtype),
        (scale, (matrix.outputs,) if zero is None else by_group, "float32"),
        (zero, by_group, dtype),
        (groups, (inputs,), "float32"),
    )
    if any(t is not None and (t.shape, engine.dtype(t)) != (n, d) for t, n, d in expected):
        return None
    return rows, columns, form, int(transposed), block, count
