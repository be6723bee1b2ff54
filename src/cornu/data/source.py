"""`Source`: the interface through which training reads batches, from any position."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from cornu.common.types import Config, Nest
from cornu.data.data_spec import NUMBERS
from cornu.data.deferred import RowChooser
from cornu.engines.base import Array
from cornu.random.seeds import shuffle_seed

# How many passes over the data are finished, and how many batches of the next.
Cursor: TypeAlias = tuple[int, int]
Reading: TypeAlias = Iterator[tuple[Nest, Cursor]]
NO_DATA = "There is no data: the dataset gave no batch at all."


class Source:
    """Gives the batches from any cursor on. A pass's order depends on its number and on `seed`."""

    restarts = True  # false for an iterator, whose one pass is all there is
    is_endless = False
    seed: int | None = None
    data_spec = NUMBERS
    own_rows: RowChooser | None = None  # with this, `read` may give a `DeferredBatch` that has them

    def size(self) -> int | None:
        """Count the batches in a pass, if that is known."""
        raise NotImplementedError

    def example(self) -> Nest:
        """Return a batch without using one up."""
        raise NotImplementedError

    def read(self, cursor: Cursor, count: int | None, stack: contextlib.ExitStack) -> Reading:
        """Return batches, each with the cursor after it.

        Args:
            cursor: Where to start.
            count: How many at most; None for the rest of the pass.
            stack: Stops whatever workers this starts.
        """
        raise NotImplementedError

    def reached(self, cursor: Cursor) -> None:
        """Record how far it has been read."""

    def set_in_epoch(self, is_inside: bool) -> None:
        """Record that an epoch begins or ends."""

    def state(self) -> Config:
        """Return what a backup needs besides the cursor."""
        return {"seed": self.seed}

    def restore(self, state: Config) -> None:
        """Undo `state`."""
        self.seed = state["seed"]

    def close(self) -> None:
        """Stop whatever lasts from one epoch to the next."""


class Indexed(Source):
    """A source that can give any batch of a pass at once."""

    def _keys(self, passes: int) -> Callable[[int], Any]:
        """Return the function from a position in this pass to what `_fetch` takes."""
        raise NotImplementedError

    def _fetch(self, key: Any) -> Nest:
        raise NotImplementedError

    def _plan(self, cursor: Cursor, count: int | None) -> Iterator[tuple[Any, Cursor]]:
        size, (passes, start) = self.size(), cursor
        stop = sys.maxsize if count is None else start + count
        key_at = self._keys(passes)
        for position in range(start, stop if size is None else min(stop, size)):
            yield key_at(position), (passes, position + 1)

    def reached(self, cursor: Cursor) -> None:
        if self.seed is not None:
            shuffle_seed(used=self.seed + cursor[0] + 1)

    def _order(self, passes: int, count: int) -> Array:
        return np.random.default_rng((self.seed or 0) + passes).permutation(count)

    def read(self, cursor: Cursor, count: int | None, stack: contextlib.ExitStack) -> Reading:
        return ((self._fetch(key), after) for key, after in self._plan(cursor, count))
