"""A model's architecture from JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu.models.model import Model
from cornu.saving import deserialize_keras_object
from cornu.saving.keras2 import upgrade_config
from cornu.saving.reader import file_error_context
from cornu.saving.repairs import follow_keras
from cornu.serialization import limits
from cornu.serialization.codec import is_config
from cornu.serialization.custom import CustomObjectScope


def model_from_json(json_string: str, custom_objects: Mapping[str, Any] | None = None) -> Model:
    """Make a model from its architecture in JSON. It has new weights, and is not compiled.

    Args:
        json_string: What `Model.to_json` gave, in cornu, Keras 3 or Keras 2.
        custom_objects: Your own classes and functions that the text names, by name.

    Example:
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> cornu.models.model_from_json(model.to_json()).output_shape
        (None, 2)
    """
    with file_error_context("the config"):
        config = limits.parse_json(json_string, "its text")
        version = str(config.get("keras_version", "")) if is_config(config) else ""
        if is_config(config) and ("module" not in config or version.startswith("2")):
            with CustomObjectScope(custom_objects):
                config = upgrade_config(config, version=version)
        if version:
            follow_keras(config, version)
        model = deserialize_keras_object(config, custom_objects)
        if not isinstance(model, Model):
            raise ValueError("it does not describe a model")
    return model
