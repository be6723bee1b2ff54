"""Layers that give each token of a vocabulary an index."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import is_array
from cornu.core.host_values import stays_on_host
from cornu.engines.base import Array
from cornu.layers.base import host_calls
from cornu.layers.preprocessing.base_lookup import Lookup, Tokens
from cornu.layers.preprocessing.hashing import Salt


class StringLookup(Lookup):
    """Map strings to their indices in a vocabulary.

    Use it for categorical features, or for text that is already split into tokens. The mask token
    comes first, if there is one, then the out-of-vocabulary indices, and then the vocabulary.
    Missing values are refused. The vocabulary is saved in a `.keras` file, but not in a file of
    weights.

    The layer runs in Python on the host, on every backend, and a compiled step takes its results.
    Put it at the start of a model: if it is given values that the backend has computed, the step
    runs uncompiled. It cannot be exported.

    Args:
        max_tokens: The largest size of the vocabulary, with its special tokens. `adapt` keeps the
            most frequent tokens. By default there is no limit.
        num_oov_indices: The number of indices that out-of-vocabulary (OOV) tokens are spread over.
            With 0, such a token raises an error.
        mask_token: A padding token. It gets index 0, or is dropped if `output_mode` is not "int".
        oov_token: What stands for the OOV indices in the vocabulary, and what `invert` gives for
            them.
        vocabulary: A list of tokens, or the path of a text file with one on each line. Without it,
            call `adapt`.
        idf_weights: For "tf_idf", the inverse document frequency of each token in `vocabulary`.
        invert: Whether to map indices back to strings, which come as a NumPy array.
        output_mode: "int" gives int32 indices in the input's shape. "one_hot" gives a vector for
            each token. "multi_hot" marks the tokens that occur along the last axis, "count" counts
            them, and "tf_idf" weights those counts by `idf_weights`.
        pad_to_max_tokens: Whether encoded vectors have the size `max_tokens` even if the vocabulary
            is smaller.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.
        encoding: The text encoding of inputs that are bytes, and of a vocabulary file.
        salt: One or two integers that key the hash by which OOV tokens are spread.

    Example:
        >>> lookup = cornu.layers.StringLookup(vocabulary=["red", "green"])
        >>> lookup(["green", "pink", "red"]).tolist()
        [2, 0, 1]
        >>> inverse = cornu.layers.StringLookup(vocabulary=["red", "green"], invert=True)
        >>> inverse([2, 0, 1]).tolist()
        ['green', '[UNK]', 'red']
    """

    _token_type = str

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str = "[UNK]",
        vocabulary: Tokens | None = None,
        idf_weights: TensorLike | None = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str | None = "utf-8",
        name: str | None = None,
        salt: Salt = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.encoding = encoding or "utf-8"
        try:
            b"a".decode(self.encoding, "ignore")
        except LookupError:
            raise ValueError(f"`encoding` names no text encoding: {encoding!r}.") from None
        self._configure(locals())

    def _tokens(self, values: Array) -> list[Any]:
        return [x if type(x) is str else self._text(x) for x in values.ravel().tolist()]

    def _text(self, value: Any) -> str:
        if not isinstance(value, (str, bytes)):
            raise TypeError(
                f"Layer '{self.name}' takes strings, but got {value!r}. Fill in missing values, "
                "and use an `IntegerLookup` for integers."
            )
        try:
            return str(value) if isinstance(value, str) else value.decode(self.encoding)
        except UnicodeDecodeError:
            raise ValueError(
                f"Layer '{self.name}' got {value[:60]!r}, which is not {self.encoding} text. Give "
                "the layer the right `encoding`."
            ) from None


class IntegerLookup(Lookup):
    """Map arbitrary integers, such as product IDs, to their indices in a vocabulary.

    The indices are contiguous, as an `Embedding` needs. The mask token comes first, if there is
    one, then the out-of-vocabulary indices, and then the vocabulary. Inputs may have 64 bits on
    every backend. The vocabulary is saved in a `.keras` file, but not in a file of weights.

    At the start of a model, the layer runs on the host. It can also be compiled and exported,
    unless it hashes unknown values, has no OOV index, or has tokens that need 64 bits.

    Args:
        max_tokens: The largest size of the vocabulary, with its special tokens. `adapt` keeps the
            most frequent tokens. By default there is no limit.
        num_oov_indices: The number of indices that out-of-vocabulary (OOV) tokens are spread over.
            With 0, such a token raises an error.
        mask_token: A padding token. It gets index 0, or is dropped if `output_mode` is not "int".
        oov_token: What stands for the OOV indices in the vocabulary, and what `invert` gives for
            them.
        vocabulary: A list of tokens, or the path of a text file with one on each line. Without it,
            call `adapt`.
        vocabulary_dtype: The dtype of the tokens. Only "int64" is accepted.
        idf_weights: For "tf_idf", the inverse document frequency of each token in `vocabulary`.
        invert: Whether to map indices back to the integers of the vocabulary.
        output_mode: "int" gives int32 indices in the input's shape. "one_hot" gives a vector for
            each token. "multi_hot" marks the tokens that occur along the last axis, "count" counts
            them, and "tf_idf" weights those counts by `idf_weights`.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.
        pad_to_max_tokens: Whether encoded vectors have the size `max_tokens` even if the vocabulary
            is smaller.
        oov_method: How an unknown integer picks among several OOV indices: by its remainder
            ("floormod") or by its hash ("farmhash").
        salt: One or two integers that key that hash.

    Example:
        >>> lookup = cornu.layers.IntegerLookup()
        >>> lookup.adapt([7, 10**12, 10**12])
        >>> lookup.get_vocabulary()
        [-1, 1000000000000, 7]
        >>> lookup([7, 8]).tolist()
        [2, 0]
    """

    _token_type = int

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int = -1,
        vocabulary: Tokens | None = None,
        vocabulary_dtype: str = "int64",
        idf_weights: TensorLike | None = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Salt = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.vocabulary_dtype = errors.one_of("vocabulary_dtype", vocabulary_dtype, ("int64",))
        self.oov_method = errors.one_of("oov_method", oov_method, ("floormod", "farmhash"))
        if salt is not None and oov_method != "farmhash":
            raise ValueError('`salt` needs oov_method="farmhash".')
        self._configure(locals())

    def _tokens(self, values: Array) -> list[Any]:
        if values.dtype == object and not any(isinstance(x, (str, bytes)) for x in values.flat):
            values = np.array(values.tolist())
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            odd = next(
                x for x in values.ravel().tolist() if not isinstance(x, (int, float)) or x - x
            )
            raise TypeError(
                f"Layer '{self.name}' takes integers, but got {odd!r}. Fill in missing values, and "
                "use a `StringLookup` for strings."
            )
        return values.astype("int64").ravel().tolist()  # type: ignore[no-any-return]

    def _parse_lines(self, lines: list[str]) -> list[Any]:
        for number, line in enumerate(lines, 1):
            if not re.fullmatch(r"\s*[-+]?\d+\s*", line):
                raise ValueError(f"line {number} is {line!r}, which is no integer.")
        return list(map(int, lines))

    def _buckets(self, unknown: list[Any]) -> Array:
        if self.oov_method == "farmhash":
            return super()._buckets(unknown)
        return np.array([token % self.num_oov_indices for token in unknown])

    def call(self, inputs: Any) -> Tensor:
        engine = local.engine
        is_traced = is_array(inputs) and not isinstance(inputs, np.ndarray) and engine.tracing()
        on_host = (
            local.shapes_only or host_calls.can_call_host() or host_calls.origin_for(int, [inputs])
        )
        if not is_traced or on_host or local.host_export or self._needs_python():
            return super().call(inputs)
        is_wide = ops.dtype(inputs) in ("int64", "uint32")  # narrowed, an id could become another
        return self._look_up_with_ops(ops.cast(inputs, "int64" if is_wide else "int32"))

    def _needs_python(self) -> bool:
        """Without an unknown bucket, the host has to refuse unknown values."""
        self._require_vocabulary()
        by_remainder = self.num_oov_indices == 1 or self.oov_method == "floormod"
        is_narrow = not stays_on_host(np.array(self.get_vocabulary(), "int64"))
        return not (is_narrow and (self.invert or (self.num_oov_indices > 0 and by_remainder)))

    def _look_up_with_ops(self, x: Tensor) -> Tensor:
        """Compute with ops, for inputs that do not come straight from a batch, and for exports."""
        table, start = np.array(self.get_vocabulary(), "int32"), len(self._vocabulary.specials)
        if self.invert:
            found = ops.take(table, ops.clip(x, 0, len(table) - 1))
            return ops.where(ops.logical_and(x >= 0, x < len(table)), found, self.oov_token)
        found = ops.mod(x, self.num_oov_indices) + (start - self.num_oov_indices)
        if len(order := (np.argsort(table[start:]) + start).astype("int32")):
            at = ops.take(order, ops.minimum(ops.searchsorted(table[order], x), len(order) - 1))
            found = ops.where(ops.equal(ops.take(table, at), x), at, found)
        if self.mask_token is not None:
            found = ops.where(ops.equal(x, self.mask_token), -(self.output_mode != "int"), found)
        return self._encode(ops.cast(found, "int32"))
