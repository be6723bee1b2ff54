"""Matrix products where there is a GPU, which has no kernels for those of integers."""

from __future__ import annotations

import torch

from cornu.common.types import Tensor


def _has_no_kernel(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_cpu or x.is_complex())


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices; integers on the host, since floats would round them."""
    return torch.matmul(a.cpu(), b.cpu()).to(a.device) if _has_no_kernel(a) else torch.matmul(a, b)


def einsum(subscripts: str, *xs: Tensor) -> Tensor:
    """Sum products; integers on the host."""
    if _has_no_kernel(xs[0]):
        return torch.einsum(subscripts, *[x.cpu() for x in xs]).to(xs[0].device)
    return torch.einsum(subscripts, *xs)
