"""`TextVectorization`: from texts to the indices of their tokens."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, Self

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Config, Sizes, Tensor, TensorLike
from cornu.core.conversion import check_kind
from cornu.core.host_values import as_array
from cornu.engines.base import Array
from cornu.layers.base import host_calls
from cornu.layers.preprocessing.base import Adaptable
from cornu.layers.preprocessing.base_lookup import Tokens, without_stored_size
from cornu.layers.preprocessing.encoding import Encoding, encoded_sizes, is_free_standing
from cornu.layers.preprocessing.lookup import StringLookup
from cornu.ops.sizes import is_known
from cornu.serialization.limits import require_count

# Only ASCII is changed and split on, as in Keras, whose vocabularies would not fit otherwise.
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_PUNCTUATION = string.punctuation.encode()
_STANDARDS = {
    "lower_and_strip_punctuation": (_LOWER, _PUNCTUATION),
    "lower": (_LOWER, b""),
    "strip_punctuation": (None, _PUNCTUATION),
}
_SPLITS: dict[str, Callable[[str], list[str]]] = {
    "whitespace": re.compile(r"[^ \t-\r]+").findall,
    "character": list,
}


class TextVectorization(Encoding, Adaptable):
    """Turn raw texts into sequences of token indices, or into bags of words.

    Each text is standardised, split into tokens, joined into n-grams if you ask for those, and
    looked up in a vocabulary. In "int" mode, index 0 is padding and index 1 is for unknown tokens,
    which suits `Embedding(mask_zero=True)`. The vocabulary is saved in a `.keras` file, but not in
    a file of weights.

    The layer runs in Python on the host, on every backend, and a compiled step takes its results.
    Put it at the start of a model: if it is given values that the backend has computed, the step
    runs uncompiled. It cannot be exported.

    Args:
        max_tokens: The largest size of the vocabulary, with its special tokens. `adapt` keeps the
            most frequent tokens. By default there is no limit.
        standardize: "lower_and_strip_punctuation", "lower", "strip_punctuation", None, or a
            function from a NumPy array of strings to one of the same shape. The named ones change
            only ASCII characters, as in Keras; pass `np.char.lower` for other alphabets.
        split: "whitespace" (in ASCII), "character", None if the last axis holds tokens already, or
            a function from a NumPy vector of strings to a list of tokens for each.
        ngrams: An integer `n` gives all runs of 1 to `n` tokens, joined by spaces. A tuple gives
            the runs of just those lengths.
        output_mode: "int" gives a sequence of int32 indices for each text, and "one_hot" one of
            vectors. "multi_hot", "count" and "tf_idf" give one vector for each text, with its
            tokens' presence, counts or weighted counts.
        output_sequence_length: In "int" mode, the length that sequences are padded or cut to. By
            default it is that of the batch's longest text, and JAX and torch then compile a step
            for each length.
        pad_to_max_tokens: Whether encoded vectors have the size `max_tokens` even if the vocabulary
            is smaller.
        vocabulary: A list of tokens, or the path of a text file with one on each line. Without it,
            call `adapt`.
        idf_weights: For "tf_idf", the inverse document frequency of each token in `vocabulary`.
        sparse: Whether encoded outputs are a sparse tensor, on a backend that has those. Inside a
            training step they stay dense.
        ragged: Whether "int" mode gives a ragged tensor without padding. It needs TensorFlow, and
            inside a training step the result stays dense.
        encoding: The text encoding of inputs that are bytes, and of a vocabulary file.

    Shapes:
        Texts `(batch,)` or `(batch, 1)` give `(batch, length)` in "int" mode,
        `(batch, length, tokens)` in "one_hot" mode, and otherwise `(batch, tokens)`.

    Example:
        >>> vectorize = cornu.layers.TextVectorization(output_sequence_length=4)
        >>> vectorize.adapt(["The cat sat.", "the dog"])
        >>> vectorize.get_vocabulary()
        ['', '[UNK]', 'the', 'sat', 'dog', 'cat']
        >>> vectorize(["the CAT ran"]).tolist()
        [[2, 5, 1, 0]]
    """

    _takes_raw = True
    _unsaved = ("vocabulary", "idf_weights")

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[[Any], Any] | None = "lower_and_strip_punctuation",
        split: str | Callable[[Any], Any] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Tokens | None = None,
        idf_weights: TensorLike | None = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str | None = "utf-8",
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        for argument, value, known in (
            ("standardize", standardize, _STANDARDS),
            ("split", split, _SPLITS),
        ):
            if not callable(value):
                errors.one_of(argument, value, [*known, None])
        self.standardize, self.split, self.ragged = standardize, split, bool(ragged)
        self.ngrams = tuple(ngrams) if isinstance(ngrams, Sequence) else ngrams
        for width in tree.flatten(() if ngrams is None else self.ngrams):
            require_count(errors.whole_number("ngrams", width), "tokens in an n-gram")
        self._choose_output(output_mode, sparse, ("int", "one_hot", "multi_hot", "count", "tf_idf"))
        if (length := output_sequence_length) is not None:
            errors.whole_number("output_sequence_length", length)
        if self.output_mode != "int" and (ragged or length is not None):
            raise ValueError('`output_sequence_length` and `ragged` need output_mode="int".')
        check_kind(False, ragged)
        self.output_sequence_length, self.max_tokens = length, max_tokens
        self.pad_to_max_tokens, self.encoding = pad_to_max_tokens, encoding or "utf-8"
        self._lookup_layer = StringLookup(
            max_tokens,
            mask_token="",
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            output_mode=self.output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            encoding=encoding,
            name=self.name,
            dtype=self.dtype_policy,
        )
        self._lookup_layer.built = True

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learn the vocabulary from data, with the most frequent tokens first.

        If that fails, nothing changes. For "tf_idf", each sample is a document, and a token's
        weight is `log(1 + documents / (1 + documents with the token))`.

        Args:
            data: $ADAPT_DATA
            batch_size: How many texts of an array or list are read at a time.
            steps: The most batches to read. By default all are read.

        Example:
            >>> vectorize = cornu.layers.TextVectorization(max_tokens=3)
            >>> vectorize.adapt(["the cat", "the dog"])
            >>> vectorize.get_vocabulary()
            ['', '[UNK]', 'the']
        """
        self._adapt(data, batch_size, steps)

    def reset_state(self) -> None:
        self._lookup_layer.reset_state()

    def update_state(self, data: TensorLike) -> None:
        documents = self._documents(as_array(data))
        self._lookup_layer._vocabulary.count(documents, self.output_mode == "tf_idf")

    def finalize_state(self) -> None:
        self._lookup_layer.finalize_state()

    def set_vocabulary(self, vocabulary: Tokens, idf_weights: TensorLike | None = None) -> None:
        """Replace the vocabulary.

        Args:
            vocabulary: The tokens, without repeats, or the path of a text file with one on each
                line. The special tokens may come first, as `get_vocabulary` lists them. A
                byte-order mark, CRLF and a last newline make no difference.
            idf_weights: For "tf_idf", and only then, a weight for each token. Unless it is listed,
                the out-of-vocabulary token gets their mean.
        """
        self._lookup_layer.set_vocabulary(vocabulary, idf_weights)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[str]:
        """Return the tokens in the order of their indices.

        Args:
            include_special_tokens: Whether the list starts with the mask and out-of-vocabulary
                tokens.
        """
        return self._lookup_layer.get_vocabulary(include_special_tokens)

    def vocabulary_size(self) -> int:
        """Return the number of indices, with the special ones: an `Embedding`'s `input_dim`."""
        return self._lookup_layer.vocabulary_size()

    def _standardize(self, values: Array) -> list[str]:
        texts = self._lookup_layer._tokens(values)
        if self.standardize is None or not texts:
            return texts
        if isinstance(self.standardize, str):
            table, dropped = _STANDARDS[self.standardize]
            return [text.encode().translate(table, dropped).decode() for text in texts]
        result = as_array(self.standardize(np.array(texts, str).reshape(values.shape)))
        if result.size != len(texts):
            raise ShapeError(f"`standardize` gave shape {result.shape} for shape {values.shape}.")
        return self._lookup_layer._tokens(result)

    def _documents(self, values: Array) -> list[list[str]]:
        """Give the tokens of each text."""
        texts = self._standardize(values)
        if self.split is None:
            width = max(values.shape[-1:] or (1,))
            rows = [
                texts[at * width : (at + 1) * width] for at in range(math.prod(values.shape[:-1]))
            ]
        elif isinstance(self.split, str):
            rows = list(map(_SPLITS[self.split], texts))
        else:
            result = self.split(np.array(texts, str))
            result = result.to_list() if hasattr(result, "to_list") else result
            rows = [[t for t in self._lookup_layer._tokens(as_array(r)) if t] for r in result]
            if len(rows) != len(texts):
                raise ShapeError(
                    f"`split` gave {len(rows)} lists of tokens for {len(texts)} texts."
                )
        return rows if self.ngrams is None else list(map(self._ngrams, rows))

    def _ngrams(self, tokens: list[str]) -> list[str]:
        given, count = self.ngrams, len(tokens)
        widths = given if isinstance(given, tuple) else range(1, min(given or 1, count) + 1)
        return [" ".join(tokens[at : at + n]) for n in widths for at in range(count - n + 1)]

    def _outer(self, sizes: Sizes) -> tuple[Any, ...]:
        """Give the sizes of the axes along which the texts lie."""
        is_wrapped = len(sizes) > 1 and is_known(sizes[-1], 1)
        return tuple(sizes[:-1] if is_wrapped or self.split is None else sizes)

    def _compute_on_host(self, values: Array) -> Array:
        lookup, length = self._lookup_layer, self.output_sequence_length
        rows = [row[:length] for row in self._documents(values)]
        counts = np.array(list(map(len, rows)), int)
        width = length or int(counts.max(initial=0))
        indices = np.full((len(rows), width), -(self.output_mode != "int"), "int32")
        indices[np.arange(width) < counts[:, None]] = lookup._look_up(
            list(itertools.chain.from_iterable(rows))
        )
        indices = indices.reshape(*self._outer(values.shape), width)
        if self._is_elementwise():
            indices = indices.reshape(values.shape)
        elif self.output_mode == "one_hot":  # a batch of single words is still one of sequences
            indices = indices[..., None]
        return lookup._encode(indices)  # type: ignore[no-any-return]

    def _is_elementwise(self) -> bool:
        return self.split is None and self.ngrams is None and self.output_sequence_length is None

    def call(self, inputs: Any) -> Tensor:
        sizes, mode = host_calls.sizes_of(inputs), self.output_mode
        if not self._is_elementwise():
            sizes = (*self._outer(sizes), None if self.ragged else self.output_sequence_length)
        sizes = encoded_sizes(sizes, mode, self._lookup_layer._depth())
        y = host_calls.on_host(self._compute_on_host, [inputs], sizes, self.output_dtype)
        if self.ragged and local.engine.has_ragged and is_free_standing(y):
            return local.engine.unpadded(y)
        return self._maybe_sparse(y)

    def get_config(self) -> Config:
        return super().get_config() | self._lookup_layer._vocabulary_config()

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        options, size = without_stored_size(config)
        layer = super().from_config(options, custom_objects)
        layer._lookup_layer._vocabulary.expected = size
        return layer

    def save_assets(self, dir_path: str) -> None:
        """Write the vocabulary into the folder `dir_path`, unless the config has it."""
        self._lookup_layer.save_assets(dir_path)

    def load_assets(self, dir_path: str) -> None:
        """Read the vocabulary that `save_assets` wrote into the folder `dir_path`."""
        self._lookup_layer.load_assets(dir_path)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        self._lookup_layer.save_own_variables(store)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        self._lookup_layer.load_own_variables(store)
