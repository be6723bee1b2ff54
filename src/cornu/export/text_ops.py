"""The few operations on strings and ids that each format has to supply, or else refuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from cornu import ops
from cornu.common.state import frame_owners, local
from cornu.common.types import Tensor
from cornu.engines.base import Array
from cornu.ir.recorder import UnsupportedOpError


def word(number: int) -> Tensor:
    """Give a constant of uint64."""
    return local.engine.from_numpy(np.array(number, "uint64"))


def refusal(target: str, layers: Sequence[Any], lack: str) -> UnsupportedOpError:
    """Build the error for a layer that a format cannot hold. `layers` go from the model to it."""
    layer, outer = layers[-1], layers[min(1, len(layers) - 1)]
    behind = "export a model of the layers after it"
    if getattr(layers[0], "_graph", None) is not None and outer is not layers[0]:
        behind = (
            "export the model behind it: "
            f'cornu.Model(model.get_layer("{outer.name}").output, model.outputs).export(...)'
        )
    return UnsupportedOpError(
        f"{target} cannot compute layer '{layer.name}' ({type(layer).__name__}): {lack}. Use "
        f'format="tf_saved_model", or encode the data before serving and {behind}'
    )


class TextOps:
    """Its tensors are the active engine's, with strings in UTF-8."""

    target: str

    def refuse(self, lack: str) -> NoReturn:
        """Raise for the layer that is being called."""
        raise refusal(self.target, frame_owners(), lack)

    def find(self, x: Tensor, keys: Array) -> Tensor:
        """Give as int32 the position of each string or int64 among different keys, or -1."""
        raise NotImplementedError

    def take(self, texts: Array, positions: Tensor) -> Tensor:
        """Give the strings at these positions."""
        raise NotImplementedError

    def require(self, holds: Tensor, y: Tensor, message: str) -> Tensor:
        """Give the integers `y`, and fail at run time unless all of `holds` is true."""
        # Without an operator for that, an index out of range has to do.
        return y + local.engine.take(ops.zeros((1,), "int32"), ops.where(holds, 0, 2**30), 0)

    def standardize(self, x: Tensor, lowers: bool, strips: bool) -> Tensor:
        """Lower ASCII's letters in a vector of strings, and drop its punctuation."""
        self.refuse("it cannot change strings")

    def split(self, x: Tensor, how: str) -> Tensor:
        """Make a vector of strings a matrix of their words or characters, padded with ""."""
        self.refuse(f"it cannot split strings by {how}")

    def call(self, fn: Any, x: Tensor) -> Tensor:
        """Apply a user's function to strings. Lists of tokens are padded with ""."""
        self.refuse("its `standardize` or `split` is a Python function")

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Join strings of one shape, with spaces between them."""
        self.refuse("it cannot join strings")

    def pad(self, tokens: Tensor, count: int) -> Tensor:
        """Add columns of "" to a matrix."""
        self.refuse("it cannot join strings")

    def fingerprint(self, x: Tensor) -> Tensor:
        """Give FarmHash's uint64 for strings, or for the decimal digits of int64."""
        self.refuse("it has no hash function")

    def bucket(self, x: Tensor, count: int, salt: Sequence[int] | None) -> Tensor:
        """Hash the same into so many buckets, as int64."""
        if salt is not None:
            self.refuse("it has no salted hash function")
        return ops.cast(ops.mod(self.fingerprint(x), word(count)), "int64")
