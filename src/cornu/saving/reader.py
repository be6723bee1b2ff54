"""The one way into a file: tells its format by its content, and validates it."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from cornu import serialization
from cornu.common.errors import BackendError
from cornu.io import hdf5, safetensors
from cornu.io.atomic import FilePath, find_interrupted_save
from cornu.io.regions import Region
from cornu.io.remote import is_on_hub, local_path
from cornu.io.stored import Contents
from cornu.saving import archive, hub
from cornu.serialization import limits
from cornu.weights import legacy, shards

_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
_STRANGERS = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    rb"(?is)(\xef\xbb\xbf)?\s*<.*?(html|head|body)": "it is an HTML page, perhaps from a failed "
    "download. Fetch the file itself",
    rb"\x80[\x02-\x05]": "it is a pickle, which cornu never opens",
    rb"\x1f\x8b": "it is packed with gzip. Unpack it first",
}


# What zipfile and h5py raise for bytes that make no sense.
_OF_READING = (EOFError, OSError, struct.error, zipfile.BadZipFile, zlib.error)


class MissingFileError(FileNotFoundError, ValueError):
    """Keras raises the one or the other, depending on the function."""


@contextlib.contextmanager
def file_error_context(path: FilePath) -> Iterator[None]:
    """Turn whatever goes wrong with a file into a `ValueError` that names it."""
    try:
        yield
    except (MissingFileError, PermissionError, ImportError, Warning):
        raise
    except Exception as error:
        is_explained = isinstance(error, (ValueError, BackendError))
        is_unreadable = isinstance(error, _OF_READING)
        verdict = "it is damaged" if is_unreadable else "cornu can make no model of what it holds"
        reason = error if is_explained else f"{verdict} ({error!r})"
        raise ValueError(f"Cannot load {os.fspath(path)}: {str(reason).rstrip('.')}.") from error


def locate(path: FilePath) -> Path:
    """Return the file or folder that a user means, which an `hf://` address has to fetch."""
    if is_on_hub(path):
        return hub.download(os.fspath(path))
    found = Path(name := local_path(path))
    if found.exists():
        return found
    # Saving in shards under the name of a single file gives this index.
    index = Path(name[: -len(".weights.h5")] + shards.SUFFIX)
    if name.lower().endswith(".weights.h5") and index.exists():
        return index
    if (previous := find_interrupted_save(found)) is None:
        raise MissingFileError(f"Cannot load {name}: there is no such file or folder.")
    return previous


@contextlib.contextmanager
def open_contents(path: Path) -> Iterator[Contents]:
    """Yield what a file or folder holds. Its arrays can be read until the block ends."""
    with contextlib.ExitStack() as stack:
        if path.is_dir():
            yield _with_weights(*archive.open_folder(path, stack), stack)
            return
        if not path.is_file():
            raise ValueError("it is no plain file")
        file = stack.enter_context(path.open("rb"))
        start = file.read(1024)
        if safetensors.is_start(start):  # first, since it begins with any bytes, even "PK"
            arrays, notes = safetensors.read(Region(file))
            yield Contents(arrays, metadata=notes)
        elif start.startswith(b"PK"):
            yield _with_weights(*archive.open_zip(file, stack), stack)
        elif start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") or start[:2] in _UTF_16:
            yield _sharded(path, stack)
        else:
            yield _with_weights(Contents(), Region(file), stack, "it")


def _with_weights(
    contents: Contents,
    region: Region,
    stack: contextlib.ExitStack,
    what: str = "its file of weights",
) -> Contents:
    if not (start := region.read(1024) or b"").startswith(hdf5.SIGNATURE):
        known = (text for pattern, text in _STRANGERS.items() if re.match(pattern, start))
        formats = "it is none of `.keras`, HDF5, safetensors and an index of shards"
        raise ValueError(next(known, formats).replace("it", what, 1))
    root, arrays = stack.enter_context(hdf5.reading(region))
    if repeated := contents.arrays.keys() & arrays.keys():
        raise ValueError(f"two of its shards have {min(repeated)}")
    contents.arrays |= arrays
    if what == "it":
        legacy.read(root, contents)
        if contents.layers is None and not ("vars" in root or contents.by_object()):
            raise ValueError("it is an HDF5 file, but holds no weights of a Keras model")
    return contents


def _sharded(path: Path, stack: contextlib.ExitStack) -> Contents:
    limits.require(path.stat().st_size, limits.CONFIG_BYTES, "bytes of JSON")
    index = limits.parse_json(path.read_bytes(), "its text")
    if not isinstance(index, dict) or "weight_map" not in index:
        is_config = serialization.codec.is_config(index)
        raise ValueError(
            "it is a config without weights, for `models.model_from_json`"
            if is_config
            else "it is JSON, but no index of shards"
        )
    contents = Contents()
    folder = (
        path.parent if (path.parent / shards.names_in(index)[0]).exists() else path.resolve().parent
    )
    for name in shards.names_in(index):
        file = stack.enter_context(archive.inside_of(folder, folder / name).open("rb"))
        _with_weights(contents, Region(file), stack, f"its shard {name}")
    return contents
