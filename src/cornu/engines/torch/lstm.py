"""The LSTM on torch: fused where it can be, and one opaque op in a trace."""

from __future__ import annotations

from typing import Any

import torch

from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.engines.masked_rnn import masked_lstm
from cornu.engines.torch import opaque
from cornu.engines.torch.rnn import has_kernel, run_layer


def has_lstm_kernel(x: Tensor, *args: Any) -> bool:
    """Tell whether `lstm` can take these arguments of the composite."""
    noise, *activations = args[6:]
    if local.gradient_depth > 1:  # neither form has a second derivative
        return False
    if opaque.is_possible():  # a user's function may read variables
        return all(f is None or f.__module__.startswith("cornu.") for f in activations)
    if torch.compiler.is_exporting() and not isinstance(x.shape[1], int):
        return False  # torch's would be tied to one length
    return all(option is None for option in (noise, *activations)) and has_kernel(x)


def lstm(*args: Any) -> Any:
    """Compute the composite `lstm`."""
    x, h, c, kernel, recurrent, bias, mask, *_ = args
    if opaque.is_possible():
        shapes = (*x.shape[:2], h.shape[1]), h.shape, h.shape
        return tuple(opaque.call("lstm", args, [(shape, x.dtype) for shape in shapes]))
    if mask is not None:
        return masked_lstm(lstm, *args)
    weights = [kernel.t(), recurrent.t(), *([] if bias is None else [bias, torch.zeros_like(bias)])]
    outputs, h, c = run_layer(torch.lstm, x, (h[None].contiguous(), c[None].contiguous()), weights)
    return outputs, h[0], c[0]
