"""Transposed convolutions, which enlarge what strided ones shrink."""

from __future__ import annotations

from typing import Unpack

from cornu import ops
from cornu.activations import ActivationLike
from cornu.common import errors
from cornu.common.types import Config, Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.base.state import CommonOptions
from cornu.layers.convolution.base_conv import BaseConv
from cornu.ops.nn.convolution import Window, check_output_padding
from cornu.regularizers import RegularizerLike


class _Transposed(BaseConv):
    output_padding: tuple[int, ...] | None

    def _keep(self, arguments: Config) -> None:
        super()._keep(arguments)
        if self.output_padding is not None:
            self.output_padding = errors.per_axis(
                "output_padding", self.output_padding, self.rank, 0
            )
            check_output_padding(self.output_padding, self.strides, self.dilation_rate)

    def build(self, input_shape: Shape) -> None:
        channels = self._channels(input_shape, must_fit=False)
        self.kernel = self._weight("kernel", (*self.kernel_size, self.filters, channels))
        self._add_bias(self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        window = (
            self.strides,
            self.padding,
            self.output_padding,
            self.data_format,
            self.dilation_rate,
        )
        return self._finished(ops.conv_transpose(self._floats(inputs), self.kernel, *window))


class Conv1DTranspose(_Transposed):
    """`Conv2DTranspose` for sequences (batch, steps, channels)."""

    rank = 1

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        output_padding: Window | None = None,
        data_format: str | None = None,
        dilation_rate: Window = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())


class Conv2DTranspose(_Transposed):
    """Run a `Conv2D` backwards: `strides` enlarge the image. See there for the arguments.

    Args:
        output_padding: How far the size is above the smallest that such a `Conv2D` would shrink
            to the input's. By default "same" gives `size * stride`.

    >>> Conv2DTranspose(8, 3, strides=2, padding="same")(cornu.Input((7, 7, 1))).shape
    (None, 14, 14, 8)
    """

    rank = 2

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = (1, 1),
        padding: str = "valid",
        output_padding: Window | None = None,
        data_format: str | None = None,
        dilation_rate: Window = (1, 1),
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())


class Conv3DTranspose(_Transposed):
    """`Conv2DTranspose` for volumes (batch, depth, height, width, channels)."""

    rank = 3

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = (1, 1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        output_padding: Window | None = None,
        dilation_rate: Window = (1, 1, 1),
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
