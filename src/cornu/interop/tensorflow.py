"""Layers as TensorFlow modules."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cornu.core.switching import use_backend
from cornu.engines import registry
from cornu.engines.tensorflow._compat import RebindingModule


class LayerTrackable(RebindingModule):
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
