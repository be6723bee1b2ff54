"""Reductions by segment."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from cornu.common.types import Tensor


def _reduce(values: Tensor, ids: Tensor, count: int, how: str, in_order: bool) -> Tensor:
    return getattr(jax.ops, f"segment_{how}")(values, ids, count, indices_are_sorted=in_order)


def _product_jvp(count: int, in_order: bool, primals: Any, tangents: Any) -> Any:
    values, ids = primals
    is_zero = values == 0
    others = jnp.where(is_zero, 1, values)
    zeros = _reduce(is_zero.astype(jnp.int32), ids, count, "sum", in_order)
    rest = jnp.where(zeros[ids] == is_zero, _product(others, ids, count, in_order)[ids] / others, 0)
    tangent = _reduce(tangents[0] * rest, ids, count, "sum", in_order)
    return _product(values, ids, count, in_order), tangent


# JAX's own has no gradient where a segment holds several values.
_product = jax.custom_jvp(lambda x, ids, n, order: _reduce(x, ids, n, "prod", order), (2, 3))
_product.defjvp(_product_jvp)


def segment(values: Tensor, ids: Tensor, count: int, how: str, in_order: bool) -> Tensor:
    """Combine the rows of `values` that have the same id."""
    if how == "prod":
        return _product(values, ids, count, in_order)
    return _reduce(values, ids, count, how, in_order)
