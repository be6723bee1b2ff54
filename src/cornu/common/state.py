"""Run-time state: process-wide settings, and the scopes that each thread has open."""

from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cornu.common import errors

if TYPE_CHECKING:
    from cornu.core.call_stack import Frame
    from cornu.core.locking import Access
    from cornu.core.variable_scope import VariableScope
    from cornu.engines.base import Engine

FLOATX = ("bfloat16", "float16", "float32", "float64")
X64_MODES = ("off", "explicit_x64")
DATA_FORMATS = ("channels_last", "channels_first")


class Settings:
    """What `cornu.config` reads and writes. `keras.json` gives the starting values."""

    def __init__(self) -> None:
        stored = _read_keras_json()
        self.stored_backend: str | None = stored.get("backend")
        self.floatx: str = _stored_choice(stored, "floatx", FLOATX, "float32")
        self.data_format: str = _stored_choice(
            stored, "image_data_format", DATA_FORMATS, "channels_last"
        )
        if asked := os.environ.get("KERAS_X64_MODE"):
            stored["x64_mode"] = errors.one_of("KERAS_X64_MODE", asked, X64_MODES)
        self.x64_mode: str = _stored_choice(stored, "x64_mode", X64_MODES, "off")
        self.epsilon: float = stored.get("epsilon", 1e-7)
        self.dtype_policy: str | None = None
        self.distribution: Any = None
        self.portable_random = False
        self.flash_attention = True
        self.unsafe_deserialization = self.nan_check = False
        self.traceback_filtering = self.interactive = True
        self.max_epochs = _limit("KERAS_MAX_EPOCHS")
        self.max_steps = _limit("KERAS_MAX_STEPS_PER_EPOCH")
        self.inductor = os.environ.get("CORNU_INDUCTOR") != "0"
        # Counts every change that could outdate a cache, so that "nothing changed" is one compare.
        self.revision = 0

    def fingerprint(self) -> tuple[object, ...]:
        """The settings that a traced function bakes in."""
        switches = self.portable_random, self.flash_attention
        return self.floatx, self.data_format, self.epsilon, self.x64_mode, switches

    def change(self, **values: object) -> None:
        """Set the named settings."""
        vars(self).update(values)
        self.revision += 1


class Local(threading.local):
    """Open scopes. Class attributes are the process-wide defaults; a thread shadows them.

    This is not a `ContextVar` because `torch.compile` cannot trace those.
    """

    engine: Engine
    variable_scope: VariableScope | None = (
        None  # where variables are read and written, if not in their storage
    )
    autocast: str | None = None  # the dtype that float variables are read as
    frame: Frame | None = None  # the innermost layer call or name scope
    watched: dict[int, Any] | None = None  # the layers that the trace in progress depends on
    remat: Any = None  # the open `RematScope`
    captures: tuple[Any, ...] = ()  # the open `Capture`s
    pending_logits: Any = None  # tensors whose logits go when their layer is done with them
    counted_losses: Any = None  # gathers the terms of a step's loss; see `loss_tracker.Counted`
    undo_log: Any = None  # undoes the writes of the step in progress, if that fails
    gate: Any = None  # holds signals back
    gradient_depth = 0
    portable_random = False
    defer_initialization = False
    shapes_only = False  # shapes are being inferred, so no values are to be had
    visit: Any = None  # the batch of the step being traced, if part of that runs on the host
    in_pipeline = False  # `engine` was chosen for an input pipeline, and owns no variables
    element: Any = None  # the random generator for the element that a dataset is mapping
    replica: Any = None  # this thread's share of a step, where each device runs its own
    is_updating = False  # an optimizer is at work, which needs no weight whole
    allowance: Any = None  # limits the variables that a file's config may make
    access: Access | None = None  # the innermost lock on variables that this thread holds
    reads: Any = None  # notes the attributes that the trace in progress reads
    index_checks: Any = None  # those of the trace in progress
    pending_checks: Any = None  # takes their verdicts while an epoch runs a step
    trusts_indices = False  # `take` need not ask the device whether they are in range
    snapshot: Any = None  # the replicas that the layer call in progress reads
    dispatches: Any = None  # the list that `registry.record_dispatches` fills
    replicated: Any = None  # the variables that have got a replica in the open `use_backend`

    def __init__(self) -> None:  # runs once in each thread that uses cornu
        self.thread = threading.get_ident()
        # Layer calls set these, and `torch.compile` fails on attributes that appear as it traces.
        self.frame = self.autocast = self.pending_logits = None
        self.trusts_indices = False


@contextmanager
def scoped(**values: object) -> Iterator[None]:
    """Set attributes of `local` for this thread, until the block ends."""
    mine = vars(local)
    before = {name: mine[name] for name in values if name in mine}
    mine.update(values)
    try:
        yield
    finally:
        for name in values:
            mine.pop(name, None)
        mine.update(before)


def keras_home() -> str:
    """Name the folder of settings and downloads, which cornu shares with Keras."""
    return os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras")


def _read_keras_json() -> dict[str, Any]:
    path = os.path.join(keras_home(), "keras.json")
    try:
        with open(path, "rb") as file:
            stored = json.load(file)
        if isinstance(stored, dict):
            return stored
        problem = "it does not hold a JSON object"
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        problem = str(error)
    warnings.warn(f"Ignoring {path}: {problem}. Fix or delete that file.", stacklevel=2)
    return {}


def _limit(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return errors.whole_number(variable, int(text) if text.isdigit() else text) if text else None


def _stored_choice(stored: dict[str, Any], key: str, known: tuple[str, ...], default: str) -> str:
    value = stored.get(key, default)
    if value not in known:
        raise ValueError(f"keras.json sets {key} to {value!r}. Change it to one of {known}.")
    return str(value)


# Other modules hold these objects, so reloading this one must not replace them.
if "local" not in globals():
    settings = Settings()
    local = Local()
