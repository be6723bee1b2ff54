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

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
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
        return self._bias_and_activate(
            ops.conv_transpose(self._to_compute_dtype(inputs), self.kernel, *window)
        )


class Conv1DTranspose(_Transposed):
    """Upsample a sequence with learned filters, by a transposed convolution.

    Each input position adds a weighted copy of the kernel to the output. That reverses the change
    of shape of a `Conv1D` with the same arguments, though not its values. Decoders and generators
    use it.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the window.
        strides: How far apart the copies are placed. A stride of 2 doubles the size.
        padding: "same" gives the size `size * strides`. "valid" crops nothing, which without
            dilation adds `max(kernel_size - strides, 0)` to that.
        output_padding: A strided convolution maps several sizes to the same one. If given, this
            picks among them: it is how far the output's size lies above the smallest. It must be
            less than the stride, or than the dilation rate.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, steps, channels)` to `(batch, steps, filters)`, with larger sizes. The weights are
        `kernel`, `(*kernel_size, filters, channels)`, and `bias`, `(filters,)`.

    Example:
        >>> layer = cornu.layers.Conv1DTranspose(8, 3, strides=2, padding="same")
        >>> layer(cornu.Input((7, 1))).shape
        (None, 14, 8)
    """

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
        self._store_arguments(locals())


class Conv2DTranspose(_Transposed):
    """Upsample an image with learned filters, by a transposed convolution.

    Each input position adds a weighted copy of the kernel to the output. That reverses the change
    of shape of a `Conv2D` with the same arguments, though not its values. Decoders and generators
    use it.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the window, as one integer or one for each axis.
        strides: How far apart the copies are placed. A stride of 2 doubles the size.
        padding: "same" gives the size `size * strides`. "valid" crops nothing, which without
            dilation adds `max(kernel_size - strides, 0)` to that.
        output_padding: A strided convolution maps several sizes to the same one. If given, this
            picks among them: it is how far the output's size lies above the smallest. It must be
            less than the stride, or than the dilation rate.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, height, width, channels)` to `(batch, height, width, filters)`, with larger sizes.
        The weights are `kernel`, `(*kernel_size, filters, channels)`, and `bias`, `(filters,)`.

    Example:
        >>> layer = cornu.layers.Conv2DTranspose(8, 3, strides=2, padding="same")
        >>> layer(cornu.Input((7, 7, 1))).shape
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
        self._store_arguments(locals())


class Conv3DTranspose(_Transposed):
    """Upsample a volume with learned filters, by a transposed convolution.

    Each input position adds a weighted copy of the kernel to the output. That reverses the change
    of shape of a `Conv3D` with the same arguments, though not its values. Decoders and generators
    use it.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the window, as one integer or one for each axis.
        strides: How far apart the copies are placed. A stride of 2 doubles the size.
        padding: "same" gives the size `size * strides`. "valid" crops nothing, which without
            dilation adds `max(kernel_size - strides, 0)` to that.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        output_padding: A strided convolution maps several sizes to the same one. If given, this
            picks among them: it is how far the output's size lies above the smallest. It must be
            less than the stride, or than the dilation rate.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the kernel's first values are drawn: an initializer or its name.
        bias_initializer: How the bias's first values are drawn.
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, depth, height, width, channels)` to `(batch, depth, height, width, filters)`, with
        larger sizes. The weights are `kernel`, `(*kernel_size, filters, channels)`, and `bias`,
        `(filters,)`.

    Example:
        >>> layer = cornu.layers.Conv3DTranspose(8, 3, strides=2, padding="same")
        >>> layer(cornu.Input((7, 7, 7, 1))).shape
        (None, 14, 14, 14, 8)
    """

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
        self._store_arguments(locals())
