"""The reported loss, which does not depend on how the data was cut into batches."""

from __future__ import annotations

from typing import Any

from cornu import ops
from cornu.common.types import Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.variable import Variable
from cornu.metrics import Mean

# Terms of a loss that are means over something else than samples, each with its divisor: the steps
# that were not masked or ignored, or the sum of the sample weights.
Counted = list[tuple[Tensor, Tensor]]


class LossTracker(Mean):
    """The mean loss of all batches, by their samples; but for counted terms, by their counts."""

    _rounds_result = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._terms: list[tuple[Mean, Mean]] = []  # each by counts, and by samples

    def add_batch(self, loss: Tensor, samples: Any, counted: Counted) -> None:
        """Take in a batch's loss, of which the `counted` terms are a part."""
        self.update_state(loss, samples)
        for at, (term, count) in enumerate(counted):
            if at == len(self._terms):
                with outside_traces():
                    names = (f"{self.name}_term_{at}_by_{unit}" for unit in ("count", "samples"))
                    by_count, by_samples = (Mean(name, self._wide_dtype) for name in names)
                    self._terms.append((by_count, by_samples))
            for mean, weight in zip(self._terms[at], (count, samples), strict=True):
                mean.update_state(term, weight)

    def result(self) -> Tensor:
        loss = self._mean()
        for by_count, by_samples in self._terms:
            right, included = by_count.result(), by_samples.result()
            loss = ops.where(ops.isfinite(included), loss - included + right, loss)
        return loss

    @property
    def _refinements(self) -> list[Variable]:
        terms = [v for pair in self._terms for mean in pair for v in mean.variables]
        return list(dict.fromkeys([*super()._refinements, *terms]))
