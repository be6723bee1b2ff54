"""Values that no engine but NumPy can hold: text, and integers that need 64 bits."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cornu.core.conversion import to_host, to_numpy
from cornu.engines.base import Array

TEXT = "string"


class HostExpr(NamedTuple):
    """How the host gets a value from a batch: `fn(*sources, *options)`, or with no `fn` a leaf."""

    fn: Callable[..., Any] | None
    sources: tuple[HostExpr, ...]
    options: tuple[Any, ...] = ()


class NeedsValuesError(TypeError):
    """Traced code has asked for values that stay on the host."""


@dataclasses.dataclass(frozen=True)
class HostValue:
    """Stands in a trace for an array that stays on the host. Shape inference gives no origin."""

    shape: tuple[Any, ...]
    dtype: str
    origin: HostExpr | None = None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def then(self, fn: Callable[..., Array], *options: Any) -> HostValue:
        """Stand for `fn(array, *options)`, which only picks or rearranges values."""
        known = [size if isinstance(size, int) else _ODD + at for at, size in enumerate(self.shape)]
        sizes = fn(np.broadcast_to(False, known), *options).shape
        unknown = {n: size for n, size in zip(known, self.shape, strict=True) if n is not size}
        shape = tuple(unknown.get(size, size) for size in sizes)
        return HostValue(shape, self.dtype, self.origin and HostExpr(fn, (self.origin,), options))

    def __getitem__(self, key: Any) -> HostValue:
        parts = key if isinstance(key, tuple) else (key,)
        return self.then(_picked, *[_frozen(part) for part in parts])

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NeedsValuesError("text and 64-bit ids have no values in a trace")

    __iter__ = __tf_tensor__ = __array__


_ODD = 10007  # stands for an unknown size


def _frozen(part: Any) -> Any:
    """Slices can be hashed only from Python 3.12 on."""
    if isinstance(part, slice):
        return (part.start, part.stop, part.step)
    return part if part is None or part is Ellipsis else operator.index(part)


def _picked(array: Array, *parts: Any) -> Array:
    key = [slice(*part) if isinstance(part, tuple) else part for part in parts]
    return array[(*key, *[...] * (... not in key))]


def is_text(x: Any) -> bool:
    """Tell whether `x` is an array or a tensor of strings, or stands for one."""
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "OSTU"
    return str(getattr(dtype, "name", dtype)) == TEXT


def stays_on_host(x: Any) -> bool:
    """Tell whether `x` is text, or an array of integers that would not survive being narrowed."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu":
        if x.dtype.itemsize < 8 or not x.size:
            return False
        narrow = np.iinfo(f"{x.dtype.kind}4")
        return bool(x.min() < narrow.min or x.max() > narrow.max)
    return isinstance(x, HostValue) or is_text(x)


def narrowed_if_possible(x: Any) -> Array:
    """Like `to_host`, but leave alone what stays on the host."""
    array = to_numpy(x)
    return array if stays_on_host(array) else to_host(array)


def as_array(x: Any) -> Array:
    """Like `to_numpy`. Python's strings stay objects, and are not all padded to the longest."""
    first = x
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    return np.array(x, object) if isinstance(first, (str, bytes)) else to_numpy(x)
