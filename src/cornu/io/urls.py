"""Files at URLs, through fsspec. Each is written locally first, and then uploaded whole.

A file that fsspec has opened for writing is committed even if its `with` block fails, so only
`put_file` is used. Retrying is left to the file system's own package.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from cornu.io.remote import is_url, path_or_url

_OBJECT_STORES = {"s3", "gs"}  # an object appears whole, once its upload is complete
_OPENED_FIRST = ("saved_model.pb", "config.json")  # without these, a folder is no model


def _resolve(url: str) -> tuple[Any, str]:
    url = path_or_url(url)  # which says how to get fsspec
    import fsspec

    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()  # listings are kept for good, and others write too
    return system, path


def join(folder: str, name: str) -> str:
    """Give the path or URL of something in a folder."""
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)


def name_of(url: str) -> str:
    """Give the last part of a URL."""
    return url.rstrip("/").rpartition("/")[2]


def kind_of(path: str) -> str | None:
    """Give "file" or "directory", or None if there is nothing. A failure to find out is raised."""
    if not is_url(path):
        return "directory" if os.path.isdir(path) else "file" if os.path.exists(path) else None
    system, inner = _resolve(path)
    try:
        return str(system.info(inner)["type"])  # `exists` may take any error for absence
    except FileNotFoundError:
        return None


def entries(folder: str) -> dict[str, bool]:
    """Say for each name in a folder, local or not, whether it is a folder."""
    if not is_url(folder):
        return {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    system, path = _resolve(folder)
    listed = [x for x in system.ls(path, detail=True) if x["name"].rstrip("/") != path.rstrip("/")]
    return {name_of(x["name"]): x["type"] == "directory" for x in listed}


def files_in(url: str) -> list[str]:
    """List the files below a folder by their relative names, in order."""
    system, path = _resolve(url)
    names = [x[len(path.rstrip("/")) + 1 :] for x in system.find(path)]
    return sorted(name for name in names if name and not name.endswith("/"))


def sizes_in(folder: str) -> dict[str, int]:
    """Give the size of each file below a folder, local or not, by its relative name."""
    if not is_url(folder):
        return {name: Path(folder, name).stat().st_size for name in _local_files(Path(folder))}
    system, path = _resolve(folder)
    found = system.find(path, detail=True)
    return {name[len(path.rstrip("/")) + 1 :]: x["size"] for name, x in found.items()}


def open_bytes(path: str | bytes | os.PathLike[Any]) -> IO[bytes]:
    """Open a local file or a URL for reading."""
    if not is_url(path := path_or_url(path)):
        return open(path, "rb")
    system, inner = _resolve(path)
    return system.open(inner, "rb")  # type: ignore[no-any-return]


def remove(path: str) -> None:
    """Remove a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if is_url(path):
            system, inner = _resolve(path)
            system.rm_file(inner)
        else:
            os.unlink(path)


def remove_folder(folder: str) -> None:
    """Remove a folder, local or not, with all in it."""
    if is_url(folder):
        system, path = _resolve(folder)
        system.rm(path, recursive=True)
    else:
        shutil.rmtree(folder)


def keep_as(path: str, other: str) -> None:
    """Have the file at `other`, before `path` is replaced."""
    if is_url(path):
        system, inner = _resolve(path)
        system.cp_file(inner, _resolve(other)[1])  # object stores cannot rename
    else:
        os.replace(path, other)


def upload(source: Path, url: str) -> None:
    """Replace the file at `url` whole, or not at all."""
    system, path = _resolve(url)
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    if "http" in protocols:
        raise ValueError(f"Cannot write {url}: a web address can only be read.")
    if protocols & _OBJECT_STORES:
        system.put_file(str(source), path)
        return
    system.makedirs(folder := path.rpartition("/")[0], exist_ok=True)
    system.put_file(str(source), temporary := f"{folder}/.{os.urandom(8).hex()}.tmp")
    system.mv(temporary, path)


def download(url: str, target: Path) -> None:
    """Copy a file, or a folder with all in it."""
    system, path = _resolve(url)
    if kind_of(url) != "directory":
        system.get_file(path, str(target))
        return
    target.mkdir()
    for name in files_in(url):
        if not (file := target / name).resolve().is_relative_to(target.resolve()):
            raise ValueError(f"{url} holds {name!r}, which points out of it.")
        file.parent.mkdir(parents=True, exist_ok=True)
        system.get_file(f"{path.rstrip('/')}/{name}", str(file))


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[Path]:
    """Yield a local path with the same content. That of a URL lasts until the block ends."""
    if not is_url(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        download(path, copy := Path(scratch, name_of(path)))
        yield copy


def _local_files(folder: Path) -> list[str]:
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


@contextlib.contextmanager
def uploading(path: str) -> Iterator[str]:
    """Yield a local path to write to. For a URL, what is at and beside it afterwards is uploaded.

    Several files cannot be replaced in one step, so they only go where there are none yet, and the
    one that readers open goes last.
    """
    if not is_url(path):
        yield path
        return
    parent, name = path.rstrip("/").rpartition("/")[::2]
    with tempfile.TemporaryDirectory() as scratch:
        yield os.path.join(scratch, name)
        last = {name, *(f"{name}/{part}" for part in _OPENED_FIRST)}
        names = sorted(_local_files(Path(scratch)), key=last.__contains__)
        if len(names) > 1 and kind_of(join(parent, names[-1])):
            raise FileExistsError(
                f"{path} exists, and has several files, which cannot be replaced together at a "
                "URL. Choose a new name, or delete it first."
            )
        for each in names:
            upload(Path(scratch, each), join(parent, each))


class Mirror:
    """A temporary `folder` for files that grow, such as logs, which `sync` copies to a URL."""

    def __init__(self, url: str) -> None:
        self._url, self._scratch = url, tempfile.TemporaryDirectory()
        self.folder = self._scratch.name
        self._sent: dict[str, tuple[int, int]] = {}

    def sync(self) -> None:
        """Upload the files that have changed."""
        for name in _local_files(Path(self.folder)):
            found = (file := Path(self.folder, name)).stat()
            if self._sent.get(name) != (version := (found.st_size, found.st_mtime_ns)):
                upload(file, join(self._url, name))
                self._sent[name] = version

    def close(self) -> None:
        """Upload what is left, and remove the folder."""
        with self._scratch:
            self.sync()
