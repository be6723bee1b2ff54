"""The folder beside a backup that holds sharded variables, in the engine's own format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from cornu.common import dtypes
from cornu.common.types import Config
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.engines.base.distributed import DistributedContext
from cornu.io import urls

_NAME = re.compile(r"shards-[0-9a-f]{16}")
_GROUP_BYTES = 1 << 30  # how much is read at once


class ShardWriter(NamedTuple):
    """Shards that have been copied, and that `write` puts in a new folder."""

    parent: str
    name: str
    engine: str
    keys: dict[Variable, str]
    write: Callable[[], None]

    @classmethod
    def of(
        cls, variables: Sequence[Variable], context: DistributedContext, parent: str
    ) -> ShardWriter | None:
        """Copy the variables' shards, in all processes; None if the engine cannot write there."""
        name = context.gather(f"shards-{os.urandom(8).hex()}")[0]
        keys = {v: str(at) for at, v in enumerate(variables) if v._split}
        tensors = {key: variable._storage[1] for variable, key in keys.items()}
        write = context.shard_writer(urls.join(parent, name), tensors)
        return None if write is None else cls(parent, name, context.engine.name, keys, write)

    def describe(self) -> Config:
        """Once they are written, say what a backup needs to find and to check them."""
        sizes = urls.sizes_in(urls.join(self.parent, self.name))
        return {"name": self.name, "engine": self.engine, "sizes": sizes}


class Shards:
    """A folder of shards, as `ShardWriter.describe` has it."""

    def __init__(self, parent: str, name: str, engine: str, sizes: dict[str, int]) -> None:
        if not _NAME.fullmatch(name) or engine not in ("jax", "torch"):
            raise ValueError(f"it names the shards {name!r} of {engine!r}")
        self.name, self.engine, self._folder = name, engine, urls.join(parent, name)
        self._sizes = dict(sizes)

    def damaged_file(self) -> str | None:
        """Name a file that no longer has the size that it was written with."""
        found = urls.sizes_in(self._folder)
        wrong = (file for file, size in self._sizes.items() if found.get(file) != size)
        return next((urls.join(self._folder, file) for file in wrong), None)

    def assign(self, keys: dict[Variable, str]) -> None:
        """Fill variables. One that is sharded on the same engine reads only its own parts."""
        read = (engine := registry.load(self.engine)).shard_reader(self._folder)
        groups: list[list[Variable]] = [[]]
        for variable in keys:
            if not (variable._split and variable._storage[0] is engine):
                variable.assign(read({keys[variable]: None})[keys[variable]])
            elif sum(v.nbytes for v in groups[-1]) < _GROUP_BYTES:
                groups[-1].append(variable)
            else:
                groups.append([variable])
        for group in filter(None, groups):
            found = read({keys[variable]: variable._storage[1] for variable in group})
            for variable in group:
                variable.assign(found.pop(keys[variable]))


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
