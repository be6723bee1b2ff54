"""Convolutions of each channel on its own."""

from __future__ import annotations

from typing import Unpack

from cornu import ops
from cornu.activations import ActivationLike
from cornu.common.types import Shape, Tensor
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.base.state import CommonOptions
from cornu.layers.convolution.base_conv import BaseConv
from cornu.ops.nn.convolution import Window
from cornu.regularizers import RegularizerLike


class _Depthwise(BaseConv):
    depth_multiplier: int

    def build(self, input_shape: Shape) -> None:
        channels = self._channels(input_shape)
        self.kernel = self._weight(
            "kernel", (*self.kernel_size, channels, self.depth_multiplier), "depthwise"
        )
        self._add_bias(channels * self.depth_multiplier)

    def call(self, inputs: Tensor) -> Tensor:
        window = self.strides, self.padding, self.data_format, self.dilation_rate
        return self._bias_and_activate(
            ops.depthwise_conv(self._to_compute_dtype(inputs), self.kernel, *window)
        )


class _Separable(BaseConv):
    depth_multiplier: int

    def build(self, input_shape: Shape) -> None:
        channels, depth = self._channels(input_shape), self.depth_multiplier
        self.depthwise_kernel = self._weight(
            "depthwise_kernel", (*self.kernel_size, channels, depth), "depthwise"
        )
        shape = (*[1] * self.rank, channels * depth, self.filters)
        self.pointwise_kernel = self._weight("pointwise_kernel", shape, "pointwise")
        self._add_bias(self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        x, first, second = (
            self._to_compute_dtype(inputs),
            self.depthwise_kernel,
            self.pointwise_kernel,
        )
        window = self.strides, self.padding, self.data_format, self.dilation_rate
        return self._bias_and_activate(ops.separable_conv(x, first, second, *window))


class DepthwiseConv1D(_Depthwise):
    """Convolve each channel of a sequence with filters of its own.

    Channels are not mixed, so it needs far fewer weights and operations than `Conv1D`. A
    convolution of size 1 usually follows to mix them, as in MobileNet (Howard et al., 2017).

    Args:
        kernel_size: The size of the window.
        strides: How far the window moves each time. A stride of 2 halves the size.
        padding: "valid" keeps the window inside the input. "same" pads with zeros, so that a stride
            of 1 keeps the size.
        depth_multiplier: The number of filters for each input channel.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        depthwise_initializer: How the depthwise kernel's first values are drawn: an initializer or
            its name.
        bias_initializer: How the bias's first values are drawn.
        depthwise_regularizer: A penalty on the depthwise kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        depthwise_constraint: A function applied to the depthwise kernel after each update.
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, steps, channels)` in, and `channels * depth_multiplier` channels out. Without
        dilation, a size becomes `(size - kernel_size) // strides + 1` with "valid", and
        `ceil(size / strides)` with "same". The weights are `kernel`,
        `(*kernel_size, channels, depth_multiplier)`, and `bias`, with one value for each output
        channel.

    Example:
        >>> layer = cornu.layers.DepthwiseConv1D(3, depth_multiplier=2)
        >>> layer(cornu.Input((28, 3))).shape
        (None, 26, 6)
    """

    rank = 1

    def __init__(
        self,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Window = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        depthwise_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())


class DepthwiseConv2D(_Depthwise):
    """Convolve each channel of an image with filters of its own.

    Channels are not mixed, so it needs far fewer weights and operations than `Conv2D`. A
    convolution of size 1 usually follows to mix them, as in MobileNet (Howard et al., 2017).

    Args:
        kernel_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves each time. A stride of 2 halves the size.
        padding: "valid" keeps the window inside the input. "same" pads with zeros, so that a stride
            of 1 keeps the size.
        depth_multiplier: The number of filters for each input channel.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        depthwise_initializer: How the depthwise kernel's first values are drawn: an initializer or
            its name.
        bias_initializer: How the bias's first values are drawn.
        depthwise_regularizer: A penalty on the depthwise kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        depthwise_constraint: A function applied to the depthwise kernel after each update.
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, height, width, channels)` in, and `channels * depth_multiplier` channels out.
        Without dilation, a size becomes `(size - kernel_size) // strides + 1` with "valid", and
        `ceil(size / strides)` with "same". The weights are `kernel`,
        `(*kernel_size, channels, depth_multiplier)`, and `bias`, with one value for each output
        channel.

    Example:
        >>> layer = cornu.layers.DepthwiseConv2D(3, depth_multiplier=2)
        >>> layer(cornu.Input((28, 28, 3))).shape
        (None, 26, 26, 6)
    """

    rank = 2

    def __init__(
        self,
        kernel_size: Window,
        strides: Window = (1, 1),
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Window = (1, 1),
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        depthwise_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())


class SeparableConv1D(_Separable):
    """A depthwise separable convolution of a sequence.

    It convolves each channel on its own (depthwise), and then mixes the channels at each position
    (pointwise). That is a much cheaper replacement for `Conv1D` (Chollet, 2017). The bias and the
    activation come after both steps.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the window.
        strides: How far the window moves each time. A stride of 2 halves the size.
        padding: "valid" keeps the window inside the input. "same" pads with zeros, so that a stride
            of 1 keeps the size.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        depth_multiplier: The number of filters for each input channel.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        depthwise_initializer: How the depthwise kernel's first values are drawn: an initializer or
            its name.
        pointwise_initializer: How the pointwise kernel's first values are drawn.
        bias_initializer: How the bias's first values are drawn.
        depthwise_regularizer: A penalty on the depthwise kernel that is added to the loss.
        pointwise_regularizer: A penalty on the pointwise kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        depthwise_constraint: A function applied to the depthwise kernel after each update.
        pointwise_constraint: A function applied to the pointwise kernel after each update.
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, steps, channels)` to `(batch, steps, filters)`. Without dilation, a size becomes
        `(size - kernel_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".
        The weights are `depthwise_kernel`, `(*kernel_size, channels, depth_multiplier)`;
        `pointwise_kernel`, `(1, channels * depth_multiplier, filters)`; and `bias`, `(filters,)`.

    Example:
        >>> layer = cornu.layers.SeparableConv1D(16, 3, padding="same")
        >>> layer(cornu.Input((28, 3))).shape
        (None, 28, 16)
        >>> layer.count_params()
        73
    """

    rank = 1

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = 1,
        depth_multiplier: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        pointwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        pointwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        depthwise_constraint: ConstraintLike = None,
        pointwise_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())


