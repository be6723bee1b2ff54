"""The values in a running program: tensors, and arrays on the host for constants and for shapes.

An array of objects holds sizes of which some are symbolic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Tensor

# A rule's parameters with these annotations get Python values in place of tensors.
Ints: TypeAlias = Any  # a list of sizes
Number: TypeAlias = Any
Raw: TypeAlias = Any  # the value as it is


def usable(dtype: str) -> str:
    """Give a dtype, or the one of 32 bits where the engine has no more."""
    engine = local.engine
    has_it = engine.concrete.supports(dtype) and not (dtype == "int64" and engine.narrows_integers)
    return dtype if has_it else dtypes.NARROW[dtype]


def cast(x: Any, dtype: str) -> Tensor:
    """Like `ops.cast`, to the `usable` dtype."""
    return ops.cast(x, usable(dtype))


def is_symbolic(x: Any) -> bool:
    """Tell whether `x` is an array with symbolic sizes."""
    return type(x) is np.ndarray and x.dtype == object


def size_array(sizes: Sequence[Any]) -> Any:
    """Make a vector on the host."""
    array = np.empty(len(sizes), object)
    for at, size in enumerate(sizes):
        array[at] = size
    return settled(array)


def settled(x: Any) -> Any:
    """Give an array of sizes as integers, if it has no symbolic one."""
    if not isinstance(x, np.ndarray):
        return size_array([x]).reshape(())
    is_plain = x.dtype == object and all(isinstance(n, (int, np.integer)) for n in x.flat)
    return x.astype("int64") if is_plain else x


def tensor(x: Any) -> Any:
    """Make a tensor of an array on the host, in its own dtype. Other values stay."""
    if not isinstance(x, (np.ndarray, np.generic)):
        return x
    if is_symbolic(x):
        sizes = [ops.convert_to_tensor(n, "int32") for n in x.flat]
        return cast(ops.reshape(ops.stack(sizes), x.shape), "int64")
    dtype = usable(own := dtypes.from_numpy(x.dtype))
    if dtype != own and own in dtypes.INTEGERS:
        least, most = dtypes.limits(dtype)
        if ((x < least) | (x > most))[abs(x.astype(float)) < 2**62].any():  # those mean "no limit"
            raise OverflowError(
                f"The model has integers that need {own}, which the {local.engine.name} backend "
                "lacks here. Use another, or on JAX `config.set_x64_mode('explicit_x64')`."
            )
        x = np.clip(x, least, most)
    return ops.convert_to_tensor(np.asarray(x), dtype)


def on_host(x: Any) -> Any:
    """Give an array of the values, which a trace does not have."""
    return np.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else ops.convert_to_numpy(x)


def ints(x: Any) -> Any:
    """Give a list of sizes. In a trace they may be symbolic."""
    if x is None or isinstance(x, (list, tuple)):
        return x
    if isinstance(x, (np.ndarray, np.generic)) or local.engine.has_value(x):
        return on_host(x).reshape(-1).tolist()
    return [local.engine.as_size(size) for size in ops.unstack(ops.reshape(x, (-1,)))]


def number(x: Any) -> Any:
    """Give the one value of a tensor."""
    return x if x is None or isinstance(x, (int, float)) else on_host(x).reshape(-1).tolist()[0]


def is_known(x: Any) -> bool:
    """Tell whether Python can read a value."""
    return (
        not is_symbolic(x) if isinstance(x, (np.ndarray, np.generic)) else local.engine.has_value(x)
    )
