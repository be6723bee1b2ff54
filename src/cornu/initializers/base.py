"""The base class of initializers, and the deterministic ones."""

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
    """The base class of initializers, which create the starting value of a weight.

    To write your own, define `__call__(shape, dtype=None)`. A plain function with that signature
    works too. The built-in initializers compute with NumPy, so their values are the same on every
    backend.

    Example:
        >>> class Ramp(cornu.initializers.Initializer):
        ...     def __call__(self, shape, dtype=None):
        ...         return ops.broadcast_to(ops.arange(shape[-1], dtype=dtype), shape)
        >>> layer = cornu.layers.Dense(3, bias_initializer=Ramp())
        >>> layer.build((None, 2))
        >>> layer.bias.numpy().tolist()
        [0.0, 1.0, 2.0]
    """

    def __call__(self, shape: Sequence[int], dtype: DTypeLike = None) -> Tensor:
        """Create a tensor of initial values.

        Args:
            shape: The shape of the weight.
            dtype: The dtype of the result. None means `config.floatx()`, usually float32.
        """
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
        """Create an initializer with the same config.

        A random one draws other values than the original, unless that was given a seed.
        """
        return self.from_config(self.get_config())


class Constant(Initializer):
    """Initialise every element to a given value.

    Args:
        value: A number, or an array that broadcasts to the shape of the weight, such as a matrix of
            pretrained embeddings.

    Example:
        >>> cornu.initializers.Constant(0.5)((2,)).tolist()
        [0.5, 0.5]
    """

    def __init__(self, value: TensorLike = 0.0) -> None:
        self.value = value

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(to_numpy(self.value), shape)


class Zeros(Constant):
    """Initialise every element to zero. This is the usual default for biases.

    Example:
        >>> cornu.initializers.Zeros()((2,)).tolist()
        [0.0, 0.0]
    """

    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    """Initialise every element to one, as for the scale of a normalisation layer.

    Example:
        >>> cornu.initializers.Ones()((2,)).tolist()
        [1.0, 1.0]
    """

    def __init__(self) -> None:
        super().__init__(1)


class Identity(Initializer):
    """Initialise a matrix to a multiple of the identity. It need not be square.

    Args:
        gain: The value on the main diagonal.

    Example:
        >>> cornu.initializers.Identity(gain=2.0)((2, 3)).tolist()
        [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _on_host(self, shape: tuple[int, ...]) -> Any:
        if len(shape) != 2:
            raise ValueError(f"The Identity initializer makes matrices, not shape {shape}.")
        return np.eye(shape[0], shape[1]) * self.gain
