"""Reading models and weights, from any format. A load that fails changes no weight."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cornu import serialization
from cornu.common.state import scoped
from cornu.common.types import Config
from cornu.io.atomic import FilePath
from cornu.io.stored import Contents
from cornu.layers import Layer
from cornu.layers.base.quantizable import all_or_nothing
from cornu.saving import archive, repairs
from cornu.saving.keras2 import upgrade_config
from cornu.saving.reader import file_error_context, locate, open_contents
from cornu.saving.save import require_built
from cornu.serialization import limits
from cornu.serialization.custom import CustomObjectScope, trusting
from cornu.weights import assets, extras, legacy, matching, older_paths, orbax, quantized
from cornu.weights.paths import stored_objects
from cornu.weights.plan import LoadPlan, MismatchError

if TYPE_CHECKING:
    from cornu.models.model import Model


def load_model(
    filepath: FilePath,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Model:
    """Load a whole model that cornu, Keras 3 or Keras 2 saved, on any backend.

    A model from a file that Keras wrote keeps the behaviour of that version of Keras, above all in
    how it passes on masks. To leave that behind, build the model in code and load the weights.

    Args:
        filepath: A `.keras` file or folder, a `.h5` file, or a folder that `OrbaxCheckpoint` wrote.
            The format is recognised by the content, not the name. With `cornu[hub]` it may be
            `hf://owner/name`, optionally with `@revision` and `/file`. With `cornu[remote]` it may
            be another URL, such as `s3://bucket/model.keras`.
        custom_objects: Your own classes and functions by name, unless they are registered with
            `saving.register_keras_serializable`.
        compile: Whether to restore the optimizer with its state, the losses and the metrics.
        safe_mode: Whether to refuse anything that would run code from the file, such as a lambda,
            or that needs memory out of all proportion to the file's size. Turn it off only for
            files that you trust.

    Raises:
        ValueError: If anything is wrong with the file.

    Example:
        >>> import tempfile
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.keras")
        ...     loaded = cornu.saving.load_model(f"{folder}/model.keras")
        >>> loaded.count_params()
        10
    """
    name = os.fspath(filepath)
    model: Model
    with (
        locate(filepath) as path,
        file_error_context(name),
        CustomObjectScope(custom_objects),
        trusting(not safe_mode),
    ):
        if checkpoint := orbax.find(path):
            size = _checked_size(checkpoint)
            with _building_scope(size):
                model = _build_model(orbax.read_config(checkpoint), compile, is_ours=False)
                saved = orbax.read_notes(checkpoint).get("cornu_changes", {})
                extras.restore(model, {"changes": saved})
            orbax.read_into(model, checkpoint)
            return cast("Model", model)
        with open_contents(path) as contents:
            state, config = extras.read(contents), contents.config
            if config is None:
                raise ValueError(
                    "it holds only weights. Make the model, and use its `load_weights`"
                )
            is_ours = "cornu_format_version" in contents.metadata
            version = str(contents.metadata.get("keras_version", ""))
            if not is_ours and (contents.layers is not None or version.startswith("2")):
                config = upgrade_config(config, compile, version)
            if not is_ours and version:
                repairs.follow_keras(config, version)

            def attempt(config: Config) -> tuple[Model, LoadPlan]:
                with _building_scope(contents.nbytes):
                    extras.restore(model := _build_model(config, compile, is_ours), state)
                    plan = _plan_load(name, model, contents, state, is_new=True)
                return model, plan

            try:
                model, plan = attempt(config)
            except MismatchError:
                if is_ours or not repairs.merge_shared_layers(config):
                    raise
                model, plan = attempt(config)
            if compile and getattr(model, "optimizer", None) is None and _has_trained(contents):
                plan.remarks.append("it has an optimizer's state, but nothing to compile with")
            plan.execute(is_new=True)
    return model


def _has_trained(contents: Contents) -> bool:
    return len(contents.optimizer or contents.by_object().get("optimizer/", ())) > 2


def _building_scope(stored: int) -> contextlib.AbstractContextManager[None]:
    """Variables get no first values, and there is a limit to them."""
    return scoped(defer_initialization=True, allowance=limits.VariableBudget(stored))


def _build_model(config: Any, compile: bool, is_ours: bool) -> Any:
    model = None
    if serialization.codec.is_config(config):
        if not compile:
            repairs.drop_compiling(config)
        elif not is_ours:  # Keras writes what "auto" came to on the backend that saved the file
            (config.get("compile_config") or {}).pop("jit_compile", None)
        model = serialization.deserialize(config)
    if not isinstance(model, Layer):
        raise ValueError("its config does not describe a model")
    return model


def _checked_size(folder: Path) -> int:
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return sum(archive.inside_of(folder, file).stat().st_size for file in files)


def load_weights(
    model: Layer,
    filepath: FilePath,
    skip_mismatch: bool = False,
    *,
    by_name: bool = False,
    objects_to_skip: Sequence[Any] = (),
) -> None:
    """Load weights, and any optimizer and random state, into a model of the same architecture.

    Optimizer state that does not fit is left out with a warning.

    Args:
        model: The model, which must be built.
        filepath: Anything that `saving.save_weights` writes or `saving.load_model` reads, or a
            Keras 2 `.h5` file of weights. The keys of a `.safetensors` file from another library
            must be the ends of the variables' paths, as in "head.kernel". Its shards load from
            their `model.safetensors.index.json`.
        skip_mismatch: Whether to skip layers that do not fit, with a warning, and load the rest.
        by_name: Only for Keras 2's `.h5` layout: whether to match layers by name rather than by
            order, and leave the others alone.
        objects_to_skip: Layers and optimizers to leave alone, with everything inside them.

    Raises:
        ValueError: If the file is damaged or does not fit. The error lists every mismatch, and no
            weight has changed.

    Example:
        >>> import tempfile
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save_weights(f"{folder}/model.weights.h5")
        ...     cornu.saving.load_weights(model, f"{folder}/model.weights.h5")
    """
    require_built(model)
    name = os.fspath(filepath)
    with locate(filepath) as path, file_error_context(name):
        if checkpoint := orbax.find(path):
            if skip_mismatch or by_name or objects_to_skip:
                raise ValueError("an Orbax checkpoint loads as a whole. Leave out the options")
            _checked_size(checkpoint)
            orbax.read_into(model, checkpoint)
            return
        adaptable = [x for x in model._all_layers() if getattr(x, "_keras_config", None)]
        with open_contents(path) as contents, all_or_nothing(adaptable):
            if by_name and contents.layers is None:
                raise ValueError("by_name=True is only for Keras 2's `.h5` files. Leave it out")
            with scoped(allowance=limits.VariableBudget(contents.nbytes + _size_of(model))):
                state, skipped = extras.read(contents), objects_to_skip or ()
                plan = _plan_load(
                    name, model, contents, state, False, skip_mismatch, by_name, skipped
                )
            plan.execute(is_new=False)


def _size_of(model: Layer) -> int:
    return sum(math.prod(variable.shape) for variable in model.weights) * 4


def _plan_load(
    name: str,
    model: Any,
    contents: Contents,
    state: Config,
    is_new: bool,
    skip_mismatch: bool = False,
    by_name: bool = False,
    skipped: Sequence[Any] = (),
) -> LoadPlan:
    objects = list(extras.built(stored_objects(model, skipped), state))
    if contents.layers is None and not skipped:
        contents = dataclasses.replace(contents)  # a second attempt starts from the file's paths
        older_paths.to_own_paths(contents, objects)
    plan, groups = LoadPlan(name), contents.by_object()
    filled = [
        (path, x) for path, x in objects if not (is_new and extras.is_newly_built(path, x, state))
    ]
    if contents.layers is not None:
        if is_new and "places" in state:
            legacy.match_places(plan, filled, contents, state["places"])
        else:
            legacy.match_layers(plan, model, contents, by_name, is_new)
        groups = {
            "optimizer/": {str(i): contents.arrays[k] for i, k in enumerate(contents.optimizer)}
        }
    elif groups or extras.STATE in contents.arrays or not contents.arrays:
        if not is_new:
            quantized.follow_file(filled, contents, state.get("quantized", {}))
        matching.match_layers(plan, filled, contents)
    else:
        matching.match_variable_paths(plan, model, contents)
    if skipped:
        spared = {variable for obj in skipped for variable in obj.variables}
        plan.pairs, plan.unused = {v: x for v, x in plan.pairs.items() if v not in spared}, []
    plan.settle_mismatches(model, skip_mismatch)
    if by_name:  # only some of the model comes from the file
        return plan
    matching.match_extras(plan, objects, contents, state, is_new)
    assets.match_assets(plan, objects, contents)
    if not contents.metadata.get("keras_version", "3").startswith("2") or contents.layers is None:
        matching.match_optimizers(plan, model, objects, groups, state)
    elif contents.optimizer and any(path == "optimizer/" for path, _ in objects):
        legacy.match_keras_2_optimizer(plan, model, contents)
    return plan
