"""Shards as a safetensors file for each process, where the engine's own writer cannot go."""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from cornu.common.types import Tensor
from cornu.engines.base import Array
from cornu.engines.base.distributed import DistributedContext
from cornu.io import safetensors, urls
from cornu.io.atomic import make_folder_for, replacing
from cornu.io.regions import Region

_PATIENCE = 600  # seconds that another process may need, beyond ten times this one's


def writer(
    folder: str, tensors: dict[str, Tensor], context: DistributedContext
) -> Callable[[], None]:
    """Like `DistributedContext.shard_writer`. Only the first process waits for the others."""
    copies = {
        json.dumps([key, list(x.shape), start]): array
        for key, x in tensors.items()
        for start, array in context.own_shards(x)
    }
    names = [f"{process}.safetensors" for process in range(context.processes)]

    def write() -> None:
        began = time.monotonic()
        make_folder_for(path := urls.join(folder, names[context.process]))
        with replacing(path) as file:
            safetensors.write(file, copies, {})
        copies.clear()
        deadline, pause = began + _PATIENCE + 10 * (time.monotonic() - began), 0.01
        while not context.process and (missing := set(names) - set(urls.entries(folder))):
            if time.monotonic() > deadline:
                raise TimeoutError(f"No process has written {sorted(missing)} in {folder}.")
            time.sleep(pause := min(2 * pause, 1))

    return write


def reader(folder: str, stack: contextlib.ExitStack) -> Callable[[str], Array]:
    """Give a function that puts one array together, and works until `stack` closes."""
    shards: dict[str, list[Any]] = defaultdict(list)
    for path in stack.enter_context(urls.local_copy(folder)).glob("[0-9]*.safetensors"):
        arrays, _ = safetensors.read(Region(stack.enter_context(path.open("rb"))))
        for name, stored in arrays.items():
            key, shape, start = json.loads(name)
            shards[key].append((shape, start, stored))

    def read(key: str) -> Array:
        found = shards[key]
        if not found or sum(math.prod(x.shape) for *_, x in found) != math.prod(found[0][0]):
            raise ValueError(f"Some shards are missing in {folder}.")
        whole = np.empty(found[0][0], found[0][2].dtype)
        for _, start, stored in found:
            ends = np.add(start, stored.shape)
            whole[tuple(map(slice, start, ends))] = stored.read()
        return whole

    return read
