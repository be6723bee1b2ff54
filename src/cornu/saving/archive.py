"""`.keras` archives and `.weights.h5` files."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from cornu import serialization
from cornu.files.atomic import FilePath, may_write, replacing, replacing_folder
from cornu.layers import Layer
from cornu.modeling import Model
from cornu.serialization.custom import CustomObjectScope, trusting
from cornu.state import scoped
from cornu.weights import orbax
from cornu.weights.store import FORMAT_VERSION, read_weights, write_weights

_KERAS_VERSION = "3.16.0"  # whose format we write
_PARTS = _CONFIG, _METADATA, _WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_IN_MEMORY = 32 << 20  # larger weights go through a temporary file


def _check_suffix(filepath: FilePath, suffix: str) -> None:
    if not os.fspath(filepath).lower().endswith(suffix):
        raise ValueError(f"The file's name must end in `{suffix}`, unlike {os.fspath(filepath)!r}.")


def save_model(
    model: Model, filepath: FilePath, overwrite: bool = True, zipped: bool | None = None
) -> None:
    """Write a model's architecture, weights and optimizer state to a `.keras` file.

    An existing file is replaced only once the new one is complete and on disk. Without
    `overwrite`, it is not replaced unasked. With `zipped=False` the archive's parts go in a folder.
    """
    if zipped is not False:
        _check_suffix(filepath, ".keras")
    elif os.path.isdir(filepath) and (others := set(os.listdir(filepath)) - {*_PARTS, "assets"}):
        raise FileExistsError(
            f"The folder {filepath} holds {sorted(others)}, which saving would remove. Choose "
            "another."
        )
    config = json.dumps(serialization.serialize(model))
    metadata = {
        "keras_version": _KERAS_VERSION,
        "date_saved": datetime.datetime.now().strftime("%Y-%m-%d@%H:%M:%S"),
        "cornu_format_version": FORMAT_VERSION,
    }
    if not may_write(filepath, overwrite):
        return
    if zipped is False:
        with replacing_folder(filepath) as folder:
            for name, text in ((_METADATA, json.dumps(metadata)), (_CONFIG, config)):
                with replacing(folder / name) as file:
                    file.write(text.encode())
            with replacing(folder / _WEIGHTS) as file:
                write_weights(model, file)
        return
    with replacing(filepath) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_METADATA, json.dumps(metadata))
        archive.writestr(_CONFIG, config)
        # HDF5 seeks while it writes, which a zip member cannot.
        with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=os.path.dirname(file.name)) as weights:
            write_weights(model, weights)
            weights.seek(0)
            with archive.open(_WEIGHTS, "w", force_zip64=True) as member:
                shutil.copyfileobj(weights, member, 1 << 20)


def save_weights(model: Model, filepath: FilePath, overwrite: bool = True) -> None:
    """Write a model's weights and optimizer state to a `.weights.h5` file. See `save_model`."""
    _check_suffix(filepath, ".weights.h5")
    _check_built(model)
    if may_write(filepath, overwrite):
        with replacing(filepath) as file:
            write_weights(model, file)


def _check_built(model: Model) -> None:
    if not model.built and not model.weights:
        raise ValueError(
            f"Model '{model.name}' has no weights yet. Call it on data, or `build` it."
        )


@contextlib.contextmanager
def _opened(filepath: FilePath) -> Iterator[tuple[Any, Any, IO[bytes]]]:
    """Give the config, metadata and weights of an archive or a folder."""
    if os.path.isdir(filepath):
        paths = [Path(filepath, name) for name in _PARTS]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise ValueError(f"The folder {filepath} holds no whole model: it lacks {missing}.")
        with paths[2].open("rb") as file:
            yield json.loads(paths[0].read_bytes()), json.loads(paths[1].read_bytes()), file
        return
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as weights:
        try:
            with zipfile.ZipFile(filepath) as archive:
                config, metadata = (json.loads(archive.read(name)) for name in (_CONFIG, _METADATA))
                with archive.open(_WEIGHTS) as member:
                    shutil.copyfileobj(member, weights, 1 << 20)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise ValueError(
                f"{os.fspath(filepath)} is not a whole `.keras` archive: {error}. For a file of "
                "weights alone, make the model and use its `load_weights`."
            ) from None
        yield config, metadata, weights


def load_model(
    filepath: FilePath,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Model:
    """Read a `.keras` file that cornu or Keras 3 wrote, on any backend.

    Args:
        filepath: The file, a folder of its parts, or one that `OrbaxCheckpoint` wrote.
        custom_objects: Your own classes and functions by name, unless they are registered.
        compile: Whether to restore the optimizer, losses and metrics too.
        safe_mode: Whether to refuse what would run code from the file: a lambda's bytecode,
            or a pickled torch module.
    """
    with contextlib.ExitStack() as stack:
        if checkpoint := orbax.find(filepath):
            config, metadata = orbax.read_config(checkpoint), dict[str, Any]()
        else:
            config, metadata, weights = stack.enter_context(_opened(filepath))
        no_model = ValueError(f"The config in {os.fspath(filepath)} does not describe a model.")
        if not serialization.codec.is_config(config):
            raise no_model
        if not compile:
            config.pop("compile_config", None)
        elif "cornu_format_version" not in metadata:
            # Keras writes what "auto" came to on the backend that saved the file.
            (config.get("compile_config") or {}).pop("jit_compile", None)
        with (
            CustomObjectScope(custom_objects),
            trusting(not safe_mode),
            scoped(defer_initialization=True),
        ):
            model: Model = serialization.deserialize(config)
        if not isinstance(model, Layer):
            raise no_model
        if checkpoint:
            orbax.read_into(model, checkpoint)
        else:
            read_weights(model, weights, os.fspath(filepath), undo=False)
    return model


def load_weights(model: Model, filepath: FilePath, skip_mismatch: bool = False) -> None:
    """Read weights from a `.weights.h5` or `.keras` file into a model of the same architecture.

    If a layer does not fit, no weight is changed; with `skip_mismatch` the others are loaded.
    """
    _check_built(model)
    name = os.fspath(filepath)
    if checkpoint := orbax.find(name):
        if skip_mismatch:
            raise ValueError("An Orbax checkpoint loads as a whole. Leave out `skip_mismatch`.")
        orbax.read_into(model, checkpoint)
        return
    if not (is_archive := os.path.isdir(name)):
        with open(name, "rb") as file:
            is_archive = file.read(2) == b"PK"
    if is_archive:
        with _opened(name) as (_, _, weights):
            read_weights(model, weights, name, skip_mismatch)
    else:
        read_weights(model, name, name, skip_mismatch)
