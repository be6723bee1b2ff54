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


class Affine(WeightedLayer):
    """The base of normalisations that end with a learned factor and offset."""

    supports_masking = _rounds_last = True
    center: bool
    scale: bool
    epsilon: float

    def _keep(self, arguments: Config) -> None:
        super()._keep(arguments)
        errors.positive("epsilon", self.epsilon, or_zero=True)

    def _build_scale_and_offset(self, input_shape: Shape, axes: Sequence[int]) -> list[int | None]:
        sizes = [input_shape[axis] for axis in axes]
        self.gamma = self._weight("gamma", sizes, autocast=False) if self.scale else None
        self.beta = self._weight("beta", sizes, autocast=False) if self.center else None
        return sizes


class LayerNormalization(Affine):
    """Standardise each sample along `axis`, which may be several axes.

    Args:
        epsilon: Added to the variance.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
        rms_scaling: Whether to leave the mean in. For new models, use `RMSNormalization`.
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
        self._keep(locals())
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
        return self._floats(
            ops.layer_normalization(
                x, self.gamma, self.beta, self.axis, self.epsilon, rms_scaling=self.rms_scaling
            )
        )


class GroupNormalization(Affine):
    """Standardise each group of a sample's channels, over all positions.

    Args:
        groups: Into how many the channels are split; -1 for one each.
        axis: That of the channels, or several whose positions together are the channels.
        epsilon: Added to the variance.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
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
        self._keep(locals())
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
        return self._floats(ops.moveaxis(y, last, axes))


class RMSNormalization(WeightedLayer):
    """Divide by the root mean square along `axis`, and multiply by a learned `scale`.

    `epsilon` is added to the mean square.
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
        return self._floats(ops.rms_normalization(x, self.scale, self.axis, self.epsilon))


class UnitNormalization(WeightedLayer):
    """Give the vectors along `axis` a length of one."""

    supports_masking = _rounds_last = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor) -> Tensor:
        return self._floats(ops.normalize(self._widened(inputs), self.axis, epsilon=1e-12))
