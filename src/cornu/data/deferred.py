"""Data that is not loaded yet, so that each process of a job can load only its own rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from cornu.common.types import Nest

# For a batch's size, the rows that this process needs.
RowChooser: TypeAlias = Callable[[int], slice]


class DeferredElement(NamedTuple):
    """An element of a `Dataset`."""

    load: Callable[[], Nest]


def loaded(element: Any) -> Nest:
    """Give an element, whether it has been deferred or not."""
    return element.load() if type(element) is DeferredElement else element


class DeferredBatch(NamedTuple):
    """A batch of `size` rows, some of which may have been loaded."""

    size: int
    load: Callable[[slice], Nest]
    own: Nest = None

    def with_own(self, choose: RowChooser) -> DeferredBatch:
        """Load this process's rows."""
        return self._replace(own=self.load(choose(self.size)))

    def whole(self) -> Nest:
        """Load all rows."""
        return self.load(slice(None))
