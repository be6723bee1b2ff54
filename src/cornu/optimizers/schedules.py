"""Learning rates that depend on the step."""

from __future__ import annotations

from cornu.serialization import Configurable
from cornu.types import Tensor

__all__ = ["LearningRateSchedule"]


class LearningRateSchedule(Configurable):
    """Pass one to an optimizer as its `learning_rate`. Subclasses define `__call__` with ops."""

    def __call__(self, step: Tensor) -> Tensor:
        """Give the rate for the step that follows `step` earlier ones."""
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__(step)` method.")
