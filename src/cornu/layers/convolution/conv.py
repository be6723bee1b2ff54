"""Convolutions."""

from __future__ import annotations

from typing import Unpack

from cornu.activations import ActivationLike
from cornu.common.errors import ShapeError
from cornu.common.types import Config, Shape, Tensor, TensorLike
from cornu.constraints import ConstraintLike
from cornu.initializers.base import InitializerLike
from cornu.layers.base.lora import LoRAMixin
from cornu.layers.base.state import CommonOptions
from cornu.layers.convolution.base_conv import BaseConv
from cornu.ops.nn.convolution import Window, channels_last, convolve
from cornu.ops.sizes import pad_axis
from cornu.regularizers import RegularizerLike


class _Conv(BaseConv, LoRAMixin):
    groups: int

    def _keep(self, arguments: Config) -> None:
        super()._keep(arguments)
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
        """Convolve with `kernel`. A subclass may override this to change the kernel first."""
        return self._convolve(inputs, kernel, None)

    def _convolve(self, inputs: Tensor, kernel: TensorLike, bias: Tensor | None) -> Tensor:
        def apply(x: Tensor) -> Tensor:
            padding = self.padding
            if padding == "causal":
                x, padding = pad_axis(x, 1, self._reach[0] - 1, 0), "valid"
            return convolve(
                x, self._floats(kernel), self.strides, padding, self.dilation_rate, bias
            )

        return channels_last(apply, self._floats(inputs), self.data_format)

    def call(self, inputs: Tensor) -> Tensor:
        if type(self).convolution_op is not _Conv.convolution_op:
            return self._finished(self.convolution_op(inputs, self.kernel))
        bias = None if self.bias is None else self.bias._as_tensor()
        return self.activation(self._convolve(inputs, self.kernel, bias))


class Conv1D(_Conv):
    """`Conv2D` for sequences (batch, steps, channels).

    With `padding="causal"`, a step sees only itself and earlier ones.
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
        self._keep(locals())


class Conv2D(_Conv):
    """Slide `filters` kernels over images of shape (batch, height, width, channels).

    Args:
        kernel_size: The window: one size, or height and width.
        strides: How far the window moves each time.
        padding: "valid" keeps the window inside; "same" pads with zeros to keep the size.
        data_format: "channels_last" or "channels_first"; by default from `config`.
        dilation_rate: The spacing of the positions in the window.
        groups: Into how many independent parts the channels and filters are split.
        lora_rank: See `enable_lora`, also for `lora_alpha`.

    >>> Conv2D(16, 3, strides=2, padding="same")(cornu.Input((28, 28, 1))).shape
    (None, 14, 14, 16)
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
        self._keep(locals())


class Conv3D(_Conv):
    """`Conv2D` for volumes (batch, depth, height, width, channels)."""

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
        self._keep(locals())
