"""Configs in Keras 2's form, which some libraries use for objects of their own."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from cornu import saving

__all__ = ["deserialize_keras_object", "serialize_keras_object"]


def serialize_keras_object(instance: Any) -> Any:
    """Serialise an object in Keras 2's form, which some libraries still use.

    Args:
        instance: An object with `get_config`, a function, or None.

    Returns:
        A dict of "class_name" and "config" for an object, and the name for a function.
    """
    if instance is None or inspect.isfunction(instance):
        return instance and saving.get_registered_name(instance)
    config = saving.serialize_keras_object(instance)["config"]
    return {"class_name": saving.get_registered_name(type(instance)), "config": config}


def deserialize_keras_object(
    identifier: Any,
    module_objects: Mapping[str, Any] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    printable_module_name: str = "object",
) -> Any:
    """Rebuild an object from Keras 2's serialised form.

    Args:
        identifier: A dict of "class_name" and "config", or a bare name.
        module_objects: A library's own classes and functions, by name.
        custom_objects: The user's classes and functions by name, which take precedence.
        printable_module_name: What the error for an unknown name calls the object, as "tuner".
    """
    return saving.deserialize_keras_object(
        identifier,
        custom_objects,
        module_objects=module_objects or {},
        printable_module_name=printable_module_name,
    )
