"""Writing models and weights. Each function replaces a file whole, or leaves it as it was."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from cornu import serialization
from cornu.common import errors
from cornu.common.obsolete import ignoring
from cornu.common.types import Config
from cornu.core.locking import VariableLock
from cornu.core.variable import Variable
from cornu.io import hdf5, safetensors
from cornu.io.atomic import FilePath, may_write, replacing
from cornu.io.remote import is_on_hub, local_or_hub_path
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.saving import archive, hub
from cornu.serialization.builtins import KERAS_VERSION
from cornu.weights import assets, extras, legacy, quantized, shards
from cornu.weights.paths import stored_objects
from cornu.weights.writing import all_groups, own_groups


def suffix_of(filepath: FilePath, *known: str) -> str:
    """Return the one of the `known` suffixes that a path has, in any case."""
    for suffix in known:
        if os.fspath(filepath).lower().endswith(suffix):
            return suffix
    choices = " or ".join(f"`{suffix}`" for suffix in known)
    raise ValueError(f"The file's name must end in {choices}, unlike {os.fspath(filepath)!r}.")


def require_built(model: Layer) -> None:
    """Refuse a model that has no weights yet."""
    if not model.weights:
        model._require_built()


@contextlib.contextmanager
def _target(filepath: FilePath, overwrite: bool) -> Iterator[FilePath | None]:
    """Yield where to write; None if the user would rather not."""
    if is_on_hub(filepath):
        with hub.upload_on_exit(filepath, overwrite) as path:
            yield path
    else:
        yield filepath if may_write(filepath, overwrite) else None


def _config_of(model: Layer) -> Config:
    try:
        config: Config = serialization.serialize(model)
    except RecursionError:
        raise ValueError(
            f"Model '{model.name}' cannot be saved: a config in it contains itself. Leave that "
            "argument out of its layer's `get_config`, or use `save_weights`."
        ) from None
    return config


def _pause_training(objects: extras.Objects) -> VariableLock:
    """Keep other threads' steps waiting, so that the file has all its variables from one."""
    return VariableLock({v for _, obj in objects for v in getattr(obj, "variables", ())})


@ignoring("save_format", "The ending of the path chooses the format.")
def save_model(
    model: Layer,
    filepath: FilePath,
    overwrite: bool = True,
    zipped: bool | None = None,
    *,
    include_optimizer: bool = True,
) -> None:
    """Save a whole model: its architecture, weights, compile settings and optimizer state.

    The file does not depend on the backend, and Keras 3 can read it. An existing file is replaced
    only once the new one is complete and on disk.

    Args:
        model: The model to save.
        filepath: A `.keras` file; a `.h5` file in Keras 2's layout, which cannot hold assets such
            as vocabularies; or, with `cornu[hub]`, `hf://owner/name`.
        overwrite: Whether to replace an existing file without asking.
        zipped: Whether to write one archive, rather than a folder of its parts. The default is an
            archive, except for a repository on the Hub.
        include_optimizer: With False, the model is saved as if it had not been compiled.

    Example:
        >>> import tempfile
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cornu.saving.save_model(model, f"{folder}/model.keras")
    """
    filepath = local_or_hub_path(filepath)
    name = filepath.lower()
    if zipped is None:
        zipped = not is_on_hub(filepath) or name.endswith((".keras", ".h5"))
    is_legacy = zipped and suffix_of(filepath, ".keras", ".h5", ".hdf5") != ".keras"
    if is_legacy and name.endswith(".weights.h5"):
        raise ValueError(f"{filepath} is a name for `save_weights`. End a model's in `.keras`.")
    if not model.built and not model.weights:
        warnings.warn(f"Model '{model.name}' is saved unbuilt, with no weights.", stacklevel=2)
    config, objects = _config_of(model), list(stored_objects(model))
    if not include_optimizer:
        config.pop("compile_config", None)
        objects = [(path, obj) for path, obj in objects if not isinstance(obj, Optimizer)]
    metadata = {
        "keras_version": KERAS_VERSION,
        "date_saved": datetime.datetime.now().strftime("%Y-%m-%d@%H:%M:%S"),
        "cornu_format_version": extras.FORMAT_VERSION,
    }
    with (
        _target(filepath, overwrite) as path,
        _pause_training(objects),
        assets.collect_assets(objects) as files,
    ):
        if path is not None and is_legacy:
            if files:
                raise ValueError(f"A `.h5` file has no place for {list(files)}. Use `.keras`.")
            with replacing(path) as file, hdf5.writing(file) as writer:
                places = legacy.write(writer, model, config, metadata)
                writer.add(extras.GROUP, extras.describe(model, objects, True, places))
        elif path is not None:
            write = archive.write_zip if zipped else archive.write_folder
            write(path, config, metadata, all_groups(model, objects, whole=True), files)


def save_weights(
    model: Layer,
    filepath: FilePath,
    overwrite: bool = True,
    max_shard_size: float | None = None,
    *,
    objects_to_skip: Sequence[Any] = (),
) -> None:
    """Save a model's weights without its architecture. An existing file is replaced atomically.

    All formats but safetensors also hold the optimizer's state and the random state. Vocabularies
    are not saved: use `saving.save_model` for those.

    Args:
        model: The model, which must be built.
        filepath: A `.weights.h5` or `.safetensors` file, or for shards a `.weights.json` index.
        overwrite: Whether to replace an existing file without asking.
        max_shard_size: If given, the weights are split into files of at most this many GiB.
        objects_to_skip: Layers and optimizers to leave out, with everything inside them.

    Example:
        >>> import tempfile
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cornu.saving.save_weights(model, f"{folder}/model.safetensors")
    """
    filepath = local_or_hub_path(filepath)
    suffixes = [".safetensors"] if max_shard_size is None else [shards.SUFFIX]
    if max_shard_size is None and filepath.lower().endswith(shards.SUFFIX):
        raise ValueError(f"{filepath} is a name for an index of shards. Give `max_shard_size`.")
    suffix = suffix_of(filepath, ".weights.h5", *suffixes)
    if max_shard_size is not None:
        errors.positive("max_shard_size", max_shard_size)
        if suffix != shards.SUFFIX:
            filepath = filepath[: -len(suffix)] + shards.SUFFIX
    require_built(model)
    objects = list(stored_objects(model, objects_to_skip or ()))
    groups = all_groups(model, objects, whole=False)
    with _target(filepath, overwrite) as path, _pause_training(objects):
        if path is not None and max_shard_size is not None:
            shards.write(path, groups, int(max_shard_size * 2**30))
        elif path is not None:
            with replacing(path) as file:
                if suffix == ".safetensors":
                    safetensors.write(file, *_for_safetensors(objects))
                else:
                    archive.write_groups(file, groups)


def _for_safetensors(objects: extras.Objects) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the layers' arrays by key, and notes that say which variable each is."""
    groups = own_groups([(path, obj) for path, obj in objects if isinstance(obj, Layer)])
    values = {f"{group.path}/{key}": x for group in groups for key, x in group.values.items()}
    paths = {key: x.path for key, x in values.items() if isinstance(x, Variable)}
    notes = {"cornu_format_version": str(extras.FORMAT_VERSION), "paths": json.dumps(paths)}
    modes = quantized.describe(objects)
    return values, notes | {"quantized": json.dumps(modes)} if modes else notes
