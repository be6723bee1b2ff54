"""Hash buckets, the same as TensorFlow's, which files from Keras count on."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Sizes, Tensor
from cornu.core.conversion import static_shape
from cornu.core.host_values import is_text
from cornu.data.data_spec import DataSpec
from cornu.engines.base import Array
from cornu.layers.base import host_calls
from cornu.layers.base.state import LayerOptions
from cornu.layers.preprocessing.encoding import HostEncoding, encoded_sizes
from cornu.layers.preprocessing.fingerprint import fingerprint64

Salt = int | Sequence[int] | None
CROSSING_KEY, _MULTIPLIER = 0xDECAFCAFFE, 0xC6A4A7935BD1E995


def checked_salt(salt: Salt) -> list[int] | None:
    """Give a `salt` argument as a pair."""
    return None if salt is None else list(errors.per_axis("salt", salt, 2, least=0))


def as_bytes(value: Any) -> bytes:
    """Give what is hashed: a text's UTF-8, or a number's whole part in decimal digits."""
    if isinstance(value, (str, bytes)):
        return value.encode() if isinstance(value, str) else value
    if not isinstance(value, (int, float, np.number)) or not math.isfinite(value):
        raise ValueError(f"Only text and finite numbers can be hashed, not {value!r}.")
    return b"%d" % int(value)


def fingerprints(values: Iterable[bytes], salt: Sequence[int] | None = None) -> Array:
    """Hash with FarmHash's 64-bit fingerprint, or with a salt by SipHash-2-4."""
    if salt is None:
        return np.fromiter(map(fingerprint64, values), np.uint64)
    from siphashc import siphash

    return np.fromiter(
        map(functools.partial(siphash, struct.pack("<QQ", *salt)), values), np.uint64
    )


def combine_fingerprints(
    first: Any, second: Any, word: Callable[[int], Any] = np.uint64, lib: Any = np
) -> Any:
    """Combine two arrays of uint64, or with `ops` two tensors, as `tf.sparse.cross_hashed` does."""
    factor, bits, xor = word(_MULTIPLIER), word(47), lib.bitwise_xor

    def mix(x: Any) -> Any:
        return xor(x, lib.right_shift(x, bits))

    return mix(mix(xor(xor(first, factor), mix(second * factor) * factor) * factor) * factor)


class _Buckets(HostEncoding):
    num_bins: int

    def _depth(self) -> int:
        return self.num_bins

    def _to_buckets(self, hashes: Array, count: int, shape: Sizes) -> Array:
        wide = "int32" if self.num_bins <= 2**31 else "int64"
        return (hashes % np.uint64(count)).astype(wide).reshape(shape)


def _with_dtype(mode: str, options: Any) -> LayerOptions:
    """Keras insists on an integer dtype in the config of a layer that gives buckets."""
    default = {"dtype": "int64"} if mode == "int" and options.get("dtype") is None else {}
    return options | default  # type: ignore[no-any-return]


