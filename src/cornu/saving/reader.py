"""The one way into a file: tells its format by its content, and validates it."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from cornu import serialization
from cornu.common.errors import BackendError
from cornu.io import hdf5, safetensors, urls
from cornu.io.atomic import FilePath, find_interrupted_save
from cornu.io.background import wait_for_writes
from cornu.io.regions import Region
from cornu.io.remote import is_on_hub, is_url, path_or_url
from cornu.io.stored import Contents, StoredArray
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


@contextlib.contextmanager
def locate(path: FilePath) -> Iterator[Path]:
    """Yield the local file or folder that a user means. That of a URL is downloaded."""
    wait_for_writes()
    if is_on_hub(name := path_or_url(path)):
        yield hub.download(name)
        return
    # Saving in shards under the name of a single file gives this index.
    indexes = [name[: -len(".weights.h5")] + shards.SUFFIX] * name.lower().endswith(".weights.h5")
    found = next(filter(urls.kind_of, [name, *indexes]), None)
    if found is None:
        if is_url(name) or (previous := find_interrupted_save(name)) is None:
            raise MissingFileError(f"Cannot load {name}: there is no such file or folder.")
        found = str(previous)
    with urls.local_copy(found) as copy:
        if is_url(found) and found.lower().endswith(shards.INDEXES):
            with file_error_context(name):
                names = shards.names_in(limits.parse_json(copy.read_bytes(), "its text"))
            for shard in names:
                urls.download(urls.join(found.rpartition("/")[0], shard), copy.with_name(shard))
        yield copy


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
    _add(contents, arrays)
    if what == "it":
        legacy.read(root, contents)
        if contents.layers is None and not ("vars" in root or contents.by_object()):
            raise ValueError("it is an HDF5 file, but holds no weights of a Keras model")
    return contents


def _add(contents: Contents, arrays: Mapping[str, StoredArray]) -> None:
    if repeated := contents.arrays.keys() & arrays.keys():
        raise ValueError(f"two of its shards have {min(repeated)}")
    contents.arrays |= arrays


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
        if not safetensors.is_start(file.read(1024)):
            _with_weights(contents, Region(file), stack, f"its shard {name}")
            continue
        arrays, notes = safetensors.read(Region(file))
        listed = {key for key, shard in index["weight_map"].items() if shard == name}
        if absent := listed - arrays.keys():
            raise ValueError(f"its shard {name} lacks {min(absent)}")
        _add(contents, {key: x for key, x in arrays.items() if key in listed})
        contents.metadata |= notes
    return contents
