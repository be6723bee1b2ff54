"""Varies each row of the op contract into other forms of arguments, and compares with Keras."""

import inspect

import numpy as np

import cornu
from tests.ops.contract import all_rows, function

_AXES = None, 0, -1, (0,), (0, -1), [0, 1], ()
_DTYPES = "int32", "uint8", "bool", "float16"


def _forms(row, first):
    """Give the row's arguments by name, and for an op's `first` row also variations of them."""
    signature = inspect.signature(function(row.name))
    if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
        yield "as is", row.args, row.kwargs
        return
    given = signature.bind(*row.args, **row.kwargs).arguments
    given |= given.pop("kwargs", {})
    yield "as is", (), given
    if not first:
        return
    arrays = [name for name, x in given.items() if isinstance(x, np.ndarray)]
    for name in signature.parameters.keys() & {"axis", "axes"}:
        for axis in _AXES:
            yield f"{name}={axis}", (), given | {name: axis}
            if "keepdims" in signature.parameters:
                yield f"{name}={axis} kept", (), given | {name: axis, "keepdims": True}
    for name, x in given.items():
        if isinstance(x, tuple):
            yield f"{name} as a list", (), given | {name: list(x)}
        elif type(x) is int:
            yield f"{name} as NumPy's", (), given | {name: np.int64(x)}
    for name in arrays:
        yield f"{name} as lists", (), given | {name: given[name].tolist()}
    floats = [name for name in arrays if given[name].dtype == "float32"]
    for dtype in _DTYPES if floats else ():
        yield dtype, (), given | {name: np.abs(given[name] * 2).astype(dtype) for name in floats}
    if "dtype" in signature.parameters:
        yield "dtype=float16", (), given | {"dtype": "float16"}


def cases():
    """Give the op's name, a label, and the arguments."""
    seen = set()
    for row in all_rows():
        for label, args, kwargs in _forms(row, row.name not in seen):
            yield row, f"{row.id} {label}", args, kwargs
        seen.add(row.name)


def _run(lib, row, args, kwargs, wrap):
    args, kwargs = cornu.tree.map_structure(
        lambda x: wrap(x) if isinstance(x, np.ndarray) else x, (args, kwargs)
    )
    with np.errstate(all="ignore"):
        return cornu.tree.flatten(function(row.name, lib.ops)(*args, **kwargs))


def _eager(lib, row, args, kwargs):
    ys = _run(lib, row, args, kwargs, lib.ops.convert_to_tensor)
    return row.settled([lib.ops.convert_to_numpy(y) for y in ys])


def _symbolic(lib, row, args, kwargs):
    return _run(lib, row, args, kwargs, lambda x: lib.KerasTensor(row.open_shape(x), x.dtype.name))


def difference(keras, row, args, kwargs):
    """Say how cornu differs in a call that works on Keras, eagerly or with symbolic tensors."""
    try:
        wanted = _eager(keras, row, args, kwargs)
    except Exception:
        return None
    try:
        found = _eager(cornu, row, args, kwargs)
    except Exception as error:
        return f"refused: {error}"
    for what in ("shape", "dtype"):
        ours, theirs = ([getattr(np.asarray(y), what) for y in ys] for ys in (found, wanted))
        if ours != theirs:
            return f"{what}: {ours} for {theirs}"
    for y, other in zip(found, wanted, strict=True):
        tolerance = 3e-2 if np.asarray(y).itemsize == 2 else 1e-3
        if not np.allclose(
            *(np.asarray(x, complex) for x in (y, other)), tolerance, tolerance, True
        ):
            return f"values: {np.ravel(y)[:4]} for {np.ravel(other)[:4]}"
    try:
        theirs = [y.shape for y in _symbolic(keras, row, args, kwargs)]
    except Exception:
        return None
    try:
        ours = [tuple(y.shape) for y in _symbolic(cornu, row, args, kwargs)]
    except Exception as error:
        return f"symbolic, refused: {error}"
    for own, other, true in zip(ours, theirs, (np.shape(y) for y in wanted), strict=False):
        is_right = len(other) == len(true) and all(map(lambda a, b: a in (None, b), other, true))
        if is_right and any(a is None and b is not None for a, b in zip(own, other, strict=True)):
            return f"symbolic: {ours} for {theirs}"
    return None
