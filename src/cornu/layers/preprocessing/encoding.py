"""From indices to one-hot vectors and counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from cornu import ops
from cornu.common import dtypes, errors
from cornu.common.state import local
from cornu.common.types import Nest, Shape, Sizes, Tensor
from cornu.core.conversion import check_kind, to_numpy, to_tensor
from cornu.core.symbolic import KerasTensor
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.layers.base import host_calls
from cornu.layers.base.state import LayerOptions
from cornu.layers.preprocessing.base import Preprocessing
from cornu.ops.sizes import flat, is_known, positions

MODES = ("int", "one_hot", "multi_hot", "count")


def encoded_sizes(sizes: Sizes, mode: str, depth: int | None) -> tuple[Any, ...]:
    """Give the sizes of `encode_indices`'s result."""
    if mode == "int":
        return tuple(sizes)
    keeps_last = mode == "one_hot" and not (len(sizes) > 1 and is_known(sizes[-1], 1))
    return (*(sizes if keeps_last else sizes[:-1]), depth)


def encode_indices(
    indices: Tensor, mode: str, depth: int, dtype: str, weights: Any = None
) -> Tensor:
    """Mark each index with a one, or count those along the last axis. Others are dropped."""
    if mode == "int":
        return indices
    indices = ops.cast(indices, "int32")
    sizes = encoded_sizes(ops.shape(indices), mode, depth)
    if mode == "one_hot":
        return ops.one_hot(ops.reshape(indices, sizes[:-1]), depth, dtype=dtype)
    count = math.prod(sizes[:-1])
    rows = ops.reshape(indices, (count, *(ops.shape(indices)[-1:] or [1])))
    is_in = ops.logical_and(rows >= 0, rows < depth)
    wide = dtypes.promote([dtype, "float32"])
    shares = to_tensor(1, wide) if weights is None else ops.reshape(weights, ops.shape(rows))
    places = ops.where(is_in, rows + positions(count)[:, None] * depth, 0)
    shares = flat(ops.where(is_in, ops.cast(shares, wide), 0))
    totals = ops.reshape(ops.segment_sum(shares, flat(places), count * depth), sizes)
    return ops.cast(totals > 0 if mode == "multi_hot" else totals, dtype)


class Encoding(Preprocessing):
    """A layer that finds indices, and gives those or what `output_mode` makes of them."""

    def _choose_output(self, mode: str, sparse: bool, modes: Sequence[str] = MODES) -> None:
        mode = {"binary": "multi_hot", "tf-idf": "tf_idf"}.get(mode, mode)  # Keras 2's names
        self.output_mode, self.sparse = errors.one_of("output_mode", mode, modes), bool(sparse)
        if sparse and mode == "int":
            raise ValueError('`sparse` needs another `output_mode` than "int".')
        check_kind(sparse, False)

    @property
    def output_dtype(self) -> str:
        """The dtype of the outputs."""
        if self.output_mode == "int":
            return "int32"
        return self.compute_dtype if local.engine.supports(self.compute_dtype) else "int32"

    def _counts_second(self, rank: int) -> bool:
        is_counted = rank == 3 and self.output_mode not in ("int", "one_hot")
        return is_counted and self._keras_rules.counts_second_axis

    def _counted_last(self, x: Tensor) -> Tensor:
        """Put the axis to count along last."""
        return ops.swapaxes(x, 1, 2) if self._counts_second(ops.ndim(x)) else x

    def _maybe_sparse(self, y: Tensor) -> Tensor:
        """Make the outputs sparse, if they should be. A traced step needs them dense."""
        engine = local.engine
        if not self.sparse or engine.sparse is None or not is_free_standing(y):
            return y
        marked = ops.not_equal(y, 0)
        places = ops.stack(ops.nonzero(marked), 1)
        return engine.sparse.build(places, ops.take(y, ops.nonzero(flat(marked))[0]), ops.shape(y))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        y = super().compute_output_spec(*args, **kwargs)
        return KerasTensor(y.shape, y.dtype, self.sparse, getattr(self, "ragged", False))


