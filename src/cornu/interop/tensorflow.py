"""Layers as TensorFlow modules."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cornu.core.switching import use_backend
from cornu.engines import registry


class LayerTrackable(tf.Module):  # type: ignore[misc]
    """What `Layer.as_trackable` gives: for `tf.train.Checkpoint` and `tf.saved_model.save`.

    Its variables are the layer's own storage on TensorFlow. It runs on TensorFlow whatever the
    backend is, and fetches the variables back when it is used after a switch.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        self._bind()

    def _bind(self) -> list[tf.Variable]:
        engine = registry.load("tensorflow")
        storage = [variable._hand_out(engine) for variable in self.layer.variables]
        # A module that holds this one looks in our attributes.
        self.__dict__["_storage"] = storage
        return storage

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._bind()
        with use_backend("tensorflow"):
            return self.layer(*args, **kwargs)

    def _flatten(self, *args: Any, **kwargs: Any) -> Any:
        self._bind()
        return super()._flatten(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        ours = {f"variable_{at}": variable for at, variable in enumerate(self._bind())}
        return {**super()._trackable_children(*args, **kwargs), **ours}

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        return self._trackable_children().get(name)
