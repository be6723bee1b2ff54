"""On its torch backend, Keras' layers are modules of torch's. This lets cornu's pass for them."""

from __future__ import annotations

import functools
import sys
from typing import Any

from cornu.engines import registry
from cornu.layers import Layer
from cornu.layers.base.state import LayerState

_METHODS = "cpu cuda eval load_state_dict named_parameters requires_grad_ state_dict to train"


class _Method:
    """It exists only on that backend, since libraries such as SHAP tell the frameworks by it."""

    def __init__(self, name: str) -> None:
        self._name, self._own = name, vars(Layer).get(name)

    def __get__(self, layer: Any, owner: type) -> Any:
        if layer is None:
            return self
        if registry.active_name() != "torch":
            raise AttributeError(f"In place of Keras, only the torch backend has `{self._name}`.")
        if self._own is not None:
            return functools.partial(self._own, layer)

        def call(*args: Any, **kwargs: Any) -> Any:
            result = getattr(module := layer.as_module(), self._name)(*args, **kwargs)
            return layer if result is module else result

        return call


@functools.cache
def _let_modules_hold_layers() -> None:
    """Without this a module's `parameters` would leave out those of a layer in it, in silence."""
    module = sys.modules["torch"].nn.Module
    assign, add = module.__setattr__, module.add_module

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if isinstance(value, Layer) and not type(self).__module__.startswith("cornu."):
            assign(self, name, value.as_module())
            vars(self)[name] = value
        else:
            assign(self, name, value)

    module.__setattr__ = set_attribute
    module.add_module = lambda self, name, x: add(
        self, name, x.as_module() if isinstance(x, Layer) else x
    )


def add_methods() -> None:
    """Give layers the methods, and patch torch once a layer is made for it."""
    for name in _METHODS.split():
        setattr(Layer, name, _Method(name))
    start = LayerState.__init__

    @functools.wraps(start)
    def on_creation(self: LayerState, **kwargs: Any) -> None:
        if registry.active_name() == "torch":
            registry.load("torch")
            _let_modules_hold_layers()
        start(self, **kwargs)

    LayerState.__init__ = on_creation  # type: ignore[method-assign]