def is_free_standing(y: Tensor) -> bool:
    """Tell whether `y` was computed outside all of cornu's transforms."""
    return local.variable_scope is None and (
        local.engine.has_value(y) or host_calls.can_call_host()
    )


class HostEncoding(Encoding):
    """A layer that finds an index for each of its inputs' values, in Python."""

    _takes_raw = True

    def _depth(self) -> int:
        """Count the indices that there are."""
        raise NotImplementedError

    def _indices(self, values: Array) -> Array:
        """Give an index for each value, or -1 for one to be dropped."""
        raise NotImplementedError

    def _encode(self, indices: Tensor) -> Tensor:
        return encode_indices(indices, self.output_mode, self._depth(), self.output_dtype)

    def _compute_on_host(self, values: Array) -> Array:
        return self._encode(self._counted_last(self._indices(values)))  # type: ignore[no-any-return]

    def call(self, inputs: Any) -> Tensor:
        if (owner := registry.owner(inputs)) is not None and owner.is_ragged(inputs):
            values = inputs.flat_values
            found = host_calls.on_host(
                self._indices, [values], host_calls.sizes_of(values), "int32"
            )
            found = inputs.with_flat_values(found)
            is_plain = self.output_mode == "int"
            return (
                found if is_plain else self._maybe_sparse(self._encode(owner.padded(found + 1) - 1))
            )
        given = host_calls.sizes_of(inputs)
        given = (given[0], given[2], given[1]) if self._counts_second(len(given)) else given
        sizes = encoded_sizes(given, self.output_mode, self._depth())
        return self._maybe_sparse(
            host_calls.on_host(self._compute_on_host, [inputs], sizes, self.output_dtype)
        )


class CategoryEncoding(Encoding):
    """Encode integer categories as one-hot, multi-hot or count vectors.

    The categories must already be indices from 0 to `num_tokens - 1`; for arbitrary values, use
    `IntegerLookup` or `StringLookup`. An index of -1 stands for none. Any other index out of range
    raises a `ValueError`, or in compiled code is dropped.

    Args:
        num_tokens: The number of categories.
        output_mode: "one_hot" gives a vector for each index. "multi_hot" marks the indices that
            occur along the last axis, and "count" counts them.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.

    Call arguments:
        inputs: The indices.
        count_weights: For "count", what each index adds instead of 1, in the shape of `inputs`.

    Shapes:
        The output has a last axis of size `num_tokens`. That replaces the input's last axis, except
        under "one_hot", where it is added unless the input is a column `(batch, ..., 1)`.

    Example:
        >>> cornu.layers.CategoryEncoding(3, "count")([[0, 2, 2]]).tolist()
        [[1.0, 0.0, 2.0]]
        >>> cornu.layers.CategoryEncoding(3, "one_hot")([0, 2]).tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """

    def __init__(
        self,
        num_tokens: int | None = None,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.num_tokens, self.autocast = errors.whole_number("num_tokens", num_tokens), False
        self._choose_output(output_mode, sparse, MODES[1:])

    def build(self, input_shape: Shape) -> None:
        # It has no weights. Keras would not load a config with the shape of `count_weights`.
        pass

    def call(self, inputs: Tensor, count_weights: Tensor | None = None) -> Tensor:
        if count_weights is not None and self.output_mode != "count":
            raise ValueError('`count_weights` needs output_mode="count".')
        if (engine := local.engine).is_ragged(inputs):
            inputs = engine.padded(inputs + 1) - 1
            count_weights = None if count_weights is None else engine.padded(count_weights)
        values = to_numpy(inputs) if local.engine.has_value(inputs) else np.zeros(0)
        if (odd := values[(values < -1) | (values >= self.num_tokens)]).size:
            raise ValueError(
                f"Layer '{self.name}' takes indices below {self.num_tokens}, but got {odd[0]}. "
                "Raise `num_tokens`, or use an `IntegerLookup`."
            )
        dtype, inputs = self.output_dtype, self._counted_last(inputs)
        count_weights = None if count_weights is None else self._counted_last(count_weights)
        return self._maybe_sparse(
            encode_indices(inputs, self.output_mode, self.num_tokens, dtype, count_weights)
        )
