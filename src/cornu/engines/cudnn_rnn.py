"""The LSTM and the GRU on cuDNN, for an engine that only has to make the call.

cuDNN takes all weights in one buffer, whose layout it does not promise. So each kernel is held
against its composite once, on the device, before it is trusted.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common.registry import COMPOSITES, OPS
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.engines.base import Tensors
from cornu.engines.masked_rnn import masked_gru, masked_lstm

# Takes "lstm" or "gru", inputs with the batch first, the states and the buffer of weights. It gives
# all outputs and the last states.
Call = Callable[[str, Tensor, Tensors, Tensor], Tensors]


class CudnnRnn:
    """The kernels for the composites `lstm` and `gru`, with their conditions."""

    def __init__(self, call: Call) -> None:
        self._call, self._verdicts = call, dict[str, bool]()

    def suits_lstm(self, *args: Any) -> bool:
        """Tell whether `lstm` can take these arguments."""
        return all(option is None for option in args[7:]) and self._is_usable("lstm")

    def suits_gru(self, *args: Any) -> bool:
        """Tell whether `gru` can take these arguments."""
        dropout_mask, reset_after, gate, activation = args[6:]
        return reset_after and dropout_mask is gate is activation is None and self._is_usable("gru")

    def lstm(self, x: Tensor, h: Tensor, c: Tensor, *rest: Any) -> Any:
        """Compute the composite `lstm`."""
        kernel, recurrent, bias, mask, *_ = rest
        if mask is not None:
            return masked_lstm(self.lstm, x, h, c, *rest)
        zeros = OPS["zeros_like"](recurrent[0])
        parts = kernel, recurrent, zeros if bias is None else bias, zeros
        return tuple(self._call("lstm", x, [h, c], _buffer(parts)))

    def gru(self, x: Tensor, h: Tensor, *rest: Any) -> Any:
        """Compute the composite `gru`."""
        kernel, recurrent, bias, mask, *_ = rest
        if mask is not None:
            return masked_gru(self.gru, x, h, *rest)
        biases = [OPS["zeros_like"](recurrent[0])] * 2 if bias is None else [bias[0], bias[1]]
        parts = [_reset_gate_first(part) for part in (kernel, recurrent, *biases)]
        return tuple(self._call("gru", x, [h], _buffer(parts)))

    def _is_usable(self, kind: str) -> bool:
        if local.gradient_depth > 1 or local.exporting:  # it has no second derivative
            return False
        if kind not in self._verdicts:
            with local.engine.outside_trace(), scoped(variable_scope=None, gradient_depth=0):
                try:
                    self._verdicts[kind] = self._agrees(kind)
                except Exception:  # this build or this device has no such kernel
                    self._verdicts[kind] = False
        return self._verdicts[kind]

    def _agrees(self, kind: str) -> bool:
        engine, rng = local.engine, np.random.default_rng(0)
        shapes = {
            "lstm": [(2, 3, 5), (2, 4), (2, 4), (5, 16), (4, 16), (16,)],
            "gru": [(2, 3, 5), (2, 4), (5, 12), (4, 12), (2, 12)],
        }[kind]
        inputs = [engine.from_numpy(rng.uniform(-1, 1, s).astype("float32")) for s in shapes]
        options = (None, None, *[True] * (kind == "gru"), None, None)

        def measure(fn: Callable[..., Any], xs: Tensors) -> Tensors:
            results = fn(*xs, *options)
            return [sum(OPS["sum"](y * y) for y in results), *results]

        found, wanted = (
            [
                y
                for ys in engine.value_and_grad(functools.partial(measure, fn), inputs, False)
                for y in ys
            ]
            for fn in (getattr(self, kind), COMPOSITES[kind])
        )
        pairs = zip(map(engine.to_numpy, found), map(engine.to_numpy, wanted), strict=True)
        return all(np.allclose(a, b, 0.02, 0.02) for a, b in pairs)  # TF32 has three digits


def _reset_gate_first(weight: Tensor) -> Tensor:
    update, reset, candidate = OPS["split"](weight, 3, -1)
    return OPS["concatenate"]([reset, update, candidate], -1)


def _buffer(parts: Any) -> Tensor:
    """Join the two matrices, each with a row for each unit of each gate, and the two biases."""
    return OPS["concatenate"]([OPS["ravel"](OPS["transpose"](part)) for part in parts])
