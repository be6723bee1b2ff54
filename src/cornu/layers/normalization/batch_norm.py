"""Standardising by the statistics of a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from cornu import initializers, ops
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.core import replicas
from cornu.core.variable import Variable
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.state import LayerOptions
from cornu.layers.core.masking import where_unmasked
from cornu.layers.normalization.layer_norm import AffineNormalization
from cornu.ops.dispatch import one_axis
from cornu.ops.half_precision import upcast
from cornu.ops.nn.normalization import batch_norm_inference, batch_norm_training
from cornu.regularizers import RegularizerLike


class BatchNormalization(AffineNormalization):
    """Standardise each feature with the mean and variance of the batch.

    It computes `gamma * (x - mean) / sqrt(variance + epsilon) + beta`, which lets deep networks
    train with higher learning rates (Ioffe and Szegedy, 2015).

    In training, the statistics are the batch's, and they update moving averages:
    `moving = momentum * moving + (1 - momentum) * batch`. At inference the moving averages are
    used. A frozen layer (`trainable=False`) always uses them and never updates them, which is what
    fine-tuning needs.

    Args:
        axis: The feature axis; the statistics are taken over all others. Use 1 for channels-first
            images.
        momentum: The share of the moving averages that is kept at each step. Lower it if training
            has few steps. PyTorch's `momentum` is one minus this.
        epsilon: A small number added to the variance, to avoid dividing by zero.
        center: Whether to add a learned offset, `beta`.
        scale: Whether to multiply by a learned factor, `gamma`.
        beta_initializer: How the first values of `beta` are drawn: an initializer or its name.
        gamma_initializer: How the first values of `gamma` are drawn.
        moving_mean_initializer: Where the moving mean starts.
        moving_variance_initializer: Where the moving variance starts.
        beta_regularizer: A penalty on `beta` that is added to the loss, such as "l2".
        gamma_regularizer: A penalty on `gamma` that is added to the loss.
        beta_constraint: A function applied to `beta` after each update.
        gamma_constraint: A function applied to `gamma` after each update.
        renorm: Whether to use batch renormalisation (Ioffe, 2017), which helps with small batches.
            Training then corrects the batch's statistics towards running averages, by a factor `r`
            and an offset `d`.
        renorm_clipping: A dict of limits: `r` stays between "rmin" and "rmax", and `d` within
            "dmax" of zero. By default there are none.
        renorm_momentum: The momentum of those running averages.
        synchronized: Whether distributed training takes the statistics over the batches of all
            replicas together. It is accepted on every backend.

    Call arguments:
        inputs: A tensor of floats.
        training: Whether to use the batch's statistics. `fit` sets it.
        mask: Booleans for the leading axes. Positions where it is False do not count in the
            statistics.

    Shapes:
        The output has the input's shape. `gamma`, `beta` and the non-trainable `moving_mean` and
        `moving_variance` have the shape `(features,)`.

    Example:
        >>> layer = cornu.layers.BatchNormalization(momentum=0.5, epsilon=0)
        >>> layer(np.array([[2.0], [6.0]]), training=True).tolist()
        [[-1.0], [1.0]]
        >>> layer.moving_mean.numpy().tolist()
        [2.0]
    """

    moving_mean: Any = None
    moving_variance: Any = None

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
        self._store_arguments(locals())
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
        learns = training and self.trainable
        is_plain = not learns or (mask is None and not (self.renorm or self.synchronized))
        if is_plain and ops.dtype(inputs) == self.compute_dtype and not local.exporting:
            return self._fused(ops.convert_to_tensor(inputs), bool(learns))
        x, gamma, beta = self._widened(inputs), self.gamma, self.beta
        mean, variance = self.moving_mean, self.moving_variance
        if learns:
            mean, variance = self._moments(x, mask)
            _update_moving_average(self.moving_mean, mean, self.momentum)
            if self.renorm:
                gamma, beta = self._renormalize(mean, ops.sqrt(variance + self.epsilon))
            else:
                _update_moving_average(self.moving_variance, variance, self.momentum)
        return self._to_compute_dtype(
            ops.batch_normalization(x, mean, variance, self.axis, beta, gamma, self.epsilon)
        )

    def _fused(self, x: Tensor, learns: bool) -> Tensor:
        """Leave half precision to the kernel, which then keeps no wider copy for the gradient."""
        gamma, beta = (w if w is None else upcast(w._as_tensor()) for w in (self.gamma, self.beta))
        args = x, self.axis % len(x.shape), gamma, beta, self.epsilon
        averages = self.moving_mean, self.moving_variance
        if not learns:
            return batch_norm_inference(*args, *(upcast(v._as_tensor()) for v in averages))
        y, *statistics = batch_norm_training(*args)
        for average, value in zip(averages, statistics, strict=True):
            _update_moving_average(average, value, self.momentum)
        return y

    def _renormalize(self, mean: Tensor, stddev: Tensor) -> tuple[Tensor, Tensor]:
        """Update the averages, and give a factor and an offset that include the correction."""
        running_stddev, limits = (
            ops.maximum(upcast(self.renorm_stddev._as_tensor()), math.sqrt(self.epsilon)),
            self._limits,
        )
        r = ops.clip(ops.stop_gradient(stddev) / running_stddev, limits["rmin"], limits["rmax"])
        d = ops.clip(
            ops.stop_gradient(mean - upcast(self.renorm_mean._as_tensor())) / running_stddev,
            -limits["dmax"],
            limits["dmax"],
        )
        _update_moving_average(self.renorm_mean, mean, self.renorm_momentum)
        _update_moving_average(self.renorm_stddev, stddev, self.renorm_momentum)
        _update_moving_average(self.moving_stddev, stddev, self.momentum)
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
            return replicas.all_reduce(own) if self.synchronized else own

        count = total(ops.ones_like(x))
        mean = ops.divide_no_nan(total(x), count)
        variance = ops.divide_no_nan(total(ops.square(x - mean)), count)
        return ops.reshape(mean, (-1,)), ops.reshape(variance, (-1,))


def _update_moving_average(average: Variable, value: Tensor, momentum: float) -> None:
    average.assign(
        ops.add(upcast(average._as_tensor()) * momentum, ops.stop_gradient(value) * (1 - momentum))
    )
