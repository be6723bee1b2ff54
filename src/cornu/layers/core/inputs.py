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
    """The layer behind `Input`."""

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
        check_kind(self.sparse, self.ragged)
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
    """Make a symbolic tensor to build a model from.

    Args:
        shape: The shape of one sample, with None for sizes that may vary.
        batch_size: A fixed number of samples; by default any.
        dtype: By default `floatx`; "string" for text.
        sparse: Whether it is a sparse tensor, on a backend that has those.
        ragged: Whether it is a ragged one, likewise.
        batch_shape: Instead of `shape` and `batch_size`, the whole shape.
        name: The input's key when data comes as a dict.
        tensor: A symbolic tensor to use, instead of a new one.
        optional: Whether the model may be given None for it.

    >>> Input((28, 28)).shape
    (None, 28, 28)
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    ).output
