"""Layers that standardise each sample on its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Config, Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.state import LayerOptions
from cornu.layers.base.weighted import WeightedLayer
from cornu.ops import composites
from cornu.ops.dispatch import many_axes
from cornu.regularizers import RegularizerLike


class AffineNormalization(WeightedLayer):
    """The base of normalisations that end with a learned factor and offset."""

    gamma: Any = None
    beta: Any = None

    supports_masking = _rounds_last = True
    center: bool
    scale: bool
    epsilon: float

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
        errors.positive("epsilon", self.epsilon, or_zero=True)

    def _build_scale_and_offset(self, input_shape: Shape, axes: Sequence[int]) -> list[int | None]:
        sizes = [input_shape[axis] for axis in axes]
        self.gamma = self._weight("gamma", sizes, autocast=False) if self.scale else None
        self.beta = self._weight("beta", sizes, autocast=False) if self.center else None
        return sizes


class LayerNormalization(AffineNormalization):
    """Standardise each sample with its own mean and variance over `axis`.

    It computes `gamma * (x - mean) / sqrt(variance + epsilon) + beta` (Ba et al., 2016). It does
    not depend on the rest of the batch, and acts alike in training and inference. It is the usual
    choice in transformers.

    Args:
        axis: The axis, or axes, over which the statistics are taken.
        epsilon: A small number added to the variance, to avoid dividing by zero. Match it when you
            port weights: PyTorch's default is 1e-5.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
        beta_initializer: How the first values of `beta` are drawn: an initializer or its name.
        gamma_initializer: How the first values of `gamma` are drawn.
        beta_regularizer: A penalty on `beta` that is added to the loss, such as "l2".
        gamma_regularizer: A penalty on `gamma` that is added to the loss.
        beta_constraint: A function applied to `beta` after each update.
        gamma_constraint: A function applied to `gamma` after each update.
        rms_scaling: Whether to compute `gamma * x / sqrt(variance + epsilon)`, whatever `center`
            and `scale` are. This is not RMS normalisation; for that, use `RMSNormalization`.

    Shapes:
        The output has the input's shape. `gamma` and `beta` have the sizes of `axis`.

    Example:
        >>> cornu.layers.LayerNormalization(epsilon=0)(np.array([[2.0, 6.0]])).tolist()
        [[-1.0, 1.0]]
    """

    axis: int | Sequence[int]
    rms_scaling: bool

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        *,
        rms_scaling: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
        if rms_scaling:
            self.scale, self.center = True, False

    def build(self, input_shape: Shape) -> None:
        axes = sorted(many_axes(self.axis, len(input_shape)))
        self._build_scale_and_offset(input_shape, axes)
        if self.scale or self.center:
            given = self.axis if isinstance(self.axis, Sequence) else [self.axis]
            self.input_spec = InputSpec(axes={axis: input_shape[axis] for axis in given})

    def call(self, inputs: Tensor) -> Tensor:
        x = self._widened(inputs)
        return self._to_compute_dtype(
            ops.layer_normalization(
                x, self.gamma, self.beta, self.axis, self.epsilon, rms_scaling=self.rms_scaling
            )
        )


class GroupNormalization(AffineNormalization):
    """Standardise each group of a sample's channels, over all its positions.

    It computes `gamma * (x - mean) / sqrt(variance + epsilon) + beta`. It does not depend on the
    rest of the batch, so it replaces batch normalisation where batches are small (Wu and He, 2018).
    It does not use a padding mask, but passes it on.

    Args:
        groups: The number of groups, which must divide the channels. With -1, each channel is its
            own group, which is instance normalisation.
        axis: The channel axis, or several axes that together count as the channels.
        epsilon: A small number added to the variance, to avoid dividing by zero.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
        beta_initializer: How the first values of `beta` are drawn: an initializer or its name.
        gamma_initializer: How the first values of `gamma` are drawn.
        beta_regularizer: A penalty on `beta` that is added to the loss, such as "l2".
        gamma_regularizer: A penalty on `gamma` that is added to the loss.
        beta_constraint: A function applied to `beta` after each update.
        gamma_constraint: A function applied to `gamma` after each update.

    Shapes:
        The output has the input's shape. `gamma` and `beta` have the shape `(channels,)`.

    Example:
        >>> x = np.array([[2.0, 6.0, 10.0, 30.0]])
        >>> cornu.layers.GroupNormalization(groups=2, epsilon=0)(x).tolist()
        [[-1.0, 1.0, -1.0, 1.0]]
    """

    axis: int | Sequence[int]

    def __init__(
        self,
        groups: int = 32,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
        self.groups = -1 if groups == -1 else errors.whole_number("groups", groups)

    def build(self, input_shape: Shape) -> None:
        axes = many_axes(self.axis, len(input_shape))
        sizes: list[Any] = [input_shape[axis] for axis in axes]
        if 0 in axes or None in sizes or math.prod(sizes) % self.groups:
            raise ShapeError(
                f"Shape {input_shape} cannot be split into {self.groups} `groups` along axis "
                f"{self.axis}. They have to divide a known number of channels."
            )
        self._build_scale_and_offset(input_shape, axes)
        self.input_spec = InputSpec(ndim=len(input_shape), axes=dict(zip(axes, sizes, strict=True)))

    def call(self, inputs: Tensor) -> Tensor:
        axes = many_axes(self.axis, len(inputs.shape))
        last = tuple(range(-len(axes), 0))
        x = ops.moveaxis(self._widened(inputs), axes, last)
        sizes = ops.shape(x)
        channels = math.prod(sizes[last[0] :])
        groups = channels if self.groups == -1 else self.groups
        grouped = ops.reshape(
            x, (sizes[0], math.prod(sizes[1 : last[0]]), groups, channels // groups)
        )
        y = ops.reshape(composites.layer_norm(grouped, (1, 3), None, None, self.epsilon), sizes)
        y = y if self.gamma is None else ops.multiply(y, self.gamma)
        y = y if self.beta is None else ops.add(y, self.beta)
        return self._to_compute_dtype(ops.moveaxis(y, last, axes))


class RMSNormalization(WeightedLayer):
    """Divide each sample by its root mean square, and multiply by a learned scale.

    It computes `scale * x / sqrt(mean(x**2) + epsilon)`: a cheaper layer normalisation that leaves
    the mean in (Zhang and Sennrich, 2019). A padding mask is passed on.

    Args:
        axis: The axis, or axes, over which the mean is taken.
        epsilon: A small number added to the mean square, to avoid dividing by zero.

    Shapes:
        The output has the input's shape. The weight `scale` has the sizes of `axis`, and starts at
        one.

    Example:
        >>> cornu.layers.RMSNormalization(epsilon=0)(np.array([[4.0, 0.0, 0.0, 0.0]])).tolist()
        [[2.0, 0.0, 0.0, 0.0]]
    """

    supports_masking = _rounds_last = True

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon = axis, errors.positive("epsilon", epsilon, or_zero=True)

    def build(self, input_shape: Shape) -> None:
        rank = len(input_shape)
        sizes = {axis - rank: input_shape[axis] for axis in sorted(many_axes(self.axis, rank))}
        self.scale = self._weight("scale", list(sizes.values()), initializer="ones", autocast=False)
        self.input_spec = InputSpec(axes=sizes)

    def call(self, x: Tensor) -> Tensor:
        x = self._widened(x)
        return self._to_compute_dtype(ops.rms_normalization(x, self.scale, self.axis, self.epsilon))


class UnitNormalization(WeightedLayer):
    """Scale each vector to an L2 norm of one.

    The dot product of two results is their cosine similarity. A vector of zeros stays zero. The
    output has the input's shape.

    Args:
        axis: The axis, or axes, over which the norm is taken.

    Example:
        >>> cornu.layers.UnitNormalization()(np.array([[0.0, -4.0]])).tolist()
        [[0.0, -1.0]]
    """

    _has_no_weights = True

    supports_masking = _rounds_last = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor) -> Tensor:
        return self._to_compute_dtype(
            ops.normalize(self._widened(inputs), self.axis, epsilon=1e-12)
        )
