"""Configs in Keras 2's form, which some libraries use for objects of their own."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from cornu import saving

__all__ = ["deserialize_keras_object", "serialize_keras_object"]


def serialize_keras_object(instance: Any) -> Any:
    """Describe an object by its class's name and its config, and a function by its name."""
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
    """Undo `serialize_keras_object`. See `saving.deserialize_keras_object`."""
    return saving.deserialize_keras_object(
        identifier,
        custom_objects,
        module_objects=module_objects or {},
        printable_module_name=printable_module_name,
    )
