"""Activation functions as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from cornu import activations, ops
from cornu.activations import ActivationLike
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Axis, Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.core.conversion import static_shape
from cornu.core.masks import get_mask
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.layers.base.weighted import WeightedLayer
from cornu.layers.core.masking import even_where_blind
from cornu.ops.dispatch import many_axes
from cornu.ops.nn.activations import masked_softmax
from cornu.regularizers import RegularizerLike


class Activation(Layer):
    """Apply an activation function, given by name or as a callable."""

    supports_masking = _rounds_last = True

    def __init__(self, activation: ActivationLike, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.activation, self.built = activations.get(activation), True

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)


class ReLU(Layer):
    """Keep values above `threshold`, up to `max_value`; give the rest a slope, by default none."""

    supports_masking = _rounds_last = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = max_value and errors.positive("max_value", max_value)
        self.negative_slope = errors.positive("negative_slope", negative_slope, or_zero=True)
        self.threshold = errors.positive("threshold", threshold, or_zero=True)

    def call(self, inputs: Tensor) -> Tensor:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """Scale negative values by `negative_slope`, whose old name is `alpha`."""

    supports_masking = _rounds_last = True
    _unsaved = ("alpha",)

    def __init__(
        self,
        negative_slope: float = 0.3,
        *,
        alpha: float | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        slope = negative_slope if alpha is None else alpha
        self.negative_slope = errors.positive("negative_slope", slope, or_zero=True)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.leaky_relu(inputs, self.negative_slope)


class ELU(Layer):
    """Keep positive values, and give the others `alpha * (exp(x) - 1)`."""

    supports_masking = _rounds_last = True

    def __init__(self, alpha: float = 1.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.alpha = float(alpha)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.elu(inputs, self.alpha)


class PReLU(WeightedLayer):
    """Scale negative values by a learned slope, `alpha`: one for each value of a sample.

    Args:
        shared_axes: Those along which the slope is the same, such as `[1, 2]` for images.
    """

    supports_masking = _rounds_last = True

    def __init__(
        self,
        alpha_initializer: InitializerLike = "Zeros",
        alpha_regularizer: RegularizerLike = None,
        alpha_constraint: ConstraintLike = None,
        shared_axes: Axis = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        self.shared_axes = None if shared_axes is None else np.ravel(shared_axes).tolist()

    def build(self, input_shape: Shape) -> None:
        shared = many_axes(self.shared_axes or (), len(input_shape))
        sizes = {axis: size for axis, size in enumerate(input_shape) if axis and axis not in shared}
        self.alpha = self._weight(
            "alpha", [sizes.get(axis, 1) for axis in range(1, len(input_shape))]
        )
        self.input_spec = InputSpec(ndim=len(input_shape), axes=sizes)

    def call(self, inputs: Tensor) -> Tensor:
        x = inputs if ops.dtype(inputs) == self.compute_dtype else self._widened(inputs)
        return self._floats(ops.relu(x) - ops.multiply(self.alpha, ops.relu(-x)))


class Softmax(Layer):
    """Turn scores into probabilities along `axis`, with none for where `mask` is false."""

    supports_masking = _rounds_last = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor, mask: Any = None) -> Tensor:
        rank = len(inputs.shape)
        if mask is not None and id(mask) == id(get_mask(inputs)):  # it covers the first axes
            covered = len(mask.shape)
            spans = min(many_axes(self.axis, rank)) < covered
            mask = ops.expand_dims(mask, tuple(range(covered, rank))) if spans else None
        if mask is None:
            return ops.softmax(inputs, self.axis)
        if len(mask.shape) > rank or any(
            b == 1 and a not in (1, None)
            for a, b in zip(static_shape(mask)[::-1], static_shape(inputs)[::-1], strict=False)
        ):
            raise ShapeError(
                f"Layer '{self.name}' got a mask of shape {static_shape(mask)}, larger than its "
                f"input, {static_shape(inputs)}."
            )
        mask = ops.cast(mask, "bool")
        if self._keras_rules.even_softmax:
            inputs, mask = even_where_blind(inputs, mask, self.axis)
        return masked_softmax(inputs, mask, self.axis)
