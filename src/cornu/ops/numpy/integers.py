"""Ops on integers: bits and divisors."""

from __future__ import annotations

from cornu.common import dtypes
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.engines.base import Tensors
from cornu.ops.dispatch import integer_op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.sizes import broadcast_batch, common_sizes


def _is_bool(x: Tensor) -> bool:
    return local.engine.dtype(x) == "bool"


@integer_op
def bitwise_and(x: TensorLike, y: TensorLike) -> Tensor:
    """Compute `x & y` elementwise, for integers or booleans.

    Example:
        >>> bin(int(ops.bitwise_and(0b1100, 0b1010)))
        '0b1000'
    """
    return ew.logical_and(x, y) if _is_bool(x) else local.engine.bitwise_and(x, y)


@integer_op
def bitwise_or(x: TensorLike, y: TensorLike) -> Tensor:
    """Compute `x | y` elementwise, for integers or booleans.

    Example:
        >>> bin(int(ops.bitwise_or(0b1100, 0b1010)))
        '0b1110'
    """
    return ew.logical_or(x, y) if _is_bool(x) else local.engine.bitwise_or(x, y)


@integer_op
def bitwise_xor(x: TensorLike, y: TensorLike) -> Tensor:
    """Compute the exclusive or `x ^ y` elementwise, for integers or booleans.

    Example:
        >>> bin(int(ops.bitwise_xor(0b1100, 0b1010)))
        '0b110'
    """
    return ew.logical_xor(x, y) if _is_bool(x) else local.engine.bitwise_xor(x, y)


@integer_op
@fusable
def bitwise_invert(x: TensorLike) -> Tensor:
    """Flip every bit of each integer or boolean: `~x`. `bitwise_not` is the same op.

    Example:
        >>> ops.bitwise_invert(np.array([0, 15], "uint8")).tolist()
        [255, 240]
    """
    lowest, highest = dtypes.limits(local.engine.dtype(x))
    return bitwise_xor(x, -1 if lowest else highest)


def _bool_to_int(x: Tensor) -> Tensor:
    return to_tensor(x, "int32") if _is_bool(x) else x


@integer_op
def left_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """Shift the integers `x` left by `y` bits. `bitwise_left_shift` is the same op.

    Example:
        >>> ops.left_shift([1, 3], 2).tolist()
        [4, 12]
    """
    return local.engine.left_shift(_bool_to_int(x), _bool_to_int(y))


@integer_op
def right_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """Shift the integers `x` right by `y` bits. `bitwise_right_shift` is the same op.

    The shift is arithmetic, so negative numbers stay negative.

    Example:
        >>> ops.right_shift([12, -12], 2).tolist()
        [3, -3]
    """
    return local.engine.right_shift(_bool_to_int(x), _bool_to_int(y))


@integer_op
@fusable
def gcd(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the greatest common divisor of integers, elementwise.

    Example:
        >>> ops.gcd([12, 7], 18).tolist()
        [6, 1]
    """
    engine = local.engine
    sizes = common_sizes(engine.shape(x1), engine.shape(x2))

    def step(pair: Tensors) -> Tensors:
        (a, b), is_done = pair, ew.equal(pair[1], 0)
        return [ew.where(is_done, a, b), ew.mod(a, ew.where(is_done, 1, b))]

    start = [broadcast_batch(ew.absolute(_bool_to_int(x)), sizes) for x in (x1, x2)]
    return engine.while_loop(lambda pair: OPS["any"](pair[1]), step, start)[0]


@integer_op
@fusable
def lcm(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Compute the least common multiple of integers, elementwise.

    Example:
        >>> ops.lcm([4, 5], 6).tolist()
        [12, 30]
    """
    return ew.absolute(ew.multiply(ew.floor_divide(x1, ew.maximum(gcd(x1, x2), 1)), x2))
