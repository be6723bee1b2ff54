"""Public ops as nodes of a model's graph, laid out as `.keras` files have them."""

from __future__ import annotations

import functools
import inspect
from typing import Any, ClassVar

from cornu.common.registry import OPS
from cornu.common.settings import settings
from cornu.common.types import Config, Nest
from cornu.core.operation import Operation
from cornu.core.symbolic import symbols_in
from cornu.ops.saved_names import op_named, saved_class, saved_module
from cornu.ops.sparse import stays_sparse
from cornu.serialization import deserialize, serialize

ONE, MANY, SELECTOR = range(3)
ROLES = {
    "TensorLike": ONE,
    "TensorLike | None": ONE,
    "Sequence[TensorLike]": MANY,
    "Selector": SELECTOR,
    "Selector | None": SELECTOR,
}
# A node's tensors are the arguments of its call and the rest is its config, apart from these.
_CALLED = frozenset(
    "arange.start arange.stop arange.step dot_product_attention.scale full.fill_value "
    "full_like.fill_value geomspace.start geomspace.stop isclose.atol isclose.rtol linspace.start "
    "linspace.stop logspace.start logspace.stop pad.constant_values rearrange.pattern "
    "scale_and_translate.output_shape select.condlist slice.start_indices "
    "slice_update.start_indices".split()
)
_CONFIGURED = frozenset("bincount.weights clip.x_max clip.x_min trapezoid.x".split())


class OpCall(Operation):
    """A public op as a node."""

    function: ClassVar[Any]
    keras_module: ClassVar[str]

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(name)
        self.options, self._remat = options, None  # one op has no insides worth computing again

    @classmethod
    def record(cls, args: tuple[Any, ...], kwargs: Config) -> Any:
        """Record a call to the op, some of whose arguments are symbolic."""
        signature = inspect.signature(cls.function)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs: list[Any] = []
        keywords: Config = {}
        options: Config = {}
        for name, value in bound.arguments.items():
            parameter, place = signature.parameters[name], f"{cls.function.__name__}.{name}"
            if parameter.kind is parameter.VAR_POSITIONAL:
                inputs += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= value
            elif place == "get_item.key":  # in files, a list stands for a tuple of indices
                inputs.append([value] if isinstance(value, list) else _listed(value))
            elif (
                symbols_in(value)
                or place in _CALLED
                or (parameter.annotation in ROLES and place not in _CONFIGURED)
            ):
                inputs.append(_listed(value))
            elif name == "data_format":  # the setting may differ when the node runs
                options[name] = value or settings.data_format
            else:
                options[name] = value
        return cls(**options).symbolic_call(*inputs, **keywords)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        code = inspect.unwrap(self.function).__code__
        if self.function.__name__ == "get_item" and isinstance(args[-1], list):
            args = (*args[:-1], tuple(args[-1]))
        # Options and inputs may alternate in the op's signature.
        ordered, inputs, options = [], list(args), dict(self.options)
        for name in code.co_varnames[: code.co_argcount]:
            if not inputs:
                break
            ordered.append(options.pop(name) if name in options else inputs.pop(0))
        return self.function(*ordered, *inputs, **options | kwargs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        outputs = super().compute_output_spec(*args, **kwargs)
        inputs = symbols_in((args, kwargs))
        for y in symbols_in(outputs):
            is_padded = self.options.get("ragged") is False
            y.ragged = any(x.ragged for x in inputs) and None in y.shape[1:] and not is_padded
            if self.options.get("sparse") or any(x.sparse for x in inputs):
                y.sparse = stays_sparse(self.function.__name__, args, self.options, y)
        return outputs

    def __reduce__(self) -> tuple[Any, ...]:  # pickle cannot find a generated class by its name
        return _blank_call, (self.function.__name__,), vars(self)

    def get_config(self) -> Config:
        return {"name": self.name, **serialize(self.options)}

    @classmethod
    def from_config(cls, config: Config) -> Any:
        known = inspect.signature(cls.function).parameters
        if lacking := [k for k in config.keys() - known - {"trainable"} if config[k] is True]:
            raise ValueError(
                f"The file uses `ops.{cls.function.__name__}` with {lacking[0]}=True, which cornu "
                "does not have. Save the model without that option."
            )
        return cls(**{k: deserialize(v) for k, v in config.items() if k in known or k == "name"})


def _listed(value: Any) -> Any:
    """Keras reads no tuples among a node's inputs."""
    return list(value) if isinstance(value, tuple) else value


def _blank_call(name: str) -> Any:
    return object.__new__(operation_class(name))


@functools.cache
def operation_class(name: str) -> Any:
    """Return the node class for an op's name, or for the name of that class; None if unknown."""
    if (op := op_named(name)) != name:
        return op and operation_class(op)
    members = {"function": staticmethod(OPS[name]), "keras_module": saved_module(name)}
    return type(saved_class(name), (OpCall,), members | {"__module__": __name__})
