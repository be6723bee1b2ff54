"""`get_file`: downloads into Keras' cache folder, whole and checked or not at all."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from cornu.callbacks.progress import Progbar
from cornu.common import errors
from cornu.common.console import say
from cornu.common.settings import keras_home
from cornu.io import extraction
from cornu.io.atomic import FilePath, replacing
from cornu.io.remote import local_path

_TIMEOUT = 60  # seconds without an answer


def get_file(
    fname: FilePath | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: FilePath = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | Sequence[str] | None = "auto",
    cache_dir: FilePath | None = None,
    force_download: bool = False,
) -> str:
    """Download a file into the cache, unless it is there already, and return its path.

    An interrupted download, or one with the wrong hash, leaves the cache as it was. An archive is
    extracted once per download, and refused if a member points outside its folder.

    Args:
        fname: The file's name in the cache; by default the last part of `origin`. When extracting,
            a name without a suffix is the name of the extracted folder.
        origin: The URL to download.
        untar: Whether to extract it as a tar archive. Prefer `extract`.
        md5_hash: The expected MD5 hash. Prefer `file_hash`.
        file_hash: The expected hash, in hexadecimal. A cached file with another one is downloaded
            again.
        cache_subdir: The folder within the cache, or an absolute path.
        hash_algorithm: "sha256", "md5", or "auto" to choose by the length of the hash.
        extract: Whether to extract the file as an archive.
        archive_format: "tar" (also compressed), "zip", a list of those to try, or "auto" for both.
        cache_dir: The cache's root; by default `KERAS_HOME`, or else `~/.keras`.
        force_download: Whether to download the file even if it is cached.

    Returns:
        The path of the file or, when extracting, of the extracted folder.

    Raises:
        OSError: If the download fails.
        ValueError: If the download does not have the expected hash.

    Example:
        ```python
        folder = cornu.utils.get_file(origin="https://example.com/photos.zip", extract=True)
        ```
    """
    if not origin:
        raise ValueError("Give `get_file` the URL to download, as `origin`.")
    errors.one_of("hash_algorithm", hash_algorithm, ("auto", "md5", "sha256"))
    formats = ["tar"] if untar else _formats(archive_format)
    name = unquote(urlsplit(origin).path.rpartition("/")[2]) if fname is None else local_path(fname)
    if re.search(r"[/\\]|^\.{0,2}$", name):
        raise ValueError(
            f"{name!r} is no plain name for a file. Pass one as `fname`, and folders as "
            "`cache_subdir`."
        )
    expected = (file_hash or md5_hash or "").lower()
    if hash_algorithm == "auto" or not file_hash:
        hash_algorithm = "sha256" if len(expected) == 64 else "md5"
    cache, inner = local_path(cache_dir or keras_home()), local_path(cache_subdir)
    folder = Path(cache).expanduser() / Path(inner).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    names = _names(name, fname is not None) if untar or extract else (name, name)
    path, unpacked = (folder / part for part in names)
    is_new = force_download or not path.exists()
    if expected and not is_new:
        with path.open("rb") as cached:
            is_new = hashlib.file_digest(cached, hash_algorithm).hexdigest() != expected
    if is_new:
        with replacing(path) as file:
            found = _download(origin, file, hash_algorithm if expected else "sha256")
            if expected and found != expected:
                raise ValueError(
                    f"What came from {origin} has the {hash_algorithm} hash {found}, not "
                    f"{expected}. "
                    "It is damaged or has changed, and was not kept."
                )
    if not (untar or extract):
        return str(path)
    if is_new or not unpacked.exists():
        extraction.extract(path, unpacked, formats)
    return str(unpacked)


def _formats(given: str | Sequence[str] | None) -> list[str]:
    listed = extraction.FORMATS if given == "auto" else [given] if isinstance(given, str) else given
    return [errors.one_of("archive_format", name, extraction.FORMATS) for name in listed or ()]


def _names(name: str, is_given: bool) -> tuple[str, str]:
    """Return the names that Keras has for an archive, and for the folder to unpack it in."""
    stem, dot, _ = name.partition(".")
    return (name, f"{stem}_extracted") if is_given and dot else (f"{name}_archive", name)


def _download(origin: str, file: IO[bytes], algorithm: str) -> str:
    import http.client  # these are slow to import
    import urllib.request

    digest, size = hashlib.new(algorithm), 0
    say(f"Downloading {origin}")
    try:
        with urllib.request.urlopen(origin, timeout=_TIMEOUT) as response:
            total = int(response.headers.get("Content-Length") or 0)
            bar = Progbar(math.ceil(total / 1024) or None, unit_name="KiB")
            while block := response.read(1 << 18):
                digest.update(block)
                size += file.write(block)
                bar.update(math.ceil(size / 1024), finalize=False)
            if size < total:
                raise ConnectionError(f"it ended after {size} of {total} bytes")
            bar.update(math.ceil(size / 1024), finalize=True)
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"Cannot download {origin}: {error}. The cache is as it was.") from error
    return digest.hexdigest()
