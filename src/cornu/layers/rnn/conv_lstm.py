"""LSTMs whose states are feature maps, and whose kernels are convolutions."""

from __future__ import annotations

from typing import Any, Unpack

from cornu import ops
from cornu.activations import ActivationLike
from cornu.common.types import Shape, Sizes, Tensor
from cornu.constraints import ConstraintLike
from cornu.engines.base import Tensors
from cornu.initializers.base import InitializerLike
from cornu.layers.base.input_spec import InputSpec
from cornu.layers.base.state import LayerOptions
from cornu.layers.convolution.base_conv import BaseConv
from cornu.layers.rnn.base_rnn import CellRNN
from cornu.layers.rnn.lstm import BaseLSTMCell
from cornu.ops.nn.convolution import Window, convolve
from cornu.ops.nn.lstm import lstm_step
from cornu.regularizers import RegularizerLike


class ConvLSTMCell(BaseConv, BaseLSTMCell):
    """One step of a `ConvLSTM2D` or its like, with `rank` spatial axes."""

    def __init__(
        self,
        rank: int,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = 1,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._store_arguments(locals())
        self.state_size = [self.filters, self.filters]

    def build(self, input_shape: Shape) -> None:
        kernel, recurrent = (
            (*self.kernel_size, n) for n in (self._channels(input_shape), self.filters)
        )
        self._add_weights(kernel, recurrent, (4 * self.filters,), initializer=self._initial_bias)

    def state_shape(self, step_shape: Sizes) -> Sizes:
        """Give the shape of a state for that of a step, both without the batch axis."""
        is_last = self.data_format == "channels_last"
        lost = [reach - 1 if self.padding == "valid" else 0 for reach in self._dilated_kernel_size]
        pairs = zip(step_shape[:-1] if is_last else step_shape[1:], lost, self.strides, strict=True)
        sizes = [
            size if size is None else (size - cut - 1) // stride + 1 for size, cut, stride in pairs
        ]
        return (*sizes, self.filters) if is_last else (self.filters, *sizes)

    def call(
        self, inputs: Tensor, states: Tensors, training: bool | None = False
    ) -> tuple[Tensor, Tensors]:
        axis, ones = -1 if self.data_format == "channels_last" else 1, (1,) * self.rank
        given = (*self._apply_dropout(inputs, states[0], training), states[1])
        x, h, cell_state = (ops.moveaxis(part, axis, -1) for part in given)
        kernel, recurrent, bias = self._weights()
        gates = convolve(x, kernel, self.strides, self.padding, self.dilation_rate, bias)
        gates = gates + convolve(h, recurrent, ones, "same", ones, None)
        new = [
            ops.moveaxis(part, -1, axis)
            for part in lstm_step(gates, cell_state, *self._activations())
        ]
        return new[0], new


class _ConvLSTM(CellRNN):
    _options = (*CellRNN._options, "unroll")
    rank: int

    def __init__(
        self,
        filters: int,
        kernel_size: Window,
        strides: Window = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Window = 1,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        self._init_with_cell(ConvLSTMCell, "conv_lstm_cell", locals(), rank=self.rank)
        self.input_spec = InputSpec(ndim=self.rank + 3)

    def _fixed_sizes(self, shape: Shape) -> dict[int, int | None]:
        axis = -1 if self.cell.data_format == "channels_last" else 2
        return {axis: shape[axis]}

    def _state_shapes(self, sequences_shape: Sizes) -> list[Sizes]:
        return [self.cell.state_shape(sequences_shape[2:])] * 2

    def _zeros(self, batch_size: Any, sequences_shape: Sizes) -> list[Tensor]:
        return [
            ops.zeros((batch_size, *shape), self.compute_dtype)
            for shape in self._state_shapes(sequences_shape)
        ]

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        """Give zeros for `batch_size` samples, in the spatial sizes that it was built for."""
        return self._zeros(batch_size, (self._build_shapes or {})["sequences_shape"])

    def _initial_states(self, sequences: Tensor) -> list[Tensor]:
        return self._zeros(ops.shape(sequences)[0], ops.shape(sequences))


class ConvLSTM1D(_ConvLSTM):
    """An LSTM for a sequence of one-dimensional signals, with convolutions as its kernels.

    Its states are feature maps, so it keeps the spatial layout while it learns how that changes
    over time (Shi et al., 2015).

    Args:
        filters: The number of channels of the states and of the output.
        kernel_size: The size of the window.
        strides: How far the window moves over the input each time.
        padding: "valid" keeps the window inside the input, and "same" pads with zeros. The
            convolution of the state always keeps its size.
        data_format: "channels_last", or "channels_first" for channels right after the steps. By
            default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions on the input. It and `strides`
            cannot both be above 1.
        activation: The activation of the candidate and of the cell state.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
        unit_forget_bias: Whether the forget gate's bias starts at one, so that the layer remembers
            by default (Jozefowicz et al., 2015).
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        recurrent_regularizer: A penalty on the recurrent kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        recurrent_constraint: A function applied to the recurrent kernel after each update.
        bias_constraint: A function applied to the bias after each update.
        dropout: The fraction of the inputs that is dropped while training. The same ones are
            dropped at every step of a sequence.
        recurrent_dropout: The fraction of the previous output that is dropped on its way into the
            recurrent kernel, likewise.
        seed: Makes the dropout repeatable.
        return_sequences: Whether to return the output of every step, as another recurrent layer
            needs, or only that of the last.
        return_state: Whether to return the final states too, after the output.
        go_backwards: Whether to read the sequence from its end. The outputs, and their mask, come
            in the order of reading.
        stateful: Whether each sample starts from the state that the same row of the previous batch
            ended with. It needs a fixed batch size and unshuffled data; `reset_state` starts
            afresh.

    Call arguments:
        sequences: The inputs.
        initial_state: The hidden state and the cell state, each with the shape of one step's
            output; by default zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, positions, channels)` to `(batch, positions, filters)`, with sizes as after
        a `Conv1D`. With `return_sequences` the steps stay. The weights are `kernel`,
        `(*kernel_size, channels, 4 * filters)`; `recurrent_kernel`,
        `(*kernel_size, filters, 4 * filters)`; and `bias`, `(4 * filters,)`.

    Example:
        >>> cornu.layers.ConvLSTM1D(8, 3)(cornu.Input((None, 16, 1))).shape
        (None, 14, 8)
    """

    rank = 1


class ConvLSTM2D(_ConvLSTM):
    """An LSTM for a sequence of images, such as a video, with convolutions as its kernels.

    Its states are feature maps, so it keeps the spatial layout while it learns how that changes
    over time (Shi et al., 2015).

    Args:
        filters: The number of channels of the states and of the output.
        kernel_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves over the input each time.
        padding: "valid" keeps the window inside the input, and "same" pads with zeros. The
            convolution of the state always keeps its size.
        data_format: "channels_last", or "channels_first" for channels right after the steps. By
            default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions on the input. It and `strides`
            cannot both be above 1.
        activation: The activation of the candidate and of the cell state.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
        unit_forget_bias: Whether the forget gate's bias starts at one, so that the layer remembers
            by default (Jozefowicz et al., 2015).
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        recurrent_regularizer: A penalty on the recurrent kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        recurrent_constraint: A function applied to the recurrent kernel after each update.
        bias_constraint: A function applied to the bias after each update.
        dropout: The fraction of the inputs that is dropped while training. The same ones are
            dropped at every step of a sequence.
        recurrent_dropout: The fraction of the previous output that is dropped on its way into the
            recurrent kernel, likewise.
        seed: Makes the dropout repeatable.
        return_sequences: Whether to return the output of every step, as another recurrent layer
            needs, or only that of the last.
        return_state: Whether to return the final states too, after the output.
        go_backwards: Whether to read the sequence from its end. The outputs, and their mask, come
            in the order of reading.
        stateful: Whether each sample starts from the state that the same row of the previous batch
            ended with. It needs a fixed batch size and unshuffled data; `reset_state` starts
            afresh.

    Call arguments:
        sequences: The inputs.
        initial_state: The hidden state and the cell state, each with the shape of one step's
            output; by default zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, height, width, channels)` to `(batch, height, width, filters)`, with sizes
        as after a `Conv2D`. With `return_sequences` the steps stay. The weights are `kernel`,
        `(*kernel_size, channels, 4 * filters)`; `recurrent_kernel`,
        `(*kernel_size, filters, 4 * filters)`; and `bias`, `(4 * filters,)`.

    Example:
        >>> cornu.layers.ConvLSTM2D(8, 3)(cornu.Input((None, 16, 16, 1))).shape
        (None, 14, 14, 8)
    """

    rank = 2


class ConvLSTM3D(_ConvLSTM):
    """An LSTM for a sequence of volumes, with convolutions as its kernels.

    Its states are feature maps, so it keeps the spatial layout while it learns how that changes
    over time (Shi et al., 2015).

    Args:
        filters: The number of channels of the states and of the output.
        kernel_size: The size of the window, as one integer or one for each axis.
        strides: How far the window moves over the input each time.
        padding: "valid" keeps the window inside the input, and "same" pads with zeros. The
            convolution of the state always keeps its size.
        data_format: "channels_last", or "channels_first" for channels right after the steps. By
            default it is `cornu.config.image_data_format()`.
        dilation_rate: The spacing between the window's positions on the input. It and `strides`
            cannot both be above 1.
        activation: The activation of the candidate and of the cell state.
        recurrent_activation: The activation of the gates.
        use_bias: Whether to add a learned bias.
        kernel_initializer: How the first values of the kernel for the inputs are drawn: an
            initializer or its name.
        recurrent_initializer: How those of the recurrent kernel, for the state, are drawn.
        bias_initializer: How the bias's first values are drawn.
        unit_forget_bias: Whether the forget gate's bias starts at one, so that the layer remembers
            by default (Jozefowicz et al., 2015).
        kernel_regularizer: A penalty on the kernel that is added to the loss, such as "l2".
        recurrent_regularizer: A penalty on the recurrent kernel that is added to the loss.
        bias_regularizer: A penalty on the bias that is added to the loss.
        activity_regularizer: A penalty on the output that is added to the loss.
        kernel_constraint: A function applied to the kernel after each update, such as "max_norm".
        recurrent_constraint: A function applied to the recurrent kernel after each update.
        bias_constraint: A function applied to the bias after each update.
        dropout: The fraction of the inputs that is dropped while training. The same ones are
            dropped at every step of a sequence.
        recurrent_dropout: The fraction of the previous output that is dropped on its way into the
            recurrent kernel, likewise.
        seed: Makes the dropout repeatable.
        return_sequences: Whether to return the output of every step, as another recurrent layer
            needs, or only that of the last.
        return_state: Whether to return the final states too, after the output.
        go_backwards: Whether to read the sequence from its end. The outputs, and their mask, come
            in the order of reading.
        stateful: Whether each sample starts from the state that the same row of the previous batch
            ended with. It needs a fixed batch size and unshuffled data; `reset_state` starts
            afresh.

    Call arguments:
        sequences: The inputs.
        initial_state: The hidden state and the cell state, each with the shape of one step's
            output; by default zeros.
        mask: Booleans `(batch, steps)` that are False at padding; by default the input's own mask.
            A masked step keeps the state and repeats the previous output.
        training: Whether to apply dropout.

    Shapes:
        `(batch, steps, depth, height, width, channels)` to
        `(batch, depth, height, width, filters)`, with sizes as after a `Conv3D`. With
        `return_sequences` the steps stay. The weights are `kernel`,
        `(*kernel_size, channels, 4 * filters)`; `recurrent_kernel`,
        `(*kernel_size, filters, 4 * filters)`; and `bias`, `(4 * filters,)`.

    Example:
        >>> cornu.layers.ConvLSTM3D(8, 3)(cornu.Input((None, 16, 16, 16, 1))).shape
        (None, 14, 14, 14, 8)
    """

    rank = 3
