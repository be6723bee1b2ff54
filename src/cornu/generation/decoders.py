"""Two ways to get the next token's logits: from a cache, or from the whole text each time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cornu import layers, ops
from cornu.common.errors import ShapeError
from cornu.common.state import local, scoped
from cornu.common.types import Shape, Tensor
from cornu.core.conversion import to_numpy, to_tensor
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Array
from cornu.layers.core.deferred import Deferral, DeferredLogits
from cornu.transforms.compilation import Compiled
from cornu.transforms.recorded import Recorded, may_compile

Texts = Sequence[Sequence[int]]
# How many tokens of a prompt go in at a time. A compiled program pads shorter ones to that.
_COMPILED_CHUNK, _EAGER_CHUNK = 64, 256


def fixed_length(model: Any) -> int | None:
    """Give the length that the model's `Input` asks for, if any."""
    # A Sequential without an `Input` has the graph of its last call.
    graph = getattr(model, "_graph", None) if getattr(model, "_is_declared", True) else None
    shape: Shape = graph.inputs[0].shape if graph else ()
    return shape[1] if len(shape) == 2 else None


def _checked(model: Any, logits: Any, tokens: Tensor, may_be_last: bool = False) -> Any:
    shape = tuple(getattr(logits, "shape", ()))
    if shape[:-1] != tuple(tokens.shape) and not (may_be_last and len(shape) == 2):
        found = f"the shape {shape}" if shape else f"a {type(logits).__name__}"
        raise ShapeError(
            f"To generate, '{model.name}' must map token ids of shape (batch, length) to one "
            f"tensor of logits of shape (batch, length, words), but for {tuple(tokens.shape)} it "
            f"gave {found}."
        )
    return logits


def _on_host(logits: Tensor) -> Array:
    return np.array(to_numpy(logits), "float32")


class FullDecoder:
    """Runs the model on all of each text, which is right for any model."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, texts: Texts) -> Array:
        """Give the logits for the token after each text."""
        return np.stack([self._after(text) for text in texts])

    def _after(self, text: Sequence[int]) -> Array:
        padding = (fixed_length(self._model) or len(text)) - len(text)
        tokens = to_tensor(np.pad(np.array([text], "int32"), ((0, 0), (0, padding))))
        with local.engine.no_gradients(), VariableScope():  # which drops what the model writes
            logits = _checked(self._model, self._model(tokens, training=False), tokens, not padding)
        return _on_host(logits[0] if len(logits.shape) == 2 else logits[0, len(text) - 1])


class CachedDecoder:
    """Runs the model only on the tokens that it has not seen yet."""

    def __init__(self, model: Any, batch: int, capacity: int) -> None:
        self.model, self.batch, self.cache = model, batch, layers.GenerationCache(capacity)
        self.heads: list[Any] = []  # the layers whose product can wait for the last position
        self._seen = np.zeros(batch, "int32")
        self._jit_compile = getattr(model, "jit_compile", "auto")
        # One for chunks of prompts and one for single tokens, so that neither gets a free axis.
        self.chunk_program, self.token_program = (
            Compiled(self.last_logits, self._jit_compile, donate=True, expected=self._variables)
            for _ in range(2)
        )
        self.recording = Recorded(
            self.last_logits, self._unrecorded, self._jit_compile, self._variables, donate=True
        )

    def _variables(self) -> list[Any]:
        return [*self.model.variables, *self.cache._variables]

    def reset(self) -> None:
        """Forget the texts."""
        self._seen[:] = 0
        self.cache._reset()

    def forward(self, tokens: Tensor, starts: Tensor, counts: Tensor) -> Any:
        """Give the logits at all new positions. They may be deferred."""
        deferral = Deferral(self.heads, always=True) if self.heads else None
        with self.cache._feeding(starts, counts, tokens.shape[1]), scoped(deferral=deferral):
            return _checked(self.model, self.model(tokens, training=False), tokens)

    def last_logits(self, tokens: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
        """Give the logits after each row's last new token."""

        def last(x: Tensor) -> Tensor:
            if tokens.shape[1] == 1:
                return x[:, 0]
            at = ops.maximum(counts - 1, 0)[:, None, None]
            return ops.take_along_axis(x, at, 1)[:, 0]

        y = self.forward(tokens, starts, counts)
        if type(y) is not DeferredLogits:
            return last(y)
        logits = y.projection._replace(x=last(y.projection.x)).logits()
        return ops.softmax(logits) if y.is_softmax else logits

    def __call__(self, texts: Texts) -> Array:
        """Give the logits for the token after each text that has grown since the last call."""
        logits, engine = None, local.engine
        while any(new := [text[seen:] for text, seen in zip(texts, self._seen, strict=True)]):
            run, length = self._eagerly, min(longest := max(map(len, new)), _EAGER_CHUNK)
            if may_compile(self.model):
                if longest == 1:
                    run = self.recording
                # An engine that does well without its compiler gains too little from it here.
                elif engine.compiles_steps("auto") and engine.compiles_steps(self._jit_compile):
                    run, length = self.chunk_program, _COMPILED_CHUNK
            tokens = np.zeros((self.batch, length), "int32")
            counts = np.array([min(len(part), length) for part in new], "int32")
            for row, part, count in zip(tokens, new, counts, strict=True):
                row[:count] = part[:count]
            found = _on_host(run(*map(to_tensor, (tokens, self._seen.copy(), counts))))
            logits = found if logits is None else np.where(counts[:, None], found, logits)
            self._seen += counts
        assert logits is not None
        return logits

    def _unrecorded(self, *args: Tensor) -> Tensor:
        compiles = local.engine.compiles_steps(self._jit_compile)
        return (self.token_program if compiles else self._eagerly)(*args)

    def _eagerly(self, *args: Tensor) -> Tensor:
        with local.engine.no_gradients():
            return self.last_logits(*args)
