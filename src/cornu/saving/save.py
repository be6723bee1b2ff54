"""Writing models and weights. Each function replaces a file whole, or leaves it as it was."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cornu import serialization
from cornu.common import errors
from cornu.common.obsolete import ignoring
from cornu.common.state import local
from cornu.common.types import Config
from cornu.core.locking import VariableLock
from cornu.core.variable import Variable
from cornu.io import hdf5, safetensors, urls
from cornu.io.atomic import FilePath, may_write, replacing
from cornu.io.remote import is_on_hub, is_url, path_or_url
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.saving import archive, hub
from cornu.serialization.builtins import KERAS_VERSION
from cornu.weights import assets, extras, legacy, quantized, shards
from cornu.weights.paths import stored_objects
from cornu.weights.writing import Group, all_groups, own_groups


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


def _write(
    filepath: str,
    overwrite: bool,
    objects: extras.Objects,
    groups: Iterable[Group],
    write: Callable[[str, Iterable[Group]], None],
    held: contextlib.ExitStack | None = None,
) -> None:
    """Call `write` with a path and the groups: now, or for a callback later and with copies."""

    def run(groups: Iterable[Group], paused: extras.Objects) -> None:
        with _target(filepath, overwrite) as path, _pause_training(paused):
            if path is not None:
                write(os.fspath(path), groups)

    if (staging := local.staging) is None:
        run(groups, objects)
        return
    staging.wait()
    with _pause_training(objects):
        copies = [
            g._replace(values={k: staging.copy(x) for k, x in g.values.items()}) for g in groups
        ]
    staging.start(lambda: run(copies, []), held)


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
            as vocabularies; or, with `cornu[hub]`, `hf://owner/name`. With `cornu[remote]` it may
            be a URL, such as `s3://bucket/model.keras`.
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
    filepath = path_or_url(filepath)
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
    with contextlib.ExitStack() as held:
        files = held.enter_context(assets.collect_assets(objects))
        if is_legacy and files:
            raise ValueError(f"A `.h5` file has no place for {list(files)}. Use `.keras`.")

        def write(path: str, groups: Iterable[Group]) -> None:
            with urls.uploading(path) as target:
                (archive.write_zip if zipped else archive.write_folder)(
                    target, config, metadata, groups, files
                )

        if not is_legacy:
            _write(filepath, overwrite, objects, all_groups(model, objects, True), write, held)
            return
        with _target(filepath, overwrite) as path, _pause_training(objects):
            if path is not None:
                with replacing(path) as file, hdf5.writing(file) as writer:
                    places = legacy.write(writer, model, config, metadata)
                    writer.add(extras.GROUP, extras.describe(model, objects, True, places))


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
    filepath = path_or_url(filepath)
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
    notes = {"cornu_format_version": str(extras.FORMAT_VERSION)}

    def write(path: str, groups: Iterable[Group]) -> None:
        if max_shard_size is not None:
            (shards.upload if is_url(path) else shards.write)(
                path, groups, int(max_shard_size * 2**30)
            )
            return
        with replacing(path) as file:
            if suffix == ".safetensors":
                (only,) = groups
                safetensors.write(file, only.values, notes)
            else:
                archive.write_groups(file, groups)

    is_flat = suffix == ".safetensors"
    groups = _for_safetensors(objects, notes) if is_flat else all_groups(model, objects, False)
    _write(filepath, overwrite, objects, groups, write)


def _for_safetensors(objects: extras.Objects, notes: dict[str, str]) -> Iterator[Group]:
    """Yield the layers' arrays as one group, and add to `notes` which variable each is."""
    groups = own_groups([(path, obj) for path, obj in objects if isinstance(obj, Layer)])
    values = {f"{group.path}/{key}": x for group in groups for key, x in group.values.items()}
    notes["paths"] = json.dumps({k: x.path for k, x in values.items() if isinstance(x, Variable)})
    if modes := quantized.describe(objects):
        notes["quantized"] = json.dumps(modes)
    yield Group("", values)
