"""Checkpoints in Orbax's format, laid out as Keras lays them out."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cornu import serialization, tree
from cornu.common.lazy import optional
from cornu.common.types import Config
from cornu.core.variable import assign_all
from cornu.io.atomic import FilePath
from cornu.serialization import limits
from cornu.weights import changes
from cornu.weights.paths import stored_objects

_WEIGHTS = ("trainable_variables", "non_trainable_variables")


def _library() -> Any:
    return optional("orbax.checkpoint", "orbax", "An Orbax checkpoint").v1


def checkpointer(directory: FilePath, keep: int | None) -> Any:
    """Return Orbax's manager for a directory of checkpoints."""
    training = _library().training
    policies = training.preservation_policies
    policy = policies.PreserveAll() if keep is None else policies.LatestN(keep)
    return training.Checkpointer(os.path.abspath(directory), preservation_policy=policy)


def write(manager: Any, step: int, model: Any, weights_only: bool) -> None:
    """Start to save a copy of the model's state."""
    state = model.get_state_tree("numpy_array")
    parts = {"pytree": {kind: state[kind] for kind in (_WEIGHTS if weights_only else state)}}
    if not weights_only:
        parts["model_config"] = {"config": json.dumps(serialization.serialize(model))}
    # Default names differ from one process to the next, so we load by position.
    notes: Config = {"cornu_order": [list(path) for path in model._state_paths()]}
    if not weights_only:
        notes["cornu_changes"] = changes.describe(stored_objects(model))
    manager.save_checkpointables_async(step, parts, force=True, custom_metadata=notes)


def find(path: FilePath) -> Path | None:
    """Give the checkpoint that `path` is, or the latest in it; None if it is nothing of Orbax's."""
    folder = Path(path).absolute()
    steps = sorted(
        (p for p in folder.glob("[0-9]*") if p.name.isdigit()), key=lambda p: -int(p.name)
    )
    return next((p for p in (folder, *steps) if (p / "_CHECKPOINT_METADATA").is_file()), None)


def read_config(folder: Path) -> Any:
    """Return the config of a checkpoint's model."""
    if not (folder / "model_config").is_dir():
        raise ValueError(
            f"{folder} holds only weights. Make the model, and use its `load_weights`."
        )
    parts = _library().load_checkpointables(folder, {"model_config": None})
    return limits.parse_json(parts["model_config"]["config"], "its config")


def read_notes(folder: Path) -> Config:
    """Return what cornu has added to a checkpoint; nothing for one of Keras'."""
    metadata = limits.parse_json((folder / "_CHECKPOINT_METADATA").read_bytes(), "its metadata")
    return metadata.get("custom_metadata") or {}


def read_into(model: Any, folder: Path) -> None:
    """Load the weights, and the optimizer's state if both sides have one."""
    stored = dict(
        tree.flatten_with_path(_library().load_checkpointables(folder, {"pytree": None})["pytree"])
    )
    order = read_notes(folder)
    kinds = list(_WEIGHTS)
    if model.optimizer is not None and (
        slots := sum(path[0] == "optimizer_variables" for path in stored)
    ):
        kinds.append("optimizer_variables")
        if slots > len(model.optimizer.variables):
            model.optimizer.build(model.trainable_variables)
    ours = {path: v for path, v in model._state_paths().items() if path[0] in kinds}
    if "cornu_order" in order:
        paths = [tuple(path) for path in order["cornu_order"] if path[0] in kinds]
    else:  # Keras' own, whose seed generators are not ours
        weights = {*model.weights, *(model.optimizer.variables if kinds[2:] else ())}
        ours = {path: variable for path, variable in ours.items() if variable in weights}
        paths = [_named_like(path, stored, folder) for path in ours]
    assign_all(list(ours.values()), [stored[path] for path in paths], f"Model '{model.name}'")


def _named_like(path: tuple[str, ...], stored: Mapping[Any, Any], folder: Path) -> Any:
    """A layer that was loaded on its own lacks the start of its path."""
    name = "_".join(path[1:] if path[0] in _WEIGHTS else path[2:])
    found = [
        other
        for other in stored
        if other[0] == path[0] and f"_{'_'.join(other[1:])}".endswith(f"_{name}")
    ]
    if path not in stored and len(found) != 1:
        raise ValueError(
            f"{folder} has no one variable for '{'/'.join(path[1:])}'. Give the layers the names "
            "that they had."
        )
    return path if path in stored else found[0]
