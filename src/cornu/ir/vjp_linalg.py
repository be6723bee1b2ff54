"""VJP rules for linear algebra on real matrices. `vjp_elementwise` describes a rule."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.errors import BackendError
from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.ir.vjp_elementwise import Rule, is_zero, unless
from cornu.ir.vjp_structural import matrix_transpose


def _mask(e: Any, x: Tensor, pattern: Any) -> Tensor:
    return e.cast(e.from_numpy(np.asarray(pattern)), e.dtype(x))


def _eye(e: Any, x: Tensor) -> Tensor:
    return e.broadcast_to(_mask(e, x, np.eye(x.shape[-1])), x.shape)


def _lower(e: Any, x: Tensor, diagonal: float = 1) -> Tensor:
    """Keep what is below the diagonal, and that fraction of the diagonal itself."""
    rows, columns = x.shape[-2:]
    return x * _mask(e, x, np.tri(rows, columns, -1) + diagonal * np.eye(rows, columns))


def _upper(e: Any, x: Tensor) -> Tensor:
    return x - _lower(e, x, 0)


def _right_solve(e: Any, x: Tensor, triangle: Tensor, lower: bool) -> Tensor:
    """Give `x @ inv(triangle).T`."""
    return matrix_transpose(e, e.solve_triangular(triangle, matrix_transpose(e, x), lower))


def _symmetric(e: Any, x: Tensor) -> Tensor:
    return (x + matrix_transpose(e, x)) * 0.5


def _reciprocal(e: Any, x: Tensor) -> Tensor:
    return unless(e, is_zero(e, x), 1 / unless(e, is_zero(e, x), x, 1))


def _inverse_gaps(e: Any, values: Tensor) -> Tensor:
    """Give `1 / (values[j] - values[i])`, and zero where they are equal."""
    return _reciprocal(e, values[..., None, :] - values[..., None])


def _real(name: str, rule: Rule) -> Rule:
    def checked(e: Any, g: Any, y: Any, x: Tensor, *rest: Any) -> Tensor:
        if e.dtype(x) in dtypes.COMPLEXES:
            raise BackendError(
                f"The {e.name} backend has no gradient for `{name}` of complex matrices. Use "
                "another backend, or `ops.stop_gradient`."
            )
        return rule(e, g, y, x, *rest)

    return checked


def _cholesky(e: Any, g: Tensor, low: Tensor, x: Tensor) -> Tensor:
    up = matrix_transpose(e, low)
    return _symmetric(
        e, _right_solve(e, e.solve_triangular(up, _lower(e, up @ g, 0.5), False), up, False)
    )


def _det(e: Any, g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    if not np.any(e.stop_gradient(y) == 0) or e.dtype(x) in dtypes.COMPLEXES:
        return (g * y)[..., None, None] * e.solve(matrix_transpose(e, x), _eye(e, x))
    u, s, vh = e.svd(x, False)  # the adjugate exists for singular matrices too
    others = e.prod(
        unless(e, np.eye(s.shape[-1], dtype=bool), s[..., None, :], 1), (s.ndim,), False
    )
    return (g * e.det(u) * e.det(vh))[..., None, None] * ((u * others[..., None, :]) @ vh)


def _eigh(e: Any, gs: Tensors, ys: Tensors, x: Tensor) -> Tensor:
    values, v = ys
    inner = (
        _inverse_gaps(e, values) * (matrix_transpose(e, v) @ gs[1]) + _eye(e, x) * gs[0][..., None]
    )
    return _symmetric(e, v @ inner @ matrix_transpose(e, v))


def _eig(e: Any, gs: Tensors, ys: Tensors, x: Tensor) -> Tensor:
    if np.any(e.stop_gradient(gs[1])):
        raise BackendError("`eig` has a gradient only for its values here. Use `eigh`, or torch.")
    return e.solve(matrix_transpose(e, ys[1]), gs[0][..., None] * matrix_transpose(e, ys[1]))


def _singular_values(e: Any, g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    u, _, vh = e.svd(x, False)
    return (u * g[..., None, :]) @ vh


def _thin(e: Any, name: str, g: Tensor, y: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Drop the columns that only complete a basis: any others would do as well."""
    if np.any(e.stop_gradient(g[..., count:])):
        raise BackendError(
            f"The extra vectors of a complete `{name}` have no gradient. Leave them out."
        )
    return g[..., :count], y[..., :count]


