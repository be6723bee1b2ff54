"""`hf://owner/name[@revision][/file]`: models on the Hugging Face Hub."""

from __future__ import annotations

import contextlib
import glob
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cornu.common.lazy import optional
from cornu.io.atomic import FilePath
from cornu.saving.archive import PARTS
from cornu.serialization import limits
from cornu.weights import assets, shards


def _parse_address(address: str) -> Any:
    hub = _library()
    try:
        found = hub.parse_hf_uri(address)
    except hub.errors.HfUriError as error:
        raise ValueError(
            f"Write {address!r} as hf://owner/name, perhaps with @revision and /file. {error}"
        ) from None
    if found.is_bucket:
        raise ValueError(f"{address} is in a bucket. Models and weights go in a repository.")
    return found.id, {"repo_type": found.type, "revision": found.revision}, found.path_in_repo


def _library() -> Any:
    return optional("huggingface_hub", "hub", "An hf:// path")


def download(address: str) -> Path:
    """Fetch a model's parts or one file, and no others, into the Hub's cache."""
    repository, where, name = _parse_address(address)
    hub = _library()
    if not name:
        wanted = [*PARTS, f"{assets.FOLDER}/*"]
        return Path(hub.snapshot_download(repository, **where, allow_patterns=wanted))
    path = Path(hub.hf_hub_download(repository, name, **where))
    if name.lower().endswith(shards.INDEXES):
        commit = path.parents[name.count("/")].name  # the branch may move on meanwhile
        for shard in shards.names_in(limits.parse_json(path.read_bytes(), name)):
            hub.hf_hub_download(
                repository, name[: -len(path.name)] + shard, **where | {"revision": commit}
            )
    return path


@contextlib.contextmanager
def upload_on_exit(path: FilePath, overwrite: bool) -> Iterator[Path]:
    """Yield a local path to save to. What is there when the block ends goes up in one commit."""
    repository, where, name = _parse_address(os.fspath(path))
    api = _library().HfApi()
    if not overwrite and api.file_exists(repository, name or PARTS[0], **where):
        raise FileExistsError(f"{path} exists. Pass overwrite=True, or choose another name.")
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "model", name)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target
        stem = glob.escape(name.rpartition(".weights.")[0])
        outdated = f"{stem}-????????_?????.weights.h5" if name else f"{assets.FOLDER}/*"
        api.create_repo(repository, repo_type=where["repo_type"], exist_ok=True)
        api.upload_folder(
            repo_id=repository,
            folder_path=Path(scratch, "model"),
            **where,
            delete_patterns=None
            if name.lower().endswith(".weights.h5") and target.exists()
            else outdated,
            commit_message="Save a model with cornu",
        )
