"""Tells which operands the kernels take, and gives the integers of their structs.

The kernels read memory unchecked, so every shape and dtype is checked here.
"""

from __future__ import annotations

import functools
from typing import Any

from cornu.common.types import Tensor
from cornu.engines.quantized_matrix import QuantizedMatrix

Numbers = tuple[int, ...]
# Smaller operands are not worth compiling anything for.
SMALLEST_MATRIX, NARROWEST_QUERY = 1 << 16, 256
# By the dtype of the codes, their packed axis, and whether they are in groups.
_FORMS = {
    ("float32", None, False): 0,
    ("int8", None, False): 1,
    ("uint8", None, True): 2,
    ("int8", 1, False): 3,
    ("int8", 1, True): 3,
    ("uint8", 1, True): 4,
    ("int8", 0, False): 5,
    ("int8", 0, True): 5,
}


def _named(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def of_product(x: Tensor, matrix: QuantizedMatrix, bias: Tensor | None) -> Numbers | None:
    """Give a `Product`'s fields from `rows` to `group_count`, or None if no kernel has them."""
    codes, shape, transposed, packed, scale, zero, block, groups = matrix
    specs = [t if t is None else (t.shape, t.dtype) for t in (codes, scale, zero, groups, bias)]
    try:
        return _of_product(x.shape[1], shape, transposed, packed, block, *specs)
    except TypeError:  # a symbolic size has no hash
        return None


@functools.lru_cache(maxsize=1024)
def _of_product(
    width: int, shape: Numbers, transposed: bool, packed: int | None, block: int, *specs: Any
) -> Numbers | None:
    (codes, scale, zero, groups, _), (rows, columns) = specs, shape
    inputs, outputs = shape[::-1] if transposed else shape
    form = _FORMS.get((dtype := _named(codes[1]), packed, zero is not None))
    if form is None or rows * columns < SMALLEST_MATRIX or width != inputs:
        return None
    if transposed and (dtype == "uint8" or groups is not None):
        return None
    if zero is not None and (scale is None or (groups is None and block < 1)):
        return None
    count = 0 if zero is None else zero[0][0] if groups else -(-inputs // block)
    by_group = (rows, count) if transposed else (count, columns)
    expected = (
        (tuple(-(-n // 2) if at == packed else n for at, n in enumerate(shape)), dtype),
        ((outputs,) if zero is None else by_group, "float32"),
        (by_group, dtype),
        ((inputs,), "float32"),
        ((outputs,), "float32"),
    )
    if any(x and (x[0], _named(x[1])) != wanted for x, wanted in zip(specs, expected, strict=True)):
        return None
    return rows, columns, form, int(transposed), block, count


def of_attention(tensors: list[Tensor], heads_first: bool) -> Numbers | None:
    """Give an `Attention`'s integers for query, keys, values and mask; None if unsuited."""
    return _of_attention(heads_first, *[(t.shape, t.dtype) for t in tensors])


@functools.lru_cache(maxsize=1024)
def _of_attention(heads_first: bool, *specs: Any) -> Numbers | None:
    (batch, _, heads, depth), keys = specs[0][0], specs[1][0]
    length, groups = keys[2:0:-1] if heads_first else keys[1:3]
    shapes = (batch, 1, heads, depth), *[(batch, *keys[1:3], depth)] * 2, (batch, length)
    if heads * depth < NARROWEST_QUERY or not batch * length * groups or heads % groups:
        return None
    expected = zip(shapes, ("float32", "float32", "float32", "bool"), strict=True)
    if any((x[0], _named(x[1])) != wanted for x, wanted in zip(specs, expected, strict=True)):
        return None
    return batch, length, heads, groups, depth, int(heads_first)
