"""What all networks have around their backbone: the input, the classifier, and the weights."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias

from cornu import activations, layers
from cornu.applications.blocks import channel_axis
from cornu.applications.published import fetch
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import scoped
from cornu.common.types import Config, Tensor
from cornu.core.graph import get_source_inputs
from cornu.core.symbolic import KerasTensor
from cornu.io.atomic import FilePath
from cornu.io.remote import path_or_url
from cornu.io.urls import kind_of
from cornu.models import Model
from cornu.models.signature import is_input

P = ParamSpec("P")
Weights: TypeAlias = FilePath | None
# The default `name` in a family's signature. `variant` replaces it with each network's own.
NETWORK_NAME = ""


def classifier(
    x: Tensor, arguments: Config, pool: str | None = "avg_pool", **options: Any
) -> Tensor:
    """Apply global average pooling and then the final dense layer."""
    return dense_head(layers.GlobalAveragePooling2D(name=pool)(x), arguments, **options)


def dense_head(x: Tensor, arguments: Config, name: str = "predictions", **options: Any) -> Tensor:
    """Apply the final dense layer, which has one unit per class."""
    return layers.Dense(
        arguments["classes"], arguments["classifier_activation"], name=name, **options
    )(x)


class Network(NamedTuple):
    """One architecture. Its functions get a tensor, and the arguments that the user passed."""

    key: str  # in the table of published files
    body: Callable[[Tensor, Config], Tensor]
    top: Callable[[Tensor, Config], Tensor] = classifier
    size: int | None = 224  # of the images that it was trained on
    min_size: int = 32
    names_pools: bool = True  # whether the layer for `pooling` is named, as "avg_pool"
    has_fixed_size: bool = False  # also without a top
    finish: Callable[[Tensor], Tensor] = lambda x: x  # the last step without a top

    def build(self, arguments: Config, file: str | None = None) -> Model:
        """Make the model. `file` is for weights that are not listed under `key`."""
        weights, has_top = arguments["weights"], arguments["include_top"]
        errors.one_of("pooling", arguments["pooling"], (None, "avg", "max"))
        self._check_weights(arguments)
        start = self._input(arguments)
        if weights == "imagenet":
            weights = fetch(file or self.key + ("" if has_top else " without top"))
        with scoped(defer_initialization=weights is not None):
            x = self.body(start, arguments)
            x = (
                self.top(x, arguments)
                if has_top
                else self.finish(self._pooled(x, arguments["pooling"]))
            )
        sources = get_source_inputs(start)
        model = Model(sources if sources[1:] else sources[0], x, name=arguments["name"])
        if weights is not None:  # the layers before `input_tensor` are not in the file
            (model if is_input(start) else Model(start, x)).load_weights(weights)
        return model

    def _check_weights(self, arguments: Config) -> None:
        weights = arguments["weights"]
        if weights not in (None, "imagenet") and not kind_of(path_or_url(weights)):
            raise ValueError(f'`weights` is "imagenet", None or a file, and {weights!r} is none.')
        if weights == "imagenet" and arguments["include_top"]:
            if arguments["classes"] != 1000:
                raise ValueError(
                    "The published classifier has 1000 classes. For your own, pass "
                    "include_top=False and add a Dense layer."
                )
            if activations.get(arguments["classifier_activation"]) not in (
                activations.softmax,
                activations.linear,
            ):
                raise ValueError(
                    'With the published top, `classifier_activation` is "softmax" or None.'
                )

    def _input(self, arguments: Config) -> Tensor:
        given, shape, is_first = (
            arguments["input_tensor"],
            arguments["input_shape"],
            channel_axis() == 1,
        )
        if given is not None:
            if not isinstance(given, KerasTensor):
                raise ValueError(
                    f"`input_tensor` must be symbolic, like `Input(...)`, unlike {given!r}."
                )
            shape = given.shape[1:]
        elif shape is None:
            size = self.size if arguments["include_top"] or self.has_fixed_size else None
            shape = (3, size, size) if is_first else (size, size, 3)
        *sides, channels = (*shape[1:], *shape[:1]) if is_first else shape
        if len(sides) != 2 or any(side is not None and side < self.min_size for side in sides):
            raise ShapeError(
                f"{self.key} needs images of at least {self.min_size} x {self.min_size}, "
                f"not {shape}."
            )
        if arguments["weights"] == "imagenet":
            is_other = self.size is not None and sides != [self.size] * 2 and given is None
            if channels != 3 or (arguments["include_top"] and is_other):
                raise ShapeError(
                    f"The published weights of {self.key} do not fit shape {shape}. They need 3 "
                    f"channels, and their top images of {self.size or 224} x {self.size or 224}."
                )
        return layers.Input(shape) if given is None else given

    def _pooled(self, x: Tensor, pooling: str | None) -> Tensor:
        if pooling is None:
            return x
        kind = layers.GlobalAveragePooling2D if pooling == "avg" else layers.GlobalMaxPooling2D
        return kind(name=f"{pooling}_pool" if self.names_pools else None)(x)


def variant(
    family: Callable[Concatenate[Network, P], Model], network: Network, model_name: str
) -> Callable[P, Model]:
    """Make the public function for one network of a family, by binding the first argument.

    The family's function spells out the signature and the docstring once. Editors follow both
    through the `ParamSpec`, which they would not do for a `Protocol` or a generated docstring.
    """
    _, *parameters = inspect.signature(family).parameters.values()
    parameters = [p.replace(default=model_name) if p.name == "name" else p for p in parameters]
    signature = inspect.signature(family).replace(parameters=parameters)

    def make(*args: P.args, **kwargs: P.kwargs) -> Model:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return family(network, *bound.args, **bound.kwargs)

    make.__name__ = make.__qualname__ = network.key
    make.__module__, make.__doc__ = __package__, family.__doc__
    vars(make)["__signature__"] = signature
    return make
