"""The base class, and initializers that involve no chance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from cornu import ops
from cornu.common import dtypes
from cornu.common.types import Config, DTypeLike, Tensor, TensorLike
from cornu.core.conversion import to_numpy
from cornu.serialization import Configurable

InitializerLike: TypeAlias = Callable[..., Any] | str | Config


class Initializer(Configurable):
    """Makes a weight's first value. Subclasses define `__call__(shape, dtype=None)`."""

    def __call__(self, shape: Sequence[int], dtype: DTypeLike = None) -> Tensor:
        """Make a tensor, in `floatx` unless `dtype` says otherwise."""
        return ops.cast(self._on_host(tuple(shape)), dtype)

    def _for_variable(self, shape: Sequence[int], dtype: str) -> TensorLike:
        """Like a call. A built-in one stays on the host, since no device may have room for it."""
        if type(self).__call__ is not Initializer.__call__:
            return self(shape, dtype=dtype)
        return np.array(self._on_host(tuple(shape)), dtypes.to_numpy(dtype), order="C", copy=None)

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        """Built-in initializers compute with NumPy, so that no engine changes their values."""
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__` method.")

    def clone(self) -> Self:
        """Make another like this one, which draws other values unless it was given a seed."""
        return self.from_config(self.get_config())


class Constant(Initializer):
    """Fill with `value`, which may also be an array that broadcasts to the shape."""

    def __init__(self, value: TensorLike = 0.0) -> None:
        self.value = value

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(to_numpy(self.value), shape)


class Zeros(Constant):
    """Fill with zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    """Fill with ones."""

    def __init__(self) -> None:
        super().__init__(1)


class Identity(Initializer):
    """Fill a matrix with `gain` on its diagonal, and zeros elsewhere."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        if len(shape) != 2:
            raise ValueError(f"The Identity initializer makes matrices, not shape {shape}.")
        return np.eye(shape[0], shape[1]) * self.gain
