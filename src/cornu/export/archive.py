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
from cornu.export.tracing import inference, layer_error_context
from cornu.io.atomic import FilePath, replacing_folder, require_only, sync_files
from cornu.io.remote import local_path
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
            variable._placed(home or local.engine)


class ExportArchive:
    """Collects functions and variables, on any backend, and writes them as a SavedModel.

    Args:
        format: "saved_model", or "xla_saved_model" for endpoints that XLA compiles.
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

    @property
    def variables(self) -> list[Variable]:
        """The variables of the tracked layers."""
        return list(dict.fromkeys(v for layer in self._layers for v in layer.variables))

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that training updates."""
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """The rest of `variables`."""
        return [variable for variable in self.variables if not variable.trainable]

    def track(self, resource: Any) -> None:
        """Keep a layer's variables under `variables`, or keep one of TensorFlow's own resources."""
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
        """Add a function, which the loaded object has as a method. The first is also the default.

        Args:
            name: The method's.
            fn: Takes and gives tensors, or structures of them.
            input_signature: A list with a description of each argument: see `Model.export`. A
                `tf.function` that has been called needs none.
            is_static: Whether to drop what `fn` writes to variables, such as random state.
            jax2tf_kwargs: With these, JAX traces `fn`, as it does if that holds JAX's own code.
                Its layers then have to be tracked.

        Returns:
            The `tf.function`.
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
        """Do `track`, and `add_endpoint` for calling `resource`."""
        self.track(resource)
        return self.add_endpoint(name, resource.__call__, input_signature, **kwargs)

    def add_variable_collection(self, name: str, variables: Iterable[Variable]) -> None:
        """Add a list of variables, which the loaded object has as an attribute."""
        self._claim(name)
        listed = list(variables) if isinstance(variables, (list, tuple, set)) else [None]
        if not all(isinstance(v, (Variable, self._tf.Variable)) for v in listed):
            raise ValueError(
                f"`variables` must be a list, tuple or set of variables, not {variables!r}."
            )
        self._collections[name] = listed

    def write_out(self, filepath: FilePath, options: Any = None, verbose: bool = True) -> None:
        """Write the folder, with the variables' present values, replacing an old one as a whole.

        Args:
            filepath: The folder.
            options: A `tf.saved_model.SaveOptions`.
            verbose: Whether to list the endpoints.
        """
        filepath = local_path(filepath)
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
        with borrowing(ours), replacing_folder(filepath) as folder:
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
    format: str = "saved_model",
    **options: Any,
) -> None:
    """Write a SavedModel with the endpoint "serve"."""
    archive = ExportArchive(format)
    archive.track(model)
    archive.add_endpoint("serve", inference(model), signature, **options)
    archive.write_out(filepath, verbose=False)


to_xla_saved_model = functools.partial(to_saved_model, format="xla_saved_model")
