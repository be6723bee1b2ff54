"""The LSTM on JAX: cuDNN's on a GPU, and on a CPU a loop with as little in it as possible."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from cornu.common.settings import settings
from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.cudnn_rnn import CudnnRnn
from cornu.engines.jax import _compat


def _call_cudnn(kind: str, x: Tensor, states: Tensors, weights: Tensor) -> Tensors:
    (batch, steps, features), units = x.shape, states[0].shape[1]
    starts, lengths = (state[None] for state in states), jnp.full(batch, steps, jnp.int32)
    outputs, h, c = _compat.cudnn_lstm(x, *starts, weights, lengths, features, units)
    return [outputs, h[0], c[0]]


_CUDNN = CudnnRnn(_call_cudnn)  # JAX has no GRU of cuDNN's


def lstm(x: Tensor, *rest: Any) -> Any:
    """Compute the composite `lstm`, or give `NotImplemented`."""
    if jax.default_backend() == "cpu":
        return _on_cpu(x, *rest[:-2]) if rest[-2] is rest[-1] is None else NotImplemented
    # Its kernel can be neither batched nor split over devices.
    is_plain = x.dtype == jnp.float32 and not (_compat.is_batching() or settings.distribution)
    return _CUDNN.lstm(x, *rest) if is_plain and _CUDNN.suits_lstm(x, *rest) else NotImplemented


@jax.jit  # type: ignore[untyped-decorator]
def _on_cpu(x: Tensor, h: Tensor, c: Tensor, *rest: Any) -> Any:
    kernel, recurrent, bias, mask, noise = rest
    x = x.swapaxes(0, 1)
    if bias is not None:  # as one more row, its gradient needs no sum of its own
        x = jnp.concatenate([x, jnp.ones((*x.shape[:2], 1), x.dtype)], 2)
        kernel = jnp.concatenate([kernel, bias[None]])
    outputs, h, c = _steps(x, kernel, recurrent, h, c, noise, None if mask is None else mask.T)
    return outputs.swapaxes(0, 1), h, c


def _project(x: Tensor, kernel: Tensor) -> Tensor:
    return (x.reshape(-1, x.shape[2]) @ kernel).reshape(*x.shape[:2], kernel.shape[1])


def _gates(scores: Tensor) -> Tensors:
    parts = jnp.split(scores, 4, 1)
    return [jnp.tanh(x) if at == 2 else lax.logistic(x) for at, x in enumerate(parts)]


@jax.custom_jvp  # type: ignore[untyped-decorator]
def _cell(scores: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, candidate, output_gate = _gates(scores)
    c = forget_gate * c + input_gate * candidate
    return output_gate * jnp.tanh(c), c


@_cell.defjvp  # type: ignore[untyped-decorator]
def _cell_jvp(primals: Any, tangents: Any) -> Any:
    """Multiply the factors out first, so that the loop has fewer to keep for the backward pass."""
    (scores, c), (dscores, dc) = primals, tangents
    (i, f, g, o), (di, df, dg, do) = _gates(scores), jnp.split(dscores, 4, 1)
    dc = f * dc + di * (g * i * (1 - i)) + df * (c * f * (1 - f)) + dg * (i * (1 - g * g))
    squashed = jnp.tanh(c := f * c + i * g)
    dh = do * (squashed * o * (1 - o)) + dc * (o * (1 - squashed * squashed))
    return (o * squashed, c), (dh, dc)


def _loop(recurrent: Tensor, mask: Any, scores: Tensor, h: Tensor, c: Tensor, noise: Any) -> Any:
    def step(old: Any, inputs: Any) -> Any:
        (h, c), (scores, counts) = old, inputs
        new = _cell(scores + (h if noise is None else h * noise) @ recurrent, c)
        if counts is not None:
            new = jax.tree.map(functools.partial(jnp.where, counts[:, None]), new, old)
        return new, new[0]

    (h, c), outputs = lax.scan(step, (h, c), (scores, mask))
    return outputs, h, c


@jax.custom_jvp  # type: ignore[untyped-decorator]
def _steps(
    x: Tensor, kernel: Tensor, recurrent: Tensor, h: Tensor, c: Tensor, noise: Any, mask: Any
) -> Any:
    return _loop(recurrent, mask, _project(x, kernel), h, c, noise)


@_steps.defjvp  # type: ignore[untyped-decorator]
def _steps_jvp(primals: Any, tangents: Any) -> Any:
    """Keep the weights' derivatives out of the loop: one large product beats many small ones."""
    (x, kernel, recurrent, h, c, noise, mask), (dx, dkernel, drecurrent, *others, _) = (
        primals,
        tangents,
    )
    loop = functools.partial(_loop, recurrent, mask)
    results, linear = jax.linearize(loop, _project(x, kernel), h, c, noise)
    before = jnp.concatenate([h[None], results[0][:-1]])
    inputs = jnp.concatenate([x, before if noise is None else before * noise], 2)
    dscores = _project(dx, kernel) + _project(inputs, jnp.concatenate([dkernel, drecurrent]))
    return results, linear(dscores, *others)
