"""Matrix products where there is a GPU, which has no kernels for those of integers."""

from __future__ import annotations

import torch

from cornu.common.types import Tensor


def can_multiply(x: Tensor, *others: Tensor) -> bool:
    """Tell whether the device of `x` has products for its dtype."""
    return bool(x.is_floating_point() or x.is_cpu or x.is_complex())


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices; integers on the host, since floats would round them."""
    return torch.matmul(a, b) if can_multiply(a) else torch.matmul(a.cpu(), b.cpu()).to(a.device)


def einsum(subscripts: str, *xs: Tensor) -> Tensor:
    """Sum products; integers on the host."""
    if not can_multiply(xs[0]):
        return torch.einsum(subscripts, *[x.cpu() for x in xs]).to(xs[0].device)
    return torch.einsum(subscripts, *xs)
