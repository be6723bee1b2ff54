"""Convolutions."""

from __future__ import annotations

from typing import Unpack

from cornu import activations, errors
from cornu.activations import ActivationLike
from cornu.constraints import ConstraintLike
from cornu.core.symbolic import KerasTensor
from cornu.errors import ShapeError
from cornu.initializers.base import InitializerLike
from cornu.layers.input_spec import InputSpec, check_inputs
from cornu.layers.state import CommonOptions
from cornu.layers.weighted import WeightedLayer
from cornu.ops.windows import Window, channels_last, check_steps, chosen_format, convolve
from cornu.regularizers import RegularizerLike
from cornu.types import Shape, Tensor


class _Conv(WeightedLayer):
    rank: int
    activation: activations.Activation
    use_bias: bool
    filters: int
    groups: int
    kernel_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation_rate: tuple[int, ...]
    padding: str
    data_format: str

    def _check(self) -> None:
        for name in ("kernel_size", "strides", "dilation_rate"):
            setattr(self, name, errors.per_axis(name, getattr(self, name), self.rank))
        check_steps(self.strides, self.dilation_rate)
        if errors.whole_number("filters", self.filters) % errors.whole_number(
            "groups", self.groups
        ):
            raise ValueError(f"`groups` ({self.groups}) must divide `filters` ({self.filters}).")
        self.padding = errors.one_of("padding", self.padding.lower(), ("valid", "same"))
        self.data_format = chosen_format(self.data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def build(self, input_shape: Shape) -> None:
        check_inputs(self, KerasTensor(input_shape))
        axis = -1 if self.data_format == "channels_last" else 1
        channels = input_shape[axis]
        if channels and channels % self.groups:
            raise ShapeError(
                f"Layer '{self.name}' has {self.groups} groups, which must divide the {channels} "
                f"channels of shape {input_shape}."
            )
        depth = channels and channels // self.groups
        self.kernel = self._weight("kernel", (*self.kernel_size, depth, self.filters))
        self.bias = self._weight("bias", (self.filters,)) if self.use_bias else None
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={axis: channels})

    def call(self, inputs: Tensor) -> Tensor:
        kernel, bias = self.kernel.value, None if self.bias is None else self.bias.value

        def apply(x: Tensor) -> Tensor:
            return convolve(x, kernel, self.strides, self.padding, self.dilation_rate, bias)

        return self.activation(channels_last(apply, self._floats(inputs), self.data_format))


class Conv2D(_Conv):
    """Slide `filters` kernels over images of shape (batch, height, width, channels).

    Args:
        kernel_size: The window: one size, or height and width.
        strides: How far the window moves each time.
        padding: "valid" keeps the window inside; "same" pads with zeros to keep the size.
        data_format: "channels_last" or "channels_first"; by default from `config`.
        dilation_rate: The spacing of the positions in the window.
        groups: Into how many independent parts the channels and filters are split.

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
        **kwargs: Unpack[CommonOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        self._check()
