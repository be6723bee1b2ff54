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
from cornu.layers.core.masking import uniform_where_fully_masked
from cornu.ops.dispatch import many_axes
from cornu.ops.nn.activations import masked_softmax
from cornu.regularizers import RegularizerLike


class Activation(Layer):
    """Apply an activation function to the input.

    Use it where something comes between a layer and its activation, such as batch normalisation.
    The output has the input's shape.

    Args:
        activation: The name of a function in `cornu.activations`, such as "gelu", or a callable.

    Example:
        >>> cornu.layers.Activation("relu")(np.array([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """

    _has_no_weights = True

    supports_masking = _rounds_last = True

    def __init__(self, activation: ActivationLike, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)


class ReLU(Layer):
    """The rectified linear unit, which by default is `max(x, 0)`.

    In general, values above `threshold` are kept, up to `max_value`, and the others become
    `negative_slope * (x - threshold)`. The output has the input's shape.

    Args:
        max_value: The largest output; 6 gives ReLU6. By default there is no limit.
        negative_slope: The slope below `threshold`. It must not be negative.
        threshold: The value above which inputs are kept. It must not be negative.

    Example:
        >>> cornu.layers.ReLU(max_value=6)(np.array([-1.0, 2.0, 9.0])).tolist()
        [0.0, 2.0, 6.0]
    """

    _has_no_weights = True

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
    """A ReLU that scales negative values down instead of zeroing them.

    It gives `x` where that is positive, and `negative_slope * x` elsewhere, so a unit always has a
    gradient (Maas et al., 2013). The output has the input's shape.

    Args:
        negative_slope: The factor for negative values. It must not be negative.
        alpha: Another name for `negative_slope`, from Keras 2.

    Example:
        >>> cornu.layers.LeakyReLU(0.25)(np.array([-4.0, 2.0])).tolist()
        [-1.0, 2.0]
    """

    _has_no_weights = True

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
    """The exponential linear unit: `x` if that is positive, else `alpha * (exp(x) - 1)`.

    Its negative outputs keep the mean activation near zero (Clevert et al., 2016). The output has
    the input's shape.

    Args:
        alpha: Very negative inputs tend to `-alpha`.

    Example:
        >>> cornu.layers.ELU()(np.array([-100.0, 2.0])).tolist()
        [-1.0, 2.0]
    """

    _has_no_weights = True

    supports_masking = _rounds_last = True

    def __init__(self, alpha: float = 1.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.alpha = float(alpha)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.elu(inputs, self.alpha)


class PReLU(WeightedLayer):
    """A leaky ReLU whose slope for negative values is learned (He et al., 2015).

    It gives `x` where that is positive, and `alpha * x` elsewhere. By default each value of a
    sample has its own slope.

    Args:
        alpha_initializer: How the slopes' first values are drawn: an initializer or its name.
        alpha_regularizer: A penalty on the slopes that is added to the loss, such as "l2".
        alpha_constraint: A function applied to the slopes after each update.
        shared_axes: The axes along which the slope is shared. For channels-last images, `[1, 2]`
            gives one slope for each channel.

    Shapes:
        The output has the input's shape. The weight `alpha` has the shape of one sample, with size
        1 on the shared axes.

    Example:
        >>> layer = cornu.layers.PReLU(shared_axes=[1, 2])
        >>> y = layer(np.ones((1, 4, 4, 3)))
        >>> layer.alpha.shape
        (1, 1, 3)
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
        self._store_arguments(locals())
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
        return self._to_compute_dtype(ops.relu(x) - ops.multiply(self.alpha, ops.relu(-x)))


class Softmax(Layer):
    """Turn logits into probabilities: `exp(x) / sum(exp(x))` along `axis`.

    Args:
        axis: The axis, or axes, over which the outputs sum to one.

    Call arguments:
        inputs: The logits. The output has their shape.
        mask: Booleans that broadcast to the inputs. Positions where it is False get probability
            zero, even if that is all of them. A padding mask that comes with the inputs counts only
            if it covers `axis`.

    Example:
        >>> mask = np.array([[True, True, False]])
        >>> cornu.layers.Softmax()(np.zeros((1, 3)), mask=mask).tolist()
        [[0.5, 0.5, 0.0]]
    """

    _has_no_weights = True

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
            inputs, mask = uniform_where_fully_masked(inputs, mask, self.axis)
        return masked_softmax(inputs, mask, self.axis)
