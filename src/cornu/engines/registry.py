"""Finds engines by name, loads each once, and picks the first one."""

from __future__ import annotations

import copyreg
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.engines.base import Engine

BUILT_IN = {
    "jax": "cornu.engines.jax:JaxEngine",
    "torch": "cornu.engines.torch:TorchEngine",
    "tensorflow": "cornu.engines.tensorflow:TensorFlowEngine",
    "numpy": "cornu.engines.numpy:NumpyEngine",
    "openvino": "cornu.engines.openvino:OpenVinoEngine",
}
ENTRY_POINT_GROUP = "cornu.engines"
# Where to find an engine's tensor class, so that a tensor is recognised without an import.
_TENSOR_CLASSES = {
    "jax": ("Array",),
    "torch": ("Tensor",),
    "tensorflow": ("Tensor", "Variable", "IndexedSlices", "SparseTensor", "RaggedTensor"),
}

# Variables refer to their engine by identity, so a reload must keep the loaded ones.
if "loaded" not in globals():
    loaded: dict[str, Engine] = {}
    _hooks: dict[str, Callable[[Engine], None]] = {}
    _lock = threading.RLock()


def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow to import

    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def installed() -> list[str]:
    """Name the built-in engines whose package is there, in order of preference."""
    return [name for name in BUILT_IN if _is_installed(name)]


def _is_installed(package: str) -> bool:
    if package in sys.modules:
        return sys.modules[package] is not None
    return importlib.util.find_spec(package) is not None


def require(name: str) -> str:
    """Give the place of an engine's class, if it is known and installed."""
    target = BUILT_IN.get(name) or _plug_ins().get(name)
    if target is None:
        raise errors.unknown("backend", name, [*BUILT_IN, *_plug_ins()])
    if name in BUILT_IN and not _is_installed(name):
        needs = "openvino onnx" if name == "openvino" else name
        raise ImportError(
            f"The {name} backend is not installed. Run `pip install {needs}`, "
            f"or choose one that is: {', '.join(installed())}."
        )
    return target


def class_of(name: str) -> type[Engine]:
    """Import an engine, without starting it."""
    module, _, attribute = require(name).partition(":")
    return getattr(importlib.import_module(module), attribute)  # type: ignore[no-any-return]


def load(name: str) -> Engine:
    """Give the engine of that name, importing it if need be."""
    if not isinstance(name, str):
        raise errors.unknown("backend", name, BUILT_IN)
    with _lock:
        if name not in loaded:
            engine = class_of(name)()
            copyreg.pickle(type(engine), _by_name)
            for hook in _hooks.values():
                hook(engine)
            loaded[name] = engine
        return loaded[name]


def _by_name(engine: Engine) -> tuple[Any, ...]:
    """Pickle and copy an engine as its name: there is one of each."""
    return load, (engine.name,)


def for_every_engine(key: str, hook: Callable[[Engine], None]) -> None:
    """Call `hook` on the loaded engines now, and on others as they load. Replaces `key`'s last."""
    with _lock:
        _hooks[key] = hook
        for engine in loaded.values():
            hook(engine)


def owner(x: Any) -> Engine | None:
    """Give the engine that `x` is a tensor of. NumPy arrays belong to none."""
    for name, engine in list(loaded.items()):
        if name not in ("numpy", "openvino") and isinstance(x, engine.tensor_class):
            return engine
    for name, classes in _TENSOR_CLASSES.items():
        module = None if name in loaded else sys.modules.get(name)
        if module and isinstance(x, tuple(getattr(module, c, ()) for c in classes)):
            return load(name)
    return None


def set_default(engine: Engine) -> None:
    """Make `engine` the one for every thread that has not chosen its own."""
    type(local).engine = engine


def is_default(engine: Engine) -> bool:
    """Tell whether `engine` is the process-wide one."""
    return vars(type(local))["engine"] is engine


def active_name() -> str:
    """Name this thread's backend, without loading it."""
    engine = vars(local).get("engine") or vars(type(local))["engine"]
    return engine.concrete.name if isinstance(engine, Engine) else _first_choice()


def _first_choice() -> str:
    asked = os.environ.get("CORNU_BACKEND") or os.environ.get("KERAS_BACKEND")
    if asked:
        return asked
    # Keras writes a keras.json naming TensorFlow by itself, even where that is not installed.
    stored, present = settings.stored_backend, installed()
    if stored and (stored in present or stored in _plug_ins()):
        return stored
    return present[0]


class _FirstUse:
    """Stands in for the default engine until one is needed."""

    def __get__(self, instance: object, cls: type) -> Engine:
        engine = load(_first_choice())
        set_default(engine)
        return engine


if "engine" not in vars(type(local)):
    type(local).engine = _FirstUse()  # type: ignore[assignment]
