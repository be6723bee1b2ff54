"""`torch.nn.Module`s as layers, and layers as modules."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, Self

import torch

from cornu.common import naming
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core.call_stack import inside
from cornu.core.switching import use_backend
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.engines.torch._compat import RebindingModule, hidden_from_old_dynamo
from cornu.interop.base import require_engine
from cornu.layers.base.layer import Layer
from cornu.serialization.custom import require_trust, trusting


class LayerModule(RebindingModule):
    """What `Layer.as_module` gives. Its parameters are the layer's own storage on torch.

    It runs on torch whatever the backend is, and fetches the weights back when it is used after a
    switch. `train()` and `eval()` set the layer's `training`.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        self._engine = registry.load("torch")
        self._bind()

    def _bind(self) -> None:
        parameters: dict[str, Any] = {}
        for variable in self.layer.weights:
            stem, count = variable.path.replace(".", "_"), 0
            while naming.numbered(stem, count) in parameters:
                count += 1
            parameters[naming.numbered(stem, count)] = variable._hand_out(self._engine)
        self._set_parameters(parameters)

    @hidden_from_old_dynamo
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the layer."""
        if local.engine is not self._engine:
            with use_backend("torch"):
                return self.forward(*args, **kwargs)
        return self.layer(*args, **{"training": self.training, **kwargs})


class TorchModuleWrapper(Layer):
    """Wrap a `torch.nn.Module` as a layer.

    The module's parameters and floating-point buffers become the layer's weights, without a copy. A
    module that you assign to an attribute of a layer is wrapped automatically. The wrapper runs
    only on the torch backend, and raises a `BackendError` on any other.

    In a functional or sequential model, the module is saved as a pickle, which loads only with
    `safe_mode=False`.

    Args:
        module: The module. It is moved to the backend's device.
        output_shape: The output's shape, with the batch axis. By default it is inferred.

    Call arguments:
        *args: Passed to the module, as are keyword arguments.
        training: Whether the module runs in `train()` or `eval()` mode. A frozen module that has
            floating-point buffers, such as batch normalisation, stays in `eval()` mode.

    Example:
        >>> import torch
        >>> with cornu.use_backend("torch"):
        ...     layer = cornu.layers.TorchModuleWrapper(torch.nn.Linear(3, 4))
        ...     tuple(layer(np.ones((2, 3))).shape)
        (2, 4)
        >>> [weight.shape for weight in layer.weights]
        [(4, 3), (4,)]
    """

    def __init__(
        self,
        module: Any,
        name: str | None = None,
        output_shape: Sequence[int | None] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        if not isinstance(module, torch.nn.Module):
            raise ValueError(f"`module` must be a torch.nn.Module, not {module!r}.")
        self._engine = engine = registry.load("torch")
        vars(self).update(module=module.to(engine.device), output_shape=output_shape, built=True)  # type: ignore[attr-defined]
        floats = {key: x for key, x in module.named_buffers() if x.is_floating_point()}
        self._buffer_names = tuple(floats)
        with inside(self):
            self._variables = {
                key: Variable._around(engine, x, key, x.requires_grad)
                for key, x in {**dict(module.named_parameters()), **floats}.items()
            }

    module: Any
    output_shape: Sequence[int | None] | None

    @classmethod
    def around(cls, module: Any) -> Layer:
        """Give the layer for a module: a new wrapper, or the layer that it was made from."""
        return module.layer if isinstance(module, LayerModule) else cls(module)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "module" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self._module_with_weights(), name)

    def _module_with_weights(self) -> Any:
        for variable in self._variables.values():
            variable._hand_out(self._engine)
        return self.module

    def call(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Any:
        require_engine(self, "torch")
        if local.undo_log is not None:  # a compiled module reads its weights unseen
            local.undo_log.catch_up()
        self.module.train(bool(training and (self.trainable or not self._buffer_names)))
        values = {key: variable.value for key, variable in self._variables.items()}
        if local.variable_scope is None and local.autocast in (None, self.variable_dtype):
            return self.module(*args, **kwargs)
        # Modules update their buffers in place, which a transform would not notice.
        values |= {key: values[key].clone() for key in self._buffer_names}
        if local.engine.tracing():
            values = {key: x.clone() for key, x in self.module.named_buffers()} | values
        outputs = torch.func.functional_call(self.module, values, args, kwargs)
        for key in self._buffer_names if self.module.training else ():
            self._variables[key].assign(values[key].detach())
        return outputs

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        if self.output_shape is None:
            return super().compute_output_spec(*args, **kwargs)
        return KerasTensor(self.output_shape, self.compute_dtype)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        store.update(self._module_with_weights().state_dict())

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        values = {key: self._engine.from_numpy(store[key]) for key in store}
        self._module_with_weights().load_state_dict(values)

    def _option(self, name: str) -> Any:
        if name != "module":
            return super()._option(name)
        torch.save(self._module_with_weights(), pickled := io.BytesIO())
        return base64.b64encode(pickled.getvalue()).decode()

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: Config | None = None, safe_mode: bool | None = None
    ) -> Self:
        """Make a layer from its config. That holds a pickle, so it has to be trusted.

        Args:
            config: What `get_config` gave.
            custom_objects: Your own classes and functions that the config names, by name.
            safe_mode: Pass False to trust the config. By default the load in progress decides.
        """
        with trusting(safe_mode is False):
            require_trust("a pickled torch module")
        pickled = io.BytesIO(base64.b64decode(config["module"]))
        module = torch.load(pickled, "cpu", weights_only=False)  # its GPU may not be here
        return super().from_config({**config, "module": module}, custom_objects)
