"""Where a variable's value is: with one engine that owns it, and in replicas for other readers.

Reading never moves a variable. A write does, as does the first use after `set_backend`, and
handing the storage to native code. `docs/architecture.md` gives the reasons.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cornu import serialization
from cornu.common import dtypes
from cornu.common.errors import BackendError, ShapeError
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.core.call_stack import Frame, outside_traces
from cornu.core.conversion import shapes_differ, to_host
from cornu.core.locking import VariableLock
from cornu.engines import registry
from cornu.engines.base import Array, Engine
from cornu.engines.base.distributed import DistributedContext, ShardingSpec
from cornu.engines.operators import Operators

# The owner, its storage, and the thread whose steps update that, if any. It is one attribute, so
# that no thread sees an engine with another engine's storage. With no owner yet, the second is an
# array or an initializer.
Storage = tuple[Engine | None, Any, int | None]


class Counts:
    """Process-wide counters, by which "nothing has happened since" is one compare."""

    switches = 0  # calls to `set_backend`
    storage_changes = (
        0  # those, and the times that a variable has moved, or got a new reader or trainer
    )


if "counts" not in globals():
    counts = Counts()


class Snapshot(NamedTuple):
    """The replicas for one outermost layer call, which are all from between the same two steps."""

    frame: Frame
    engine: Engine
    values: dict[Any, Tensor]


class VariableStorage(Operators):
    """The part of `Variable` that keeps its value."""

    path: str
    dtype: str
    _shape: tuple[int, ...]
    _trainable: bool
    _storage: Storage
    _detached = False
    _layout: Any = None  # as given; or another variable, to be spread as that one is
    _dist_context: DistributedContext | None = (
        None  # the devices that its storage is on, if there are several
    )
    _split: ShardingSpec = ()  # empty if each of them has it whole
    _checksum = 0  # a checksum of its first value there, for processes to compare
    _is_mirrored = False  # each of them has a copy, and a thread
    _is_widened = False  # its storage has a wider dtype
    _switches = 0  # how many calls to `set_backend` it has followed
    _handed_out: frozenset[Engine] = frozenset()  # where native code may hold its storage
    _holder = 0  # the thread that it was last handed to
    _is_lent = True  # a reader may hold the storage, which a step therefore must not donate
    _committed: tuple[Engine, Tensor] | None = None  # its value before the step in progress
    _released: dict[Engine, Any]  # what each former owner's `release` has left
    _replicas: dict[Engine, Tensor | None]  # None stands for one whose scope has ended

    _UNPICKLED = (
        *(
            "_storage",
            "_layout",
            "_dist_context",
            "_split",
            "_checksum",
            "_is_mirrored",
            "_is_widened",
            "_switches",
        ),
        *("_handed_out", "_holder", "_is_lent", "_committed", "_released", "_replicas"),
    )

    def _start(self, engine: Engine | None, storage: Any) -> None:
        self._storage, self._released, self._replicas = (engine, storage, None), {}, {}
        self._switches = counts.switches

    # Reading.

    def _stored(self) -> Tensor:
        """Give the variable's own value for the active engine to read, whatever scopes say."""
        engine = local.engine
        owner, storage, trainer = self._storage
        is_ours = trainer is None or (trainer == local.thread and self._is_lent)
        if owner is engine and is_ours and engine.reads_storage and local.snapshot is None:
            return storage
        if engine.concrete is not engine:
            return engine.stand_in(self)
        return self._in_own_dtype(self._read_on(engine))

    def _in_own_dtype(self, value: Tensor) -> Tensor:
        return local.engine.cast(value, self.dtype) if self._is_widened else value

    def _read_on(self, engine: Engine) -> Tensor:
        snapshot = local.snapshot
        is_current = snapshot is not None and snapshot.engine is engine
        is_native = not engine.threads_state and (is_captured(engine) or engine.is_taping())
        if is_current and not is_native and self in snapshot.values and _is_open(snapshot.frame):
            return snapshot.values[self]
        owner, storage, trainer = self._storage
        if owner is engine and trainer in (None, local.thread) and engine.reads_storage:
            if not self._is_lent:
                self._is_lent = True
                counts.storage_changes += 1
            return storage
        if owner is engine and trainer is None and not is_native:
            try:
                return engine.read(storage)
            except Exception:  # it has just been released, and the lock below waits for the move
                pass
        if is_native:  # a graph or a tape follows only the storage itself
            if is_captured(engine):
                return self._hand_out(engine)
            if not local.in_pipeline:
                return self._storage_on(engine)
        self._move_if_due(engine)
        if not self._reads_directly(engine) and (frame := _outermost_layer()) is not None:
            if not (is_current and snapshot.frame is frame):
                local.snapshot = snapshot = Snapshot(frame, engine, _replicas(frame[0], engine))
            if self in snapshot.values:
                return snapshot.values[self]
        with VariableLock((self,)):
            return (
                engine.read(self._storage[1])
                if self._reads_directly(engine)
                else self._replica(engine)
            )

    def _argument_for(self, engine: Engine) -> Tensor:
        """Give the value for a program to read. The caller holds a `VariableLock`."""
        return self._storage[1] if self._move_if_due(engine) else self._replica(engine)

    def _reads_directly(self, engine: Engine) -> bool:
        """Tell whether this thread reads the storage itself, and not a replica."""
        owner, _, trainer = self._storage
        return owner is engine and (trainer in (None, local.thread) or engine in self._handed_out)

    def _must_move_to(self, engine: Engine) -> bool:
        """Tell whether the next use on `engine`, even a read, is to move it there."""
        owner, _, trainer = self._storage
        if owner is None or owner is engine:
            return owner is None
        if local.in_pipeline or self._detached or not registry.is_default(engine):
            return False
        is_native = owner in self._handed_out
        if trainer not in (None, local.thread) or (is_native and self._holder != local.thread):
            return False  # it is at work in another thread, and native code cannot be waited for
        # Graphs that were made for the default engine work again once the variable is used there.
        return self._switches != counts.switches or (engine in self._handed_out and not is_native)

    def _replica(self, engine: Engine) -> Tensor:
        """Give a read-only copy on `engine`. The caller holds a `VariableLock`."""
        if not engine.supports(self.dtype):
            raise self._too_wide_for(engine)
        known = self._replicas.get(engine)
        is_settled = self._committed is None
        if known is not None and is_settled:
            if self._storage[0] not in self._handed_out:
                return known
            # Native code writes unseen. A new array would have OpenVINO compile again.
            if type(known) is np.ndarray and np.array_equal(known, self._host()):
                return known
        with engine.outside_trace():
            fetch = functools.partial(_fetch, weakref.ref(self), engine)
            replica = engine.replicate(self._host(), self._trainable, fetch)
        if is_settled:
            if engine not in self._replicas and local.replicated is not None:
                local.replicated[id(self)] = self
            self._replicas[engine] = replica
            counts.storage_changes += 1
        return replica

    def _host(self) -> Array:
        """Give the stored value as an array, perhaps in the storage's own memory."""
        with VariableLock((self,)):
            owner, storage, trainer = self._storage
            if owner is not None:
                is_others = trainer not in (None, local.thread)
                if is_others and self._committed is not None:
                    owner, storage = self._committed
                with owner.outside_trace():
                    array = owner.to_numpy(storage)
                array = array.astype(self.dtype) if self._is_widened else array
                return np.array(array) if is_others else array
        if callable(storage):
            with outside_traces(), scoped(portable_random=True):
                make: Any = getattr(storage, "_for_variable", storage)
                made = to_host(make(self._shape, dtype=self.dtype), self.dtype)
            with VariableLock(writes={self}):
                if self._storage[1] is storage:
                    self._storage = (None, made, None)
            return self._host()
        self._check_shape(storage.shape)
        return storage  # type: ignore[no-any-return]

    def _check_shape(self, shape: Any) -> None:
        if shape != self._shape and shapes_differ(tuple(shape), self._shape):
            raise ShapeError(
                f"Variable '{self.path}' has shape {self._shape} and cannot take a value of "
                f"shape {tuple(shape)}."
            )

    # Writing. Callers hold a `VariableLock` for that.

    def _writable(self, engine: Engine) -> Tensor:
        """Give the storage on `engine`, for the caller to change."""
        if self._storage[0] is not engine:
            self._storage_on(engine)
        if self._replicas:
            self._replicas.clear()
        if local.snapshot is not None:
            local.snapshot.values.pop(self, None)
        return self._storage[1]

    def _train_on(self, engine: Engine, donates: bool = False) -> Tensor:
        """Like `_writable`, for a step: from now on other threads read replicas."""
        storage = self._writable(engine)
        self._set_trainer(local.thread)
        if donates and self._is_lent:
            storage, self._is_lent = engine.assign(storage, storage), False
            self._storage = (engine, storage, self._storage[2])
        return storage

    def _set_trainer(self, thread: int | None) -> None:
        owner, storage, trainer = self._storage
        if trainer != thread and not self._is_mirrored:
            self._storage, self._is_lent = (owner, storage, thread), True
            counts.storage_changes += 1

    # Moving.

    def _storage_on(self, engine: Engine) -> Tensor:
        """Make `engine` the owner, and give its storage."""
        owner, storage, _ = self._storage
        if owner is engine:
            return storage
        with VariableLock(writes={self}):
            if self._storage[0] is not engine:
                self._move(engine)
            return self._storage[1]

    def _move_if_due(self, engine: Engine) -> bool:
        """Move to `engine` if a read is to do that, and tell whether it is there now."""
        if self._must_move_to(engine):
            with VariableLock(writes={self}):
                if self._must_move_to(engine):  # another thread may have taken it meanwhile
                    self._move(engine)
        return self._storage[0] is engine

    def _hand_out(self, engine: Engine) -> Tensor:
        """Give the storage on `engine` to native code, which may keep it and write to it."""
        is_held = self._holder == local.thread and engine in self._handed_out
        if (is_held and self._storage[0] is engine) or engine.traces_bytecode():
            return self._hold(engine)
        with VariableLock(writes={self}):  # a reader may be moving it, and would miss a write
            return self._hold(engine)

    def _hold(self, engine: Engine) -> Tensor:
        storage = self._storage_on(engine)
        if engine not in self._handed_out:
            self._handed_out |= {engine}
        self._holder = local.thread
        return storage

    def _move(self, engine: Engine) -> None:
        owner, storage, _ = self._storage
        if owner is None:
            self._store_on(engine, self._host())
            return
        with owner.outside_trace():
            array = owner.to_numpy(storage)
            self._store_on(engine, array.astype(self.dtype) if self._is_widened else array)
            self._release(owner, storage)

    def _release(self, owner: Engine, storage: Tensor) -> None:
        if not self._detached:
            fetch = functools.partial(_fetch, weakref.ref(self), owner)
            holder = self if owner in self._handed_out else None
            self._released[owner] = owner.release(storage, fetch, holder)

    def _take(self, read: Callable[[], Array], read_into: Callable[[Array], None]) -> None:
        """Let go of the value, and only then read a new one, in either of two ways."""
        engine = local.engine
        with VariableLock(writes={self}):
            if (owner := self._storage[0]) is not None:
                self._release(owner, self._storage[1])
            self._storage = (None, serialization.resolve("initializers", "zeros"), None)
            self._replicas.clear()
            # Memory that went back to a pool has to be used again, or it would count twice.
            if owner is engine and (pooled := engine.from_pool(self._shape, self.dtype)):
                tensor, array = pooled
                read_into(array)
                self._store_on(engine, array, lambda _: tensor)
            else:
                array = read().astype(dtypes.to_numpy(self.dtype), copy=False)
                self._store_on(engine, array, engine.take_over)

    def _store_on(
        self, engine: Engine, array: Array, convert: Callable[[Array], Tensor] | None = None
    ) -> None:
        if not engine.supports(self.dtype):
            raise self._too_wide_for(engine)
        context, split = self._place_on(engine)
        if context is not self._dist_context:
            settings.revision += 1
        self._replicas.clear()
        with engine.outside_trace():
            if context is None:
                value = engine.lay_out((convert or engine.from_numpy)(array), self._layout)
                storage = engine.store(value, self._trainable, self._released.pop(engine, None))
            else:
                with context.storing():
                    storage = engine.store(context.lay_out(array, split), self._trainable)
                self._checksum = zlib.crc32(array.flat[:1024].tobytes())
        self._dist_context, self._split = context, split
        self._is_widened = engine.dtype(storage) != self.dtype
        self._is_mirrored = context is not None and context.has_threads
        self._storage = (engine, storage, None if self._is_mirrored else self._storage[2])
        self._switches, self._is_lent = counts.switches, True
        counts.storage_changes += 1

    def _place_on(self, engine: Engine) -> tuple[DistributedContext | None, ShardingSpec]:
        """Say on which of an engine's devices it belongs, and how it is split over them."""
        layout = self._layout
        if isinstance(layout, VariableStorage) and layout._storage[0] is engine:
            return layout._dist_context, layout._split
        if layout is not None and engine.takes_layout(layout):
            return None, ()
        if (chosen := settings.distribution) is not None:
            return chosen._place(self, engine)  # type: ignore[no-any-return]
        if self._dist_context is not None and self._dist_context.engine is engine:
            return self._dist_context, self._split
        if hasattr(layout, "device_mesh"):
            return layout._place(self, engine)  # type: ignore[no-any-return]
        return engine.ambient_context(), ()

    def _join(self, context: DistributedContext) -> None:
        """Move to the devices that run a step, if it is not there."""
        if self._dist_context is not context or self._storage[0] is not context.engine:
            with VariableLock(writes={self}):
                self._dist_context, self._split = context, ()
                self._move(context.engine)
                settings.revision += 1

    def _too_wide_for(self, engine: Engine) -> BackendError:
        return BackendError(
            f"Variable '{self.path}' is {self.dtype}, which {engine.name} would narrow. Call "
            "`config.set_x64_mode('explicit_x64')`, set JAX_ENABLE_X64=1 in the environment, or "
            "give the variable 32 bits."
        )


