"""Dtype names, and the one set of promotion rules that every engine follows."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import DTypeLike

FLOATS = frozenset({"bfloat16", "float16", "float32", "float64"})
HALVES = frozenset({"bfloat16", "float16"})
COMPLEXES = frozenset({"complex64", "complex128"})
INEXACT = FLOATS | COMPLEXES
INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
ALL = ("bool", *sorted(INTEGERS), *sorted(INEXACT))
NARROW = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}

REALS = frozenset(ALL) - COMPLEXES
# What an op may ask of its tensors, as the dtypes that need neither a cast nor a refusal.
KINDS = {
    "any": frozenset(ALL),
    "real": REALS,
    "numeric": REALS - {"bool"},
    "integer": REALS - FLOATS,
    "float": FLOATS,
    "wide": FLOATS - HALVES,
}
PARTS = {"complex64": "float32", "complex128": "float64"}

# Python numbers are weak: they take the dtype of the tensor that they meet.
PYTHON_SCALARS: dict[type, str] = {bool: "bool", int: "int", float: "float", complex: "complex"}

# JAX's promotion lattice, as the next steps up from each dtype.
_STEPS_UP = {
    "bool": "int",
    "int": "uint8 int8",
    "uint8": "uint16 int16",
    "uint16": "uint32 int32",
    "uint32": "uint64 int64",
    "uint64": "float",
    "int8": "int16",
    "int16": "int32",
    "int32": "int64",
    "int64": "float",
    "float": "bfloat16 float16 complex",
    "bfloat16": "float32",
    "float16": "float32",
    "float32": "float64 complex64",
    "float64": "complex128",
    "complex": "complex64",
    "complex64": "complex128",
    "complex128": "",
}


def _at_or_above(dtype: str) -> frozenset[str]:
    return frozenset({dtype}).union(*map(_at_or_above, _STEPS_UP[dtype].split()))


_ABOVE = {dtype: _at_or_above(dtype) for dtype in _STEPS_UP}
_LEAST = {above: dtype for dtype, above in _ABOVE.items()}
_JOIN = {(a, b): _LEAST[_ABOVE[a] & _ABOVE[b]] for a in _ABOVE for b in _ABOVE}
_NAMES = {np.dtype(name): name for name in ALL if name != "bfloat16"}


def promote(names: list[str]) -> str:
    """Give the dtype that holds all of `names`, which may be weak ("int", "float")."""
    result = names[0]
    for name in names[1:]:
        result = _JOIN[result, name]
    if result in NARROW and not any(name in NARROW for name in names):
        return NARROW[result]
    return _strong(result)


def _strong(name: str) -> str:
    if name == "float":
        return settings.floatx
    return {"int": "int32", "complex": "complex64"}.get(name, name)


def inexact(name: str) -> str:
    """Give the dtype of a fractional result computed from `name`."""
    if name in INEXACT:
        return name
    return "float64" if name in NARROW else settings.floatx


def as_complex(name: str) -> str:
    """Give the complex dtype that holds `name`."""
    return "complex128" if name in NARROW else "complex64"


def bits(name: str) -> int:
    """Count the bits that one value takes up."""
    return 8 if name == "bool" else int(name.lstrip("bcefilmnoaptux"))


def limits(name: str) -> tuple[Any, Any]:
    """Give the lowest and the highest finite value, as Python numbers."""
    if name == "bool":
        return False, True
    if name in INTEGERS:
        half = 2 ** (bits(name) - 1)
        return (0, 2 * half - 1) if name[0] == "u" else (-half, half - 1)
    highest = (2 - 2**-7) * 2.0**127 if name == "bfloat16" else float(np.finfo(name).max)
    return -highest, highest


def extreme(name: str, highest: bool) -> Any:
    """Give the value that no other exceeds, or lies below: for floats an infinity."""
    return (-np.inf, np.inf)[highest] if name in FLOATS else limits(name)[highest]


def for_host_data(name: str) -> str:
    """Give the dtype that NumPy data gets by default: 64 bits have to be asked for."""
    return name if name == settings.floatx else NARROW.get(name, name)


def standardize_dtype(dtype: DTypeLike) -> str:
    """Return cornu's name for a dtype, such as "float32".

    Args:
        dtype: A name, a Python type, or a dtype of NumPy or any backend. None means
            `config.floatx()`. Text dtypes give "string", which only a model's inputs and outputs
            can have: text stays in NumPy arrays.

    Example:
        >>> cornu.backend.standardize_dtype(np.uint8), cornu.backend.standardize_dtype(None)
        ('uint8', 'float32')
    """
    if dtype is None:
        return settings.floatx
    if isinstance(dtype, str):
        name = dtype
    elif isinstance(dtype, type):
        name = PYTHON_SCALARS.get(dtype) or np.dtype(dtype).name
    else:
        name = getattr(dtype, "name", None) or str(dtype).rpartition(".")[2]
    if name not in _STEPS_UP:
        is_text = isinstance(dtype, np.dtype) and dtype.kind in "OSTU"
        if is_text or name in ("string", "str", "bytes", "object"):
            return "string"
        raise errors.unknown("dtype", dtype, ALL)
    return _strong(name)


def result_type(*dtypes: DTypeLike) -> str:
    """Return the dtype that type promotion gives for operands of these dtypes.

    Args:
        *dtypes: The operands' dtypes. Python's `int` and `float` stand for Python numbers, which
            are weakly typed: they do not widen a tensor of their kind.

    Example:
        >>> cornu.backend.result_type("int8", "uint8"), cornu.backend.result_type("float16", float)
        ('int16', 'float16')
    """
    weak = [PYTHON_SCALARS.get(d) if isinstance(d, type) else None for d in dtypes]
    names = [w or standardize_dtype(d) for w, d in zip(weak, dtypes, strict=True)]
    return promote(names or ["float"])


def is_float_dtype(dtype: DTypeLike) -> bool:
    """Tell whether `dtype` is a real floating-point type."""
    return standardize_dtype(dtype) in FLOATS


def is_int_dtype(dtype: DTypeLike) -> bool:
    """Tell whether `dtype` is a signed or unsigned integer type."""
    return standardize_dtype(dtype) in INTEGERS


def to_numpy(name: str) -> np.dtype[Any]:
    """Give the NumPy dtype for a name."""
    if name == "bfloat16":
        import ml_dtypes  # slow to import, and rarely needed

        return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
    return np.dtype(name)


def from_numpy(dtype: np.dtype[Any]) -> str:
    """Name a NumPy dtype; `dtype.name` itself is slow."""
    return _NAMES.get(dtype) or dtype.name
