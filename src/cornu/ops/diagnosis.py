"""Turns an engine's complaint about an op's arguments into one that is the same on all engines."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from cornu import tree
from cornu.common.state import local, scoped
from cornu.common.types import Config
from cornu.core.conversion import is_tensor, static_shape
from cornu.core.shape_inference import is_ours, is_verdict
from cornu.ir import Dim, GraphEngine

_OUT_OF_RANGE = re.compile(
    r"ind(ex|ices).*(out of (\w+ )?(bounds|range)|is not in \[)", re.IGNORECASE
)
_NO_FACTORS = re.compile(r"singular|not invertible|positive.definite", re.IGNORECASE)


def explain_error(
    error: Exception, fn: Callable[..., Any], args: Sequence[Any], kwargs: Config
) -> Exception | None:
    """Return the error to raise in place of `error`; None if that is as good as any."""
    engine, name = local.engine, fn.__name__
    if engine.abstract or hasattr(error, "_cornu_op") or is_ours(error):
        return None
    vars(error)["_cornu_op"] = name
    better = _diagnosis(error, fn, args, kwargs)
    if better is not None:
        vars(better)["_cornu_op"] = name
        better.add_note(f"In `ops.{name}`.")
    return better


def _diagnosis(
    error: Exception, fn: Callable[..., Any], args: Sequence[Any], kwargs: Config
) -> Exception | None:
    engine = local.engine
    if any(map(engine.is_ragged, tree.flatten((args, kwargs)))):
        return TypeError(
            f"`ops.{fn.__name__}` cannot do this with a ragged tensor. Pad it first, with "
            "`ops.convert_to_tensor(x, ragged=False)`."
        )
    graph = GraphEngine(engine)

    def abstract(x: Any) -> Any:
        if not is_tensor(x):
            return x
        return graph.full([Dim() if n is None else n for n in static_shape(x)], 0, engine.dtype(x))

    try:  # the shape rules know what is wrong, and say it in the same words every time
        args, kwargs = tree.map_structure(abstract, (args, kwargs))
        with scoped(engine=graph, variable_scope=None):
            fn(*args, **kwargs)
    except Exception as found:
        if is_verdict(found):
            return found.with_traceback(None)
    if _NO_FACTORS.search(str(error)):
        return singular_matrix_error()
    if _OUT_OF_RANGE.search(str(error)):
        return IndexError("An index is out of range. Check it against the size of its axis.")
    return None


def singular_matrix_error() -> ValueError:
    """Build the error for a matrix that a factorisation cannot take."""
    return ValueError(
        "The matrix is singular, or not positive definite where it has to be. Add a little to "
        "its diagonal, or use `ops.pinv` or `ops.lstsq`."
    )
