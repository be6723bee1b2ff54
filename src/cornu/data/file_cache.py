"""A dataset's elements in a file, one after the other, without pickles."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from cornu import tree
from cornu.common.types import Nest
from cornu.io.atomic import replacing


def _write(file: IO[bytes], element: Nest) -> None:
    """First comes the structure, with the kind of each leaf: "array", "str" or "bytes"."""

    def kind(x: Any) -> str:
        is_text = x.dtype == object and x.size
        return ("bytes" if isinstance(x.flat[0], bytes) else "str") if is_text else "array"

    def plain(part: Any) -> Any:
        return (
            dict(part)
            if isinstance(part, dict)
            else tuple(part)
            if isinstance(part, tuple)
            else None
        )

    element = tree.traverse(plain, element, top_down=False)
    np.save(file, repr(tree.map_structure(kind, element, none_is_leaf=False)))
    for x in (x for x in tree.flatten(element) if x is not None):
        if kind(x) == "array":
            np.save(file, x.astype(str) if x.dtype == object else x, allow_pickle=False)
            continue
        # NumPy's own strings would lose their trailing zeros.
        texts = [text if isinstance(text, bytes) else text.encode() for text in x.flat]
        np.save(file, np.reshape(list(map(len, texts)), x.shape))
        file.write(b"".join(texts))


def _read_leaf(file: IO[bytes], kind: str) -> Any:
    array = np.load(file)
    if kind == "array":
        return array
    texts = [file.read(size) for size in array.flat]
    return np.array(texts if kind == "bytes" else [x.decode() for x in texts], object).reshape(
        array.shape
    )


def through(path: str, elements: Iterator[Nest]) -> Iterator[Nest]:
    """Yield the elements that a file has. Without one, yield `elements`, and make it at the end."""
    if not os.path.exists(path):
        with replacing(path) as file:
            for element in elements:
                _write(file, element)
                yield element
        return
    with open(path, "rb") as source:
        while source.peek(1):
            kinds = ast.literal_eval(str(np.load(source)))
            yield tree.map_structure(lambda x: _read_leaf(source, x), kinds, none_is_leaf=False)
