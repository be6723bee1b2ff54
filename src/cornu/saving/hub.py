"""`hf://owner/name[@revision][/file]`: models on the Hugging Face Hub."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cornu.common.lazy import optional
from cornu.io.atomic import FilePath
from cornu.saving.archive import PARTS
from cornu.serialization import limits
from cornu.weights import assets, shards


def _parse_address(address: str) -> tuple[str, str | None, str]:
    found = re.fullmatch(r"hf://?([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*)", address)
    if found is None:
        raise ValueError(f"Write {address!r} as hf://owner/name, perhaps with @revision and /file.")
    return found[1], found[2], found[3]


def _library() -> Any:
    return optional("huggingface_hub", "hub", "An hf:// path")


def download(address: str) -> Path:
    """Fetch a model's parts or one file, and no others, into the Hub's cache."""
    repository, revision, name = _parse_address(address)
    hub = _library()
    if not name:
        wanted = [*PARTS, f"{assets.FOLDER}/*"]
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=wanted))
    path = Path(hub.hf_hub_download(repository, name, revision=revision))
    if name.lower().endswith(shards.SUFFIX):
        commit = path.parents[name.count("/")].name  # the branch may move on meanwhile
        for shard in shards.names_in(limits.parse_json(path.read_bytes(), name)):
            hub.hf_hub_download(repository, name[: -len(path.name)] + shard, revision=commit)
    return path


@contextlib.contextmanager
def upload_on_exit(path: FilePath, overwrite: bool) -> Iterator[Path]:
    """Yield a local path to save to. What is there when the block ends goes up in one commit."""
    repository, revision, name = _parse_address(os.fspath(path))
    api = _library().HfApi()
    if not overwrite and api.file_exists(repository, name or PARTS[0], revision=revision):
        raise FileExistsError(f"{path} exists. Pass overwrite=True, or choose another name.")
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "model", name)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target
        stem = glob.escape(name.rpartition(".weights.")[0])
        outdated = f"{stem}-????????_?????.weights.h5" if name else f"{assets.FOLDER}/*"
        api.create_repo(repository, exist_ok=True)
        api.upload_folder(
            repo_id=repository,
            folder_path=Path(scratch, "model"),
            revision=revision,
            delete_patterns=None
            if name.lower().endswith(".weights.h5") and target.exists()
            else outdated,
            commit_message="Save a model with cornu",
        )
