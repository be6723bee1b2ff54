"""Tells URLs from local paths. To the operating system, "gs://a" is a folder named "gs:"."""

from __future__ import annotations

import os
import re
from typing import Any

from cornu.common.lazy import optional

# `pathlib` makes one slash of the two, or a backslash. A single letter is a drive on Windows.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)(?:::[a-z0-9]+)*:[/\\]", re.IGNORECASE)


def _scheme(path: str | bytes | os.PathLike[Any]) -> str | None:
    # Some cloud libraries' paths show their URL only to `str`, and give `fspath` a local cache.
    found = _URL.match(str(path)) or _URL.match(os.fsdecode(path))
    return found and found[1]


def is_on_hub(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is an `hf://` address on the Hugging Face Hub."""
    return _scheme(path) == "hf"


def is_url(path: str | bytes | os.PathLike[Any]) -> bool:
    """Return whether a path names a place that the operating system cannot open."""
    return _scheme(path) is not None


def local_path(path: str | bytes | os.PathLike[Any]) -> str:
    """Return a user's path as text, unless it is a URL."""
    if scheme := _scheme(path):
        raise ValueError(
            f"{path!s} is a URL, and this takes only local paths. Use a local path and copy the "
            "files, or mount the storage as a folder. For a local folder that is really named "
            f"'{scheme}:', give its absolute path."
        )
    return os.fsdecode(path)


def path_or_url(path: str | bytes | os.PathLike[Any]) -> str:
    """Return a user's path as text. A URL must be the Hub's, or one that fsspec can open here."""
    if not (scheme := _scheme(path)):
        return os.fsdecode(path)
    if getattr(path, "storage_options", None):
        raise ValueError(
            f"{path!s} carries storage options, which cornu would lose. Give them to fsspec's "
            "configuration or the environment, and pass the URL as text."
        )
    url = str(path) if _URL.match(str(path)) else os.fsdecode(path)
    start, _, rest = url.partition(":")
    if not rest.startswith(("//", ":")):  # it has been through `pathlib`
        url = f"{start}:/{'/' * (scheme == 'file')}{rest}".replace("\\", "/")
    if scheme == "hf":
        return url
    fsspec = optional("fsspec", "remote", f"The URL {url}")
    try:
        fsspec.get_filesystem_class(scheme)  # its ImportError names the package to install
    except ValueError:
        raise ValueError(
            f"{url} is a URL of a kind that fsspec does not know. For a local folder that is "
            f"really named '{scheme}:', give its absolute path."
        ) from None
    return str(fsspec.core.strip_protocol(url)) if scheme == "file" else url
