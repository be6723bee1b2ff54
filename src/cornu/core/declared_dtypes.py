"""What host data of 64 bits becomes on its way into a model: the declared dtype decides.

Such data is narrowed to 32 bits by default. It is not where a model has asked for more, or where
integers would not survive it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import to_numpy
from cornu.engines.base import Array, Engine

_WHOLE_IN_FLOAT32 = 2**24


class Declared(NamedTuple):
    """What one array is going to be used as.

    Args:
        dtype: What integers beyond 32 bits become. With None, they keep their own.
        keeps_float64: Whether 64 bits have been asked for, so that float64 is left as it is.
        name: Says in errors who has declared `dtype`.
        is_strict: Whether the array is sure to be cast to `dtype`, so that all of it has to fit.
        is_raw: Whether it goes to a layer that takes integers of 64 bits on the host.
    """

    dtype: str | None = None
    keeps_float64: bool = False
    name: str = "The model"
    is_strict: bool = False
    is_raw: bool = False
    keeps_sparse: bool = False  # a step may take it as a sparse batch

    def dtype_for(self, array: Array) -> str:
        """Give the dtype in which the values of a numeric array arrive whole, or refuse them."""
        own, wanted = dtypes.from_numpy(array.dtype), self.dtype
        is_cast_to_integers = self.is_strict and wanted in dtypes.INTEGERS
        if is_cast_to_integers:
            self._require_range(array)
        if own not in dtypes.NARROW:
            return own
        if own in dtypes.INTEGERS:
            is_asked_for = wanted in dtypes.NARROW and self.keeps_float64
            if not is_asked_for and _fits(array, dtypes.NARROW[own]):
                return dtypes.NARROW[own]
            if not is_cast_to_integers:
                self._require_range(array)
            is_rounded = wanted in dtypes.FLOATS and not self.keeps_float64
            return "float32" if is_rounded else wanted or own
        if is_cast_to_integers and np.abs(array).max(initial=0) > _WHOLE_IN_FLOAT32:
            return wanted or own
        return own if self.keeps_float64 else dtypes.for_host_data(own)

    def convert(self, x: Any) -> Array:
        """Give `x` as an array of `dtype_for`, perhaps in the same memory. Text stays as it is."""
        array = x if type(x) is np.ndarray else to_numpy(x)
        may_not_fit = self.is_strict and self.dtype in dtypes.INTEGERS and array.dtype != self.dtype
        if array.dtype.kind in "OSTUMm" or (array.itemsize < 8 and not may_not_fit):
            return array
        return array.astype(dtypes.to_numpy(self.dtype_for(array)), copy=False)

    def check_tensor(self, x: Tensor, engine: Engine) -> None:
        """Refuse values that a cast would wrap around, if they can be read without waiting."""
        is_at_risk = self.is_strict and self.dtype in dtypes.INTEGERS
        if is_at_risk and engine.dtype(x) != self.dtype and not engine.abstract:
            x = engine.stop_gradient(x)
            if engine.has_value(x) and engine.is_on_host(x):
                self._require_range(to_numpy(x))

    def _require_range(self, array: Array) -> None:
        if self.dtype in dtypes.INTEGERS and not _fits(array, self.dtype):
            raise ValueError(
                f"{self.name} takes {self.dtype}, which cannot hold values from {array.min()} to "
                f'{array.max()}. Give the `Input` a dtype that can, such as "int64" or "float64", '
                "or correct the data."
            )


class Declarations(NamedTuple):
    """What the arrays in one argument are going to be used as.

    Args:
        default: For arrays that are none of `inputs`.
        inputs: For a model's inputs, in their order.
        keys: For each of those, the paths that it may have in a dict, the better one first.
    """

    default: Declared = Declared()
    inputs: tuple[Declared, ...] = ()
    keys: tuple[tuple[tree.Path, ...], ...] = ()

    def of(self, data: Nest) -> list[Declared]:
        """Give one for each leaf of `data`."""
        if self.inputs and isinstance(data, Mapping):
            paths = [path for path, _ in tree.flatten_with_path(data)]
            for keys in zip(*self.keys, strict=True):
                if not set(keys).isdisjoint(paths):
                    found = dict(zip(keys, self.inputs, strict=True))
                    return [found.get(path, self.default) for path in paths]
            return [self.default] * len(paths)
        count = 1 if type(data) is np.ndarray else len(tree.flatten(data))
        return list(self.inputs) if count == len(self.inputs) else [self.default] * count

    def loosened(self) -> Declarations:
        """Give them for data that users' code may change before the model gets it."""
        return self._replace(inputs=tuple(x._replace(is_strict=False) for x in self.inputs))


def is_wide_array(x: Any) -> bool:
    """Tell whether `x` is a NumPy array of numbers that are narrowed by default."""
    return isinstance(x, np.ndarray) and dtypes.from_numpy(x.dtype) in dtypes.NARROW


def _fits(array: Array, dtype: str) -> bool:
    if not array.size or array.dtype.kind == "c" or np.can_cast(array.dtype, dtype):
        return True
    least, most = dtypes.limits(dtype)
    # A cast drops fractions. Python compares its floats with its integers exactly.
    return bool(least - 1 < array.min().item() and array.max().item() < most + 1)


def supported(array: Array) -> Array:
    """Give an array in a dtype that the active engine has, and raise if that would change it."""
    if array.itemsize < 8 or local.engine.supports(own := dtypes.from_numpy(array.dtype)):
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtypes.NARROW[own])
    if np.array_equal(narrow, array, equal_nan=True):
        return narrow
    if own in dtypes.INTEGERS:
        fact = f"The values, from {array.min()} to {array.max()}, need {own}"
        otherwise = "If they are quantities and no ids, convert them to floats."
    else:
        fact = f"The model asks for {own}, and {narrow.dtype} would round the data"
        otherwise = f"If {narrow.dtype} is precise enough, convert the data to that."
    raise ValueError(
        f"{fact}, but JAX has 64 bits only with `config.set_x64_mode('explicit_x64')` or "
        f"JAX_ENABLE_X64=1 in the environment. {otherwise}"
    )
