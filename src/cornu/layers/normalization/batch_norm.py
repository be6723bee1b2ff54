"""Standardising by the statistics of a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.types import Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.core import replicas
from cornu.core.variable import Variable
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.state import LayerOptions
from cornu.layers.core.masking import where_unmasked
from cornu.layers.normalization.layer_norm import Affine
from cornu.ops.dispatch import one_axis
from cornu.ops.half_precision import upcast
from cornu.regularizers import RegularizerLike


class BatchNormalization(Affine):
    """Standardise each feature: by the batch's statistics while training, else by moving averages.

    A frozen layer always uses the moving averages. Masked positions do not count.

    Args:
        axis: The feature axis.
        momentum: The share of the moving averages that each batch keeps.
        epsilon: Added to the variance.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
        renorm: Whether training corrects a batch's statistics towards averages, by a factor `r`
            and an offset `d`, which helps small batches (Ioffe, 2017).
        renorm_clipping: Limits for those, under the keys "rmin", "rmax" and "dmax".
        renorm_momentum: The share of those averages that each batch keeps.
        synchronized: Whether the statistics are those of all replicas' batches together.
    """

    axis: int
    momentum: float
    renorm: bool
    renorm_momentum: float
    synchronized: bool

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
        renorm: bool = False,
        renorm_clipping: Mapping[str, float] | None = None,
        renorm_momentum: float = 0.99,
        synchronized: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        errors.fraction("momentum", momentum)
        errors.fraction("renorm_momentum", renorm_momentum)
        limits = {"rmin": 0.0, "rmax": math.inf, "dmax": math.inf}
        for key, limit in (renorm_clipping or {}).items():
            limits[errors.one_of("renorm_clipping", key, limits)] = errors.positive(
                key, limit, or_zero=True
            )
        if limits["rmin"] > limits["rmax"]:
            raise ValueError(f"`renorm_clipping` has rmin above rmax: {renorm_clipping}.")
        self._limits = limits

    def build(self, input_shape: Shape) -> None:
        axis = one_axis(self.axis, len(input_shape))
        sizes = self._build_scale_and_offset(input_shape, [axis])

        def statistic(name: str, **options: Any) -> Variable:
            options["dtype"] = self._statistics_dtype
            return self._weight(name, sizes, trainable=False, autocast=False, **options)

        self.moving_mean, self.moving_variance = (
            statistic("moving_mean"),
            statistic("moving_variance"),
        )
        if self.renorm:
            mean, stddev = self.moving_mean.numpy(), np.sqrt(self.moving_variance.numpy())
            self.moving_stddev, self.renorm_mean, self.renorm_stddev = (
                statistic(name, initializer=initializers.Constant(start))
                for name, start in (
                    ("moving_stddev", stddev),
                    ("renorm_mean", mean),
                    ("renorm_stddev", stddev),
                )
            )
        self.input_spec = InputSpec(ndim=len(input_shape), axes={axis: sizes[0]})

    def call(
        self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None
    ) -> Tensor:
        x, gamma, beta = self._widened(inputs), self.gamma, self.beta
        mean, variance = self.moving_mean, self.moving_variance
        if training and self.trainable:
            mean, variance = self._moments(x, mask)
            _follow(self.moving_mean, mean, self.momentum)
            if self.renorm:
                gamma, beta = self._renormalised(mean, ops.sqrt(variance + self.epsilon))
            else:
                _follow(self.moving_variance, variance, self.momentum)
        return self._floats(
            ops.batch_normalization(x, mean, variance, self.axis, beta, gamma, self.epsilon)
        )

    def _renormalised(self, mean: Tensor, stddev: Tensor) -> tuple[Tensor, Tensor]:
        """Update the averages, and give a factor and an offset that include the correction."""
        usual, limits = ops.maximum(self.renorm_stddev, math.sqrt(self.epsilon)), self._limits
        r = ops.clip(ops.stop_gradient(stddev) / usual, limits["rmin"], limits["rmax"])
        d = ops.clip(
            ops.stop_gradient(mean - self.renorm_mean._as_tensor()) / usual,
            -limits["dmax"],
            limits["dmax"],
        )
        _follow(self.renorm_mean, mean, self.renorm_momentum)
        _follow(self.renorm_stddev, stddev, self.renorm_momentum)
        _follow(self.moving_stddev, stddev, self.momentum)
        self.moving_variance.assign(ops.relu(ops.square(self.moving_stddev) - self.epsilon))
        if self.gamma is not None:
            r, d = ops.multiply(self.gamma, r), ops.multiply(self.gamma, d)
        return r, d if self.beta is None else ops.add(self.beta, d)

    def _moments(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        rank = len(x.shape)
        axes = [i for i in range(rank) if i != self.axis % rank]
        if mask is None:
            return ops.moments(x, axes, synchronized=self.synchronized)

        def total(values: Tensor) -> Tensor:
            own = ops.sum(where_unmasked(values, ops.cast(mask, "bool"), 0), axes, keepdims=True)
            return replicas.total(own) if self.synchronized else own

        count = total(ops.ones_like(x))
        mean = ops.divide_no_nan(total(x), count)
        variance = ops.divide_no_nan(total(ops.square(x - mean)), count)
        return ops.reshape(mean, (-1,)), ops.reshape(variance, (-1,))


def _follow(average: Variable, now: Tensor, kept: float) -> None:
    average.assign(
        ops.add(upcast(average._as_tensor()) * kept, ops.stop_gradient(now) * (1 - kept))
    )
