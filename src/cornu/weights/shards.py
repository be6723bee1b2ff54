"""Weights in several HDF5 files, which an index in JSON names."""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cornu.common.types import Config
from cornu.io import hdf5, urls
from cornu.io.atomic import FilePath, file_target, replacing
from cornu.io.locks import sole_writer
from cornu.io.remote import is_url
from cornu.io.stored import on_host
from cornu.serialization import limits
from cornu.weights.writing import Group

SUFFIX = ".weights.json"
INDEXES = SUFFIX, ".index.json"  # the second is the Hub's, for shards of safetensors
_FIRST = "_00000.weights.h5"
_OVERHEAD = 2048  # more than HDF5 needs for one array and its groups


def names_in(index: Any) -> list[str]:
    """List the shards of an index. They lie beside it."""
    listed = [[x] if isinstance(x, str) else x for x in index["weight_map"].values()]
    names = list(dict.fromkeys(itertools.chain.from_iterable(listed)))
    for name in names:
        if not isinstance(name, str) or re.search(r"[/\\:\0]|^\.{0,2}$", name):
            raise ValueError(f"it names the shard {name!r}, which is no file beside it")
    return names


def _named_by(index: FilePath) -> set[str]:
    try:
        with urls.open_bytes(index) as file:
            return set(names_in(limits.parse_json(file.read(), "the index")))
    except (
        FileNotFoundError,
        IsADirectoryError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ):
        return set()
    except OSError:
        if is_url(index):  # its shards may well be in use
            raise
        return set()


def write(path: FilePath, groups: Iterable[Group], limit: int) -> None:
    """Write shards of at most `limit` bytes under new names, and then replace the index."""
    index = file_target(path)
    stem = index.name[: -len(SUFFIX)]
    with sole_writer(index):  # or this might sweep away the shards of a save in progress
        before = _named_by(index)
        try:
            listing = _write_shards(index.with_name(f"{stem}-{os.urandom(4).hex()}"), groups, limit)
            # Keras opens this name first, whatever the index says.
            if not (first := index.with_name(f"{stem}{_FIRST}")).exists():
                _write_empty(first)
            with replacing(index) as file:
                file.write(json.dumps(listing, indent=1).encode())
        finally:
            _remove_stale_shards(index.parent, stem, before)


def upload(url: str, groups: Iterable[Group], limit: int) -> None:
    """Like `write`, to a URL. Without locks there, only the replaced index's shards are removed."""
    folder, name = url.rpartition("/")[::2]
    first, stale = name[: -len(SUFFIX)] + _FIRST, _named_by(url)
    with tempfile.TemporaryDirectory() as scratch:
        write(index := Path(scratch, name), groups, limit)
        for each in (*sorted(_named_by(index)), name):
            urls.upload(Path(scratch, each), urls.join(folder, each))
        others = [x for x in urls.entries(folder) if ".json" in x.lower()]
        used = set[str]().union(*(_named_by(urls.join(folder, other)) for other in others))
        if first not in used:
            urls.upload(Path(scratch, first), urls.join(folder, first))
    for each in stale - used - {first}:
        if each.startswith(name[: -len(SUFFIX)]):
            urls.remove(urls.join(folder, each))


def _write_shards(prefix: Path, groups: Iterable[Group], limit: int) -> Config:
    places: dict[str, list[str]] = {}
    total, used, numbers = 0, 0, itertools.count()
    with contextlib.ExitStack() as stack:

        def next_shard() -> tuple[str, hdf5.Writer]:
            stack.close()
            path = prefix.with_name(f"{prefix.name}_{next(numbers):05}.weights.h5")
            return path.name, stack.enter_context(
                hdf5.writing(stack.enter_context(replacing(path)))
            )

        shard, writer = next_shard()
        for group in groups:
            for key, value in group.values.items():
                array = on_host(value)
                if array.nbytes > limit and group.name is not None:
                    raise ValueError(
                        f"A weight of '{group.name}' has {array.nbytes:,} bytes, and a shard only "
                        f"{limit:,}. Raise `max_shard_size`, which is in GiB."
                    )
                if used and used + array.nbytes + 2 * _OVERHEAD > limit:
                    (shard, writer), used = next_shard(), 0
                writer.add(group.path, {key: array}, group.name)
                total, used = total + array.nbytes, used + array.nbytes + _OVERHEAD
                if shard not in places.setdefault(f"/{group.path}", []):
                    places[f"/{group.path}"].append(shard)
    return {"metadata": {"total_size": total}, "weight_map": places}


def _remove_stale_shards(folder: Path, stem: str, replaced: set[str]) -> None:
    """Remove this name's shards that no index names: a renamed index keeps its own."""
    own = f"{glob.escape(stem)}-{'[0-9a-f]' * 8}_{'[0-9]' * 5}.weights.h5"
    names = {path.name for pattern in (own, f".{own}.*.tmp") for path in folder.glob(pattern)}
    names |= {
        name for name in replaced if re.fullmatch(rf"{re.escape(stem)}_\d+\.weights\.h5", name)
    }
    for index in folder.glob("*.[jJ][sS][oO][nN]*") if names else ():
        names -= _named_by(index)
    for name in names:
        if name == f"{stem}{_FIRST}":
            _write_empty(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def _write_empty(path: Path) -> None:
    with replacing(path) as file, hdf5.writing(file) as writer:
        writer.add("vars", {})
