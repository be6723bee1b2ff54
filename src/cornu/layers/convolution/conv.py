"""Convolutions."""

from __future__ import annotations

from typing import Any, Unpack

from cornu.activations import ActivationLike
from cornu.common.errors import ShapeError
from cornu.common.types import Config, Shape, Tensor, TensorLike
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.base.generation_cache import GenerationCache
from cornu.layers.base.lora import LoRAMixin
from cornu.layers.base.state import CommonOptions
from cornu.layers.convolution.base_conv import BaseConv
from cornu.ops.nn.convolution import Window, channels_last, convolve
from cornu.ops.sizes import pad_axis
from cornu.regularizers import RegularizerLike


class _Conv(BaseConv, LoRAMixin):
    groups: int

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
        if self.filters % self.groups:
            raise ValueError(f"`groups` ({self.groups}) must divide `filters` ({self.filters}).")

    def build(self, input_shape: Shape) -> None:
        channels = self._channels(input_shape)
        if channels and channels % self.groups:
            raise ShapeError(
                f"Layer '{self.name}' has {self.groups} groups, which must divide the {channels} "
                f"channels of shape {input_shape}."
            )
        depth = channels and channels // self.groups
        self.kernel = self._weight("kernel", (*self.kernel_size, depth, self.filters))
        self._add_bias(self.filters)

    def convolution_op(self, inputs: Tensor, kernel: TensorLike) -> Tensor:
        """Convolve `inputs` with `kernel`, using the layer's strides, padding and dilation.

        It adds no bias and applies no activation. A subclass may override it to change the kernel
        first, as weight standardisation does.

        Args:
            inputs: A batch in the layer's data format.
            kernel: A tensor with the shape of the layer's kernel.
        """
        return self._convolve(inputs, kernel, None)

    def _convolve(self, inputs: Tensor, kernel: TensorLike, bias: Tensor | None) -> Tensor:
        def apply(x: Tensor) -> Tensor:
            padding = self.padding
            if padding == "causal":
                x, padding = pad_axis(x, 1, self._dilated_kernel_size[0] - 1, 0), "valid"
            return convolve(
                x, self._to_compute_dtype(kernel), self.strides, padding, self.dilation_rate, bias
            )

        return channels_last(apply, self._to_compute_dtype(inputs), self.data_format)

    def call(self, inputs: Tensor) -> Tensor:
        if type(self).convolution_op is not _Conv.convolution_op:
            return self._bias_and_activate(self.convolution_op(inputs, self.kernel))
        bias = None if self.bias is None else self.bias._as_tensor()
        return self.activation(self._convolve(inputs, self.kernel, bias))

    def cached_call(self, cache: GenerationCache, inputs: Tensor) -> Any:
        is_plain = type(self).convolution_op is _Conv.convolution_op and self.strides == (1,)
        is_causal = self.padding == "causal" and self.data_format == "channels_last"
        if not (is_plain and is_causal and cache._is_along_text(inputs)):
            return NotImplemented
        x = cache.history(self._to_compute_dtype(inputs), self._dilated_kernel_size[0] - 1)
        kernel = self._to_compute_dtype(self.kernel)
        return self._bias_and_activate(convolve(x, kernel, (1,), "valid", self.dilation_rate, None))


class Conv1D(_Conv):
    """Slide learned filters over a sequence, such as audio or a time series.

    It computes `activation(conv(inputs, kernel) + bias)`. Each filter sees one small window at a
    time, with the same weights at every position. As is usual in deep learning, the kernel is not
    flipped.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the window.
        strides: How far the window moves each time. A stride of 2 halves the size.
        padding: "valid" keeps the window inside the input. "same" pads with zeros, so that a stride
            of 1 keeps the size. "causal" pads only the start, so that no step sees a later one.
        data_format: "channels_last", or "channels_first" for channels right after the batch axis.
            By default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions, which widens it without more
            weights. It and `strides` cannot both be above 1.
        groups: The number of groups that the input channels and the filters are split into. A
            filter sees only the channels of its group. It must divide both numbers.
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
        lora_rank: If given, the weight matrix is frozen and a low-rank update (LoRA) of this rank
            is trained instead, as after `enable_lora`.
        lora_alpha: The LoRA update is scaled by `lora_alpha / lora_rank`. By default that is 1.

    Shapes:
        `(batch, steps, channels)` to `(batch, steps, filters)`. Without dilation, a size becomes
        `(size - kernel_size) // strides + 1` with "valid", and `ceil(size / strides)` with "same".
        The weights are `kernel`, `(*kernel_size, channels // groups, filters)`, and `bias`,
        `(filters,)`.

    Example:
        >>> layer = cornu.layers.Conv1D(16, 3, strides=2, padding="same", activation="relu")
        >>> layer(cornu.Input((28, 3))).shape
        (None, 14, 16)
        >>> layer.kernel.shape
        (3, 3, 16)
    """

    rank, _paddings = 1, ("valid", "same", "causal")

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = 1,
        groups: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        *,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())


class Conv2D(_Conv):
    """Slide learned filters over an image.

    It computes `activation(conv(inputs, kernel) + bias)`. Each filter sees one small window at a
    time, with the same weights at every position. As is usual in deep learning, the kernel is not
    flipped.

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
        groups: The number of groups that the input channels and the filters are split into. A
            filter sees only the channels of its group. It must divide both numbers.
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
        lora_rank: If given, the weight matrix is frozen and a low-rank update (LoRA) of this rank
            is trained instead, as after `enable_lora`.
        lora_alpha: The LoRA update is scaled by `lora_alpha / lora_rank`. By default that is 1.

    Shapes:
        `(batch, height, width, channels)` to `(batch, height, width, filters)`. Without dilation, a
        size becomes `(size - kernel_size) // strides + 1` with "valid", and `ceil(size / strides)`
        with "same". The weights are `kernel`, `(*kernel_size, channels // groups, filters)`, and
        `bias`, `(filters,)`.

    Example:
        >>> layer = cornu.layers.Conv2D(16, 3, strides=2, padding="same", activation="relu")
        >>> layer(cornu.Input((28, 28, 3))).shape
        (None, 14, 14, 16)
        >>> layer.kernel.shape
        (3, 3, 3, 16)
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
        groups: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        *,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())


class Conv3D(_Conv):
    """Slide learned filters over a volume, such as a scan or a video.

    It computes `activation(conv(inputs, kernel) + bias)`. Each filter sees one small window at a
    time, with the same weights at every position. As is usual in deep learning, the kernel is not
    flipped.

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
        groups: The number of groups that the input channels and the filters are split into. A
            filter sees only the channels of its group. It must divide both numbers.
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
        lora_rank: If given, the weight matrix is frozen and a low-rank update (LoRA) of this rank
            is trained instead, as after `enable_lora`.
        lora_alpha: The LoRA update is scaled by `lora_alpha / lora_rank`. By default that is 1.

    Shapes:
        `(batch, depth, height, width, channels)` to `(batch, depth, height, width, filters)`.
        Without dilation, a size becomes `(size - kernel_size) // strides + 1` with "valid", and
        `ceil(size / strides)` with "same". The weights are `kernel`,
        `(*kernel_size, channels // groups, filters)`, and `bias`, `(filters,)`.

    Example:
        >>> layer = cornu.layers.Conv3D(16, 3, strides=2, padding="same", activation="relu")
        >>> layer(cornu.Input((28, 28, 28, 3))).shape
        (None, 14, 14, 14, 16)
        >>> layer.kernel.shape
        (3, 3, 3, 3, 16)
    """

    rank = 3

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = (1, 1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = (1, 1, 1),
        groups: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        *,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
