"""Traces a function again when tracing has shown that it needs further inputs.

Variables, a loop's carried writes and results from the host are all found in this way.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Retrace(BaseException):
    """Drops the trace that `owner` is making. No `except Exception` in a user's code stops this."""

    def __init__(self, owner: object) -> None:
        super().__init__()
        self.owner = owner


def until_complete(
    trace: Callable[[], T], owner: object, give_up: Callable[[int], None] | None = None
) -> T:
    """Call `trace` until it no longer raises `Retrace(owner)`, and give its result.

    Args:
        trace: Notes what it has lacked before it raises, and has that the next time.
        owner: Tells this loop from those around it.
        give_up: Gets the number of dropped traces after each, and may raise.
    """
    dropped = itertools.count(1)
    while True:
        try:
            return trace()
        except Retrace as request:
            if request.owner is not owner:
                raise
        if give_up is not None:
            give_up(next(dropped))
