"""TensorFlow's SavedModel, with any number of endpoints."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cornu import tree
from cornu.common import errors
from cornu.common.console import say
from cornu.common.errors import BackendError
from cornu.common.lazy import optional
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.export.signatures import Signature
from cornu.export.tracing import Check, inference, layer_error_context
from cornu.io.atomic import FilePath, replacing_folder, require_only, sync_files
from cornu.io.remote import path_or_url
from cornu.io.urls import uploading
from cornu.layers import Layer

_PLATFORMS = "native_serialization_platforms"
_PARTS = {"assets", "assets.extra", "fingerprint.pb", "saved_model.pb", "variables", "debug"}


@contextlib.contextmanager
def borrowing(variables: Iterable[Variable]) -> Iterator[None]:
    """Bring variables back to their engines after a block that moves them to TensorFlow."""
    homes = [(variable, variable._storage[0]) for variable in variables]
    try:
        yield
    finally:
        for variable, home in homes:
            variable._storage_on(home or local.engine)


class ExportArchive:
    """Write a TensorFlow SavedModel with endpoints of your choice, from any backend.

    An endpoint is a function that the loaded SavedModel has as a method, and as a signature for
    TensorFlow Serving. `model.export(path)` writes one, named "serve". Use this class for several,
    such as an encoder and a decoder, or to put pre- and post-processing around a model. Call
    `track` for each model, `add_endpoint` for each function, and then `write_out`.

    TensorFlow has to be installed, but need not be the backend. The SavedModel needs no cornu.

    Args:
        format: "saved_model" (or "tf_saved_model"), or "xla_saved_model" for endpoints that XLA
            compiles for each shape that they are called with.

    Example:
        >>> import tempfile
        >>> import tensorflow as tf
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(3)])
        >>> rows = [cornu.layers.InputSpec(shape=(None, 4), dtype="float32")]
        >>> archive = cornu.export.ExportArchive()
        >>> archive.track(model)
        >>> _ = archive.add_endpoint("logits", lambda x: model(x), rows)
        >>> _ = archive.add_endpoint("label", lambda x: ops.argmax(model(x), -1), rows)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     archive.write_out(f"{folder}/model", verbose=False)
        ...     loaded = tf.saved_model.load(f"{folder}/model")
        >>> tuple(loaded.logits(tf.ones((2, 4))).shape), tuple(loaded.label(tf.ones((2, 4))).shape)
        ((2, 3), (2,))
    """

    def __init__(self, format: str = "saved_model") -> None:
        self._tf = optional("tensorflow", "tensorflow", "A SavedModel")
        from cornu.engines.tensorflow import _compat  # which imports TensorFlow

        formats = ("saved_model", "tf_saved_model", "xla_saved_model")
        self._uses_xla = errors.one_of("format", format, formats) == "xla_saved_model"
        self._root = _compat.AutoTrackable()
        self._endpoints: dict[str, Any] = {}
        self._collections: dict[str, list[Any]] = {}
        self._layers: list[Layer] = []
        self._found: dict[int, Any] = {}  # variables that only an endpoint knows of
        self._root._resources = []
        self._check: Check | None = None

    @property
    def variables(self) -> list[Variable]:
        """All variables of the tracked layers, each once."""
        return list(dict.fromkeys(v for layer in self._layers for v in layer.variables))

    @property
    def trainable_variables(self) -> list[Variable]:
        """The variables of the tracked layers that training updates."""
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """The variables of the tracked layers that training does not update."""
        return [variable for variable in self.variables if not variable.trainable]

    def track(self, resource: Any) -> None:
        """Include a model, a layer or a TensorFlow resource in the SavedModel.

        A layer's variables are listed in the loaded object's `variables`, `trainable_variables`
        and `non_trainable_variables`. Those that an endpoint uses are saved even if their layer is
        not tracked, unless JAX traces that endpoint.

        Args:
            resource: A built layer or model, or a TensorFlow trackable, such as a lookup table.

        Raises:
            ValueError: If it is neither, or is a layer that has not been built.
        """
        from cornu.engines.tensorflow import _compat  # which imports TensorFlow

        if isinstance(resource, Layer):
            resource._require_built()
            self._layers.append(resource)
        elif isinstance(resource, _compat.Trackable):
            self._root._resources.append(resource)
        else:
            raise ValueError(f"`track` takes a layer or a TensorFlow trackable, not {resource!r}.")

    def _claim(self, name: str) -> None:
        is_own = name in (
            "signatures",
            "variables",
            "trainable_variables",
            "non_trainable_variables",
        )
        if name in self._endpoints or name in self._collections or is_own:
            raise ValueError(f"The name {name!r} is taken in this archive. Choose another.")

    def add_endpoint(
        self,
        name: str,
        fn: Callable[..., Nest],
        input_signature: Nest = None,
        *,
        is_static: bool = False,
        jax2tf_kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Trace a function and add it as an endpoint.

        It becomes a method of the loaded object, and a serving signature of the same name. The
        first endpoint is also the signature "serving_default", unless another has that name. A
        signature gives a flat dict: `fn`'s own, or else one with the keys "output_0" and so on.

        Args:
            name: The name of the endpoint, which must be new in this archive.
            fn: A function of tensors or structures of tensors, written with layers and ops.
            input_signature: A list that describes each positional argument of `fn` by an
                `InputSpec`, a `KerasTensor`, a `tf.TensorSpec`, an example, or a structure of
                those. Sizes that are None stay dynamic, as does an example's first axis. A
                `tf.function` that has been called needs no signature.
            is_static: Whether to drop what `fn` writes to variables, such as a random seed or an
                RNN's state. Otherwise those writes carry over from call to call.
            jax2tf_kwargs: Options for `jax2tf.convert`. If they are given, or `fn` calls a
                `JaxLayer` or `FlaxLayer`, JAX traces `fn`. Its layers then have to be tracked.

        Returns:
            The endpoint, as a `tf.function`.

        Raises:
            ValueError: If the name is taken, the signature is missing, or `fn` uses an op or a
                layer that a SavedModel cannot hold. The message names that.
        """
        from cornu.engines.tensorflow import _compat  # these import TensorFlow
        from cornu.export.endpoints import Endpoint

        self._claim(name)
        if input_signature is None:
            traces = _compat.concrete_functions(fn)
            if not traces:
                raise ValueError("Pass `input_signature`, or a `tf.function` that has been called.")
            input_signature = traces[0].structured_input_signature[0]
        if not isinstance(input_signature, Signature):
            is_listed = isinstance(input_signature, (list, tuple))
            input_signature = Signature(input_signature if is_listed else [input_signature])
        endpoint = Endpoint(fn, input_signature, is_static)
        with borrowing(self.variables), layer_error_context("A SavedModel"):
            function = self._traced(endpoint, jax2tf_kwargs)
        self._found |= endpoint.variables
        self._root._resources.extend(function.get_concrete_function().variables)
        self._endpoints[name] = function
        return function

    def _traced(self, endpoint: Any, jax2tf_kwargs: Mapping[str, Any] | None) -> Any:
        if jax2tf_kwargs is None:
            try:
                function = endpoint.on_tensorflow(self._uses_xla)
            except BackendError as error:
                if vars(error).get("needed") != "jax":
                    raise
            else:
                if self._uses_xla:
                    endpoint.check_with_xla(function)
                return function
        inner = [x for layer in self._layers for x in layer._all_layers()]
        platforms = next(filter(None, (vars(x).get(_PLATFORMS) for x in inner)), None)
        return endpoint.through_jax(
            self.variables, {_PLATFORMS: platforms, **(jax2tf_kwargs or {})}
        )

    def track_and_add_endpoint(
        self, name: str, resource: Any, input_signature: Nest, **kwargs: Any
    ) -> Any:
        """Track a model or layer, and add an endpoint that calls it.

        Args:
            name: The name of the endpoint, which must be new in this archive.
            resource: A built layer or model.
            input_signature: A list that describes each positional argument by an `InputSpec`, a
                `KerasTensor`, a `tf.TensorSpec`, an example, or a structure of those.
            **kwargs: `is_static` and `jax2tf_kwargs`, which are passed to `add_endpoint`.

        Returns:
            The endpoint, as a `tf.function`.
        """
        self.track(resource)
        return self.add_endpoint(name, resource.__call__, input_signature, **kwargs)

    def add_variable_collection(self, name: str, variables: Iterable[Variable]) -> None:
        """Add a named list of variables, which the loaded object has as an attribute.

        Use it to find a group of variables after loading, such as those of the layers to fine-tune.

        Args:
            name: The name of the attribute, which must be new in this archive.
            variables: A list, tuple or set of cornu's or TensorFlow's variables.
        """
        self._claim(name)
        listed = list(variables) if isinstance(variables, (list, tuple, set)) else [None]
        if not all(isinstance(v, (Variable, self._tf.Variable)) for v in listed):
            raise ValueError(
                f"`variables` must be a list, tuple or set of variables, not {variables!r}."
            )
        self._collections[name] = listed

    def write_out(self, filepath: FilePath, options: Any = None, verbose: bool = True) -> None:
        """Write the SavedModel, with the values that the variables have now.

        An earlier SavedModel in that place is replaced only once the new one is complete.

        Args:
            filepath: The folder to write. It is refused if it holds files of another kind.
            options: A `tf.saved_model.SaveOptions`, or None for TensorFlow's defaults.
            verbose: Whether to print the path and the names of the endpoints.

        Raises:
            ValueError: If no endpoint has been added.
        """
        filepath = path_or_url(filepath)
        if not self._endpoints:
            raise ValueError("The archive has no endpoint. Call `add_endpoint` first.")
        require_only(filepath, _PARTS, "exporting")
        lists = {
            kind: getattr(self, kind)
            for kind in ("variables", "trainable_variables", "non_trainable_variables")
        }
        lists |= {"_found": list(self._found.values()), **self._collections}
        engine = registry.load("tensorflow")
        ours = [v for listed in lists.values() for v in listed if isinstance(v, Variable)]
        with uploading(filepath) as target, borrowing(ours), replacing_folder(target) as folder:
            for name, listed in lists.items():
                setattr(
                    self._root,
                    name,
                    [v._hand_out(engine) if isinstance(v, Variable) else v for v in listed],
                )
            for name, function in self._endpoints.items():
                setattr(self._root, name, function)
            signatures = {name: self._flat(function) for name, function in self._endpoints.items()}
            signatures.setdefault("serving_default", next(iter(signatures.values())))
            self._tf.saved_model.save(self._root, str(folder), signatures, options)
            sync_files(folder)
            if self._check is not None:
                self._check(folder)
        if verbose:
            say(f"Wrote {filepath}, with the endpoints {', '.join(self._endpoints)}.")

    def _flat(self, function: Any) -> Any:
        """A serving signature gives a flat dict."""

        def call(*arguments: Nest) -> Config:
            outputs = function(*arguments)
            if isinstance(outputs, dict) and not any(map(tree.is_nested, outputs.values())):
                return outputs
            return {
                f"output_{at}": y for at, y in enumerate(tree.flatten(outputs)) if y is not None
            }

        return self._tf.function(
            call, function.input_signature, autograph=False
        ).get_concrete_function()


def to_saved_model(
    model: Any,
    filepath: FilePath,
    signature: Signature,
    check: Check,
    format: str = "saved_model",
    **options: Any,
) -> None:
    """Write a SavedModel with the endpoint "serve"."""
    archive = ExportArchive(format)
    archive._check = check
    archive.track(model)
    archive.add_endpoint("serve", inference(model), signature, **options)
    archive.write_out(filepath, verbose=False)


to_xla_saved_model = functools.partial(to_saved_model, format="xla_saved_model")
