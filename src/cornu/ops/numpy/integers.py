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
    """Keep the bits that both have."""
    return ew.logical_and(x, y) if _is_bool(x) else local.engine.bitwise_and(x, y)


@integer_op
def bitwise_or(x: TensorLike, y: TensorLike) -> Tensor:
    """Keep the bits that at least one has."""
    return ew.logical_or(x, y) if _is_bool(x) else local.engine.bitwise_or(x, y)


@integer_op
def bitwise_xor(x: TensorLike, y: TensorLike) -> Tensor:
    """Keep the bits that exactly one has."""
    return ew.logical_xor(x, y) if _is_bool(x) else local.engine.bitwise_xor(x, y)


@integer_op
@fusable
def bitwise_invert(x: TensorLike) -> Tensor:
    """Flip every bit."""
    lowest, highest = dtypes.limits(local.engine.dtype(x))
    return bitwise_xor(x, -1 if lowest else highest)


def _bool_to_int(x: Tensor) -> Tensor:
    return to_tensor(x, "int32") if _is_bool(x) else x


@integer_op
def left_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """Move the bits of `x` up by `y` places."""
    return local.engine.left_shift(_bool_to_int(x), _bool_to_int(y))


@integer_op
def right_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """Move the bits of `x` down by `y` places. The sign is kept."""
    return local.engine.right_shift(_bool_to_int(x), _bool_to_int(y))


@integer_op
@fusable
def gcd(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Give the greatest common divisor."""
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
    """Give the least common multiple."""
    return ew.absolute(ew.multiply(ew.floor_divide(x1, ew.maximum(gcd(x1, x2), 1)), x2))
