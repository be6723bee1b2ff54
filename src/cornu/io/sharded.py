"""Folders of sharded variables, which all processes write at once."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from cornu.common import dtypes
from cornu.common.types import Config
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.engines.base.distributed import DistributedContext
from cornu.io import shard_files, urls
from cornu.io.atomic import make_folder_for, replacing
from cornu.io.background import Staging, WriterThread
from cornu.io.stored import StoredArray

_NAME = re.compile(r"shards-[0-9a-f]{16}")
_GROUP_BYTES = 1 << 30  # how much is read at once


def is_shared(parent: str, context: DistributedContext) -> bool:
    """Tell, in all processes, whether each of them sees what the first writes in a folder."""
    probe = urls.join(parent, context.gather(f".probe-{os.urandom(8).hex()}")[0])
    if not context.process:
        make_folder_for(probe)
        with replacing(probe):
            pass
    context.gather(None)
    found = context.gather(urls.kind_of(probe))
    if not context.process:
        urls.remove(probe)
    return all(found)


class ShardWriter(NamedTuple):
    """Shards that have been copied, and that `write` puts in a new folder."""

    parent: str
    name: str
    format: str  # the name of the engine whose own it is, or "safetensors"
    keys: dict[Variable, str]
    write: Callable[[], None]

    @classmethod
    def of(
        cls, variables: Sequence[Variable], context: DistributedContext, parent: str
    ) -> ShardWriter:
        """Copy the shards of those variables that have any, in all processes."""
        name = context.gather(f"shards-{os.urandom(8).hex()}")[0]
        keys = {v: str(at) for at, v in enumerate(variables) if v._split}
        tensors = {key: variable._storage[1] for variable, key in keys.items()}
        if (write := context.shard_writer(folder := urls.join(parent, name), tensors)) is not None:
            return cls(parent, name, context.engine.name, keys, write)
        return cls(parent, name, "safetensors", keys, shard_files.writer(folder, tensors, context))

    def describe(self) -> Config:
        """Once they are written, say what it takes to find and to check them."""
        sizes = urls.sizes_in(urls.join(self.parent, self.name))
        return {"name": self.name, "format": self.format, "sizes": sizes}


class Shards:
    """A folder of shards, as `ShardWriter.describe` has it."""

    def __init__(self, parent: str, name: str, format: str, sizes: dict[str, int]) -> None:
        if not _NAME.fullmatch(name) or format not in ("jax", "torch", "safetensors"):
            raise ValueError(f"it names the shards {name!r} in the format {format!r}")
        self.name, self._format, self._folder = name, format, urls.join(parent, name)
        self._sizes = dict(sizes)

    def damaged_file(self) -> str | None:
        """Name a file that no longer has the size that it was written with."""
        found = urls.sizes_in(self._folder)
        wrong = (file for file, size in self._sizes.items() if found.get(file) != size)
        return next((urls.join(self._folder, file) for file in wrong), None)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[str], Array]]:
        """Yield a function that gives one array whole. It needs no other process."""
        if self._format == "safetensors":
            with contextlib.ExitStack() as stack:
                yield shard_files.reader(self._folder, stack)
        else:
            read = registry.load(self._format).shard_reader(self._folder)
            yield lambda key: read({key: None})[key]

    def assign(self, keys: dict[Variable, str]) -> None:
        """Fill variables. One that is sharded on the writer's engine reads only its own parts."""
        groups: list[list[Variable]] = []
        with self.reading() as read_whole:
            for variable, key in keys.items():
                if not variable._split or getattr(variable._storage[0], "name", 0) != self._format:
                    variable.assign(read_whole(key))
                elif groups and sum(v.nbytes for v in groups[-1]) < _GROUP_BYTES:
                    groups[-1].append(variable)
                else:
                    groups.append([variable])
        for group in groups:
            read = registry.load(self._format).shard_reader(self._folder)
            found = read({keys[variable]: variable._storage[1] for variable in group})
            for variable in group:
                variable.assign(found.pop(keys[variable]))


class ShardStaging(Staging):
    """For one file of a model that is sharded over processes, all of which have to save it.

    In the background, each writes its shards below `scratch`, which they all see. The first then
    makes the file of them, a variable at a time, and removes that folder.
    """

    _read: Callable[[Variable], Array]

    def __init__(self, thread: WriterThread, context: DistributedContext, scratch: str) -> None:
        super().__init__(thread)
        self._context, self._scratch = context, scratch
        self._sharded: dict[Variable, None] = {}

    def copy(self, value: Any) -> Any:
        if not (isinstance(value, Variable) and value._split):
            return super().copy(value)
        self._sharded[value], dtype = None, dtypes.to_numpy(value.dtype)
        return StoredArray(value.shape, dtype, lambda: self._read(value).astype(dtype, copy=False))

    def start(self, write: Callable[[], None], held: contextlib.ExitStack | None = None) -> None:
        if not self._sharded:  # an overridden `save_own_variables` has gathered them
            super().start((lambda: None) if self._context.process else write, held)
            return
        shards = ShardWriter.of(list(self._sharded), self._context, self._scratch)

        def write_and_join() -> None:
            shards.write()
            if self._context.process:
                return
            try:
                with Shards(self._scratch, **shards.describe()).reading() as read:
                    self._read = lambda variable: read(shards.keys[variable])
                    write()
            finally:
                urls.remove_folder(self._scratch)

        super().start(write_and_join, held)


class ShardedArray:
    """Stands for a variable's value in a backup that has been read."""

    def __init__(self, shards: Shards, key: str, shape: Sequence[int], dtype: str) -> None:
        self.shards, self.key, self.shape = shards, key, tuple(shape)
        self.dtype = dtypes.to_numpy(dtype)


def assign_stored(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    """Fill variables from a backup, a few at a time."""
    sharded = {}
    for variable, value in zip(variables, values, strict=True):
        if isinstance(value, ShardedArray):
            sharded[variable], shards = value.key, value.shards
        else:
            variable.assign(value.read())
    if sharded:
        shards.assign(sharded)


def remove_shards(parent: str, but: Collection[str | None] = ()) -> None:
    """Remove the folders that no backup names, such as those that a kill has left."""
    for name in urls.entries(parent) if urls.kind_of(parent) else ():
        if _NAME.match(name) and name not in but:
            urls.remove_folder(urls.join(parent, name))
