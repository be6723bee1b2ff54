"""The factorisations and transforms that TensorFlow spells differently from NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.engines.tensorflow.workarounds import may_differentiate


def eig(x: Tensor) -> Sequence[Tensor]:
    """Give complex eigenvalues and eigenvectors."""
    return [tf.cast(part, dtypes.as_complex(x.dtype.name)) for part in tf.linalg.eig(x)]


def lu(x: Tensor) -> Sequence[Tensor]:
    """Give both factors in one matrix, and the row that each step swaps in."""
    factors, order = tf.linalg.lu(tf.stop_gradient(x))
    if may_differentiate():  # the kernel has no gradient: add a zero that has the right one
        upper = tf.linalg.band_part(factors, 0, -1)
        lower = tf.linalg.set_diag(factors - upper, tf.ones_like(order, x.dtype))
        change = tf.gather(x - tf.stop_gradient(x), order, batch_dims=len(x.shape) - 2)
        change = tf.linalg.triangular_solve(lower, change) @ tf.linalg.inv(upper)
        above = tf.linalg.band_part(change, 0, -1)
        factors += lower @ (change - above) + above @ upper
    # A row that an earlier step swapped away is found by following the swaps.
    places = tf.range(tf.shape(x)[-1])

    def step(at: Tensor, pivots: Tensor) -> Any:
        swapped = tf.gather(pivots, [at], axis=-1)
        return at + 1, tf.where((places > at) & (pivots == at), swapped, pivots)

    _, pivots = tf.while_loop(lambda at, _: at < tf.size(places), step, (0, order))
    return factors, pivots


def qr(x: Tensor, complete: bool) -> Sequence[Tensor]:
    """Give an orthogonal and a triangular factor."""
    return tuple(tf.linalg.qr(x, complete))


def singular_values(x: Tensor) -> Tensor:
    """Give them, largest first."""
    return tf.linalg.svd(x, compute_uv=False)


def svd(x: Tensor, full: bool) -> Sequence[Tensor]:
    """Give `u`, `s` and `vh`."""
    values, left, right = tf.linalg.svd(x, full)
    return left, values, tf.linalg.adjoint(right)


def solve_triangular(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    """Solve, reading only one triangle of `a`."""
    return tf.linalg.triangular_solve(a, b, lower)


def irfft(x: Tensor, length: Any) -> Tensor:
    """Give `length` real values."""
    return tf.signal.irfft(x, [length])
