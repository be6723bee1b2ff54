"""The file that `BackupAndRestore` writes: nested plain values, with the arrays kept apart."""

from __future__ import annotations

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
from cornu.io.stored import as_bytes, as_text
from cornu.io.urls import local_copy

BACKUP_VERSION = 1


def backup_writer(
    path: FilePath, state: Config, keep: Callable[[Any], Any] = lambda x: x
) -> Callable[[], None]:
    """Give a function that replaces the file whole, with what `keep` now gives for each array."""
    arrays: list[Any] = []

    def encode(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if isinstance(value, (list, tuple)):
            items = list(map(encode, value))
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, np.generic):
            return value.item()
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
            writer.root.attrs["cornu_backup_version"] = BACKUP_VERSION
            writer.add("/", {"state": as_bytes(text)})
            writer.add("arrays", {str(at): x for at, x in enumerate(arrays)})

    return write


def read_backup(path: FilePath) -> Config:
    """Undo `backup_writer`. Variables come back as arrays."""

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            return arrays[f"arrays/{content}"].read()
        return tuple(decode(content)) if kind == "tuple" else dict(decode(content))

    with local_copy(os.fspath(path)) as copy:  # a failed download is no damaged backup
        try:
            with open(copy, "rb") as file, hdf5.reading(Region(file)) as (root, arrays):
                if (version := root.attrs["cornu_backup_version"]) > BACKUP_VERSION:
                    raise ValueError(f"it has format version {version}, for a later cornu")
                return dict(decode(json.loads(as_text(arrays["state"]))))
        except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"The backup {path} cannot be read: {error}. Delete it to start afresh."
            ) from None
