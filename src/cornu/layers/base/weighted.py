"""The base of layers whose arguments describe their weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import activations, constraints, initializers, regularizers
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import Config, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable
from cornu.layers.base.layer import Layer
from cornu.serialization.configurable import without_self

_GETTERS = {
    "initializer": initializers.get,
    "regularizer": regularizers.get,
    "constraint": constraints.get,
    "activation": activations.get,
}


class WeightedLayer(Layer):
    """Takes arguments such as `kernel_initializer` and `bias_constraint`, and applies them."""

    _takes_floats = True

    def __setattr__(self, name: str, value: Any) -> None:
        # Programs set it to None to get a trained classifier's logits.
        is_off = name == "activation" and value is None
        super().__setattr__(name, activations.linear if is_off else value)

    def _store_arguments(self, arguments: Config) -> None:
        """Store a constructor's `locals()` as attributes, with names turned into objects."""
        for name, value in without_self(arguments).items():
            getter = _GETTERS.get(name.rpartition("_")[2])
            setattr(self, name, value if getter is None else getter(value))

    def _weight(self, name: str, shape: Sequence[Any], role: str = "", **options: Any) -> Variable:
        """Make a weight from the arguments that start with `role`, by default its name."""
        if any(size is None for size in shape):
            raise ShapeError(
                f"Layer '{self.name}' ({type(self).__name__}) cannot make its {name} of shape "
                f"{tuple(shape)}. Give the input a known size on the axes that weights depend on."
            )
        for kind in ("initializer", "regularizer", "constraint"):
            options.setdefault(kind, getattr(self, f"{role or name}_{kind}", None))
        return self.add_weight(shape, name=name, **options)

    def _to_compute_dtype(self, inputs: TensorLike) -> Tensor:
        """Give inputs in the dtype that the weights are read in."""
        engine, dtype = local.engine, self._dtype_policy.compute_dtype
        if type(inputs) in engine.types and inputs.dtype is engine.native_dtypes.get(dtype):
            return inputs
        return to_tensor(inputs, dtype)
