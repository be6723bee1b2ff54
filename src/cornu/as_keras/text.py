"""`tf.keras.preprocessing.text`: words to numbers, in plain Python."""

from __future__ import annotations

import hashlib
import json
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.types import Config
from cornu.engines.base import Array

__all__ = ["Tokenizer", "hashing_trick", "one_hot", "text_to_word_sequence", "tokenizer_from_json"]

_PUNCTUATION = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_OPTIONS = "num_words", "filters", "lower", "split", "char_level", "oov_token", "document_count"
_TABLES = "word_counts", "word_docs", "index_docs", "index_word", "word_index"


def text_to_word_sequence(
    input_text: str, filters: str = _PUNCTUATION, lower: bool = True, split: str = " "
) -> list[str]:
    """Cut a text at `split` and at each character of `filters`."""
    text = input_text.lower() if lower else input_text
    return list(filter(None, text.translate(dict.fromkeys(map(ord, filters), split)).split(split)))


def _md5(word: str) -> int:
    return int.from_bytes(hashlib.md5(word.encode(), usedforsecurity=False).digest())


def hashing_trick(
    text: str, n: int, hash_function: Any = None, *args: Any, analyzer: Any = None, **kwargs: Any
) -> list[int]:
    """Give each word a number from 1 to `n - 1`.

    The default is MD5, since Python's `hash` would give other numbers in each process.
    """
    words = analyzer(text) if analyzer else text_to_word_sequence(text, *args, **kwargs)
    number = _md5 if hash_function in (None, "md5") else hash_function
    return [number(word) % (n - 1) + 1 for word in words]


def one_hot(input_text: str, n: int, *args: Any, **kwargs: Any) -> list[int]:
    """Do what `hashing_trick` does by default."""
    return hashing_trick(input_text, n, None, *args, **kwargs)


class Tokenizer:
    """Numbers words from 1, the most frequent first. New code uses `layers.TextVectorization`."""

    def __init__(
        self,
        num_words: int | None = None,
        filters: str = _PUNCTUATION,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: str | None = None,
        analyzer: Callable[[str], list[str]] | None = None,
        document_count: int = 0,
        nb_words: int | None = None,
    ) -> None:
        self.num_words, self.oov_token = num_words or nb_words, oov_token
        self.filters, self.lower, self.split = filters, lower, split
        self.char_level, self.analyzer, self.document_count = char_level, analyzer, document_count
        self.word_counts: dict[str, int] = OrderedDict()
        self.word_docs, self.index_docs = Counter[str](), Counter[int]()
        self.word_index: dict[str, int] = {}
        self.index_word: dict[int, str] = {}

    def _words(self, text: Any) -> list[str]:
        if self.char_level or isinstance(text, list):
            return [part.lower() if self.lower else part for part in text]
        if self.analyzer is not None:
            return self.analyzer(text)
        return text_to_word_sequence(text, self.filters, self.lower, self.split)

    def fit_on_texts(self, texts: Iterable[Any]) -> None:
        """Count the words of further texts, and number all words anew."""
        for words in map(self._words, texts):
            self.document_count += 1
            for word, count in Counter(words).items():
                self.word_counts[word] = self.word_counts.get(word, 0) + count
                self.word_docs[word] += 1
        ranked = sorted(self.word_counts, key=lambda word: -self.word_counts[word])
        ranked = ranked if self.oov_token is None else [self.oov_token, *ranked]
        self.word_index = {word: number for number, word in enumerate(ranked, 1)}
        self.index_word = {number: word for word, number in self.word_index.items()}
        self.index_docs = Counter({self.word_index[w]: n for w, n in self.word_docs.items()})

    def fit_on_sequences(self, sequences: Iterable[Iterable[int]]) -> None:
        """Count in how many sequences each number occurs, for "tfidf"."""
        for sequence in sequences:
            self.document_count += 1
            for number in set(sequence):
                self.index_docs[number] += 1

    def _known(self, numbers: Iterable[int | None]) -> list[int]:
        """Put the number of `oov_token` for unknown and rare words, or leave those out."""
        other, limit = self.word_index.get(self.oov_token), self.num_words or np.inf  # type: ignore[arg-type]
        found = (other if n is None or n >= limit else n for n in numbers)
        return [n for n in found if n is not None]

    def texts_to_sequences_generator(self, texts: Iterable[Any]) -> Iterator[list[int]]:
        """Yield the numbers of each text's words."""
        return (self._known(map(self.word_index.get, self._words(text))) for text in texts)

    def texts_to_sequences(self, texts: Iterable[Any]) -> list[list[int]]:
        """List the numbers of each text's words."""
        return list(self.texts_to_sequences_generator(texts))

    def sequences_to_texts_generator(self, sequences: Iterable[Iterable[int]]) -> Iterator[str]:
        """Yield the words of each sequence, with spaces between them."""
        for sequence in sequences:
            numbers = self._known(n if n in self.index_word else None for n in sequence)
            yield " ".join(map(self.index_word.__getitem__, numbers))

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        """List the words of each sequence, with spaces between them."""
        return list(self.sequences_to_texts_generator(sequences))

    def sequences_to_matrix(self, sequences: Any, mode: str = "binary") -> Array:
        """Give a row for each sequence and a column for each word."""
        errors.one_of("mode", mode, ("binary", "count", "freq", "tfidf"))
        if not (self.num_words or self.word_index) or (mode == "tfidf" and not self.document_count):
            raise ValueError("The tokenizer has seen no texts. Call `fit_on_texts` first.")
        width = self.num_words or len(self.word_index) + 1
        counts = np.zeros((len(sequences), width))
        for row, sequence in zip(counts, sequences, strict=True):
            row += np.bincount(np.array(sequence, int), minlength=width)[:width]
            row /= max(len(sequence), 1) if mode == "freq" else 1
        if mode != "tfidf":
            return np.sign(counts) if mode == "binary" else counts
        documents = np.array([self.index_docs.get(number, 0) for number in range(width)])
        rarity = np.log1p(self.document_count / (documents + 1))
        return np.asarray(np.sign(counts) * (1 + np.log(np.maximum(counts, 1))) * rarity)

    def texts_to_matrix(self, texts: Iterable[Any], mode: str = "binary") -> Array:
        """Give a row for each text and a column for each word."""
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def get_config(self) -> Config:
        """Give the options, and each table as JSON text."""
        tables = {name: json.dumps(getattr(self, name)) for name in _TABLES}
        return {name: getattr(self, name) for name in _OPTIONS} | tables

    def to_json(self, **kwargs: Any) -> str:
        """Give text for `tokenizer_from_json`. The keywords are those of `json.dumps`."""
        return json.dumps({"class_name": "Tokenizer", "config": self.get_config()}, **kwargs)


def tokenizer_from_json(json_string: str) -> Tokenizer:
    """Undo `Tokenizer.to_json`, also that of Keras."""
    config = json.loads(json_string)["config"]
    made = Tokenizer(**{name: config[name] for name in _OPTIONS})
    for name in _TABLES:
        key = int if name.startswith("index") else str
        getattr(made, name).update({key(k): x for k, x in json.loads(config[name]).items()})
    return made