def _svd(e: Any, gs: Tensors, ys: Tensors, x: Tensor, full: bool) -> Tensor:
    s = ys[1]
    gu, u = _thin(e, "svd", gs[0], ys[0], s.shape[-1])
    gv, v = _thin(e, "svd", matrix_transpose(e, gs[2]), matrix_transpose(e, ys[2]), s.shape[-1])
    left, right, gaps = (
        matrix_transpose(e, u) @ gu,
        matrix_transpose(e, v) @ gv,
        _inverse_gaps(e, s * s),
    )
    inner = gaps * (
        (left - matrix_transpose(e, left)) * s[..., None, :]
        + s[..., None] * (right - matrix_transpose(e, right))
    )
    inner = inner + _eye(e, inner) * gs[1][..., None]
    scale = _reciprocal(e, s)[..., None, :]
    outside = (u * scale) @ matrix_transpose(e, gv - v @ right)
    return (u @ inner + (gu - u @ left) * scale) @ matrix_transpose(e, v) + outside


def _qr(e: Any, gs: Tensors, ys: Tensors, x: Tensor, complete: bool) -> Tensor:
    count = min(x.shape[-2:])
    gq, q = _thin(e, "qr", gs[0], ys[0], count)
    gr, r = gs[1][..., :count, :], ys[1][..., :count, :count]
    # The columns of a wide matrix beyond the square are only multiplied by `q`.
    gq, rest = gq + x[..., count:] @ matrix_transpose(e, gr[..., count:]), q @ gr[..., count:]
    m = r @ matrix_transpose(e, gr[..., :count]) - matrix_transpose(e, gq) @ q
    square = _right_solve(
        e, gq + q @ (_lower(e, m) + matrix_transpose(e, _lower(e, m, 0))), r, False
    )
    return e.concatenate([square, rest], x.ndim - 1)


def _lu(e: Any, gs: Tensors, ys: Tensors, x: Tensor) -> Tensor:
    (both, pivots), g = ys, gs[0]
    low, up = matrix_transpose(e, _lower(e, both, 0) + _eye(e, both)), _upper(e, both)
    inner = _lower(e, low @ _lower(e, g, 0), 0) + _upper(e, _upper(e, g) @ matrix_transpose(e, up))
    order = np.broadcast_to(np.arange(x.shape[-1]), pivots.shape).copy()
    for *batch, row in np.ndindex(pivots.shape):
        pair = [row, pivots[*batch, row]]
        order[*batch, pair] = order[*batch, pair[::-1]]
    back = np.broadcast_to(np.argsort(order)[..., None], x.shape)
    return e.take_along_axis(
        _right_solve(e, e.solve_triangular(low, inner, False), up, False), back, x.ndim - 2
    )


def _by_triangle(e: Any, g: Tensor, y: Tensor, a: Tensor, b: Tensor, lower: bool) -> Tensor:
    whole = -e.solve_triangular(matrix_transpose(e, a), g, not lower) @ matrix_transpose(e, y)
    return _lower(e, whole) if lower else _upper(e, whole)


_REAL: dict[str, Rule] = {
    "cholesky": _cholesky,
    "eig": _eig,
    "eigh": _eigh,
    "lu": _lu,
    "qr": _qr,
    "singular_values": _singular_values,
    "slogdet": lambda e, gs, ys, x: (
        gs[1][..., None, None] * e.solve(matrix_transpose(e, x), _eye(e, x))
    ),
    "svd": _svd,
}
RULES: dict[str, tuple[Rule | None, ...]] = {n: (_real(n, rule),) for n, rule in _REAL.items()} | {
    "det": (_det,),
    "solve": (
        lambda e, g, y, a, b: -e.solve(matrix_transpose(e, a), g) @ matrix_transpose(e, y),
        lambda e, g, y, a, b: e.solve(matrix_transpose(e, a), g),
    ),
    "solve_triangular": (
        _by_triangle,
        lambda e, g, y, a, b, lower: e.solve_triangular(matrix_transpose(e, a), g, not lower),
    ),
}
