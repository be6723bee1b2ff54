"""Questions about the backend and about dtypes, and a fresh start for default names."""

import gc
from typing import Any

from cornu.common.dtypes import is_float_dtype, is_int_dtype, result_type, standardize_dtype
from cornu.common.naming import get_uid, reset_names
from cornu.common.settings import settings
from cornu.config import (
    backend,
    epsilon,
    floatx,
    image_data_format,
    set_epsilon,
    set_floatx,
    set_image_data_format,
)
from cornu.core.symbolic import KerasTensor

__all__ = [
    "backend",
    "clear_session",
    "epsilon",
    "floatx",
    "get_uid",
    "image_data_format",
    "is_float_dtype",
    "is_int_dtype",
    "is_keras_tensor",
    "result_type",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
    "standardize_dtype",
]


def clear_session(free_memory: bool = True) -> None:
    """Start default names and `get_uid` anew, and drop the global dtype policy.

    Live models stay usable. With `free_memory`, discarded ones are collected at once.
    """
    reset_names()
    settings.change(dtype_policy=None)
    if free_memory:
        gc.collect()


def is_keras_tensor(x: Any) -> bool:
    """Tell whether `x` is symbolic, like the result of `Input`."""
    return isinstance(x, KerasTensor)