class StepVariables:
    """The variables that a step writes each time."""

    def __init__(self, variables: Iterable[VariableStorage]) -> None:
        self.variables = frozenset(variables)
        self._taken: tuple[int, int, Engine] | None = None

    def is_taken(self) -> bool:
        """Tell whether no variable has moved, or got another reader, since this thread's `take`."""
        return self._taken == (counts.storage_changes, local.thread, local.engine)

    def take(self, donates: bool = False) -> None:
        """Prepare them for this thread's step. The caller holds a `VariableLock`."""
        for variable in self.variables:
            variable._train_on(local.engine, donates)
        self._taken = counts.storage_changes, local.thread, local.engine

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Hold and take them for a block."""
        with VariableLock(writes=self.variables):
            if not self.is_taken():
                self.take()
            yield


def is_captured(engine: Engine) -> bool:
    """Tell whether a native graph is being traced that keeps the storage of the variables it uses.

    An input pipeline must not take them from the trainer, so it does not count.
    """
    is_tracing = not engine.threads_state and engine.tracing()
    return is_tracing and not (local.in_pipeline or engine.in_dataset())


def _fetch(reference: Callable[[], VariableStorage | None], engine: Engine) -> Tensor | None:
    variable = reference()
    return None if variable is None else variable._hand_out(engine)


def _outermost_layer() -> Frame | None:
    frame, found = local.frame, None
    while frame is not None:
        found = frame if getattr(frame[0], "_tracked_as", None) == "layer" else found
        frame = frame[2]
    return found


def _is_open(wanted: Frame) -> bool:
    frame = local.frame
    while frame is not None and frame is not wanted:
        frame = frame[2]
    return frame is not None


def _replicas(layer: Any, engine: Engine) -> dict[Any, Tensor]:
    variables = layer.variables
    with VariableLock(variables):
        return {
            v: v._replica(engine)
            for v in variables
            if not (v._reads_directly(engine) or v._must_move_to(engine))
            and engine.supports(v.dtype)
        }


@contextlib.contextmanager
def replica_scope(engine: Engine) -> Iterator[None]:
    """Free the replicas that the block makes on `engine`.

    A second block that needs the same values keeps them, so that a server which opens one for each
    request does not copy its weights each time.
    """
    made: weakref.WeakValueDictionary[int, VariableStorage] = weakref.WeakValueDictionary()
    try:
        with scoped(replicated=made, snapshot=None):
            yield
    finally:
        for variable in made.values():
            if engine in variable._replicas:
                variable._replicas[engine] = None


@contextlib.contextmanager
def updated_by_steps(variables: Iterable[VariableStorage]) -> Iterator[None]:
    """Have other threads read whole steps of the variables, from before the first to the last."""

    def hand_to(thread: int | None) -> None:
        with VariableLock(writes=chosen):
            for variable in chosen:
                if variable._storage[2] in (None, local.thread):
                    variable._set_trainer(thread)

    chosen = frozenset(variables)
    hand_to(local.thread)
    try:
        yield
    finally:
        hand_to(None)
