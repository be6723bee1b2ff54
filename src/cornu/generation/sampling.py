"""Picks a token from logits. This runs on the host, so a seed means the same on every engine."""

from __future__ import annotations

import dataclasses

import numpy as np

from cornu.common import errors
from cornu.engines.base import Array


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The options of `generate` that choose among tokens. A temperature of 0 is greedy."""

    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        errors.positive("temperature", self.temperature, or_zero=True)
        if self.top_k is not None:
            errors.whole_number("top_k", self.top_k)
        if self.top_p is not None:
            errors.fraction("top_p", errors.positive("top_p", self.top_p))

    def __call__(self, scores: Array, rng: np.random.Generator) -> int:
        """Pick from one row of logits, or of probabilities."""
        best = int(scores.argmax())  # a NaN, if there is one
        if not np.isfinite(scores[best]):
            raise FloatingPointError(
                f"The model's largest logit is {scores[best]}, so no token can be chosen. "
                "`cornu.config.enable_nan_check()` finds the layer where that begins."
            )
        if not self.temperature:
            return best
        logits, tokens = _as_logits(scores.astype("float64")), np.arange(len(scores))
        if self.top_k is not None and self.top_k < len(tokens):
            tokens = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
        weights = np.exp((logits[tokens] - logits[best]) / self.temperature)
        if self.top_p is not None:
            falling = np.sort(weights)[::-1]
            totals = falling.cumsum()
            weights[weights < falling[totals.searchsorted(self.top_p * totals[-1])]] = 0
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted(rng.random() * totals[-1], "right")])


def _as_logits(scores: Array) -> Array:
    """Undo the softmax of a model that ends in one."""
    if scores.min() < 0 or abs(scores.sum() - 1) > 0.01:
        return scores
    return np.log(scores, where=scores > 0, out=np.full_like(scores, -np.inf))
