"""A lookup layer's tokens: given, counted in data, or read from a model's file."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cornu.common.errors import ShapeError
from cornu.engines.base import Array

FILE = "vocabulary.txt"


class Vocabulary:
    """Tokens and their indices. It starts with the special ones.

    Args:
        specials: The mask token if it has an index, and the token for each unknown bucket.
        reserved: The tokens that are never learned: the mask and the unknown one.
        limit: The most indices, the special ones included.
    """

    def __init__(self, specials: list[Any], reserved: set[Any], limit: int | None) -> None:
        self.specials, self._reserved, self._limit = specials, reserved, limit
        self.tokens: list[Any] | None = None
        self.index: dict[Any, int] = {}
        self.idf: Array | None = None  # a weight for each index
        self.expected: int | None = None  # the size in a config, until the tokens are loaded
        self.forget_counts()

    def __len__(self) -> int:
        if self.tokens is None and self.expected is not None:
            return self.expected
        return len(self.specials) + len(self.tokens or ())

    def set(self, given: list[Any], idf: Array | None, banned: Iterable[Any]) -> None:
        """Take these tokens, which may start with the special ones. If they are unfit, none."""
        start = len(self.specials)
        tokens = given[start:] if given[:start] == self.specials else given
        index = {token: at for at, token in enumerate(tokens, start)}
        if not given:
            raise ValueError("The vocabulary is empty. Give it tokens, or use `adapt`.")
        if len(index) != len(tokens):
            repeated = [token for token, count in Counter(tokens).items() if count > 1]
            raise ValueError(
                f"The vocabulary has {repeated[:5]} more than once. Remove the repeats."
            )
        if misplaced := [token for token in banned if token in index]:
            raise ValueError(
                f"The vocabulary has the special token {misplaced[0]!r} as entry "
                f"{given.index(misplaced[0]) + 1}. Remove it, or start with {self.specials}."
            )
        if self._limit is not None and start + len(tokens) > self._limit:
            raise ValueError(
                f"The vocabulary needs {start + len(tokens)} indices with its special tokens, but "
                f"`max_tokens` is {self._limit}."
            )
        if idf is not None and idf.shape != (len(given),):
            raise ShapeError(f"`idf_weights` needs {len(given)} values, not shape {idf.shape}.")
        if idf is not None:
            usual = idf.mean() if idf.size else 0
            self.idf = np.r_[[usual] * (start + len(tokens) - len(given)), idf].astype("float32")
        self.tokens, self.index = tokens, index

    def forget_counts(self) -> None:
        """Start counting afresh."""
        self._counts, self._document_counts, self._documents = Counter[Any](), Counter[Any](), 0

    def count(self, documents: list[list[Any]], by_document: bool) -> None:
        """Count some documents' tokens, and perhaps how many documents each occurs in."""
        self._counts.update(itertools.chain.from_iterable(documents))
        if by_document:
            self._document_counts.update(itertools.chain.from_iterable(map(set, documents)))
        self._documents += len(documents)

    def learn(self, with_idf: bool) -> None:
        """Take the commonest tokens; of equally common ones, those that sort last."""
        ranked = sorted(((n, t) for t, n in self._counts.items() if t not in self._reserved))[::-1]
        room = None if self._limit is None else self._limit - len(self.specials)
        self.tokens = [token for _, token in ranked[:room]]
        self.index = {token: at for at, token in enumerate(self.tokens, len(self.specials))}
        if with_idf:
            document_counts = np.array([self._document_counts[token] for token in self.tokens])
            idf = np.log1p(self._documents / (1 + document_counts))
            usual = idf.mean() if idf.size else 0
            self.idf = np.r_[[usual] * len(self.specials), idf].astype("float32")

    def fits_a_file(self) -> bool:
        """Tell whether each token can have a line of its own, also as Keras reads lines."""
        return all(t.splitlines() == [t] for t in self.index if isinstance(t, str))

    def write(self, folder: str) -> None:
        """Write the tokens as Keras does: all of them, with no newline at the end."""
        lines = map(str, [*self.specials, *(self.tokens or ())])
        Path(folder, FILE).write_bytes("\n".join(lines).encode())

    def lines_in(self, folder: str) -> list[str]:
        """Undo `write`, also for Keras' files from Windows and those with a newline as a token."""
        text = Path(folder, FILE).read_bytes().decode()
        lines = text.split("\r\n" if text.count("\r\n") == text.count("\n") else "\n")
        size, start = len(self), len(self.specials)
        if len(lines) == size + 1 and "" in lines[start:]:
            at = lines.index("", start)
            if lines[at : at + 2] in ([""], ["", ""]):
                lines[at : at + 2] = ["\n"] * (at < size)
        if self.tokens is None and self.expected not in (None, len(lines)):
            raise ValueError(f"its {FILE} has {len(lines)} lines for {size} tokens")
        return lines
