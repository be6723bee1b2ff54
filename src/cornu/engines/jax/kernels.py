"""JAX's kernels for composites, and a faster max pooling."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cornu.common.registry import KernelTable
from cornu.common.types import Tensor
from cornu.engines.base import Axes
from cornu.engines.jax.attention import attention, suits_cudnn
from cornu.engines.jax.lstm import lstm

KERNELS = KernelTable()
KERNELS.add("attention", attention, when=suits_cudnn)
KERNELS.add("log_softmax", jax.jit(jax.nn.log_softmax, static_argnums=1))
KERNELS.add("lstm", lstm)
KERNELS.add("relu", jax.jit(jax.nn.relu))
KERNELS.add("softmax", jax.jit(jax.nn.softmax, static_argnums=1))
KERNELS.add("sort_last", jnp.sort)


def _on_cpu(*args: Any) -> bool:
    return bool(jax.default_backend() == "cpu")


@KERNELS.register("write_positions")
@jax.jit  # type: ignore[untyped-decorator]
def _write_positions(table: Tensor, x: Tensor, at: Tensor) -> Tensor:
    return table.at[jnp.arange(len(at))[:, None], :, at].set(x, mode="promise_in_bounds")


@KERNELS.register("linear")
@jax.jit  # type: ignore[untyped-decorator]
def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    # XLA's CPU kernels are faster on plain matrices.
    y = (x.reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], kernel.shape[1])
    return y if bias is None else y + bias


@jax.custom_jvp  # type: ignore[untyped-decorator]
def _integer_linear(x: Tensor, codes: Tensor) -> Tensor:
    return lax.dot(x.astype(jnp.int8), codes, preferred_element_type=jnp.int32).astype(x.dtype)


_integer_linear.defjvps(lambda dx, y, x, codes: dx @ codes.astype(dx.dtype), None)
KERNELS.add("integer_linear", jax.jit(_integer_linear))


def _tiles(x: Tensor, window: Axes) -> Tensor:
    """Split each spatial axis into windows and positions within them."""
    counts = [size // width for size, width in zip(x.shape[1:-1], window, strict=True)]
    x = x[(slice(None), *(slice(n * width) for n, width in zip(counts, window, strict=True)))]
    return x.reshape(
        len(x), *(n for pair in zip(counts, window, strict=True) for n in pair), x.shape[-1]
    )


def _offsets(tiles: Tensor, window: Axes) -> list[Tensor]:
    keys = ([part for i in offset for part in (slice(None), i)] for offset in np.ndindex(*window))
    return [tiles[(slice(None), *key)] for key in keys]


def _tiled_max(x: Tensor, window: Axes) -> Tensor:
    return functools.reduce(jnp.maximum, _offsets(_tiles(x, window), window))


def _tiled_max_jvp(window: Axes, primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
    candidates = _offsets(_tiles(primals[0], window), window)
    largest = functools.reduce(jnp.maximum, candidates)
    winner = jnp.zeros(largest.shape, jnp.uint8)
    for at in reversed(range(len(candidates))):  # the first of equals wins
        winner = jnp.where(candidates[at] == largest, np.uint8(at), winner)
    within = tuple(range(2, 2 * len(window) + 1, 2))
    places = np.arange(len(candidates), dtype=np.uint8).reshape([n for w in window for n in (w, 1)])
    chosen = jnp.expand_dims(winner, within) == places
    return largest, jnp.where(chosen, _tiles(tangents[0], window), 0).sum(within)


# Max pooling over small windows that do not overlap. XLA's own gradient is slow on the CPU.
tiled_max = jax.custom_jvp(_tiled_max, nondiff_argnums=(1,))
tiled_max.defjvp(_tiled_max_jvp)


@KERNELS.register("conv_transpose_valid")
def _conv_transpose_valid(x: Tensor, kernel: Tensor, strides: Axes, dilation: Axes) -> Tensor:
    space = "DHW"[-len(strides) :]
    margins = [((k - 1) * d,) * 2 for k, d in zip(kernel.shape, dilation, strict=False)]
    flipped = jnp.flip(kernel, tuple(range(len(strides))))
    layouts = (f"N{space}C", f"{space}OI", f"N{space}C")
    return lax.conv_general_dilated(
        x, flipped, (1,) * len(strides), margins, strides, dilation, layouts
    )


@KERNELS.register("top_k_indices")
@functools.partial(jax.jit, static_argnums=(1, 2))
def _top_k_indices(x: Tensor, k: int, is_stable: bool) -> Tensor:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return lax.top_k(x, k)[1]
    # It goes by bits: the sign of a NaN or a zero would count.
    return lax.top_k(jnp.where(x != x, jnp.nan, jnp.where(x == 0, 0, x)), k)[1]


@KERNELS.register("scatter_rows", when=_on_cpu)  # elsewhere, any of several writes may win
def _scatter_rows(x: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    return x.at[ids].set(rows, mode="drop")


@KERNELS.register("dynamic_update_slice")
def _dynamic_update_slice(x: Tensor, starts: Any, updates: Tensor) -> Tensor:
    return lax.dynamic_update_slice(x, updates, starts)
