"""Layers that are no more than a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Self, Unpack

from cornu import ops, serialization, tree
from cornu.common.types import Config, Nest
from cornu.core.conversion import to_tensor
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.layers.base.call_plan import shapes_of
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.serialization import codec, lambdas
from cornu.serialization.custom import trusting


class Identity(Layer):
    """Return the inputs unchanged.

    Use it to name a point in a model, or in place of a layer that is switched off. It takes any
    nested structure of tensors, and keeps their masks.

    Example:
        >>> cornu.layers.Identity(name="features")(np.array([1.0, 2.0])).tolist()
        [1.0, 2.0]
    """

    _keeps_sparse = all
    _has_no_weights = True

    supports_masking = True

    def call(self, inputs: Nest) -> Nest:
        # The tensors themselves would bring their masks along.
        return inputs if self.supports_masking else tree.map_structure(ops.copy, inputs)


def _code(value: Any) -> Any:
    if codec.is_saved_as_code(value):
        return codec.tagged("__lambda__", **lambdas.dump(value, _code))
    return serialization.serialize(value)


class Lambda(Layer):
    """Wrap a function as a layer.

    Use it for a quick computation that has no weights; weights belong in a `Layer` subclass. Write
    the function with `cornu.ops`, so that it runs on every backend.

    A Python `lambda` is saved as bytecode, which loads only with `safe_mode=False` and on the same
    version of Python. A function that is registered with `cornu.saving.register_keras_serializable`
    has neither limit.

    Args:
        function: Called as `function(inputs, **arguments)`. It also gets `mask` and `training` if
            it has parameters of those names.
        output_shape: The shape of one output sample, or a function from the whole input shape to
            the whole output shape. By default it is inferred by tracing `function`.
        mask: The output's mask, or a function `(inputs, mask)` that computes it.
        arguments: Further keyword arguments for `function`.

    Example:
        >>> cornu.layers.Lambda(lambda x: x**2)(np.array([[2.0, 3.0]])).tolist()
        [[4.0, 9.0]]
    """

    _unsaved = ("function", "output_shape", "mask")

    def __init__(
        self,
        function: Callable[..., Nest],
        output_shape: Any = None,
        mask: Any = None,
        arguments: Config | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        if not callable(function):
            raise TypeError(f"`function` must be callable, unlike {function!r}.")
        self.function, self.output_shape, self.mask = function, output_shape, mask
        self.arguments = arguments or {}
        self.supports_masking = self._makes_masks = mask is not None
        self._is_users = True  # the function may hold an engine's own code
        try:
            self._wanted = tuple(inspect.signature(function).parameters)
        except ValueError:  # written in C
            self._wanted = ()

    def call(self, inputs: Nest, mask: Nest = None, training: bool | None = None) -> Nest:
        context = {k: v for k, v in (("mask", mask), ("training", training)) if k in self._wanted}
        return self.function(inputs, **context | self.arguments)

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> Nest:
        if callable(self.mask):
            return self.mask(inputs, mask)
        return None if self.mask is None else to_tensor(self.mask)

    def compute_output_spec(self, inputs: Nest, *args: Any, **kwargs: Any) -> Nest:
        shapes = self.output_shape
        if shapes is None:
            return super().compute_output_spec(inputs, *args, **kwargs)
        if callable(shapes):
            shapes = shapes(shapes_of(inputs))
        else:
            batch = symbols_in(inputs)[0].shape[0]
            shapes = tree.map_shape_structure(
                lambda shape: (batch, *shape), (shapes,) if isinstance(shapes, int) else shapes
            )
        return tree.map_shape_structure(
            lambda shape: KerasTensor(shape, self.compute_dtype), shapes
        )

    def get_config(self) -> Config:
        given = {name: getattr(self, name) for name in self._unsaved}
        return super().get_config() | {k: _code(v) for k, v in given.items() if v is not None}

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: Config | None = None, safe_mode: bool | None = None
    ) -> Self:
        """Make a layer from the result of `get_config`.

        Args:
            config: The layer's config.
            custom_objects: Your own functions that the config names, by name.
            safe_mode: Pass False to load a Python `lambda`. That runs code from the config, so do
                it only if you trust its source.
        """
        with trusting(safe_mode is False):
            return super().from_config(config, custom_objects)
