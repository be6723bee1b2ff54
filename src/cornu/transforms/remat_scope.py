"""`RematScope`: which layers compute their insides again in the backward pass."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from cornu import tree
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core.conversion import is_tensor, static_shape
from cornu.core.shape_inference import compute_output_spec
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.transforms.recompute import remat

_MODES = ("full", "activations", "larger_than", "list_of_layers", None)


class RematScope:
    """Turns on gradient checkpointing for the layers that are made in the `with` block.

    Those layers keep only their inputs for the backward pass, and compute the rest again. That
    saves memory at the price of a second forward pass, and changes no result. Layers that are
    first called in the block are covered too.

    Args:
        mode: "full" for every layer; "activations" for only their `activation`; "larger_than" or
            "list_of_layers" to choose by the next two arguments; or None to switch an enclosing
            scope off.
        output_size_threshold: For "larger_than": how many values a layer's output must exceed.
        layer_names: For "list_of_layers": the names of the layers.

    Example:
        >>> with cornu.RematScope("larger_than", output_size_threshold=64):
        ...     model = cornu.Sequential([cornu.layers.Dense(128, "gelu"), cornu.layers.Dense(1)])
        >>> tuple(model(np.ones((2, 4))).shape)
        (2, 1)
    """

    def __init__(
        self,
        mode: str | None = "full",
        output_size_threshold: int = 1024,
        layer_names: Sequence[str] | None = None,
    ) -> None:
        self.mode = errors.one_of("mode", mode, _MODES)
        self.output_size_threshold = output_size_threshold
        self.layer_names = list(layer_names or ())
        self._outer: list[Any] = []

    def __enter__(self) -> Self:
        self._outer.append(local.remat)
        local.remat = self
        return self

    def __exit__(self, *exception: object) -> None:
        local.remat = self._outer.pop()

    def wrap(
        self, layer: Any, fn: Callable[..., Nest], args: tuple[Any, ...], kwargs: Config
    ) -> Callable[..., Nest]:
        """Give a layer's method `fn` in the form that the mode asks for."""
        if self.mode == "activations" and callable(vars(layer).get("activation")):
            return functools.partial(_with_remat_activation, layer, fn)
        return remat(fn) if self._covers(layer, args, kwargs) else fn

    def _covers(self, layer: Any, args: tuple[Any, ...], kwargs: Config) -> bool:
        if self.mode == "larger_than" and not local.engine.abstract:
            args, kwargs = tree.map_structure(_symbol, (args, kwargs))
            outputs = symbols_in(compute_output_spec(layer.call, *args, **kwargs))
            sizes = [math.prod(1 if n is None else n for n in y.shape) for y in outputs]
            return max(sizes, default=0) > self.output_size_threshold
        return self.mode == "full" or (
            self.mode == "list_of_layers" and layer.name in self.layer_names
        )


def _with_remat_activation(
    layer: Any, fn: Callable[..., Nest], /, *args: Any, **kwargs: Any
) -> Nest:
    # Another thread may be in here already.
    plain = getattr(layer.activation, "_without_remat", layer.activation)
    vars(layer)["activation"] = wrapped = remat(plain)
    vars(wrapped)["_without_remat"] = plain
    try:
        return fn(*args, **kwargs)
    finally:
        vars(layer)["activation"] = plain


def _symbol(x: Any) -> Any:
    return KerasTensor(static_shape(x), local.engine.dtype(x), name="") if is_tensor(x) else x
