"""Unpacks tar and zip archives, and nothing of them outside their folder."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from cornu.io.atomic import replacing_folder


def require_inside(name: str) -> None:
    """Refuse a member's name that leads out of its archive, on any system."""
    if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
        raise ValueError(f"its member {name!r} points out of the archive")


def _untar(archive: Path, folder: Path) -> None:
    """Before Python 3.11.4, as in Debian 12, `tarfile` has no safe way to do this."""
    links = {}  # they are made last, so that nothing is written through one
    with tarfile.open(archive) as opened:
        for member in opened:
            require_inside(member.name)
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                links[path] = member.linkname
            elif member.islnk():
                require_inside(member.linkname)
                shutil.copy(folder / member.linkname, path)
            elif member.isfile():
                with opened.extractfile(member) as source, path.open("wb") as target:  # type: ignore[union-attr]
                    shutil.copyfileobj(source, target)
                path.chmod(member.mode & 0o755 | 0o600)
            else:
                raise ValueError(f"its member {member.name!r} is a device or a pipe")
    for path, destination in links.items():
        if os.path.lexists(path):  # other members lie below it, or have its name
            raise ValueError(f"its link {path.name!r} is in the place of other members")
        path.symlink_to(destination)
    for path, destination in links.items():
        if os.path.isabs(destination) or not Path(os.path.realpath(path)).is_relative_to(
            folder.resolve()
        ):
            raise ValueError(f"its link {path.name!r} points out of the archive")


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        for name in opened.namelist():
            require_inside(name)
        opened.extractall(folder)


FORMATS = {"tar": (tarfile.is_tarfile, _untar), "zip": (zipfile.is_zipfile, _unzip)}


def extract(archive: Path, folder: Path, formats: Sequence[str]) -> None:
    """Unpack as the first of `formats` that fits. The folder appears whole or not at all."""
    try:
        unpack = next((FORMATS[name][1] for name in formats if FORMATS[name][0](archive)), None)
        if unpack is None:
            raise ValueError(f"it is none of {list(formats)}")
        with replacing_folder(folder) as temporary:
            unpack(archive, temporary)
    except (
        ValueError,
        EOFError,
        FileNotFoundError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"Cannot extract {archive}: {error}.") from error
