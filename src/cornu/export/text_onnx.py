"""Strings and ids in a recording for ONNX. `onnx/text.py` has the rules for its nodes."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any

from cornu.common.state import local
from cornu.common.types import Sizes, Tensor
from cornu.core.host_values import TEXT, is_text
from cornu.engines.base import Array
from cornu.export.integer_hash import fingerprint_of_digits
from cornu.export.text_ops import TextOps
from cornu.ir.dims import Dim
from cornu.ir.tracer import Tracer


def _record(op: str, sizes: Sizes, dtype: str, *args: Any) -> Tensor:
    recorder: Any = local.engine
    return recorder._add(f"text.{op}", args, [Tracer(sizes, dtype)])[0]


def _replace(x: Tensor, pairs: dict[str, str]) -> Tensor:
    return functools.reduce(
        lambda y, pair: _record("replace", x.sizes, TEXT, y, *pair), pairs.items(), x
    )


class OnnxText(TextOps):
    """`StringNormalizer` follows the locale, so letters are replaced one by one instead."""

    target = "ONNX"

    def find(self, x: Tensor, keys: Array) -> Tensor:
        return _record("find", x.sizes, "int32", x, keys)

    def take(self, texts: Array, positions: Tensor) -> Tensor:
        return _record("take", positions.sizes, TEXT, positions, texts)

    def standardize(self, x: Tensor, lowers: bool, strips: bool) -> Tensor:
        lowered = {letter: letter.lower() for letter in string.ascii_uppercase * lowers}
        return _replace(x, lowered | dict.fromkeys(string.punctuation * strips, ""))

    def split(self, x: Tensor, how: str) -> Tensor:
        if how != "whitespace":
            return super().split(x, how)
        spaced = _replace(x, dict.fromkeys("\t\n\v\f\r", " "))  # onnxruntime knows only spaces
        return _record("split", (*x.sizes, Dim()), TEXT, spaced)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return _record("join", parts[0].sizes, TEXT, *parts)

    def pad(self, tokens: Tensor, count: int) -> Tensor:
        return _record("pad", (tokens.sizes[0], tokens.sizes[1] + count), TEXT, tokens, count)

    def fingerprint(self, x: Tensor) -> Tensor:
        if is_text(x):
            self.refuse("it has no way to hash strings")
        return fingerprint_of_digits(x)
