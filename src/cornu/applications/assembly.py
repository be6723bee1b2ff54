"""What all networks have around their body: the input, the top, and the weights."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from cornu import activations, layers
from cornu.activations import ActivationLike
from cornu.applications.blocks import channel_axis
from cornu.applications.published import fetch
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import scoped
from cornu.common.types import Config, Shape, Tensor
from cornu.core.graph import get_source_inputs
from cornu.core.symbolic import KerasTensor
from cornu.io.atomic import FilePath
from cornu.io.remote import local_path
from cornu.models import Model
from cornu.models.signature import is_input

F = TypeVar("F", bound=Callable[..., Any])
Weights: TypeAlias = FilePath | None
_ARGUMENTS = {
    "include_top": "Whether it ends in a classifier, or else in its features.",
    "include_preprocessing": "Whether it scales pixels from 0 to 255 itself.",
    "weights": '"imagenet" to download the published ones, a file, or None for new ones.',
    "input_tensor": "A symbolic tensor to build it on.",
    "input_shape": "That of one image.",
    "pooling": 'Without a top, "avg" or "max" reduces the features to one vector.',
    "classes": "How many the classifier tells apart.",
    "classifier_activation": "None gives logits.",
    "alpha": "Multiplies the number of channels.",
    "depth_multiplier": "How many channels a depthwise convolution makes of each.",
    "dropout": "The rate ahead of the classifier.",
    "dropout_rate": "The rate ahead of the classifier.",
    "minimalistic": "Whether to do without gates, hard swish and large kernels.",
    "name": "The model's.",
}


def classifier(x: Tensor, asked: Config, pool: str | None = "avg_pool", **options: Any) -> Tensor:
    """Average over the positions, and score the classes."""
    return scores(layers.GlobalAveragePooling2D(name=pool)(x), asked, **options)


def scores(x: Tensor, asked: Config, name: str = "predictions", **options: Any) -> Tensor:
    """Score the classes."""
    return layers.Dense(asked["classes"], asked["classifier_activation"], name=name, **options)(x)


class Network(NamedTuple):
    """One architecture. Its functions get a tensor, and the arguments that the user passed."""

    key: str  # in the table of published files
    body: Callable[[Tensor, Config], Tensor]
    top: Callable[[Tensor, Config], Tensor] = classifier
    size: int | None = 224  # of the images that it was trained on
    least: int = 32
    names_pools: bool = True
    has_fixed_size: bool = False  # also without a top
    finish: Callable[[Tensor], Tensor] = lambda x: x

    def build(self, asked: Config, file: str | None = None) -> Model:
        """Make the model. `file` is for weights that are not listed under `key`."""
        weights, has_top = asked["weights"], asked["include_top"]
        errors.one_of("pooling", asked["pooling"], (None, "avg", "max"))
        self._check_weights(asked)
        start = self._input(asked)
        if weights == "imagenet":
            weights = fetch(file or self.key + ("" if has_top else " without top"))
        with scoped(defer_initialization=weights is not None):
            x = self.body(start, asked)
            x = self.top(x, asked) if has_top else self.finish(self._pooled(x, asked["pooling"]))
        sources = get_source_inputs(start)
        model = Model(sources if sources[1:] else sources[0], x, name=asked["name"])
        if weights is not None:  # the layers before `input_tensor` are not in the file
            (model if is_input(start) else Model(start, x)).load_weights(weights)
        return model

    def _check_weights(self, asked: Config) -> None:
        weights = asked["weights"]
        if weights not in (None, "imagenet") and not os.path.exists(local_path(weights)):
            raise ValueError(f'`weights` is "imagenet", None or a file, and {weights!r} is none.')
        if weights == "imagenet" and asked["include_top"]:
            if asked["classes"] != 1000:
                raise ValueError(
                    "The published classifier has 1000 classes. For your own, pass "
                    "include_top=False and add a Dense layer."
                )
            if activations.get(asked["classifier_activation"]) not in (
                activations.softmax,
                activations.linear,
            ):
                raise ValueError(
                    'With the published top, `classifier_activation` is "softmax" or None.'
                )

    def _input(self, asked: Config) -> Tensor:
        given, shape, is_first = asked["input_tensor"], asked["input_shape"], channel_axis() == 1
        if given is not None:
            if not isinstance(given, KerasTensor):
                raise ValueError(
                    f"`input_tensor` must be symbolic, like `Input(...)`, unlike {given!r}."
                )
            shape = given.shape[1:]
        elif shape is None:
            size = self.size if asked["include_top"] or self.has_fixed_size else None
            shape = (3, size, size) if is_first else (size, size, 3)
        *sides, channels = (*shape[1:], *shape[:1]) if is_first else shape
        if len(sides) != 2 or any(side is not None and side < self.least for side in sides):
            raise ShapeError(
                f"{self.key} needs images of at least {self.least} x {self.least}, not {shape}."
            )
        if asked["weights"] == "imagenet":
            is_other = self.size is not None and sides != [self.size] * 2 and given is None
            if channels != 3 or (asked["include_top"] and is_other):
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


def documented(make: F, title: str, paper: str) -> F:
    """Give a function that makes a network its name and its docstring."""
    lines = [f"    {name}: {_ARGUMENTS[name]}" for name in inspect.signature(make).parameters]
    make.__name__ = make.__qualname__ = title
    make.__module__ = __package__
    make.__doc__ = "\n".join(
        [
            f"Make {title}, after {paper}.",
            "",
            "Images go through its module's `preprocess_input` first.",
            "",
            "Args:",
            *lines,
        ]
    )
    return make


class Application(Protocol):
    """Makes a network."""

    def __call__(
        self,
        include_top: bool = ...,
        weights: Weights = ...,
        input_tensor: KerasTensor | None = ...,
        input_shape: Shape | None = ...,
        pooling: str | None = ...,
        classes: int = ...,
        classifier_activation: ActivationLike = ...,
        name: str = ...,
    ) -> Model: ...


def application(network: Network, model_name: str, paper: str) -> Application:
    """Make the public function for a network that has only the usual arguments."""

    def make(
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: ActivationLike = "softmax",
        name: str = model_name,
    ) -> Model:
        return network.build(locals())

    return documented(make, network.key, paper)
