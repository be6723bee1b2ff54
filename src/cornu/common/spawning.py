"""Hands the settings to worker processes that are spawned, as a fork does by itself."""

from __future__ import annotations

from typing import Any

from cornu.common.settings import settings


class _Inherited:
    """Names settings. Unpickling it gives them the values that they had at pickling."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, ({name: getattr(settings, name) for name in self.names},)


def _inherit(values: dict[str, object]) -> _Inherited:
    settings.change(**values)
    return _Inherited(set(values))


def configure(**values: object) -> None:
    """Change settings, for this process and for the children that it starts from now on."""
    import multiprocessing  # most programs need not wait for it

    settings.change(**values)
    # Each `Process` copies this dict, and a child unpickles it before its target. That reaches the
    # workers of torch and Grain too, and those of a fork server, whose environment is out of date.
    inherited = vars(multiprocessing.current_process())["_config"]
    inherited.setdefault("cornu", _Inherited(set())).names.update(values)
