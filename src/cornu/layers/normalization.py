"""Layers that standardise their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, Unpack

from cornu import errors, ops
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.input_spec import InputSpec
from cornu.layers.state import LayerOptions
from cornu.layers.weighted import WeightedLayer
from cornu.ops.dispatch import many_axes, one_axis
from cornu.ops.normalization import widened
from cornu.regularizers import RegularizerLike
from cornu.types import Config, Shape, Tensor


class _Normalization(WeightedLayer):
    supports_masking = True
    center: bool
    scale: bool
    epsilon: float

    def _build_scale_and_offset(self, input_shape: Shape, axes: Sequence[int]) -> list[int | None]:
        sizes = [input_shape[axis] for axis in axes]
        self.gamma = self._weight("gamma", sizes, autocast=False) if self.scale else None
        self.beta = self._weight("beta", sizes, autocast=False) if self.center else None
        return sizes


class BatchNormalization(_Normalization):
    """Standardise each feature: by the batch's statistics while training, else by moving averages.

    A frozen layer always uses the moving averages. Masked positions do not count.

    Args:
        axis: The feature axis.
        momentum: The share of the moving averages that each batch keeps.
        epsilon: Added to the variance.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
    """

    axis: int
    momentum: float

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        moving_mean_initializer: InitializerLike = "zeros",
        moving_variance_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        errors.fraction("momentum", momentum)

    @classmethod
    def from_config(cls, config: Config) -> Self:
        idle = () if config.get("renorm") else ("renorm_momentum",)
        return super().from_config({k: v for k, v in config.items() if k not in idle})

    def build(self, input_shape: Shape) -> None:
        axis = one_axis(self.axis, len(input_shape))
        sizes = self._build_scale_and_offset(input_shape, [axis])
        self.moving_mean = self._weight("moving_mean", sizes, trainable=False, autocast=False)
        self.moving_variance = self._weight(
            "moving_variance", sizes, trainable=False, autocast=False
        )
        self.input_spec = InputSpec(ndim=len(input_shape), axes={axis: sizes[0]})

    def call(
        self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None
    ) -> Tensor:
        x = widened(self._floats(inputs))
        mean, variance = self.moving_mean, self.moving_variance
        if training and self.trainable:
            mean, variance = self._moments(x, mask)
            for moving, now in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(moving * self.momentum + ops.stop_gradient(now) * (1 - self.momentum))
        y = ops.batch_normalization(
            x, mean, variance, self.axis, self.beta, self.gamma, self.epsilon
        )
        return self._floats(y)

    def _moments(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        rank = len(x.shape)
        axes = [i for i in range(rank) if i != self.axis % rank]
        if mask is None:
            return ops.mean(x, axes), ops.var(x, axes)
        counted = ops.expand_dims(ops.cast(mask, ops.dtype(x)), tuple(range(len(mask.shape), rank)))
        counted = ops.broadcast_to(counted, ops.shape(x))
        shares = ops.divide_no_nan(counted, ops.sum(counted, axes, keepdims=True))
        mean = ops.sum(x * shares, axes, keepdims=True)
        return ops.reshape(mean, (-1,)), ops.sum(ops.square(x - mean) * shares, axes)


class LayerNormalization(_Normalization):
    """Standardise each sample along `axis`, which may be several axes.

    Args:
        epsilon: Added to the variance.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
    """

    axis: int | Sequence[int]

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
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())

    def build(self, input_shape: Shape) -> None:
        axes = sorted(many_axes(self.axis, len(input_shape)))
        self._build_scale_and_offset(input_shape, axes)
        if self.scale or self.center:
            given = self.axis if isinstance(self.axis, Sequence) else [self.axis]
            self.input_spec = InputSpec(axes={axis: input_shape[axis] for axis in given})

    def call(self, inputs: Tensor) -> Tensor:
        return self._floats(
            ops.layer_normalization(inputs, self.gamma, self.beta, self.axis, self.epsilon)
        )
