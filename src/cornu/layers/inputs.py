"""Where a model's graph starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import dtypes
from cornu.core.conversion import check_kind
from cornu.core.symbolic import KerasTensor, Node
from cornu.layers.base import Layer
from cornu.types import DTypeLike


class InputLayer(Layer):
    """The layer behind `Input`."""

    _options = ("name",)
    _unsaved = ("shape", "batch_size", "input_shape")

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: DTypeLike = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Sequence[int | None] | None = None,
        *,
        optional: bool = False,
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtypes.standardize_dtype(dtype))
        shape = input_shape if shape is None else shape
        if (shape is None) == (batch_shape is None) or (shape is None and batch_size is not None):
            raise ValueError(
                "Give an input either `shape`, perhaps with `batch_size`, or `batch_shape`."
            )
        if shape is not None:
            batch_shape = (batch_size, *KerasTensor(shape).shape)
        self.sparse, self.ragged = bool(sparse), bool(ragged)
        check_kind(self.sparse, self.ragged)
        tensor = KerasTensor(
            batch_shape or (), self.dtype, self.sparse, self.ragged, name=self.name
        )
        self.batch_shape, self.optional, self.built = tensor.shape, optional, True
        Node(self, (), {}, tensor)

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
    *,
    optional: bool = False,
) -> Any:
    """Make a symbolic tensor to build a model from.

    Args:
        shape: The shape of one sample, with None for sizes that may vary.
        batch_size: A fixed number of samples; by default any.
        dtype: By default `floatx`.
        sparse: Whether it is a sparse tensor, on a backend that has those.
        ragged: Whether it is a ragged one, likewise.
        batch_shape: Instead of `shape` and `batch_size`, the whole shape.
        name: The input's key when data comes as a dict.
        optional: Whether the model may be given None for it.

    >>> Input((28, 28)).shape
    (None, 28, 28)
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, optional=optional, name=name
    ).output
