"""Leaves the frames of cornu and of the engines out of errors that arise in a layer."""

from __future__ import annotations

import types

from cornu.common.settings import settings
from cornu.common.state import local


def hide_own_frames(error: BaseException) -> None:
    """Keep the user's frames, and the one that raised."""
    if not (settings.traceback_filtering and hasattr(error, "_cornu_layer")):
        return
    hidden = ("cornu", "contextlib", "optree", *local.engine.concrete.packages)
    steps, step = [], error.__traceback__
    while step is not None:
        package = step.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in hidden or step.tb_next is None:
            steps.append(step)
        step = step.tb_next
    chain = None
    for step in steps[::-1]:
        chain = types.TracebackType(chain, step.tb_frame, step.tb_lasti, step.tb_lineno)
    error.__traceback__ = chain
