"""Complex numbers and their parts."""

from __future__ import annotations

from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import float_op, op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew


def is_complex(x: Tensor) -> bool:
    """Tell whether a tensor has an imaginary part."""
    return local.engine.dtype(x) in dtypes.COMPLEXES


def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    """Make complex numbers from two real tensors."""
    found = [local.engine.dtype(part) for part in (real, imaginary)]
    if dtypes.COMPLEXES.intersection(found):
        raise TypeError(
            "The parts of a complex number must be real. See `ops.real` and `ops.imag`."
        )
    dtype = dtypes.promote([*found, "float32"])
    return local.engine.complex(to_tensor(real, dtype), to_tensor(imaginary, dtype))


@op
def real(x: TensorLike) -> Tensor:
    """Give the real part."""
    return local.engine.real(x) if is_complex(x) else x


@op
def imag(x: TensorLike) -> Tensor:
    """Give the imaginary part."""
    return local.engine.imag(x) if is_complex(x) else OPS["zeros_like"](x)


@op
@fusable
def conj(x: TensorLike) -> Tensor:
    """Turn the sign of the imaginary part."""
    return from_parts(real(x), -imag(x)) if is_complex(x) else x


@op
def isreal(x: TensorLike) -> Tensor:
    """Tell where the imaginary part is zero."""
    return ew.equal(imag(x), 0)


@float_op
@fusable
def angle(x: TensorLike) -> Tensor:
    """Give the angle to the positive real axis, from -pi to pi."""
    return local.engine.arctan2(imag(x), real(x))


@float_op
@fusable
def polar(abs_: TensorLike, angle: TensorLike) -> Tensor:
    """Make complex numbers from their absolute values and angles."""
    return from_parts(abs_ * ew.cos(angle), abs_ * ew.sin(angle))


@op
def view_as_complex(x: TensorLike) -> Tensor:
    """Read pairs on the last axis as real and imaginary parts."""
    if not len(x.shape) or x.shape[-1] != 2:
        raise ShapeError(f"The last axis must have size 2, but the shape is {tuple(x.shape)}.")
    return from_parts(x[..., 0], x[..., 1])


@float_op
def view_as_real(x: TensorLike) -> Tensor:
    """Put real and imaginary parts side by side on a new last axis."""
    return local.engine.stack([real(x), imag(x)], len(x.shape))
