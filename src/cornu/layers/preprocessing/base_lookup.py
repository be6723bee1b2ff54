"""What the lookup layers share: learning a vocabulary, storing it, and encoding by it."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.conversion import to_numpy
from cornu.core.host_values import TEXT, as_array, narrowed_if_possible
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.io.atomic import FilePath
from cornu.io.text import read_text
from cornu.layers.base import host_calls
from cornu.layers.preprocessing.base import Adaptable
from cornu.layers.preprocessing.encoding import MODES, HostEncoding, encode_indices
from cornu.layers.preprocessing.hashing import as_bytes, checked_salt, fingerprints
from cornu.layers.preprocessing.vocabulary import FILE, Vocabulary
from cornu.serialization.configurable import parameters
from cornu.serialization.custom import require_trust
from cornu.serialization.limits import require_count

Tokens = FilePath | Iterable[Any]


def without_stored_size(config: Config) -> tuple[Config, int | None]:
    """Give a config's arguments, and the size of the vocabulary that is loaded later."""
    options = dict(config)
    if isinstance(options.get("vocabulary"), str):
        require_trust("the path of a vocabulary file")
    options.pop("has_input_vocabulary", None)
    size = options.pop("vocabulary_size", None)
    return options, size if size is None else errors.whole_number("vocabulary_size", size, 0)


