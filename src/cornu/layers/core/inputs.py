"""Where a model's graph starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.types import DTypeLike
from cornu.core.conversion import check_kind
from cornu.core.host_values import TEXT
from cornu.core.symbolic import KerasTensor, Node
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerState


def _check_agreement(
    tensor: Any, shape: Any, batch_size: Any, dtype: Any, batch_shape: Any
) -> None:
    if not isinstance(tensor, KerasTensor):
        raise ValueError(f"An input wraps a symbolic tensor, not a {type(tensor).__name__}.")
    claims = [
        (shape and tuple(shape), tensor.shape[1:]),
        (batch_size and (batch_size,), tensor.shape[:1]),
        (batch_shape and tuple(batch_shape), tensor.shape),
        (dtype and dtypes.standardize_dtype(dtype), tensor.dtype),
    ]
    if wrong := [claim for claim, fact in claims if claim is not None and claim != fact]:
        raise ValueError(f"{tensor!r} does not have {wrong[0]}. Give only the tensor.")


class InputLayer(Layer):
    """The layer at which a model's graph starts.

    You rarely make one yourself: `cornu.Input` makes it and returns its `output`. It shows up in
    `model.layers` and in summaries.

    Args:
        shape: The shape of one sample, without the batch axis. Use None for a size that may vary.
        batch_size: A fixed number of samples in each batch, as stateful recurrent layers need. By
            default any number is allowed.
        dtype: The input's dtype; by default `cornu.config.floatx()`. Use "string" for text.
        sparse: Whether the input is a sparse tensor. On a backend without those, pass SciPy's
            sparse matrices.
        ragged: Whether the input is a ragged tensor, on a backend that has those.
        batch_shape: The whole shape with the batch axis, instead of `shape` and `batch_size`.
        input_tensor: An existing symbolic tensor to use as the output.
        optional: Whether the model may be given None for this input.
        name: The input's key when data comes as a dict.
        input_shape: Another name for `shape`.

    Example:
        >>> cornu.layers.InputLayer((4,), batch_size=2).output.shape
        (2, 4)
    """

    _options = ("name",)
    _unsaved = ("shape", "batch_size", "input_shape", "input_tensor")

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: DTypeLike = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Sequence[int | None] | None = None,
        input_tensor: KerasTensor | None = None,
        optional: bool = False,
        name: str | None = None,
        *,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        shape = input_shape if shape is None else shape
        if input_tensor is not None:
            _check_agreement(input_tensor, shape, batch_size, dtype, batch_shape)
            shape, batch_size, batch_shape = None, None, input_tensor.shape
            dtype, sparse, ragged = input_tensor.dtype, input_tensor.sparse, input_tensor.ragged
        super().__init__(name=name, dtype=dtypes.standardize_dtype(dtype))
        if (shape is None) == (batch_shape is None) or (shape is None and batch_size is not None):
            raise ValueError(
                "Give an input either `shape`, perhaps with `batch_size`, or `batch_shape`."
            )
        if shape is not None:
            batch_shape = (batch_size, *KerasTensor(shape).shape)
        if self.dtype == TEXT:
            self._takes_raw = LayerState.preprocessing_in_use = True
        self.sparse, self.ragged = bool(sparse), bool(ragged)
        check_kind(None, self.ragged)  # any engine takes SciPy's sparse matrices
        tensor = KerasTensor(
            batch_shape or (), self.dtype, self.sparse, self.ragged, name=self.name
        )
        self.batch_shape, self.optional, self.built = tensor.shape, optional, True
        tensor = tensor if input_tensor is None else input_tensor
        made_by = tensor._keras_history  # which models that use the tensor still need
        self._node = Node(self, (), {}, tensor)  # which copies keep
        tensor._keras_history = made_by or tensor._keras_history

    def _option(self, name: str) -> Any:
        return getattr(self, name)


def Input(  # noqa: N802
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: DTypeLike = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Sequence[int | None] | None = None,
    name: str | None = None,
    tensor: KerasTensor | None = None,
    optional: bool = False,
) -> Any:
    """Declare an input of a model.

    Call layers on the result, and pass the first and last tensors to `cornu.Model`. Or put it first
    in a `Sequential`, which then builds its weights at once.

    Args:
        shape: The shape of one sample, without the batch axis. Use None for a size that may vary.
        batch_size: A fixed number of samples in each batch, as stateful recurrent layers need. By
            default any number is allowed.
        dtype: The dtype that data is converted to; by default `cornu.config.floatx()`. Use "string"
            for text. Data of 64 bits keeps its precision only if this has 64 bits, and integers
            that do not fit are refused.
        sparse: Whether the input is a sparse tensor. On a backend without those, pass SciPy's
            sparse matrices.
        ragged: Whether the input is a ragged tensor, on a backend that has those.
        batch_shape: The whole shape with the batch axis, instead of `shape` and `batch_size`.
        name: The input's key when data comes as a dict, and its name in exported models.
        tensor: An existing symbolic tensor to use instead of a new one.
        optional: Whether the model may be given None for this input.

    Returns:
        A symbolic tensor (`KerasTensor`), which has a shape and a dtype but no values.

    Example:
        >>> inputs = cornu.Input((28, 28))
        >>> inputs.shape
        (None, 28, 28)
        >>> model = cornu.Model(inputs, cornu.layers.Flatten()(inputs))
        >>> model.output_shape
        (None, 784)
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    ).output
