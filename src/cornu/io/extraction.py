"""Unpacks tar and zip archives, and nothing of them outside their folder."""

from __future__ import annotations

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
    def checked(member: tarfile.TarInfo, place: str) -> tarfile.TarInfo | None:
        require_inside(member.name)
        return tarfile.data_filter(member, place)  # refuses links that lead out, and devices

    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter=checked)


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
    except (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot extract {archive}: {error}.") from error
