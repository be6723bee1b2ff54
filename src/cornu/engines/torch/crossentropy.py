"""The chunked cross-entropy on torch, which works in place on one buffer of logits."""

from __future__ import annotations

from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.torch import onednn, opaque

_COUNTS = ("best", "rank")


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
    for start in range(0, len(x), chunk):
        rows = slice(start, start + chunk)
        logits = onednn.linear(x[rows], kernel, bias)
        logits = (logits if cap is None else logits.div_(cap).tanh_().mul_(cap)).to(weights.dtype)
        slope = None if cap is None else 1 - (logits / cap).square_()
        column = labels[rows, None].long()
        grad = _score(
            logits, column, {name: found[name][rows] for name in wanted if name not in shapes}
        )
        if not shapes.keys().isdisjoint(wanted):
            grad.scatter_add_(1, column, grad.new_full(column.shape, -1))
            grad = grad if slope is None else grad.mul_(slope)
            _add_gradients(found, rows, grad, x[rows], kernel, weights[rows, None])
    return list(found.values())


def _score(logits: Tensor, labels: Tensor, results: dict[str, Tensor]) -> Tensor:
    """Fill in the results for each token, and turn the logits into probabilities."""
    own, largest = logits.gather(1, labels), logits.amax(1, keepdim=True)
    if "best" in results:
        results["best"].copy_(logits.argmax(1))
    if "rank" in results:
        results["rank"].copy_(((logits > own) | own.isnan()).sum(1))
    probabilities = torch.softmax(logits, 1, out=logits)
    if "losses" in results:  # the label's own probability may have underflowed
        results["losses"].copy_((largest - own)[:, 0] - probabilities.amax(1).log())
    return probabilities


def _add_gradients(
    found: dict[str, Tensor], rows: slice, grad: Tensor, x: Tensor, kernel: Tensor, weights: Tensor
) -> None:
    """The weights go on the small side of each product."""
    narrow = grad.to(x.dtype)
    if "x" in found:
        torch.mul(onednn.linear(narrow, kernel.t()), weights, out=found["x"][rows])
    if "kernel" in found:
        found["kernel"] += onednn.linear((x * weights).to(x.dtype).t(), narrow)
    if "bias" in found:
        found["bias"].addmv_(grad.t(), weights[:, 0])
