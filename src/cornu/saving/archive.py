"""The `.keras` container: a zip archive or a folder, with a config, weights and assets."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import struct
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from cornu.common.types import Config
from cornu.io import hdf5
from cornu.io.atomic import FilePath, replacing, replacing_folder, require_only
from cornu.io.extraction import require_inside
from cornu.io.regions import Region
from cornu.io.stored import Contents
from cornu.serialization import limits
from cornu.serialization.custom import is_trusted
from cornu.weights import assets
from cornu.weights.writing import Group

PARTS = _CONFIG, _METADATA, _WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


def write_groups(file: IO[bytes], groups: Iterable[Group], with_checksums: bool = True) -> None:
    """Write an HDF5 file in Keras 3's layout."""
    with hdf5.writing(file, with_checksums) as writer:
        for group in groups:
            writer.add(*group)


def _texts(config: Config, metadata: Config) -> dict[str, bytes]:
    return {_METADATA: json.dumps(metadata).encode(), _CONFIG: json.dumps(config).encode()}


def write_folder(
    path: FilePath,
    config: Config,
    metadata: Config,
    groups: Iterable[Group],
    files: Mapping[str, Path],
) -> None:
    """Replace a folder as a whole."""
    require_only(path, {*PARTS, assets.FOLDER, ".DS_Store"}, "saving")
    with replacing_folder(path) as folder:
        for name, text in _texts(config, metadata).items():
            with replacing(folder / name) as file:
                file.write(text)
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as file, source.open("rb") as asset:
                shutil.copyfileobj(asset, file)
        with replacing(folder / _WEIGHTS) as file:
            write_groups(file, groups)


def write_zip(
    path: FilePath,
    config: Config,
    metadata: Config,
    groups: Iterable[Group],
    files: Mapping[str, Path],
) -> None:
    """Replace an archive as a whole."""
    with replacing(path) as file, zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for name, text in _texts(config, metadata).items():
            archive.writestr(name, text)
        for name, source in files.items():
            archive.write(source, name)
        # HDF5 seeks while it writes, which `zipfile` does not offer. So the weights go straight
        # into their place, and the member's header is filled in afterwards.
        member = zipfile.ZipInfo(_WEIGHTS, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0)))
        member.header_offset, member.CRC, member.external_attr = file.tell(), 0, 0o644 << 16
        start = member.header_offset + file.write(member.FileHeader(zip64=True))
        write_groups(file, groups, with_checksums=False)
        written = Region(file, start)
        member.file_size = member.compress_size = written.size
        member.CRC = written.whole_crc32()
        file.seek(member.header_offset)
        file.write(member.FileHeader(zip64=True))
        archive.filelist.append(member)
        archive.start_dir = start + written.size


def _hub_blobs(folder: Path) -> Iterator[Path]:
    """In the Hugging Face cache a snapshot's files are links. Yield the folders that they lead to.

    Each repository has one, and the cache has a marked one for what repositories may share.
    """
    for repository in (above.parent for above in folder.parents if above.name == "snapshots"):
        yield repository / "blobs"
        if (repository.parent / "blobs" / ".huggingface-shared-blobs").is_file():
            yield repository.parent / "blobs"


def inside_of(folder: Path, path: Path) -> Path:
    """Return `path` if it is a plain file that no link takes out of `folder`."""
    home, real = folder.resolve(), path.resolve()
    if not (is_trusted() or any(map(real.is_relative_to, (home, *_hub_blobs(home))))):
        raise ValueError(
            f"{path.name} is a link to a file elsewhere. Copy that in its place, or if you trust "
            "the source, call `config.enable_unsafe_deserialization()`"
        )
    if not real.is_file():
        raise ValueError(f"it lacks {path.name}")
    return path


def _require_parts(names: Iterable[str], what: str) -> None:
    if missing := [name for name in PARTS if name not in names]:
        raise ValueError(f"it is {what} that holds no whole Keras model: it lacks {missing}")


def _described(size: Callable[[str], int], read: Callable[[str], bytes]) -> Contents:
    for name in (_CONFIG, _METADATA):
        limits.require(size(name), limits.CONFIG_BYTES, f"bytes of {name}")
    config, metadata = (limits.parse_json(read(name), name) for name in (_CONFIG, _METADATA))
    return Contents(config=config, metadata=dict(metadata))


def open_folder(folder: Path, stack: contextlib.ExitStack) -> tuple[Contents, Region]:
    """Return a folder's config and assets, and its file of weights."""
    if (folder / "saved_model.pb").exists():
        raise ValueError("it is a TensorFlow SavedModel, which `layers.TFSMLayer` runs")
    _require_parts(os.listdir(folder), "a folder")
    paths = {name: inside_of(folder, folder / name) for name in PARTS}
    contents = _described(
        lambda name: paths[name].stat().st_size, lambda name: paths[name].read_bytes()
    )
    for parent, _, names in os.walk(folder / assets.FOLDER):
        for path in (inside_of(folder, Path(parent, name)) for name in names):
            contents.assets[path.relative_to(folder).as_posix()] = functools.partial(
                path.open, "rb"
            )
    return contents, Region(stack.enter_context(paths[_WEIGHTS].open("rb")))


def open_zip(file: IO[bytes], stack: contextlib.ExitStack) -> tuple[Contents, Region]:
    """Return an archive's config and assets, and its file of weights, whose checksum is tested."""
    try:
        archive = stack.enter_context(zipfile.ZipFile(file))
    except zipfile.BadZipFile:
        raise ValueError("it is a zip archive that is cut short or damaged") from None
    members = {member.filename: member for member in archive.infolist()}
    for name, member in members.items():
        require_inside(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its member {name!r} is packed with something other than deflate")
        archive.open(member).close()  # tests its name, lest a damaged one be passed over
    if len(members) != len(archive.infolist()):
        raise ValueError("it has two members of the same name")
    _require_parts(members, "a zip archive")
    limits.require_stored(sum(member.file_size for member in members.values()), Region(file).size)

    def read(name: str) -> bytes:
        with archive.open(name) as member:  # without a size, it would unpack all that is there
            return member.read(members[name].file_size + 1)

    contents = _described(lambda name: members[name].file_size, read)
    for name, member in members.items():
        if name.startswith(f"{assets.FOLDER}/") and not member.is_dir():
            contents.assets[name] = functools.partial(archive.open, member)
    return contents, _weights_in(archive, file, stack)


def _weights_in(archive: zipfile.ZipFile, file: IO[bytes], stack: contextlib.ExitStack) -> Region:
    member = archive.getinfo(_WEIGHTS)
    with archive.open(member) as packed:  # which tests the member's header
        if member.compress_type != zipfile.ZIP_STORED:
            shutil.copyfileobj(packed, unpacked := stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            return Region(unpacked)
    file.seek(member.header_offset + 26)
    start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    region = Region(file, start, member.file_size)
    if region.whole_crc32() != member.CRC:
        raise ValueError(f"{_WEIGHTS} does not match its checksum, so the file is damaged")
    return region
