"""A TensorFlow SavedModel as a layer."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from cornu import tree
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.engines.base import Tensors
from cornu.interop.base import require_engine
from cornu.io.atomic import FilePath
from cornu.io.remote import path_or_url
from cornu.io.urls import local_copy
from cornu.layers.base.layer import Layer
from cornu.serialization.custom import require_trust, trusting


class TFSMLayer(Layer):
    """Load a TensorFlow SavedModel as a layer.

    Use it to run or fine-tune a model that exists only in that format, such as one written by
    `model.export`. The SavedModel's variables become the layer's weights. The layer runs only on
    the TensorFlow backend.

    A saved model with this layer refers to the SavedModel by its path, and loads only with
    `safe_mode=False`.

    Args:
        filepath: The SavedModel's folder.
        call_endpoint: The name of a method or signature that takes one tensor, or one structure of
            them. `model.export` writes "serve"; other tools often write "serving_default".
        call_training_endpoint: The endpoint to use in training, if that is another one.
        trainable: Whether training updates the SavedModel's trainable variables.

    Example:
        >>> import tempfile
        >>> model = cornu.Sequential([cornu.Input((3,)), cornu.layers.Dense(4)])
        >>> with tempfile.TemporaryDirectory() as folder, cornu.use_backend("tensorflow"):
        ...     _ = model.export(folder)
        ...     tuple(cornu.layers.TFSMLayer(folder)(np.ones((2, 3), "float32")).shape)
        (2, 4)
    """

    def __init__(
        self,
        filepath: FilePath,
        call_endpoint: str = "serve",
        call_training_endpoint: str | None = None,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(trainable=trainable, name=name, dtype=dtype)
        self.filepath, self.call_endpoint = path_or_url(filepath), call_endpoint
        self.call_training_endpoint, self.autocast = call_training_endpoint, False
        with contextlib.ExitStack() as stack:
            folder = str(stack.enter_context(local_copy(self.filepath)))
            if not tf.saved_model.contains_saved_model(folder):
                raise ValueError(
                    f"{self.filepath} is no SavedModel. Write one with `model.export`."
                )
            vars(self)["_loaded"] = tf.saved_model.load(folder)
            weakref.finalize(self, stack.pop_all().close)  # its assets may be read at any time
        names = (call_endpoint, call_training_endpoint or call_endpoint)
        traces = [
            t for f in map(self._endpoint, names) for t in getattr(f, "concrete_functions", [f])
        ]
        engine = registry.load("tensorflow")
        for storage in {id(v): v for trace in traces for v in trace.variables}.values():
            label = storage.name.partition(":")[0].rpartition("/")[2]
            self._pin(Variable._around(engine, storage, label, storage.trainable))
        self.built = True

    def _endpoint(self, name: str) -> Any:
        loaded = vars(self)["_loaded"]
        if (found := getattr(loaded, name, None) or loaded.signatures.get(name)) is None:
            raise errors.unknown("endpoint", name, list(loaded.signatures))
        return found

    def call(self, inputs: Nest, training: bool | None = False, **kwargs: Any) -> Nest:
        require_engine(self, "tensorflow")
        engine, weights = local.engine, self.trainable_weights
        endpoint = self._endpoint((training and self.call_training_endpoint) or self.call_endpoint)
        args: tuple[Nest, ...] = (inputs,)
        if isinstance(inputs, Mapping) and not hasattr(endpoint, "concrete_functions"):
            args, kwargs = (), {**inputs, **kwargs}  # a signature takes its tensors by name
        storage = {variable: variable._storage_on(engine) for variable in self.weights}
        values = [variable._uncast() for variable in weights]
        if not (local.gradient_depth and weights):
            return endpoint(*args, **kwargs)
        # The endpoint reads the storage itself, so its gradients have to be led to `values`.
        with tf.GradientTape(persistent=True) as tape:
            outputs = endpoint(*args, **kwargs)
        floats = [y for y in tree.flatten(outputs) if y.dtype.is_floating]

        def backward(_: Tensors, upstream: Tensors) -> Tensors:
            return list(tape.gradient(floats, [storage[v] for v in weights], upstream, "zero"))

        fill = iter(engine.with_gradient(floats, values, backward))
        return tree.map_structure(lambda y: next(fill) if y.dtype.is_floating else y, outputs)

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: Config | None = None, safe_mode: bool | None = None
    ) -> Self:
        """Make a layer from its config. That names a program to run, so it has to be trusted.

        Args:
            config: What `get_config` gave.
            custom_objects: Your own classes and functions that the config names, by name.
            safe_mode: Pass False to trust the config. By default the load in progress decides.
        """
        with trusting(safe_mode is False):
            require_trust("the path of a SavedModel")
        return super().from_config(config, custom_objects)
