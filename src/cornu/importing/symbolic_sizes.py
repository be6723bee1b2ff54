"""ONNX's operators on shapes that have symbolic sizes, and the conditions that torch puts on sizes.

A size stays a Python value through these, so that what is known of a shape stays known.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cornu import ops


def _each(fn: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*arrays: Any) -> Any:
        if any(x.dtype.kind not in "iO" for x in arrays):
            return None
        return np.frompyfunc(fn, len(arrays), 1)(*(x.astype(object) for x in arrays))

    return apply


def _plain(*arrays: Any) -> bool:
    return all(x is None or np.asarray(x).dtype != object for x in arrays)


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    if x.ndim != 1 or not _plain(starts, ends, axes, steps):
        return None
    return x[starts.item() : ends.item() : None if steps is None else steps.item()]


def _cast(x: Any, to: str) -> Any:
    return x if to in ("int32", "int64") else None


def _equal(a: Any, b: Any) -> Any:
    """Exporters compare shapes with -1, which no size is."""
    found = []
    for x, y in np.broadcast(a, b):
        known = [n for n in (x, y) if isinstance(n, (int, np.integer))]
        if len(known) < 2 and not any(n < 0 for n in known):
            return None
        found.append(len(known) == 2 and x == y)
    return np.reshape(found, np.broadcast(a, b).shape)


def _divide(a: Any, b: Any) -> Any:
    is_negative = any(isinstance(n, (int, np.integer)) and n < 0 for x in (a, b) for n in x.flat)
    return None if is_negative else _each(operator.floordiv)(a, b)


def _axes(axes: Any) -> Any:
    return None if axes is None else tuple(np.ravel(axes).tolist())


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": _each(operator.add),
    "Cast": _cast,
    "Concat": lambda *xs, axis: np.concatenate([x.astype(object) for x in xs], axis),
    "Div": _divide,
    "Equal": _equal,
    "Gather": lambda x, at, axis: np.take(x, at, axis) if _plain(at) else None,
    "Identity": lambda x: x,
    "Mul": _each(operator.mul),
    "Reshape": lambda x, shape, **_: x.reshape(shape) if _plain(shape) and shape.all() else None,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], "int64"),
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "Sub": _each(operator.sub),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes)),
    "Where": lambda c, a, b: np.where(c, a.astype(object), b.astype(object)) if _plain(c) else None,
}
SIZE_RULES = {f"onnx::{name}": rule for name, rule in _ON_SIZES.items()}

# By the names that SymPy and torch give them.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *xs: sum(xs),
    "And": lambda *xs: all(xs),
    "Equality": operator.eq,
    "GreaterThan": operator.ge,
    "LessThan": operator.le,
    "Max": max,
    "Min": min,
    "Mul": lambda *xs: math.prod(xs),
    "Not": operator.not_,
    "Or": lambda *xs: any(xs),
    "Pow": math.pow,
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "ToFloat": float,
    "Unequality": operator.ne,
    **dict.fromkeys(("CeilToInt", "ceiling"), math.ceil),
    **dict.fromkeys(("CleanDiv", "FloorDiv"), operator.floordiv),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), operator.truediv),
    **dict.fromkeys(("FloorToInt", "floor"), math.floor),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("TruncToFloat", "TruncToInt"), math.trunc),
}


# For sizes that only the running program knows.
_ON_TENSORS: dict[str, Callable[..., Any]] = {
    **{
        name: lambda *xs, _op=op: functools.reduce(_op, xs)
        for name, op in {
            "Add": ops.add,
            "And": ops.logical_and,
            "Max": ops.maximum,
            "Min": ops.minimum,
            "Mul": ops.multiply,
            "Or": ops.logical_or,
        }.items()
    },
    "Equality": ops.equal,
    "GreaterThan": ops.greater_equal,
    "LessThan": ops.less_equal,
    "Not": ops.logical_not,
    "Pow": ops.power,
    "StrictGreaterThan": ops.greater,
    "StrictLessThan": ops.less,
    "ToFloat": lambda x: ops.cast(x, "float32"),
    "Unequality": ops.not_equal,
    **dict.fromkeys(("CeilToInt", "ceiling"), ops.ceil),
    **dict.fromkeys(("CleanDiv", "FloorDiv"), ops.floor_divide),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), ops.divide),
    **dict.fromkeys(("FloorToInt", "floor"), ops.floor),
    **dict.fromkeys(("Mod", "PythonMod"), ops.mod),
    **dict.fromkeys(("TruncToFloat", "TruncToInt"), ops.trunc),
}


def evaluate(formula: Any, sizes: Mapping[str, Any]) -> Any:
    """Compute a number, a size's name, or `[function, *formulas]`. Sizes may be tensors."""
    if not isinstance(formula, list):
        return sizes[formula] if isinstance(formula, str) else formula
    args = [evaluate(x, sizes) for x in formula[1:]]
    if not any(map(ops.is_tensor, args)):
        return FUNCTIONS[formula[0]](*args)
    # A bound such as the largest int64 fits into no tensor of int32.
    args = [float(x) if type(x) is int and abs(x) >= 2**31 else x for x in args]
    return _ON_TENSORS[formula[0]](*args)
