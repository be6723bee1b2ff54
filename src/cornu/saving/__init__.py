"""Saving and loading, in the formats of Keras 3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu import serialization
from cornu.common import errors
from cornu.saving.editor import KerasFileEditor
from cornu.saving.load import load_model, load_weights
from cornu.saving.save import save_model, save_weights
from cornu.serialization.custom import (
    CustomObjectScope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
    trusting,
)

__all__ = [
    "CustomObjectScope",
    "KerasFileEditor",
    "custom_object_scope",
    "deserialize_keras_object",
    "get_custom_objects",
    "get_registered_name",
    "get_registered_object",
    "load_model",
    "load_weights",
    "register_keras_serializable",
    "save_model",
    "save_weights",
    "serialize_keras_object",
]

custom_object_scope = CustomObjectScope


def serialize_keras_object(obj: Any) -> Any:
    """Convert a layer, model, loss, optimizer or the like to a JSON-compatible config.

    The config holds the class and its constructor arguments, but no weights.

    Args:
        obj: An object with `get_config`, a function, or a nested structure of those and of plain
            values.

    Example:
        >>> config = cornu.saving.serialize_keras_object(cornu.layers.Dense(3))
        >>> config["class_name"], config["config"]["units"]
        ('Dense', 3)
    """
    return serialization.serialize(obj)


def deserialize_keras_object(
    config: Any,
    custom_objects: Mapping[str, Any] | None = None,
    safe_mode: bool = True,
    *,
    module_objects: Mapping[str, Any] | None = None,
    printable_module_name: str = "object",
) -> Any:
    """Rebuild an object from the config that `saving.serialize_keras_object` made.

    Args:
        config: The config. With `module_objects`, it may also be a bare name.
        custom_objects: Your own classes and functions by name, unless they are registered.
        safe_mode: Whether to refuse a config that would run code of its own, such as a lambda.
        module_objects: A library's own classes and functions, by name.
        printable_module_name: What the error for an unknown name calls the object.

    Example:
        >>> config = cornu.saving.serialize_keras_object(cornu.layers.Dense(3))
        >>> cornu.saving.deserialize_keras_object(config).units
        3
    """
    known = {**(module_objects or {}), **(custom_objects or {})}
    with trusting(not safe_mode), CustomObjectScope(known):
        if not isinstance(config, str) or module_objects is None:
            return serialization.deserialize(config)
        if (found := get_registered_object(config)) is None:
            raise errors.unknown(printable_module_name, config, list(known))
        return found() if isinstance(found, type) else found
