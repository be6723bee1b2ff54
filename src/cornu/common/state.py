"""The active engine, and the scopes that each thread has open."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cornu.engines.base import Engine


class Local(threading.local):
    """Open scopes. Class attributes are the process-wide defaults; a thread shadows them.

    This is not a `ContextVar` because `torch.compile` cannot trace those.
    """

    engine: Engine
    variable_scope: Any = None  # where variables are read and written, if not in their storage
    autocast: str | None = None  # the dtype that float variables are read as
    frame: Any = None  # the innermost layer call or name scope
    watched: dict[int, Any] | None = None  # the layers that the trace in progress depends on
    remat: Any = None  # the open `RematScope`
    captures: tuple[Any, ...] = ()  # the open `Capture`s
    pending_logits: Any = None  # tensors whose logits go when their layer is done with them
    counted_losses: Any = None  # gathers the terms of a step's loss; see `loss_tracker.Counted`
    heads: Any = None  # the `FusedHeads` of the step in progress
    deferral: Any = None  # asks those layers to leave their product to the loss
    cache: Any = None  # the `GenerationCache`, while `generate` runs a model on its new tokens
    undo_log: Any = None  # undoes the writes of the step in progress, if that fails
    lookups: Any = None  # notes the rows that a training step reads of large tables
    staging: Any = None  # takes copies of what is saved, and writes them in the background
    signal_gate: Any = None  # holds signals back
    gradient_depth = 0
    portable_random = False
    defer_initialization = False
    shapes_only = False  # shapes are being inferred, so no values are to be had
    exporting = False  # the trace is for a file, which gets an op's plain formula
    host_export: Any = None  # puts what would run on the host into that file
    batch_trace: Any = None  # the batch of the step being traced, if part of that runs on the host
    in_pipeline = False  # `engine` was chosen for an input pipeline, and owns no variables
    element: Any = None  # the random generator for the element that a dataset is mapping
    replica: Any = None  # this thread's share of a step, where each device runs its own
    is_updating = False  # an optimizer is at work, which needs no weight whole
    allowance: Any = None  # limits the variables that a file's config may make
    access: Any = None  # the innermost lock on variables that this thread holds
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


def frame_owners() -> list[Any]:
    """List the layers that are being called, outermost first."""
    owners: list[Any] = []
    frame = local.frame
    while frame is not None:
        owners, frame = [frame[0], *owners], frame[2]
    return owners


def frame_path() -> str:
    """Join their names."""
    return "/".join(owner.name for owner in frame_owners())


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


# Other modules hold this object, so reloading this one must not replace it.
if "local" not in globals():
    local = Local()
