"""Utilities for the active backend, dtypes and default layer names."""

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
    """Reset the counters behind default layer names, and the global dtype policy.

    Call it between models that you build in a loop. Existing models stay usable.

    Args:
        free_memory: Whether to run the garbage collector, which frees discarded models at once.

    Example:
        >>> cornu.backend.clear_session(free_memory=False)
        >>> cornu.layers.Dense(1).name, cornu.layers.Dense(1).name
        ('dense', 'dense_1')
    """
    reset_names()
    settings.change(dtype_policy=None)
    if free_memory:
        gc.collect()


def is_keras_tensor(x: Any) -> bool:
    """Return whether `x` is a symbolic tensor, which has a shape and a dtype but no values.

    Example:
        >>> is_keras_tensor = cornu.backend.is_keras_tensor
        >>> is_keras_tensor(cornu.Input((3,))), is_keras_tensor(ops.ones(3))
        (True, False)
    """
    return isinstance(x, KerasTensor)
