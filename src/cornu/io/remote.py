"""Tells URLs from local paths. To the operating system, "gs://a" is a folder named "gs:"."""

from __future__ import annotations

import os
import re
from typing import Any

# `pathlib` makes one slash of the two, or a backslash. A single letter is a drive on Windows.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)(?:::[a-z0-9]+)*:[/\\]", re.IGNORECASE)


def _scheme(path: str | bytes | os.PathLike[Any]) -> str | None:
    # Some cloud libraries' paths show their URL only to `str`, and give `fspath` a local cache.
    found = _URL.match(str(path)) or _URL.match(os.fsdecode(path))
    return found and found[1]


def is_on_hub(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is an `hf://` address on the Hugging Face Hub."""
    return _scheme(path) == "hf"


def local_path(path: str | bytes | os.PathLike[Any]) -> str:
    """Return a user's path as text, unless it is a URL."""
    if scheme := _scheme(path):
        raise ValueError(
            f"{path!s} is a URL, and this takes only local paths. Use a local path and copy the "
            "files, or mount the storage as a folder. For a local folder that is really named "
            f"'{scheme}:', give its absolute path."
        )
    return os.fsdecode(path)


def local_or_hub_path(path: str | os.PathLike[str]) -> str:
    """Like `local_path`, for models and weights, which may also be on the Hub."""
    return os.fspath(path) if is_on_hub(path) else local_path(path)