class Lookup(HostEncoding, Adaptable):
    """The base of `StringLookup` and `IntegerLookup`."""

    _unsaved = ("vocabulary", "idf_weights")
    _was_given = False  # the vocabulary then belongs in the config
    encoding = "utf-8"
    max_tokens: int | None
    num_oov_indices: int
    mask_token: Any
    oov_token: Any
    invert: bool
    pad_to_max_tokens: bool
    salt: list[int] | None

    def _configure(self, given: Config) -> None:
        """Keep the arguments that both kinds of lookup have."""
        self._choose_output(given["output_mode"], given["sparse"], (*MODES, "tf_idf"))
        is_plain, limit = self.output_mode == "int", given["max_tokens"]
        self.num_oov_indices = errors.whole_number("num_oov_indices", given["num_oov_indices"], 0)
        require_count(self.num_oov_indices, "buckets for unknown tokens")
        self.mask_token, self.oov_token = (
            None if given[key] is None else self._tokens(as_array([given[key]]))[0]
            for key in ("mask_token", "oov_token")
        )
        specials = [self.mask_token] * (is_plain and self.mask_token is not None)
        specials += [self.oov_token] * self.num_oov_indices
        least = max(len(specials), 2)
        self.max_tokens = (
            limit if limit is None else errors.whole_number("max_tokens", limit, least)
        )
        self.invert, self.pad_to_max_tokens = bool(given["invert"]), given["pad_to_max_tokens"]
        self.salt = checked_salt(given["salt"])
        if self.invert and not is_plain:
            raise ValueError('`invert` needs output_mode="int".')
        if self.pad_to_max_tokens and limit is None:
            raise ValueError("`pad_to_max_tokens` needs `max_tokens`.")
        self._vocabulary = Vocabulary(specials, {self.mask_token, self.oov_token}, self.max_tokens)
        if given["vocabulary"] is not None:
            self.set_vocabulary(given["vocabulary"], given["idf_weights"])
            self._was_given = True
        elif given["idf_weights"] is not None:
            raise ValueError("`idf_weights` needs a `vocabulary`.")

    def _tokens(self, values: Array) -> list[Any]:
        """Give the values as Python's, and refuse those of the wrong kind."""
        raise NotImplementedError

    def _parse_lines(self, lines: list[str]) -> list[Any]:
        return lines

    def _buckets(self, unknown: list[Any]) -> Array:
        return fingerprints(map(as_bytes, unknown), self.salt) % np.uint64(self.num_oov_indices)

    def set_vocabulary(self, vocabulary: Tokens, idf_weights: TensorLike | None = None) -> None:
        """Replace the vocabulary.

        Args:
            vocabulary: The tokens, without repeats, or the path of a text file with one on each
                line. The special tokens may come first, as `get_vocabulary` lists them. A
                byte-order mark, CRLF and a last newline make no difference.
            idf_weights: For "tf_idf", and only then, a weight for each token. Unless it is listed,
                the out-of-vocabulary token gets their mean.
        """
        if (idf_weights is None) == (self.output_mode == "tf_idf"):
            raise ValueError('Give `idf_weights` if, and only if, `output_mode` is "tf_idf".')
        idf = None if idf_weights is None else to_numpy(idf_weights)
        if not isinstance(vocabulary, (str, os.PathLike)):
            values = vocabulary if hasattr(vocabulary, "shape") else list(vocabulary)
            if (array := as_array(values)).ndim != 1:
                raise ShapeError(f"A vocabulary is a list of tokens, not of shape {array.shape}.")
            self._set_tokens(self._tokens(array), idf)
            return
        lines = read_text(vocabulary, self.encoding).rstrip("\n").split("\n")
        padded = [line for line in lines if len(line) > 1 and line != line.strip(" \t")]
        if padded and self._token_type is str:
            warnings.warn(
                f"{os.fspath(vocabulary)} has spaces around tokens, as in {padded[0]!r}. They are "
                "kept as part of them.",
                stacklevel=2,
            )
        try:
            self._set_tokens(self._parse_lines(lines if any(lines) else []), idf)
        except ValueError as error:
            raise ValueError(f"In {os.fspath(vocabulary)}: {error}") from None

    def _set_tokens(self, tokens: list[Any], idf: Array | None) -> None:
        self._vocabulary.set(tokens, idf, [self.mask_token, *[self.oov_token] * self.invert])
        self._changed(None)  # a compiled step may hold the old one

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """Return the tokens in the order of their indices.

        Args:
            include_special_tokens: Whether the list starts with the mask and out-of-vocabulary
                tokens.
        """
        words = self._vocabulary
        return [*words.specials * include_special_tokens, *(words.tokens or ())]

    def vocabulary_size(self) -> int:
        """Return the number of indices, with the special ones: an `Embedding`'s `input_dim`."""
        return len(self._vocabulary)

    @property
    def idf_weights(self) -> Array | None:
        """For "tf_idf", the weight of each index."""
        return self._vocabulary.idf

    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the vocabulary from data, with the most frequent tokens first.

        If that fails, nothing changes. For "tf_idf", each sample is a document, and a token's
        weight is `log(1 + documents / (1 + documents with the token))`.

        Args:
            data: $ADAPT_DATA
            steps: The most batches to read. By default all are read.

        Example:
            >>> lookup = cornu.layers.StringLookup()
            >>> lookup.adapt(["red", "green", "green"])
            >>> lookup.get_vocabulary()
            ['[UNK]', 'green', 'red']
        """
        self._adapt(data, None, steps)

    def reset_state(self) -> None:
        self._vocabulary.forget_counts()

    def update_state(self, data: TensorLike) -> None:
        values = np.atleast_1d(as_array(data))
        is_by_document = self.output_mode == "tf_idf"
        rows = values if is_by_document else [values]
        self._vocabulary.count([self._tokens(np.asarray(row)) for row in rows], is_by_document)

    def finalize_state(self) -> None:
        self._vocabulary.learn(self.output_mode == "tf_idf")
        self._changed(None)

    def _require_vocabulary(self) -> None:
        if self._vocabulary.tokens is None:
            raise RuntimeError(
                f"Layer '{self.name}' has no vocabulary yet. Call `adapt` or `set_vocabulary` "
                "first."
            )

    def _depth(self) -> int:
        if self.pad_to_max_tokens and self.max_tokens:
            return self.max_tokens
        if self.output_mode != "int" and self._vocabulary.expected is None:
            self._require_vocabulary()
        return len(self._vocabulary)

    def _indices(self, values: Array) -> Array:
        return self._look_up(self._tokens(values)).reshape(values.shape)

    def _look_up(self, tokens: list[Any]) -> Array:
        self._require_vocabulary()
        words = self._vocabulary
        found = np.fromiter(
            map(words.index.get, tokens, itertools.repeat(-1)), "int32", len(tokens)
        )
        unknown = [at for at in np.flatnonzero(found < 0).tolist() if tokens[at] != self.mask_token]
        if self.output_mode == "int":
            found[found < 0] = 0  # the mask's
        if unknown and not self.num_oov_indices:
            raise ValueError(
                f"Layer '{self.name}' does not know {tokens[unknown[0]]!r}. Add it to the "
                "vocabulary, or set `num_oov_indices` to 1."
            )
        found[unknown] = len(words.specials) - self.num_oov_indices
        if self.num_oov_indices > 1:
            found[unknown] += self._buckets([tokens[at] for at in unknown]).astype("int32")
        return found

    def _encode(self, indices: Tensor) -> Tensor:
        if self.output_mode != "tf_idf":
            return super()._encode(indices)
        self._require_vocabulary()
        counts = encode_indices(indices, "count", self._depth(), "float32")
        return ops.cast(ops.multiply(counts, self._padded_idf()), self.output_dtype)

    def _padded_idf(self) -> Array:
        idf, depth = self.idf_weights, self._depth()
        if idf is None or not len(self._vocabulary) <= len(idf) <= depth:
            raise ValueError(f"Layer '{self.name}' lacks the `idf_weights` of its vocabulary.")
        return np.pad(idf, (0, depth - len(idf)))

    def _invert(self, indices: Array) -> Array:
        self._require_vocabulary()
        if indices.dtype.kind not in "iu" and indices.size:
            raise TypeError(f"Layer '{self.name}' inverts integers, not {indices.dtype}.")
        table = self.get_vocabulary()
        found = [table[i] if 0 <= i < len(table) else self.oov_token for i in indices.flat]
        array: Array = np.array(found, self._token_type).reshape(indices.shape)
        return narrowed_if_possible(array)

    _token_type: type

    def call(self, inputs: Any) -> Tensor:
        if not self.invert:
            return super().call(inputs)
        dtype = TEXT if self._token_type is str else "int32"
        if (owner := registry.owner(inputs)) is not None and owner.is_ragged(inputs):
            return inputs.with_flat_values(self.call(inputs.flat_values))
        return host_calls.on_host(self._invert, [inputs], host_calls.sizes_of(inputs), dtype)

    def _in_config(self) -> bool:
        words = self._vocabulary
        return words.tokens is not None and (self._was_given or not words.fits_a_file())

    def _vocabulary_config(self) -> Config:
        """Give what a config says about the vocabulary."""
        idf, is_there = self.idf_weights, self._in_config()
        return {
            "vocabulary": self.get_vocabulary() if is_there else None,
            "idf_weights": idf.tolist() if is_there and idf is not None else None,
            "vocabulary_size": len(self._vocabulary),
        }

    def get_config(self) -> Config:
        return super().get_config() | self._vocabulary_config()

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        options, size = without_stored_size(config)
        for key in {"oov_method", "vocabulary_dtype"} - set(parameters(cls.__init__)[0]):
            options.pop(key, None)  # Keras writes these for strings too
        layer = super().from_config(options, custom_objects)
        layer._vocabulary.expected = size
        return layer

    def save_assets(self, dir_path: str) -> None:
        """Write the vocabulary into the folder `dir_path`, unless the config has it."""
        if self._vocabulary.tokens is not None and not self._in_config():
            self._vocabulary.write(dir_path)

    def load_assets(self, dir_path: str) -> None:
        """Read the vocabulary that `save_assets` wrote into the folder `dir_path`."""
        if Path(dir_path, FILE).is_file():
            self._set_tokens(self._parse_lines(self._vocabulary.lines_in(dir_path)), None)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        if self.idf_weights is not None:
            store["idf_weights"] = self._padded_idf()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        if self.output_mode == "tf_idf" and "idf_weights" in store:
            self._vocabulary.idf = np.array(store["idf_weights"], "float32").reshape(-1)
            self._changed(None)
