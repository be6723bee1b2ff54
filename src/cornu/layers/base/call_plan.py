"""The parts of calling a layer that depend on the signatures of its `call` and `build`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from cornu import ops, tree
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Config, Nest, Tensor
from cornu.core.conversion import is_array, static_shape, to_numpy, to_tensor
from cornu.core.host_values import TEXT
from cornu.core.masks import get_mask, set_mask
from cornu.core.variable import Variable
from cornu.serialization.configurable import parameters


class CallPlan:
    """What a layer class's `call` takes. It is worked out once, so no call binds a signature."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.names, self.takes_any = parameters(call)
        found = inspect.signature(call).parameters
        self.positional = [n for n in self.names if found[n].kind is not found[n].KEYWORD_ONLY]
        self.takes_training = "training" in self.names
        self.training_at = (
            self.names.index("training") if "training" in self.positional else 1 << 30
        )
        default = found["training"].default if self.takes_training else None
        self.default_training = None if default is inspect.Parameter.empty else default
        # Which argument's mask goes to which parameter.
        self.masks = {f"{name}_mask": name for name in self.names if f"{name}_mask" in self.names}
        self.positional = self.positional or ["inputs"]  # the first of `*args`
        if "mask" in self.names and self.positional[0] != "mask":
            self.masks["mask"] = self.positional[0]

    def first(self, args: tuple[Any, ...], kwargs: Config) -> Nest:
        """Give the first argument, however it was passed."""
        return args[0] if args else kwargs.get(self.names[0]) if self.names else None

    def named(self, args: tuple[Any, ...], kwargs: Config) -> Config:
        """Give the arguments by name."""
        return {**dict(zip(self.positional, args, strict=False)), **kwargs}

    def pass_masks(self, args: tuple[Any, ...], kwargs: Config) -> Nest:
        """Put the inputs' masks in `kwargs` where `call` wants them; give the first input's."""
        given = self.named(args, kwargs)
        for parameter, source in self.masks.items():
            if given.get(parameter) is None and parameter not in self.positional[: len(args)]:
                mask = masks_of(given.get(source))
                if mask is not None:
                    given[parameter] = kwargs[parameter] = mask
        explicit = given.get("mask") if "mask" in self.masks else None
        return masks_of(self.first(args, kwargs)) if explicit is None else explicit

    def shapes_for(
        self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: Config
    ) -> Config:
        """Give the arguments for `build` or `compute_output_shape`, for a call's arguments."""
        wanted, _ = parameters(method)
        given = self.named(args, kwargs)
        by_name = {f"{name}_shape": shapes_of(value) for name, value in given.items()}
        if len(wanted) == 1:
            return {wanted[0]: shapes_of(self.first(args, kwargs))}
        for name in wanted:
            if name.removesuffix("_shape") not in self.names or not name.endswith("_shape"):
                raise ValueError(
                    f"{method.__qualname__} has the parameter `{name}`. With several, each must "
                    f"be named after one of `call`'s {list(self.names)}, followed by `_shape`."
                )
        return {name: by_name.get(name) for name in wanted}


def shapes_of(value: Nest) -> Nest:
    """Replace tensors by their shapes, and everything else by None."""
    return tree.map_structure(lambda x: static_shape(x) if hasattr(x, "shape") else None, value)


def masks_of(value: Nest) -> Nest:
    """Give the masks of nested tensors, or None if none has one."""
    if type(value) in local.engine.types:
        return get_mask(value)
    leaves, spec = tree.flatten_with_spec(value)
    masks = [get_mask(leaf) for leaf in leaves]
    return spec.unflatten(masks) if any(mask is not None for mask in masks) else None


def as_input(x: Any, float_dtype: str | None, rounds_last: bool = False) -> Any:
    """Make an array a tensor, with floats in the layer's dtype and its mask kept.

    With `rounds_last`, floats that would be rounded to half precision come in float32.
    """
    engine = local.engine
    if type(x) in engine.types:
        dtype = engine.dtype(x)
    elif isinstance(x, Variable) or is_array(x) or engine.is_sparse(x):
        if (dtype := dtypes.standardize_dtype(x.dtype)) == TEXT:
            return to_numpy(x)
    else:
        return x
    if rounds_last and float_dtype in dtypes.HALVES and dtype != float_dtype:
        float_dtype = "float32"
    is_cast = (
        dtype in dtypes.FLOATS and float_dtype in dtypes.FLOATS and engine.supports(float_dtype)
    )
    if engine.is_sparse(x):
        return ops.cast(x, float_dtype) if is_cast else x
    tensor = to_tensor(x, float_dtype if is_cast else None)
    if tensor is not x and (mask := get_mask(x)) is not None:
        set_mask(tensor, to_tensor(mask))
    return tensor


def mask_outputs(layer: Any, inputs: Nest, mask: Nest, outputs: Nest) -> None:
    """Attach the layer's masks to the outputs that have none from the layers inside it."""
    flat: list[Tensor] = tree.flatten(outputs)
    if all(y is None or get_mask(y) is not None for y in flat):
        return
    if not layer.supports_masking:
        if mask is not None and not layer._plan.masks and not layer._of_kind("layer"):
            warnings.warn(
                f"Layer '{layer.name}' ({type(layer).__name__}) does not support masking, so the "
                "layers after it will not see the mask of its input.",
                stacklevel=5,
            )
        return
    for y, new in zip(flat, tree.flatten(layer.compute_mask(inputs, mask)), strict=False):
        if y is not None and new is not None and get_mask(y) is None:
            set_mask(y, new)
