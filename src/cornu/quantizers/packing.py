"""Bit packing: several small integers per byte, the first in the lowest bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.state import local
from cornu.common.types import DTypeLike, Tensor, TensorLike

Packed = tuple[Tensor, tuple[int, ...], int]
# For each byte, the five digits from -1 to 1 that it stands for.
_TRITS = (np.arange(256)[:, None] // 3 ** np.arange(5) % 3 - 1).astype("int8")


def _bytes(x: TensorLike, dtype: DTypeLike) -> Tensor:
    wanted = errors.one_of("dtype", dtypes.standardize_dtype(dtype), ("int8", "uint8"))
    if (given := ops.dtype(x := ops.convert_to_tensor(x))) != wanted:
        raise TypeError(f"Expected {wanted}, but got {given}. Cast it, or pass that as `dtype`.")
    return x


def _pack_digits(x: Tensor, axis: int, base: int, count: int, offset: int, dtype: str) -> Packed:
    """Write each `count` values along `axis`, plus `offset`, as the digits of one number."""
    length = x.shape[axis]
    x = ops.moveaxis(ops.cast(x, "int32"), axis, -1)
    x = ops.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(0, -length % count)])
    digits = ops.reshape(ops.mod(x + offset, base), (*x.shape[:-1], x.shape[-1] // count, count))
    total = ops.sum(ops.multiply(digits, np.array([base**i for i in range(count)], "int32")), -1)
    total = ops.where(total > dtypes.limits(dtype)[1], total - 256, total)
    packed = ops.cast(ops.moveaxis(total, -1, axis), dtype)
    return packed, tuple(packed.shape), length


def _merge_digits(digits: Tensor, axis: int, length: int) -> Tensor:
    """Merge `axis` with the one after it, and drop the padding."""
    sizes: Sequence[Any] = ops.shape(digits)
    padded = sizes[axis] * sizes[axis + 1]
    merged = ops.reshape(digits, (*sizes[:axis], padded, *sizes[axis + 2 :]))
    if not 0 <= length <= padded:
        raise ValueError(f"These bytes hold {padded} values along that axis, and not {length}.")
    return merged if padded == length else merged[(*[slice(None)] * axis, slice(length))]


def pack_bits(x: TensorLike, bits: int, axis: int, dtype: DTypeLike) -> Packed:
    """Pack integers of 2 or 4 `bits`."""
    x = _bytes(x, dtype)
    return _pack_digits(x, axis, 2**bits, 8 // bits, 0, ops.dtype(x))


def unpack_bits(packed: TensorLike, bits: int, length: int, axis: int, dtype: DTypeLike) -> Tensor:
    """Undo `pack_bits`."""
    packed = _bytes(packed, dtype)
    axis %= len(packed.shape)
    if local.exporting:  # LiteRT has no left shift
        # In floats, or its converter would store the bytes as int32.
        wide, half = ops.cast(packed, "float32"), 2 ** (bits - 1) * (ops.dtype(packed) == "int8")
        digits = [(ops.floor(wide / 2**n) + half) % 2**bits - half for n in range(0, 8, bits)]
        return ops.cast(_merge_digits(ops.stack(digits, axis + 1), axis, length), ops.dtype(packed))
    # Shifting back down extends the sign of signed bytes.
    tops = [ops.left_shift(packed, n) if n else packed for n in range(8 - bits, -1, -bits)]
    return _merge_digits(
        ops.stack([ops.right_shift(x, 8 - bits) for x in tops], axis + 1), axis, length
    )


def pack_int4(arr: TensorLike, axis: int = 0, dtype: DTypeLike = "int8") -> Packed:
    """Pack 4-bit integers two to a byte, the first in the low bits.

    Args:
        arr: int8 values from -8 to 7, or uint8 values from 0 to 15. The range is not checked.
        axis: The axis to pack along. It is padded with zeros to fill the last byte.
        dtype: The dtype of `arr` and of the result: "int8" or "uint8".

    Returns:
        The packed tensor, its shape, and the original length of `axis`, which unpacking needs.

    Example:
        >>> packed, shape, length = cornu.quantizers.pack_int4(np.int8([1, -2, 7]))
        >>> shape, cornu.quantizers.unpack_int4(packed, length).tolist()
        ((2,), [1, -2, 7])
    """
    return pack_bits(arr, 4, axis, dtype)


def unpack_int4(
    packed: TensorLike, orig_len: int, axis: int = 0, dtype: DTypeLike = "int8"
) -> Tensor:
    """Unpack the 4-bit integers that `quantizers.pack_int4` packed.

    Args:
        packed: The packed bytes.
        orig_len: The length that `axis` had before packing.
        axis: The axis that was packed.
        dtype: The dtype of `packed` and of the result: "int8" for signed values, or "uint8".

    Example:
        >>> cornu.quantizers.unpack_int4(np.int8([0x21]), 2).tolist()
        [1, 2]
    """
    return unpack_bits(packed, 4, orig_len, axis, dtype)


def pack_int2(arr: TensorLike, axis: int = 0, dtype: DTypeLike = "int8") -> Packed:
    """Pack 2-bit integers four to a byte, the first in the low bits.

    Args:
        arr: int8 values from -2 to 1, or uint8 values from 0 to 3. The range is not checked.
        axis: The axis to pack along. It is padded with zeros to fill the last byte.
        dtype: The dtype of `arr` and of the result: "int8" or "uint8".

    Returns:
        The packed tensor, its shape, and the original length of `axis`, which unpacking needs.

    Example:
        >>> packed, shape, length = cornu.quantizers.pack_int2(np.int8([1, -2, 0]))
        >>> shape, cornu.quantizers.unpack_int2(packed, length).tolist()
        ((1,), [1, -2, 0])
    """
    return pack_bits(arr, 2, axis, dtype)


def unpack_int2(
    packed: TensorLike, orig_len: int, axis: int = 0, dtype: DTypeLike = "int8"
) -> Tensor:
    """Unpack the 2-bit integers that `quantizers.pack_int2` packed.

    Args:
        packed: The packed bytes.
        orig_len: The length that `axis` had before packing.
        axis: The axis that was packed.
        dtype: The dtype of `packed` and of the result: "int8" for signed values, or "uint8".

    Example:
        >>> cornu.quantizers.unpack_int2(np.int8([0b1101]), 2).tolist()
        [1, -1]
    """
    return unpack_bits(packed, 2, orig_len, axis, dtype)


def pack_ternary(arr: TensorLike, axis: int = 0) -> Packed:
    """Pack ternary values five to a uint8 byte, as the digits of a number in base 3.

    Args:
        arr: Values that are -1, 0 or 1. The range is not checked.
        axis: The axis to pack along. It is padded with zeros to fill the last byte.

    Returns:
        The packed tensor, its shape, and the original length of `axis`, which unpacking needs.

    Example:
        >>> packed, shape, length = cornu.quantizers.pack_ternary(np.int8([1, -1, 0]))
        >>> shape, cornu.quantizers.unpack_ternary(packed, length).tolist()
        ((1,), [1, -1, 0])
    """
    return _pack_digits(ops.convert_to_tensor(arr), axis, 3, 5, 1, "uint8")


def unpack_ternary(packed: TensorLike, orig_len: int, axis: int = 0) -> Tensor:
    """Unpack the values that `quantizers.pack_ternary` packed, as int8.

    Args:
        packed: The packed bytes.
        orig_len: The length that `axis` had before packing.
        axis: The axis that was packed.

    Example:
        >>> cornu.quantizers.unpack_ternary(np.uint8([5]), 3).tolist()
        [1, 0, -1]
    """
    if (given := ops.dtype(packed)) not in ("int8", "uint8"):
        raise TypeError(f"Packed trits are bytes, but these are {given}. See `pack_ternary`.")
    axis %= ops.ndim(packed)
    digits = ops.take(_TRITS, ops.cast(packed, "int32"), axis=0)
    return _merge_digits(ops.moveaxis(digits, -1, axis + 1), axis, orig_len)
