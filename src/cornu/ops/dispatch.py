"""The wrapper around every public op: it unwraps variables, promotes dtypes and notices symbols.

An op's annotations say which arguments are tensors. `TensorLike` ones are converted and, where
the decorator asks, promoted together; `Selector` ones are only converted. The body then sees
tensors of the active engine and nothing else.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, cast

from cornu import dtypes
from cornu.core.conversion import to_tensor
from cornu.core.operation import Operation
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.engines.operators import OPS
from cornu.serialization import deserialize, serialize
from cornu.state import local, settings
from cornu.types import Axis, Config, Tensor

F = TypeVar("F", bound=Callable[..., Any])
_KEEP, _PROMOTE, _FLOAT = range(3)
_ONE, _MANY, _SELECTOR = range(3)
_ROLES = {
    "TensorLike": _ONE,
    "TensorLike | None": _ONE,
    "Sequence[TensorLike]": _MANY,
    "Selector": _SELECTOR,
    "Selector | None": _SELECTOR,
}
# Where a file's name for an op is not its own name in camel case.
_CLASS_NAMES = {"batch_normalization": "BatchNorm", "layer_normalization": "LayerNorm"}
# Node classes in Keras' files that are another op's under a second name.
_ALIASES = {"Abs": "absolute", "ConvertToTensor": "array", "TrueDivide": "divide"}
_GROUPS = {
    "core": "cast stop_gradient unstack",
    "math": "erf erfinv logsumexp rsqrt",
    "nn": "one_hot",
}
_GROUP_OF = {name: group for group, names in _GROUPS.items() for name in names.split()}
_NN_MODULES = ("activations", "crossentropy", "normalization", "attention", "windows")


def op(fn: F) -> F:
    """Make `fn` a public op whose tensor arguments keep their dtypes."""
    return _wrap(fn, _KEEP)


def promoted_op(fn: F) -> F:
    """Make `fn` a public op whose `TensorLike` arguments are brought to one dtype."""
    return _wrap(fn, _PROMOTE)


def float_op(fn: F) -> F:
    """Like `promoted_op`, and integers and booleans become floats."""
    return _wrap(fn, _FLOAT)


class _SymbolicError(Exception):
    """An argument is symbolic."""


def _wrap(fn: F, rule: int) -> F:
    code: Any = fn.__code__
    names = code.co_varnames[: code.co_argcount]
    roles = [
        (i, n, _ROLES[a]) for i, n in enumerate(names) if (a := fn.__annotations__[n]) in _ROLES
    ]
    variadic = bool(code.co_flags & inspect.CO_VARARGS)  # then the rest are tensors too

    def general(*args: Any, **kwargs: Any) -> Any:
        values = list(args)
        wanted = (
            roles + [(i, "", _ONE) for i in range(len(names), len(args))] if variadic else roles
        )
        try:
            _convert(values, ready := dict(kwargs), wanted, rule)
        except _SymbolicError:
            return operation_class(fn.__name__).record(args, kwargs)
        return fn(*values, **ready)

    # The common calls, with tensors that are fine as they are, skip all of that.
    def unary(*args: Any, **kwargs: Any) -> Any:
        engine = local.engine
        if (
            args
            and type(x := args[0]) in engine.types
            and (rule != _FLOAT or x.dtype in engine.floats)
        ):
            return fn(*args, **kwargs)
        return general(*args, **kwargs)

    def binary(*args: Any, **kwargs: Any) -> Any:
        engine = local.engine
        if len(args) == 2 and not kwargs and type(a := args[0]) in engine.types:
            b, dtype = args[1], a.dtype
            if type(b) in engine.types:
                if b.dtype == dtype and (rule != _FLOAT or dtype in engine.floats):
                    return fn(a, b)
            elif type(b) in (float, int) and dtype in engine.floats:
                return fn(a, engine.scalar(b, engine.dtype(a)))
        return general(*args, **kwargs)

    leading = [(i, role) for i, _, role in roles]
    if leading == [(0, _ONE)] and not variadic:
        wrapper = unary
    else:
        wrapper = binary if leading == [(0, _ONE), (1, _ONE)] and rule != _KEEP else general
    OPS[fn.__name__] = wrapper = functools.wraps(fn)(wrapper)
    home = fn.__module__.rpartition(".")[2]
    vars(wrapper)["group"] = _GROUP_OF.get(fn.__name__, "nn" if home in _NN_MODULES else "numpy")
    return cast(F, wrapper)


def _convert(args: list[Any], kwargs: Config, roles: list[tuple[int, str, int]], rule: int) -> None:
    """Replace the tensor arguments in `args` and `kwargs` by tensors."""
    engine = local.engine
    places: list[tuple[Any, Any]] = []  # a container and a key, for each `TensorLike`
    for position, name, role in roles:
        holder, key = cast(Any, (args, position) if position < len(args) else (kwargs, name))
        if holder is kwargs and name not in kwargs:
            continue
        x = holder[key]
        if role == _MANY and not isinstance(x, KerasTensor):
            holder[key] = items = list(x)
            places += [(items, i) for i in range(len(items))]
        elif role == _SELECTOR and x is not None:
            holder[key] = _tensor(x)
        elif x is not None:
            places.append((holder, key))
    kinds = []
    for holder, key in places:
        x = holder[key]
        weak = None if rule == _KEEP else engine.scalars.get(type(x))
        if weak is None and type(x) not in engine.types:
            holder[key] = x = _tensor(x)
        kinds.append(weak or engine.dtype(x))
    if rule == _KEEP or not kinds:
        return
    dtype = dtypes.promote(kinds)
    if rule == _FLOAT:
        dtype = dtypes.inexact(dtype)
    for (holder, key), kind in zip(places, kinds, strict=True):
        if kind != dtype or kind == "bool":
            holder[key] = to_tensor(holder[key], dtype)


def _tensor(x: Any) -> Tensor:
    if isinstance(x, KerasTensor) or (isinstance(x, (list, tuple)) and symbols_in(x)):
        raise _SymbolicError
    return to_tensor(x)


class OpCall(Operation):
    """A public op as a node. As files expect, tensors are its inputs and the rest its config."""

    function: ClassVar[Any]
    group: ClassVar[str]
    # Files list these in the config, which works as long as they are plain numbers.
    _CONFIGURED = frozenset({("clip", "x_min"), ("clip", "x_max")})

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(name)
        self.options = options

    @classmethod
    def record(cls, args: tuple[Any, ...], kwargs: Config) -> Any:
        """Record a call to the op, some of whose arguments are symbolic."""
        signature = inspect.signature(cls.function)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs: list[Any] = []
        options: Config = {}
        for name, value in bound.arguments.items():
            parameter, place = signature.parameters[name], (cls.function.__name__, name)
            role = _ROLES.get(parameter.annotation)
            if parameter.kind is parameter.VAR_POSITIONAL:
                inputs += value
            elif place in cls._CONFIGURED and isinstance(value, (int, float)):
                options[name] = value
            elif place == ("get_item", "key"):  # in files, a list stands for a tuple of indices
                inputs.append([value] if isinstance(value, list) else _listed(value))
            elif role is not None or symbols_in(value):
                inputs.append(_listed(value))
            elif name == "data_format":  # the setting may differ when the node runs
                options[name] = value or settings.data_format
            else:
                options[name] = value
        return cls(**options).symbolic_call(*inputs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        code = self.function.__wrapped__.__code__
        if self.function.__name__ == "get_item" and isinstance(args[-1], list):
            args = (*args[:-1], tuple(args[-1]))
        # Options and inputs may alternate in the op's signature.
        ordered, inputs, options = [], list(args), dict(self.options)
        for name in code.co_varnames[: code.co_argcount]:
            if not inputs:
                break
            ordered.append(options.pop(name) if name in options else inputs.pop(0))
        return self.function(*ordered, *inputs, **options, **kwargs)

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


def _class_name(name: str) -> str:
    return _CLASS_NAMES.get(name) or "".join(word.capitalize() for word in name.split("_"))


@functools.cache
def operation_class(name: str) -> Any:
    """Give the node class for an op's name, or for the name of that class; None if unknown."""
    if name not in OPS:
        found = _ALIASES.get(name) or next((op for op in OPS if _class_name(op) == name), None)
        return found and operation_class(found)
    function: Any = OPS[name]
    if not hasattr(function, "group"):
        return None
    members = {"function": staticmethod(function), "group": function.group, "__module__": __name__}
    return type(_class_name(name), (OpCall,), members)


OPS["operation_class"] = operation_class


def one_axis(axis: int, rank: int) -> int:
    """Give `axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"Axis {axis} is out of range for a tensor with {rank} axes.")
    return int(axis % rank)


def many_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    """Give one axis, several, or all for None, counted from the front."""
    if axis is None:
        return tuple(range(rank))
    if not isinstance(axis, Sequence):
        return (one_axis(axis, rank),)
    axes = tuple([one_axis(one, rank) for one in axis])
    if len(set(axes)) != len(axes):
        raise ValueError(f"The axes {axis} name one axis twice.")
    return axes
