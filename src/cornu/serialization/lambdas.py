"""Lambdas as bytecode, in the form that Keras writes. Only trusted configs may hold them."""

from __future__ import annotations

import base64
import dis
import importlib
import marshal
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from cornu.common.types import Config
from cornu.serialization.custom import get_registered_object, require_trust

# Keras does not record what a lambda's global names meant; these are the usual ones.
_USUAL = {"cornu": "cornu", "keras": "cornu", "ops": "cornu.ops", "np": "numpy", "math": "math"}
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def dump(fn: Any, encode: Callable[[Any], Any]) -> Config:
    """Describe a function by its bytecode, and what `encode` makes of the values that it uses."""
    modules, values = {}, {}
    for name in sorted(set(_global_names(fn.__code__)) & fn.__globals__.keys()):
        if isinstance(value := fn.__globals__[name], types.ModuleType):
            modules[name] = value.__name__
            continue
        try:
            values[name] = encode(value)
        except TypeError:
            warnings.warn(
                f"A lambda uses `{name}`, which cannot be saved. Pass it in `custom_objects` "
                "when loading.",
                stacklevel=2,
            )
    return {
        "code": base64.encodebytes(marshal.dumps(fn.__code__)).decode(),
        "defaults": encode(fn.__defaults__ and list(fn.__defaults__)),
        "closure": encode(fn.__closure__ and [cell.cell_contents for cell in fn.__closure__]),
        "modules": modules,
        "globals": values,
        "python": _PYTHON,
    }


def load(config: Config, decode: Callable[[Any], Any]) -> Callable[..., Any]:
    """Undo `dump`."""
    require_trust("a lambda's bytecode")
    if "value" in config:  # how Keras writes a lambda outside a `Lambda` layer
        config = dict(zip(("code", "defaults", "closure"), decode(config["value"]), strict=True))
    if config.get("python", _PYTHON) != _PYTHON:
        raise ValueError(
            f"The config holds a lambda's bytecode for Python {config['python']}, which "
            f"{_PYTHON} cannot run. Load it there, and use a named, registered function instead."
        )
    code = marshal.loads(base64.decodebytes(config["code"].encode()))
    modules, values, scope = _USUAL | config.get("modules", {}), config.get("globals", {}), {}
    for name in _global_names(code):
        if (given := get_registered_object(name)) is not None:
            scope[name] = given
        elif name in values:
            scope[name] = decode(values[name])
        elif name in modules:
            scope[name] = importlib.import_module(modules[name])
    defaults, cells = (tuple(decode(config.get(key)) or ()) for key in ("defaults", "closure"))
    return types.FunctionType(code, scope, None, defaults, tuple(map(types.CellType, cells)))
