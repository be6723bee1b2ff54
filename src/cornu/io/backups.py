"""The file that `BackupAndRestore` writes: nested plain values, with the arrays kept apart."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from cornu.common.types import Config
from cornu.core.conversion import is_array
from cornu.core.variable import Variable
from cornu.io import hdf5
from cornu.io.atomic import FilePath, replacing
from cornu.io.regions import Region
from cornu.io.stored import as_bytes, as_text

BACKUP_VERSION = 1


def write_backup(path: FilePath, state: Config) -> None:
    """Replace the file, once the new one is whole and on disk."""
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
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if value is None or isinstance(value, (int, float, str)):
            return value
        raise TypeError(
            f"A backup holds numbers, text and arrays, perhaps in lists and dicts, not {value!r}."
        )

    text = json.dumps(encode(state))
    with replacing(path) as file, hdf5.writing(file) as writer:
        writer.root.attrs["cornu_backup_version"] = BACKUP_VERSION
        writer.add("/", {"state": as_bytes(text)})
        writer.add("arrays", {str(at): x for at, x in enumerate(arrays)})


def read_backup(path: FilePath) -> Config:
    """Undo `write_backup`. Variables come back as arrays."""

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            return arrays[f"arrays/{content}"].read()
        return tuple(decode(content)) if kind == "tuple" else dict(decode(content))

    try:
        with open(path, "rb") as file, hdf5.reading(Region(file)) as (root, arrays):
            if (version := root.attrs["cornu_backup_version"]) > BACKUP_VERSION:
                raise ValueError(f"it has format version {version}, for a later cornu")
            return dict(decode(json.loads(as_text(arrays["state"]))))
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The backup {path} cannot be read: {error}. Delete it to start afresh."
        ) from None
