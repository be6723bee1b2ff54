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
    """Give each string its index in a vocabulary: after the mask's, and those of unknown strings.

    Args:
        max_tokens: The most indices, the special ones included.
        num_oov_indices: How many buckets unknown strings are hashed into. With 0 they are errors.
        mask_token: A string that gets index 0, or is dropped if `output_mode` is not "int".
        oov_token: What stands for the unknown buckets in the vocabulary.
        vocabulary: See `set_vocabulary`. Without one, call `adapt`.
        idf_weights: Likewise.
        invert: Whether to go from indices to strings, which come as a NumPy array.
        output_mode: "int", one of `CategoryEncoding`'s, or "tf_idf" for weighted counts.
        pad_to_max_tokens: Whether encoded outputs have `max_tokens` features in any case.
        sparse: Whether to give a sparse tensor.
        encoding: That of inputs that are bytes, and of a vocabulary file.
        salt: For the unknown buckets; see `Hashing`.

    >>> lookup = StringLookup(vocabulary=["red", "green"])
    >>> ops.convert_to_numpy(lookup(["green", "pink", "red"])).tolist()
    [2, 0, 1]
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
        self._start(locals())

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
    """Like `StringLookup`, for integers of up to 64 bits on every backend.

    Args:
        vocabulary_dtype: Only "int64".
        oov_method: How unknown integers find their bucket: by their remainder ("floormod"), or by
            their hash ("farmhash"), which a `salt` keys.

    >>> lookup = IntegerLookup()
    >>> lookup.adapt([7, 10**12, 10**12])
    >>> lookup.get_vocabulary()
    [-1, 1000000000000, 7]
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
        self._start(locals())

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

    def _parsed(self, lines: list[str]) -> list[Any]:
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
        if not is_traced or on_host or self._needs_python():
            return super().call(inputs)
        return self._traced(ops.cast(inputs, "int32"))

    def _needs_python(self) -> bool:
        """Without an unknown bucket, the host has to refuse unknown values."""
        self._require_vocabulary()
        by_remainder = self.num_oov_indices == 1 or self.oov_method == "floormod"
        is_narrow = not stays_on_host(np.array(self.get_vocabulary(), "int64"))
        return not (is_narrow and (self.invert or (self.num_oov_indices > 0 and by_remainder)))

    def _traced(self, x: Tensor) -> Tensor:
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
        return self._encoded(found)
