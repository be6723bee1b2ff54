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
    """Return the real part of each element. A real tensor is returned as it is.

    Example:
        >>> ops.real(np.array([1 + 2j, 3 - 4j])).tolist()
        [1.0, 3.0]
    """
    return local.engine.real(x) if is_complex(x) else x


@op
def imag(x: TensorLike) -> Tensor:
    """Return the imaginary part of each element, which is zero for a real tensor.

    Example:
        >>> ops.imag(np.array([1 + 2j, 3 - 4j])).tolist()
        [2.0, -4.0]
    """
    return local.engine.imag(x) if is_complex(x) else OPS["zeros_like"](x)


@op
@fusable
def conj(x: TensorLike) -> Tensor:
    """Return the complex conjugate of each element. `conjugate` is the same op.

    Example:
        >>> ops.conj(np.array([1 + 2j])).tolist()
        [(1-2j)]
    """
    return from_parts(real(x), -imag(x)) if is_complex(x) else x


@op
def isreal(x: TensorLike) -> Tensor:
    """Return True where the imaginary part is zero.

    Example:
        >>> ops.isreal(np.array([1 + 0j, 1 + 2j])).tolist()
        [True, False]
    """
    return ew.equal(imag(x), 0)


@float_op
@fusable
def angle(x: TensorLike) -> Tensor:
    """Return the phase of each complex number, in radians from -pi to pi.

    Example:
        >>> y = ops.angle(np.array([1, 1j, -1], "complex64"))
        >>> ops.convert_to_numpy(y).round(2)
        array([0.  , 1.57, 3.14], dtype=float32)
    """
    return local.engine.arctan2(imag(x), real(x))


@float_op
@fusable
def polar(abs_: TensorLike, angle: TensorLike) -> Tensor:
    """Build complex numbers from polar coordinates: `abs_ * (cos(angle) + 1j * sin(angle))`.

    Args:
        abs_: The magnitudes.
        angle: The phases, in radians. They broadcast against `abs_`.

    Example:
        >>> y = ops.polar([2.0], [np.pi / 4])
        >>> ops.convert_to_numpy(y).round(2)
        array([1.41+1.41j], dtype=complex64)
    """
    return from_parts(abs_ * ew.cos(angle), abs_ * ew.sin(angle))


@op
def view_as_complex(x: TensorLike) -> Tensor:
    """Convert a real tensor of shape `(..., 2)` to a complex one of shape `(...)`.

    The last axis holds the real part and then the imaginary part.

    Example:
        >>> ops.view_as_complex([[1.0, 2.0], [3.0, 4.0]]).tolist()
        [(1+2j), (3+4j)]
    """
    if not len(x.shape) or x.shape[-1] != 2:
        raise ShapeError(f"The last axis must have size 2, but the shape is {tuple(x.shape)}.")
    return from_parts(x[..., 0], x[..., 1])


@float_op
def view_as_real(x: TensorLike) -> Tensor:
    """Convert a complex tensor of shape `(...)` to a real one of shape `(..., 2)`.

    The new axis holds the real part and then the imaginary part.

    Example:
        >>> ops.view_as_real(np.array([1 + 2j, 3 + 4j])).tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    return local.engine.stack([real(x), imag(x)], len(x.shape))
