"""Tensors without values, and how their sizes are matched."""

from __future__ import annotations

import itertools
import operator
from typing import Any, NoReturn

from cornu.common.errors import ShapeError
from cornu.common.types import Shape, Sizes
from cornu.engines.operators import Operators
from cornu.ir.dims import Dim


class Tracer(Operators):
    """A tensor without values. Its `shape` has None where its `sizes` have a `Dim`."""

    __array_ufunc__ = None

    def __init__(self, sizes: Sizes, dtype: str) -> None:
        self.sizes, self.dtype = tuple(map(as_size, sizes)), dtype

    @property
    def shape(self) -> Shape:
        """The sizes; None where unknown."""
        return plain(self.sizes)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This tensor has no values: it is being traced.")

    __bool__ = __float__ = __int__ = __array__

    def __repr__(self) -> str:
        return f"Tracer(shape={self.shape}, dtype={self.dtype})"


def as_size(size: Any) -> int | Dim:
    """Give an int, or a `Dim` for a size that is unknown."""
    if isinstance(size, Dim):
        return size
    return Dim(origin=("value", size)) if isinstance(size, Tracer) else operator.index(size)


def plain(sizes: Sizes) -> Shape:
    """Put None for unknown sizes."""
    return tuple(None if isinstance(size, (Dim, Tracer)) else size for size in sizes)


def mismatch(doing: str, *shapes: Sizes) -> ShapeError:
    """Build the error for shapes that do not go together."""
    return ShapeError(f"Cannot {doing} shapes {' and '.join(str(plain(s)) for s in shapes)}.")


def agree(sizes: Sizes, doing: str, *shapes: Sizes) -> Any:
    """Give the one size that all of `sizes` must be."""
    known = {size for size in sizes if isinstance(size, int)}
    if len(known) > 1:
        raise mismatch(doing, *shapes)
    return known.pop() if known else sizes[0]


def broadcast(*shapes: Sizes) -> list[Any]:
    """Give the sizes that shapes broadcast to."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [agree([s for s in c if s != 1] or [1], "broadcast", *shapes) for c in columns][::-1]
