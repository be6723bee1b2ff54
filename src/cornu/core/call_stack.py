"""The chain of layer calls in progress. It gives variables their paths and layers `training`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

from cornu.common import naming
from cornu.common.state import local, scoped

# (an object with a name, the `training` flag, the enclosing frame)
Frame: TypeAlias = tuple[Any, bool | None, "Frame | None"]


class name_scope:  # noqa: N801
    """Puts a name in the paths of the variables that are made inside the `with` block.

    Args:
        name: The part to add to their paths.

    Example:
        >>> with cornu.name_scope("encoder"):
        ...     cornu.Variable(0.0, name="gain").path
        'encoder/gain'
    """

    def __init__(self, name: str) -> None:
        self.name = naming.choose_name(name, "scope")

    def __enter__(self) -> Self:
        self._outer = local.frame
        local.frame = (self, self._outer and self._outer[1], self._outer)
        return self

    def __exit__(self, *exception: object) -> None:
        local.frame = self._outer


@contextmanager
def inside(owner: Any) -> Iterator[None]:
    """Make `owner` the innermost frame, unless it is already."""
    outer = local.frame
    if outer is None or outer[0] is not owner:
        local.frame = (owner, outer and outer[1], outer)
    try:
        yield
    finally:
        local.frame = outer


def current_path(*more: str) -> str:
    """Join the names of the open frames, outermost first, and `more`."""
    names, frame = list(more[::-1]), local.frame
    while frame is not None:
        if known := getattr(frame[0], "_saved_path", None):  # a loaded layer is built on its own
            names.append(known)
            break
        names.append(frame[0].name)
        frame = frame[2]
    return "/".join(names[::-1])


@contextmanager
def outside_traces() -> Iterator[None]:
    """Leave all traces and variable scopes, so that what is made here is real and lasts."""
    engine = local.engine.concrete
    with (
        scoped(
            engine=engine,
            variable_scope=None,
            autocast=None,
            watched=None,
            reads=None,
            index_checks=None,
            gradient_depth=0,
            captures=(),
            undo_log=None,
            shapes_only=False,
            batch_trace=None,
            host_export=None,
            replica=None,
            cache=None,
        ),
        engine.outside_trace(),
    ):
        yield
