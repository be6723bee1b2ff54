"""The chunked cross-entropy on torch, which works in place on one buffer of logits."""

from __future__ import annotations

from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.torch import onednn, opaque

_COUNTS = ("best", "rank")
_SPARE_COLUMNS = 16  # rows a power of two apart would compete for one part of the cache


def has_no_gradient(*args: Any) -> bool:
    """Hold unless the results are to be differentiated, as they are for a second derivative."""
    tensors = (x for x in args if isinstance(x, torch.Tensor))
    return not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def crossentropy_in_chunks(*args: Any) -> list[Tensor]:
    """Compute the composite of that name."""
    x, kernel, bias, labels, weights, cap, wanted, chunk = args
    shapes = {"x": x.shape, "kernel": kernel.shape, "bias": kernel.shape[1:]}
    specs = {
        name: (shapes.get(name, labels.shape), torch.int32 if name in _COUNTS else weights.dtype)
        for name in wanted
    }
    if opaque.is_possible():
        return opaque.call("crossentropy_in_chunks", args, list(specs.values()))
    found = {name: x.new_zeros(shape, dtype=dtype) for name, (shape, dtype) in specs.items()}
    buffer, classes = None, kernel.shape[1]
    if x.dtype is weights.dtype and not onednn.suits(x[:chunk], kernel):  # else no `out=`
        buffer = x.new_empty(min(chunk, len(x)), classes + _SPARE_COLUMNS)
    for start in range(0, len(x), chunk):
        rows = slice(start, start + chunk)
        whole = _logits(x[rows], kernel, bias, buffer)
        if cap is not None:
            whole.div_(cap).tanh_().mul_(cap)
        whole = whole.to(weights.dtype)
        whole[:, classes:] = -torch.inf
        grad, column = whole[:, :classes], labels[rows, None].long()
        slope = None if cap is None else 1 - (grad / cap).square_()
        _score(
            whole,
            classes,
            column,
            {name: found[name][rows] for name in wanted if name not in shapes},
        )
        if not shapes.keys().isdisjoint(wanted):
            grad.scatter_add_(1, column, grad.new_full(column.shape, -1))
            grad = grad if slope is None else grad.mul_(slope)
            _add_gradients(found, rows, grad, x[rows], kernel, weights[rows, None])
    return list(found.values())


def _logits(x: Tensor, kernel: Tensor, bias: Tensor | None, buffer: Tensor | None) -> Tensor:
    """Compute them, in the first columns of `buffer` if there is one: new memory is slow."""
    if buffer is None:
        return onednn.linear(x, kernel, bias)
    out = buffer[: len(x), : kernel.shape[1]]
    if bias is None:
        torch.mm(x, kernel, out=out)
    else:
        torch.addmm(bias, x, kernel, out=out)
    return buffer[: len(x)]


def _score(logits: Tensor, classes: int, labels: Tensor, results: dict[str, Tensor]) -> None:
    """Fill in the results for each token, and turn the logits into probabilities."""
    own, largest = logits[:, :classes].gather(1, labels), logits.amax(1, keepdim=True)
    if "best" in results:
        results["best"].copy_(logits.argmax(1))
    if "rank" in results:
        results["rank"].copy_(((logits > own) | own.isnan()).sum(1).clamp_(max=classes))
    probabilities = torch.softmax(logits, 1, out=logits)
    if "losses" in results:  # the label's own probability may have underflowed
        results["losses"].copy_((largest - own)[:, 0] - probabilities.amax(1).log())


def _add_gradients(
    found: dict[str, Tensor], rows: slice, grad: Tensor, x: Tensor, kernel: Tensor, weights: Tensor
) -> None:
    """The weights go on the small side of each product."""
    narrow = grad.to(x.dtype)
    if "x" in found:
        torch.mul(onednn.linear(narrow, kernel.t()), weights, out=found["x"][rows])
    if "kernel" in found:
        columns = (x * weights).to(x.dtype).t()
        if narrow is grad and not onednn.suits(columns, grad):
            found["kernel"].addmm_(columns, grad)
        else:
            found["kernel"] += onednn.linear(columns, narrow)
    if "bias" in found:
        found["bias"].addmv_(grad.t(), weights[:, 0])
