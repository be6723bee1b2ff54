"""Layers that tell attention where each token lies."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Shape, Tensor
from cornu.layers.base.generation_cache import GenerationCache
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.ops.half_precision import upcast
from cornu.ops.sizes import positions


class PositionEmbedding(Layer):
    """Give a learned vector for each position of a sequence, as in GPT-2 and BERT.

    Only the shape of the inputs counts, so add the result to them. Inputs and outputs have the
    shape `(batch, length, features)`. Under `cornu.generate`, the layer knows how far the text is.

    Args:
        sequence_length: The most positions that a sequence can have.
        initializer: How the vectors' first values are drawn: an initializer or its name.
        **kwargs: The options that all layers take, such as `name` and `dtype`.

    Example:
        >>> x = ops.ones((2, 5, 8))
        >>> tuple((x + cornu.layers.PositionEmbedding(100)(x)).shape)
        (2, 5, 8)
    """

    supports_masking = True

    def __init__(
        self,
        sequence_length: int,
        initializer: Any = "glorot_uniform",
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.sequence_length = errors.whole_number("sequence_length", sequence_length)
        self.initializer = initializers.get(initializer)
        self.input_spec = InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        if (features := input_shape[-1]) is None:
            raise ShapeError(f"It needs a known number of features, unlike in {input_shape}.")
        self.input_spec = InputSpec(ndim=3, axes={-1: features})
        shape = self.sequence_length, features
        self.embeddings = self.add_weight(shape, self.initializer, name="embeddings")

    def call(self, inputs: Tensor) -> Tensor:
        length = ops.shape(inputs)[1]
        if isinstance(length, int) and length > self.sequence_length:
            raise ShapeError(
                f"It has vectors for {self.sequence_length} positions, but got {length}. Shorten "
                "the sequences, or raise `sequence_length`."
            )
        return self._at(positions(length), inputs)

    def cached_call(self, cache: GenerationCache, inputs: Tensor) -> Any:
        if not cache._is_along_text(inputs):
            return NotImplemented
        return self._at(cache.positions, inputs)

    def _at(self, at: Tensor, inputs: Tensor) -> Tensor:
        return ops.broadcast_to(ops.take(self.embeddings, at, 0), ops.shape(inputs))


class RotaryEmbedding(Layer):
    """Rotate queries or keys by their position, so that their products depend on their distance.

    This is RoPE (Su et al., 2021), as Llama has it. With `depth` features, feature `i` of the first
    half and feature `i` of the second form a pair, which is turned by the angle
    `position / scaling_factor / max_wavelength ** (2 * i / depth)`.

    Inputs and outputs have the shape `(batch, length, heads, depth)` or `(batch, length, depth)`,
    with an even depth. Under `cornu.generate`, the layer knows how far the text is.

    Args:
        max_wavelength: The base of the wavelengths, which other libraries call `rope_theta`.
        scaling_factor: What positions are divided by, to stretch a model to longer texts.
        **kwargs: The options that all layers take, such as `name` and `dtype`.

    Example:
        >>> x = ops.convert_to_tensor([[[1.0, 0.0], [1.0, 0.0]]])
        >>> print(np.round(cornu.layers.RotaryEmbedding()(x)[0], 2))  # cosine and sine of 0 and 1
        [[1.   0.  ]
         [0.54 0.84]]
    """

    supports_masking = True

    def __init__(
        self,
        max_wavelength: float = 10000,
        scaling_factor: float = 1.0,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.max_wavelength = errors.positive("max_wavelength", max_wavelength)
        self.scaling_factor = errors.positive("scaling_factor", scaling_factor)
        self.input_spec = InputSpec(min_ndim=3)

    def call(self, inputs: Tensor) -> Tensor:
        return self._rotated(inputs, positions(ops.shape(inputs)[1])[None])

    def cached_call(self, cache: GenerationCache, inputs: Tensor) -> Any:
        if not cache._is_along_text(inputs):
            return NotImplemented
        return self._rotated(inputs, cache.positions)

    def _rotated(self, inputs: Tensor, at: Tensor) -> Tensor:
        if not isinstance(depth := inputs.shape[-1], int) or depth % 2:
            raise ShapeError(f"It turns pairs of features, so their number cannot be {depth}.")
        x = upcast(ops.cast(inputs, self.compute_dtype))  # half precision cannot count far
        speeds = self.max_wavelength ** -(np.arange(0, depth, 2) / depth) / self.scaling_factor
        at = ops.expand_dims(ops.cast(at, dtype := ops.dtype(x)), tuple(range(2, len(x.shape))))
        angles = at * ops.convert_to_tensor(speeds.astype(dtype))
        (first, second), cos, sin = ops.split(x, 2, -1), ops.cos(angles), ops.sin(angles)
        y = ops.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
        return ops.cast(y, self.compute_dtype)
