"""Models, and ways to store them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from cornu.modeling import Model, Sequential
from cornu.modeling.cloning import clone_model
from cornu.saving import deserialize_keras_object, load_model, save_model

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]


def model_from_json(json_string: str, custom_objects: Mapping[str, Any] | None = None) -> Model:
    """Make a model with new weights from what `Model.to_json` gave."""
    model: Model = deserialize_keras_object(json.loads(json_string), custom_objects)
    return model
