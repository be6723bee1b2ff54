"""What all formats have in common when they trace a model."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from cornu.common import dtypes
from cornu.common.errors import BackendError
from cornu.common.types import Nest
from cornu.core.shape_inference import is_ours
from cornu.core.variable import Variable
from cornu.ir.recorder import UnsupportedOpError

# Gets a new artifact before that replaces anything, and raises if it must not.
Check: TypeAlias = Callable[[Path], None]


def check_file(check: Check, file: BinaryIO) -> None:
    """Check what has been written to the file of `replacing`."""
    file.flush()
    check(Path(file.name))


def warn_of_lost_state(model: Any, written: Iterable[Variable]) -> None:
    """Say so if the model writes to variables, which a format without state forgets."""
    if paths := [variable.path for variable in written if variable.dtype in dtypes.INEXACT]:
        warnings.warn(
            f"Model '{model.name}' updates {paths} as it runs. In this format, each call starts "
            "from their present values. Pass states in and out, as with `initial_state`.",
            stacklevel=2,
        )


@contextlib.contextmanager
def layer_error_context(target: str) -> Iterator[None]:
    """Explain why tracing failed in a layer. cornu's own complaints are clear as they are."""
    try:
        yield
    except Exception as error:
        is_clear = isinstance(error, ValueError) and is_ours(error)
        if is_clear or not (hasattr(error, "_cornu_layer") or isinstance(error, BackendError)):
            raise
        layer = (
            f"layer '{vars(error)['_cornu_layer']}'" if hasattr(error, "_cornu_layer") else "this"
        )
        op = f"`{vars(error)['_cornu_op']}` in " if hasattr(error, "_cornu_op") else ""
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].partition(" Call ")[
            0
        ]
        raise UnsupportedOpError(
            f"{target} cannot compute {op}{layer}: {reason[:300].rstrip('.')}. It may hold another "
            "engine's code, or need a tensor's values or sizes. Write it with `cornu.ops` and "
            "`ops.cond`, or fix the sizes in `input_signature`."
        ) from error


def inference(model: Any) -> Callable[..., Nest]:
    """Give the function to export."""
    return lambda *arguments: model(*arguments, training=False)
