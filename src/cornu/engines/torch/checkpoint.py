"""Shards that all processes write at once, through `torch.distributed.checkpoint`."""

from __future__ import annotations

import contextlib
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed import checkpoint

from cornu.common.types import Tensor
from cornu.engines.torch import _compat

_PLAIN_DATA = {
    "torch.distributed.checkpoint.metadata": "Metadata MetadataIndex StorageMeta TensorProperties "
    "TensorStorageMetadata ChunkStorageMetadata _MEM_FORMAT_ENCODING",
    "torch.distributed.checkpoint.filesystem": "_StorageInfo",
    "torch.serialization": "_get_layout",
    "torch": "Size",
    "pathlib": "PosixPath WindowsPath",
    "pathlib._local": "PosixPath WindowsPath",
}


class _MetadataUnpickler(pickle.Unpickler):
    """torch's index of the shards is a pickle, which its own reader would let run any code."""

    def find_class(self, module: str, name: str) -> Any:
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if not (is_dtype or name in _PLAIN_DATA.get(module, "").split()):
            raise ValueError(f"the index of its shards names {module}.{name}")
        return super().find_class(module, name)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except checkpoint.CheckpointException as error:  # which `except Exception` does not catch
        process, (cause, _) = next(iter(error.failures.items()))
        raise OSError(f"Process {process} failed on its shards: {cause!r}") from cause


def writer(folder: str, tensors: dict[str, Tensor], group: Any) -> Callable[[], None]:
    """See `DistributedContext.shard_writer`. Nothing else may use `group`."""
    copies = {key: x.detach().to("cpu", copy=True) for key, x in tensors.items()}

    def write() -> None:
        with _plain_errors():
            checkpoint.save(copies, checkpoint_id=folder, process_group=group)
        copies.clear()

    return write


def reader(folder: str, to_numpy: Callable[[Tensor], Any]) -> Callable[[Any], dict[str, Any]]:
    """See `Engine.shard_reader`."""
    storage = _compat.checkpoint_reader(folder)
    with storage.fs.create_stream(storage.fs.concat_path(storage.path, ".metadata"), "rb") as file:
        metadata = _MetadataUnpickler(file).load()
    storage.read_metadata = lambda *args, **kwargs: metadata

    def read(wanted: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for key, like in wanted.items():
            stored = metadata.state_dict_metadata[key]
            found[key] = (
                torch.empty(stored.size, dtype=stored.properties.dtype, device="cpu")
                if like is None
                else torch.empty_like(like, requires_grad=False)
            )
        warnings.filterwarnings("ignore", "torch.distributed is disabled")  # this may be a thread
        with _plain_errors():
            checkpoint.load(found, storage_reader=storage, no_dist=True)
        return {key: to_numpy(x) if wanted[key] is None else x for key, x in found.items()}

    return read
