"""The file that `BackupAndRestore` writes: nested plain values, with the arrays kept apart."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cornu.common.types import Config
from cornu.core.conversion import is_array
from cornu.core.variable import Variable
from cornu.io import hdf5
from cornu.io.atomic import FilePath, replacing
from cornu.io.regions import Region
from cornu.io.sharded import ShardedArray, Shards, ShardWriter
from cornu.io.stored import as_bytes, as_text
from cornu.io.urls import local_copy

BACKUP_VERSION = 2  # which has added shards; a backup without any says 1


def backup_writer(
    path: FilePath,
    state: Config,
    keep: Callable[[Any], Any] = lambda x: x,
    shards: ShardWriter | None = None,
) -> Callable[[], None]:
    """Give a function that replaces the file whole, with what `keep` now gives for each array.

    `shards` must have been written before it is called.
    """
    arrays: list[Any] = []

    def encode(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if isinstance(value, (list, tuple)):
            items = list(map(encode, value))
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, np.generic):
            return value.item()
        if shards is not None and isinstance(value, Variable) and value in shards.keys:
            return {"sharded": [shards.keys[value], value.shape, value.dtype]}
        if isinstance(value, Variable) or is_array(value):
            arrays.append(keep(value))
            return {"array": len(arrays) - 1}
        if value is None or isinstance(value, (int, float, str)):
            return value
        raise TypeError(
            f"A backup holds numbers, text and arrays, perhaps in lists and dicts, not {value!r}."
        )

    text = json.dumps(encode(state))

    def write() -> None:
        with replacing(path) as file, hdf5.writing(file) as writer:
            writer.root.attrs["cornu_backup_version"] = 1 if shards is None else BACKUP_VERSION
            if shards is not None:
                writer.add("/", {"shards": as_bytes(json.dumps(shards.describe()))})
            writer.add("/", {"state": as_bytes(text)})
            writer.add("arrays", {str(at): x for at, x in enumerate(arrays)})

    return write


def _unreadable(path: str, why: object) -> ValueError:
    return ValueError(f"The backup {path} cannot be read: {why}. Delete it to start afresh.")


def read_backup(path: FilePath, stack: contextlib.ExitStack) -> Config:
    """Undo `backup_writer`, and name its folder of shards, if any, in "shards".

    Its "variables" are checked, but stay in their files for `assign_stored` until `stack` closes.
    """

    def decode(value: Any, is_lazy: bool = False) -> Any:
        if isinstance(value, list):
            return [decode(item, is_lazy) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "sharded":
            return ShardedArray(shards[0], *content)
        if kind == "array":
            stored = arrays[f"arrays/{content}"]
            if not is_lazy:
                return stored.read()
            stored.check()
            return stored
        return tuple(decode(content)) if kind == "tuple" else dict(decode(content))

    path = os.fspath(path)
    with contextlib.ExitStack() as opened:
        copy = opened.enter_context(local_copy(path))  # a failed download is no damaged backup
        try:
            file = opened.enter_context(open(copy, "rb"))
            root, arrays = opened.enter_context(hdf5.reading(Region(file)))
            if (version := root.attrs["cornu_backup_version"]) > BACKUP_VERSION:
                raise ValueError(f"it has format version {version}, for a later cornu")
            described = [json.loads(as_text(arrays["shards"]))] if "shards" in arrays else []
            shards = [Shards(os.path.dirname(path), **each) for each in described]
            pairs = json.loads(as_text(arrays["state"]))["dict"]
            state = {key: decode(value, key == "variables") for key, value in pairs}
        except (OSError, RuntimeError, KeyError, IndexError, TypeError, ValueError) as error:
            raise _unreadable(path, error) from None
        if shards and (file_name := shards[0].damaged_file()):  # nor is a failure to list them
            raise _unreadable(path, f"{file_name} is missing or cut short")
        stack.push(opened.pop_all())
    return state | {"shards": shards[0].name if shards else None}
