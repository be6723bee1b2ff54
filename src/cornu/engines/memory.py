"""Host memory that begins at a cache line, which NumPy's own need not.

Engines take such memory without a copy, and their vector instructions read it faster.
"""

from __future__ import annotations

import numpy as np

from cornu.engines.base import Array

ALIGNMENT = 64


def aligned_bytes(count: int) -> Array:
    """Make so many bytes, of any values."""
    memory = np.empty(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def aligned_copy(array: Array) -> Array:
    """Copy an array in C's order. One too small to gain by it lies anywhere."""
    if array.nbytes < 16 * ALIGNMENT:
        return np.array(array, order="C")
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
