"""Matrix products."""

from __future__ import annotations

from cornu.errors import ShapeError
from cornu.ops.arranging import expand_dims, squeeze
from cornu.ops.dispatch import promoted_op
from cornu.state import local
from cornu.types import Tensor, TensorLike


@promoted_op
def matmul(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Multiply matrices on the last two axes, broadcasting the others. Vectors work as in NumPy."""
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
    """Sum products over the axes that `subscripts` leaves out of the output, as in "ij,jk->ik"."""
    equation = subscripts.replace(" ", "")
    if "->" not in equation:
        once = sorted(c for c in equation if c.isalpha() and equation.count(c) == 1)
        equation += "->" + "..." * ("..." in equation) + "".join(once)
    if equation.count(",") + 1 != len(operands):
        raise ValueError(f"{subscripts!r} does not describe {len(operands)} operands.")
    return local.engine.einsum(equation, *operands)
