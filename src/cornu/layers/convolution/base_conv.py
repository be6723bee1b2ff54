"""What the layers that slide a kernel over their input have in common."""

from __future__ import annotations

from typing import Any

from cornu import activations, ops
from cornu.common import errors
from cornu.common.types import Config, Shape, Tensor
from cornu.core.symbolic import KerasTensor
from cornu.layers.base.input_spec import InputSpec, check_inputs
from cornu.layers.base.weighted import WeightedLayer
from cornu.ops.nn.convolution import check_fit, check_steps, chosen_format


class BaseConv(WeightedLayer):
    """Checks the window's arguments, and finds the channels."""

    rank: int
    _paddings: tuple[str, ...] = ("valid", "same")
    activation: activations.Activation
    use_bias: bool
    filters: int
    kernel_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation_rate: tuple[int, ...]
    padding: str
    data_format: str

    def _store_arguments(self, arguments: Config) -> None:
        super()._store_arguments(arguments)
        for name in ("kernel_size", "strides", "dilation_rate"):
            setattr(self, name, errors.per_axis(name, getattr(self, name), self.rank))
        for name in arguments.keys() & {"filters", "groups", "depth_multiplier"}:
            setattr(self, name, errors.whole_number(name, arguments[name]))
        check_steps(self.strides, self.dilation_rate)
        self.padding = errors.one_of("padding", str(self.padding).lower(), self._paddings)
        self.data_format = chosen_format(self.data_format)

    @property
    def _dilated_kernel_size(self) -> list[int]:
        return [
            (k - 1) * gap + 1 for k, gap in zip(self.kernel_size, self.dilation_rate, strict=True)
        ]

    def _channels(self, input_shape: Shape, must_fit: bool = True) -> Any:
        """Check the input's shape, hold later inputs to its channels, and count those."""
        self.input_spec = InputSpec(ndim=self.rank + 2)
        check_inputs(self, KerasTensor(input_shape))
        axis = -1 if self.data_format == "channels_last" else 1
        if must_fit and self.padding == "valid":
            check_fit(
                input_shape[1:-1] if axis < 0 else input_shape[2:],
                self._dilated_kernel_size,
                "valid",
            )
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={axis: input_shape[axis]})
        return input_shape[axis]

    def _add_bias(self, size: int) -> None:
        self.bias = self._weight("bias", (size,)) if self.use_bias else None

    def _bias_and_activate(self, y: Tensor) -> Tensor:
        """Add the bias, and activate."""
        if self.bias is not None:
            trailing = self.rank * (self.data_format == "channels_first")
            y = y + ops.reshape(self.bias, (-1, *[1] * trailing))
        return self.activation(y)
