"""`RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cornu import ops
from cornu.common.types import Tensor
from cornu.importing.recurrence import recur
from cornu.importing.rules import Namespace

rule = Namespace("onnx")
# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "elu": (ops.elu, (1.0,)),
    "hardsigmoid": (lambda x, a, b: ops.clip(x * a + b, 0, 1), (0.2, 0.5)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "scaledtanh": (lambda x, a, b: a * ops.tanh(b * x), (1.0, 1.0)),
    "thresholdedrelu": (lambda x, a: ops.where(x > a, x, 0), (1.0,)),
    **{
        name: (getattr(ops, name), ())
        for name in ("relu", "sigmoid", "softplus", "softsign", "tanh")
    },
}


def _activations(names: list[str], alphas: Any, betas: Any) -> list[Callable[[Tensor], Tensor]]:
    given, made = (iter(alphas or ()), iter(betas or ())), []
    for fn, defaults in (_ACTIVATIONS[name.lower()] for name in names):
        numbers = [next(source, default) for source, default in zip(given, defaults, strict=False)]
        made.append(functools.partial(lambda fn, numbers, x: fn(x, *numbers), fn, numbers))
    return list(made)


def _layer(
    cell: Callable[..., list[Tensor]],
    usual: list[str],
    inputs: tuple[Any, ...],
    states: list[Any],
    *,
    direction: str,
    layout: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Any = None,
    activation_alpha: Any = None,
    activation_beta: Any = None,
) -> tuple[Tensor, ...]:
    """Run `cell(side, functions, limit, R, its bias, projected x_t, *states)` in each direction."""
    x, kernel, recurrent, bias, lengths = inputs
    x, sides = ops.swapaxes(x, 0, 1) if layout else x, kernel.shape[0]
    zeros = ops.zeros((sides, ops.shape(x)[1], hidden_size or recurrent.shape[2]), ops.dtype(x))
    states = [zeros if s is None else ops.swapaxes(s, 0, 1) if layout else s for s in states]
    bias = ops.zeros((sides, 2 * kernel.shape[1]), ops.dtype(x)) if bias is None else bias
    functions = _activations(activations or usual * sides, activation_alpha, activation_beta)
    limit = (lambda z: z) if clip is None else lambda z: ops.clip(z, -clip, clip)
    results = []
    for side in range(sides):
        before, after = ops.split(bias[side], 2)
        own = functions[side * len(usual) : (side + 1) * len(usual)]
        step = functools.partial(cell, side, own, limit, ops.transpose(recurrent[side]), after)
        projected = ops.matmul(x, ops.transpose(kernel[side])) + before
        y, last = recur(
            step,
            projected,
            [s[side] for s in states],
            bool(side) or direction == "reverse",
            lengths,
        )
        results.append((y, *last))
    y, *last = (ops.stack(parts) for parts in zip(*results, strict=True))
    y = ops.transpose(y, (2, 1, 0, 3) if layout else (1, 0, 2, 3))
    return y, *(ops.swapaxes(s, 0, 1) if layout else s for s in last)


def _padded(inputs: tuple[Any, ...]) -> list[Any]:
    return [*inputs, *[None] * (8 - len(inputs))]


@rule("RNN")
def _rnn(*inputs: Tensor, **options: Any) -> tuple[Tensor, ...]:
    def cell(side: int, fs: Any, limit: Any, r: Tensor, b: Tensor, x: Tensor, h: Tensor) -> Any:
        return [fs[0](limit(x + ops.matmul(h, r) + b))]

    given = _padded(inputs)
    return _layer(cell, ["tanh"], tuple(given[:5]), given[5:6], **options)


@rule("GRU")
def _gru(*inputs: Tensor, linear_before_reset: int, **options: Any) -> tuple[Tensor, ...]:
    def cell(side: int, fs: Any, limit: Any, r: Tensor, b: Tensor, x: Tensor, h: Tensor) -> Any:
        xs, hs = ops.split(x, 3, 1), ops.split(ops.matmul(h, r) + b, 3, 1)
        update, reset = (fs[0](limit(xs[at] + hs[at])) for at in (0, 1))
        if linear_before_reset:
            past = reset * hs[2]
        else:
            past = ops.matmul(reset * h, ops.split(r, 3, 1)[2]) + ops.split(b, 3)[2]
        return [(1 - update) * fs[1](limit(xs[2] + past)) + update * h]

    given = _padded(inputs)
    return _layer(cell, ["sigmoid", "tanh"], tuple(given[:5]), given[5:6], **options)


@rule("LSTM")
def _lstm(*inputs: Tensor, input_forget: int, **options: Any) -> tuple[Tensor, ...]:
    given = _padded(inputs)

    def cell(
        side: int, fs: Any, limit: Any, r: Tensor, b: Tensor, x: Tensor, *state: Tensor
    ) -> Any:
        (h, c), peepholes = state, [0, 0, 0] if given[7] is None else ops.split(given[7][side], 3)
        i, o, f, candidate = ops.split(x + ops.matmul(h, r) + b, 4, 1)
        i = fs[0](limit(i + peepholes[0] * c))
        f = 1 - i if input_forget else fs[0](limit(f + peepholes[2] * c))
        c = f * c + i * fs[1](limit(candidate))
        return [fs[0](limit(o + peepholes[1] * c)) * fs[2](c), c]

    return _layer(cell, ["sigmoid", "tanh", "tanh"], tuple(given[:5]), given[5:7], **options)
