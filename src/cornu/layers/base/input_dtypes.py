"""Finds the dtypes that a layer or model has declared, and gives it arrays in those."""

from __future__ import annotations

from typing import Any

from cornu import tree
from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core.conversion import to_tensor
from cornu.core.declared_dtypes import Declarations, Declared, is_wide_array, supported
from cornu.core.masks import get_mask, set_mask

_DOUBLES = ("float64", "complex128")


def declarations(layer: Any) -> Declarations:
    """Say what the arrays in the first argument of `layer` are going to be used as."""
    revision, found = layer._cache.get("declarations", (-1, None))
    if revision != settings.revision:
        found = layer._declare_dtypes()
        layer._cache["declarations"] = settings.revision, found
    return found  # type: ignore[no-any-return]


def has_float64(layer: Any) -> bool:
    """Tell whether `layer`, or any inside it, computes in float64."""
    return any(x.compute_dtype in _DOUBLES for x in layer._all_layers())


def rounds_float64(operation: Any) -> bool:
    """Tell whether a layer or op casts float64 to fewer bits before it does anything else."""
    casts = getattr(operation, "autocast", False) and operation._convert_input_args
    return bool(casts and operation.compute_dtype in dtypes.FLOATS - {"float64"})


def by_policy(layer: Any) -> Declared:
    """Give what holds for the arrays that no `Input` describes."""
    inner = [x for below in layer._all_layers()[1:] for x in _inputs_of(below)]
    is_double = has_float64(layer) or any(x.dtype in _DOUBLES for x in inner)
    declared = Declared(keeps_float64=is_double and not rounds_float64(layer))
    if layer._data_spec().raw:
        return declared._replace(is_raw=True)
    if layer._takes_floats and layer.autocast and not layer._is_users:
        return declared._replace(dtype=layer.compute_dtype)
    # Once they are in a compiled step, nothing could keep large integers from wrapping around.
    narrow = next((x for x in inner if x.dtype in dtypes.INTEGERS - dtypes.NARROW.keys()), None)
    return declared if narrow is None else declared._replace(dtype=narrow.dtype, name=narrow.name)


def _inputs_of(layer: Any) -> list[Declared]:
    is_declared = "_signature" in vars(layer) and getattr(layer, "_is_declared", True)
    return layer._signature.declared(layer) if is_declared else []


def needs_declared_dtype(x: Any) -> bool:
    """Tell whether `x` is an array of 64 bits that is not yet a tensor."""
    return type(x) not in local.engine.types and is_wide_array(x)


def in_declared_dtypes(layer: Any, args: tuple[Any, ...], kwargs: Config) -> Nest:
    """Give a call's arguments with tensors of the declared dtypes for arrays of 64 bits."""
    first = declarations(layer)
    other, names = Declarations(first.default), layer._plan.names

    def converted(argument: Nest, is_first: bool) -> Nest:
        leaves, spec = tree.flatten_with_spec(argument)
        if not any(map(is_wide_array, leaves)):
            return argument
        kinds = (first if is_first else other).of(argument)
        return spec.unflatten(list(map(_converted, leaves, kinds)))

    return (
        tuple(converted(x, at == 0) for at, x in enumerate(args)),
        {name: converted(x, name in names[:1]) for name, x in kwargs.items()},
    )


def _converted(x: Any, declared: Declared) -> Any:
    if not is_wide_array(x) or (declared.is_raw and x.dtype.kind in "iu"):
        return x
    array = supported(declared.convert(x))
    tensor = to_tensor(array, dtypes.from_numpy(array.dtype))
    if (mask := get_mask(x)) is not None:
        set_mask(tensor, to_tensor(mask))
    return tensor