class SeparableConv2D(_Separable):
    """A depthwise separable convolution of an image.

    It convolves each channel on its own (depthwise), and then mixes the channels at each position
    (pointwise). That is a much cheaper replacement for `Conv2D` (Chollet, 2017). The bias and the
    activation come after both steps.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves each time. A stride of 2 halves the size.
        padding: "valid" keeps the window inside the input. "same" pads with zeros, so that a stride
            of 1 keeps the size.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        depth_multiplier: The number of filters for each input channel.
        activation: The function applied to the output, by name (such as "relu") or as a callable.
            None applies nothing.
        use_bias: Whether to add a learned bias.
        depthwise_initializer: How the depthwise kernel's first values are drawn: an initializer or
            its name.
        pointwise_initializer: How the pointwise kernel's first values are drawn.
        bias_initializer: How the bias's first values are drawn.
        depthwise_regularizer: A penalty on the depthwise kernel that is added to the loss.
        pointwise_regularizer: A penalty on the pointwise kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        depthwise_constraint: A function applied to the depthwise kernel after each update.
        pointwise_constraint: A function applied to the pointwise kernel after each update.
        bias_constraint: A function applied to the bias after each update.

    Shapes:
        `(batch, height, width, channels)` to `(batch, height, width, filters)`. Without dilation, a
        size becomes `(size - kernel_size) // strides + 1` with "valid", and `ceil(size / strides)`
        with "same". The weights are `depthwise_kernel`,
        `(*kernel_size, channels, depth_multiplier)`; `pointwise_kernel`,
        `(1, 1, channels * depth_multiplier, filters)`; and `bias`, `(filters,)`.

    Example:
        >>> layer = cornu.layers.SeparableConv2D(16, 3, padding="same")
        >>> layer(cornu.Input((28, 28, 3))).shape
        (None, 28, 28, 16)
        >>> layer.count_params()
        91
    """

    rank = 2

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = (1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = (1, 1),
        depth_multiplier: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        pointwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        pointwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        depthwise_constraint: ConstraintLike = None,
        pointwise_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
