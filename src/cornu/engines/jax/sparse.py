"""JAX's `BCOO` arrays as a `SparseFormat`."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from cornu.common.types import Sizes, Tensor


def entries(x: Any) -> tuple[Tensor, Tensor]:
    """Give the positions and the values."""
    x = x.to_bcoo() if hasattr(x, "to_bcoo") else x
    if x.n_batch or x.n_dense:
        x = x.update_layout(n_batch=0, n_dense=0)
    if not (x.unique_indices and x.indices_sorted):
        x = x.sum_duplicates(nse=x.nse, remove_zeros=False)
    # A trace cannot count the entries, so spare ones lie outside the shape.
    is_real = jnp.all(x.indices < jnp.array(x.shape, jnp.int32), 1)
    positions = jnp.where(is_real[:, None], x.indices, 0).astype(jnp.int32)
    return positions, jnp.where(is_real, x.data, jnp.zeros((), x.dtype))


def build(positions: Tensor, values: Tensor, sizes: Sizes) -> Any:
    """Make a sparse array."""
    from jax.experimental.sparse import BCOO  # slow to import

    return BCOO((values, positions), shape=tuple(sizes))


def dense(x: Any) -> Tensor:
    """Give a plain array."""
    return x.todense()