class Hashing(_Buckets):
    """Map strings or integers to a fixed number of buckets, without a vocabulary.

    This hashing trick suits features with very many or ever new values. Different values may share
    a bucket. The buckets are the same on every machine, and equal those of Keras.

    The layer runs in Python on the host, on every backend, and a compiled step takes its results.
    Put it at the start of a model: if it is given values that the backend has computed, the step
    runs uncompiled. It cannot be exported.

    Args:
        num_bins: The number of buckets.
        mask_value: A padding value that gets bucket 0 to itself.
        salt: One or two integers. With them the hash is SipHash with that key, so that collisions
            cannot be predicted; without, it is FarmHash.
        output_mode: "int" gives the buckets, in the input's shape. "one_hot" gives a vector for
            each value. "multi_hot" marks the buckets that occur along the last axis, and "count"
            counts them.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.

    Example:
        >>> cornu.layers.Hashing(100)(["cat", "dog", "cat"]).tolist()
        [96, 12, 96]
    """

    def __init__(
        self,
        num_bins: int,
        mask_value: str | int | None = None,
        salt: Salt = None,
        output_mode: str = "int",
        sparse: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**_with_dtype(output_mode, kwargs))
        self.num_bins = errors.whole_number("num_bins", num_bins)
        self.mask_value, self.salt = mask_value, checked_salt(salt)
        self._choose_output(output_mode, sparse)

    def _indices(self, values: Array) -> Array:
        data = list(map(as_bytes, values.ravel().tolist()))
        hashes = fingerprints(data, self.salt)
        if self.mask_value is None or self.num_bins == 1:
            return self._to_buckets(hashes, self.num_bins, values.shape)
        is_kept = np.array(list(map(as_bytes(self.mask_value).__ne__, data)), bool)
        buckets = self._to_buckets(hashes, self.num_bins - 1, [-1])
        return np.where(is_kept, buckets + 1, 0).reshape(values.shape)


class HashedCrossing(_Buckets):
    """Hash each combination of several categorical features into a bucket.

    Such a feature cross lets a linear model learn an effect of a pair, such as a town and an hour.
    Call it on a list of at least two inputs of strings or integers; put floats through
    `Discretization` first.

    The layer runs in Python on the host, on every backend, and a compiled step takes its results.
    Put it at the start of a model: if it is given values that the backend has computed, the step
    runs uncompiled. It cannot be exported.

    Args:
        num_bins: The number of buckets.
        output_mode: "int" gives the buckets, and "one_hot" a vector for each.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.

    Shapes:
        All inputs are `(batch,)`, or all are `(batch, 1)`. The output has that shape too, or under
        "one_hot" `(batch, num_bins)`.

    Example:
        >>> cross = cornu.layers.HashedCrossing(8, "one_hot")
        >>> tuple(cross([["red", "blue"], [1, 2]]).shape)
        (2, 8)
    """

    def __init__(
        self,
        num_bins: int,
        output_mode: str = "int",
        sparse: bool = False,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**_with_dtype(output_mode, kwargs | {"name": name, "dtype": dtype}))
        self.num_bins = errors.whole_number("num_bins", num_bins)
        self._choose_output(output_mode, sparse, ("int", "one_hot"))

    def _data_spec(self) -> DataSpec:
        return DataSpec(raw=True, names=(0, 1))

    def _cross(self, *features: Array) -> Array:
        if len(shapes := {x.shape for x in features}) > 1:
            raise ShapeError(f"Layer '{self.name}' crosses inputs of one shape, not {shapes}.")
        hashes = np.full(features[0].size, CROSSING_KEY, np.uint64)
        for x in features:
            if not is_text(x) and x.dtype.kind not in "iu":
                raise ValueError(
                    f"Layer '{self.name}' crosses strings and integers, not {x.dtype}. Put floats "
                    "through a `Discretization` first."
                )
            values = x.ravel()
            own = fingerprints(map(as_bytes, values.tolist())) if is_text(x) else values
            hashes = combine_fingerprints(hashes, own.astype(np.uint64))
        return self._encode(self._to_buckets(hashes, self.num_bins, features[0].shape))  # type: ignore[no-any-return]

    def call(self, inputs: Sequence[Any]) -> Tensor:
        if not isinstance(inputs, (list, tuple)) or len(inputs) < 2:
            raise ValueError(f"Layer '{self.name}' takes a list of at least two inputs.")
        if any(static_shape(x)[1:] not in ((), (1,)) for x in inputs):
            raise ShapeError(
                f"Layer '{self.name}' takes one value for each sample, not the shapes "
                f"{list(map(static_shape, inputs))}."
            )
        sizes = encoded_sizes(host_calls.sizes_of(inputs[0]), self.output_mode, self.num_bins)
        return self._maybe_sparse(host_calls.on_host(self._cross, inputs, sizes, self.output_dtype))
