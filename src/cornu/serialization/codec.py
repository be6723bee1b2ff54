"""Turns objects into JSON-ready configs and back."""

from __future__ import annotations

import importlib
import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from cornu.common import dtypes, errors, naming
from cornu.common.registry import OPS
from cornu.common.types import Config
from cornu.engines import registry
from cornu.serialization import builtins, lambdas
from cornu.serialization.custom import (
    CustomObjectScope,
    get_registered_name,
    get_registered_object,
    registered_function,
)
from cornu.serialization.forms import forms_in, with_forms
from cornu.serialization.reassigning import is_setting, mark_reassigned, reassigned

T = TypeVar("T")


class _Shared(threading.local):
    table: dict[int, Any] | None = None
    live: dict[str, Any] | None = None  # users' classes and functions, while `rebuild` runs


_shared = _Shared()
_AS_GIVEN = ("input_layers", "output_layers", "arguments")

_TAGS: dict[str, Callable[[Any], Any]] = {
    "__tuple__": lambda c: tuple(deserialize(c["value"])),
    "__slice__": lambda c: slice(*deserialize([c["start"], c["stop"], c["step"]])),
    "__ellipsis__": lambda c: ...,
    "__bytes__": lambda c: c["value"].encode(),
    "__complex__": lambda c: complex(c["value"]),
    "__lambda__": lambda c: lambdas.load(c, deserialize),
    "__numpy__": lambda c: _array(c),
    "__tensor__": lambda c: OPS["convert_to_tensor"](_array(c), c["dtype"]),
}


def _array(config: Config) -> Any:
    return np.array(config["value"], _array_dtype(config["dtype"]))


def _listed(array: Any) -> Any:
    """JSON has no complex numbers, so those are spelled out."""
    return (array.astype(str) if array.dtype.kind == "c" else array).tolist()


def _array_dtype(name: str) -> Any:
    return (
        str if name.startswith(("str", "<U")) else dtypes.to_numpy(dtypes.standardize_dtype(name))
    )


@contextmanager
def sharing() -> Iterator[dict[int, Any]]:
    """Within this block, an object that occurs twice is written and read as one."""
    outer = _shared.table
    _shared.table = {} if outer is None else outer
    try:
        yield _shared.table
    finally:
        _shared.table = outer


def is_active() -> bool:
    """Return whether this thread is reading or writing a config."""
    return _shared.table is not None


def tagged(tag: str, **config: Any) -> Config:
    """Write a value that JSON has no form for."""
    return {"class_name": tag, "config": config}


def serialize(obj: Any) -> Any:
    """Describe `obj` in JSON's types. Tuples become lists, as Keras expects in configs."""
    if isinstance(obj, np.generic):
        return obj.item()
    if obj is None or isinstance(obj, (str, int, float)):
        return obj
    if isinstance(obj, (list, tuple)):
        return [serialize(item) for item in obj]
    if _is_dict(obj):
        return {key: serialize(value) for key, value in obj.items()}
    if inspect.isfunction(obj):
        return _serialize_function(obj)
    if hasattr(obj, "get_config") and not isinstance(obj, type):
        return _serialize_object(obj)
    return _serialize_tagged(obj)


def _serialize_tagged(obj: Any) -> Config:
    if obj is ...:
        return tagged("__ellipsis__")
    if isinstance(obj, slice):
        return tagged(
            "__slice__", **serialize({k: getattr(obj, k) for k in ("start", "stop", "step")})
        )
    if isinstance(obj, complex):
        return tagged("__complex__", value=str(obj))
    if isinstance(obj, bytes):
        return tagged("__bytes__", value=obj.decode())
    if isinstance(obj, np.ndarray):
        return tagged("__numpy__", value=_listed(obj), dtype=obj.dtype.name)
    if engine := registry.owner(obj):
        return tagged("__tensor__", value=_listed(engine.to_numpy(obj)), dtype=engine.dtype(obj))
    raise TypeError(
        f"Cannot save {obj!r} of type {type(obj).__name__} in a config. Give its class a "
        "`get_config` method, or leave it out of the `get_config` of the object that holds it."
    )


def _name_of(obj: Any) -> str:
    if _shared.live is None or builtins.is_built_in(obj):
        return get_registered_name(obj)
    _shared.live[name := f"{obj.__name__}@{id(obj)}"] = obj
    return name


def is_saved_as_code(fn: Any) -> bool:
    """Return whether `fn` has no name that a config could use."""
    return inspect.isfunction(fn) and fn.__name__ == "<lambda>" and _shared.live is None


def rebuild(obj: T, **changes: Any) -> T:
    """Make an object afresh from its config. What that names need not be registered."""
    source: Any = obj
    outer, _shared.live, _shared.table = (_shared.live, _shared.table), {}, None
    try:
        config, live = source.get_config(), _shared.live
        with CustomObjectScope(live):
            return type(source).from_config(config | changes)  # type: ignore[no-any-return]
    finally:
        _shared.live, _shared.table = outer


def _serialize_function(fn: Any) -> Config:
    if is_saved_as_code(fn):
        raise TypeError(
            "Cannot save a lambda in a config. Use a named function, and decorate it with "
            "`cornu.saving.register_keras_serializable()`."
        )
    name = _name_of(fn)
    module = builtins.keras_module(fn)
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def _serialize_object(obj: Any) -> Config:
    with sharing() as seen:
        if id(obj) in seen and not getattr(obj, "_is_value", False):
            first = seen[id(obj)][1]
            first.setdefault("shared_object_id", id(obj))
            return {key: first[key] for key in (*seen[id(obj)][2], "shared_object_id")}
        cls, module = type(obj), builtins.keras_module(type(obj))
        public = module is not None and ".src." not in module
        own = obj.get_config()
        config: Config = {
            "module": module,
            "class_name": cls.__name__,
            "config": _serialize_config(own),
            "registered_name": None if public else _name_of(cls),
        }
        # Built-in classes take lists for tuples, apart from what they hand on as it is.
        shaped = own if module is None else {k: own[k] for k in _AS_GIVEN if k in own}
        if forms := list(forms_in(shaped)):
            config["cornu_forms"] = forms
        if module is None and (early := _set_before_build(obj)):
            config["cornu_attributes"] = early
        if version := getattr(getattr(obj, "_keras_rules", None), "keras_version", None):
            config["cornu_keras_rules"] = version
        for part in ("build", "compile"):
            extra = getattr(obj, f"get_{part}_config", lambda: None)()
            if extra:
                config[f"{part}_config"] = _serialize_config(extra)
        if "build_config" in config and isinstance(path := getattr(obj, "path", None), str):
            config["cornu_path"] = path
        # The object is kept so that its id is not reused, the keys because callers add more.
        seen[id(obj)] = (obj, config, tuple(config))
        return config


def _set_before_build(obj: Any) -> Config:
    """Return the numbers and text that a user's `build` found in place of the constructor's."""
    names = [name for name, was_built in reassigned(obj).items() if not was_built]
    plain = (int, float, str, type(None))
    return {name: vars(obj)[name] for name in names if isinstance(vars(obj).get(name, obj), plain)}


def _serialize_config(value: Any) -> Any:
    """Like `serialize`, but keep finished configs themselves: they may yet be marked as shared."""
    if _is_dict(value):
        if type(value) is dict and is_config(value) and "registered_name" in value:
            return value
        return {key: _serialize_config(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_serialize_config(item) for item in value]
    return serialize(value)


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and not hasattr(value, "get_config")


def is_config(value: Any) -> bool:
    """Tell a described object from a plain dict."""
    return _is_dict(value) and "class_name" in value and "config" in value


def deserialize(
    config: Any, custom_objects: Mapping[str, Any] | None = None, module: str | None = None
) -> Any:
    """Rebuild what `serialize` described. Nothing is imported or run on the config's word.

    Args:
        config: The description.
        custom_objects: Users' classes and functions by name, besides the registered ones.
        module: Where to look for a class if the config names no module.
    """
    if custom_objects:
        with CustomObjectScope(custom_objects):
            return deserialize(config, module=module)
    if isinstance(config, (list, tuple)):
        items = [deserialize(item) for item in config]
        return items if isinstance(config, list) else getattr(config, "_make", tuple)(items)
    if not _is_dict(config):
        return config
    if not is_config(config):
        plain = {key: deserialize(value) for key, value in config.items()}
        return OrderedDict(plain) if isinstance(config, OrderedDict) else plain
    name = config["class_name"]
    if name in _TAGS:
        return _TAGS[name](config["config"])
    found = _locate(config, module)
    return found if name == "function" else _build_object(found, config)


def _locate(config: Mapping[str, Any], default_module: str | None) -> Any:
    is_function = config["class_name"] == "function"
    name = config["config"] if is_function else config["class_name"]
    module = config.get("module", default_module)
    for key in (config.get("registered_name"), name):
        # A user's class may share its name with an op: `Add`, say.
        if key and ".ops." not in str(module) and (found := get_registered_object(key)):
            return found
    if str(module).startswith("keras.src.ops."):
        node = builtins.find_op(name)
        found = node.function if node and is_function else node
    else:
        # Early Keras 3 wrote a registered function without its package.
        found = builtins.find(module, name) or (registered_function(name) if is_function else None)
    if found is None:
        raise ValueError(
            f"Unknown {'function' if is_function else 'class'} {name!r} (module {module}). If it "
            f"is your own, pass `custom_objects={{{name!r}: ...}}` when loading, or decorate it "
            "with `cornu.saving.register_keras_serializable()`."
        )
    return found


def _build_object(cls: Any, config: Mapping[str, Any]) -> Any:
    with sharing() as built:
        key = config.get("shared_object_id")
        if key in built:
            return built[key]
        if not hasattr(cls, "from_config"):
            raise TypeError(f"{cls.__name__} needs a `from_config` class method to be loaded.")
        obj = cls.from_config(
            with_forms(dict(config["config"] or {}), config.get("cornu_forms", ()))
        )
        if isinstance(config.get("cornu_path"), str):
            vars(obj)["_saved_path"] = config["cornu_path"]
        for name, value in config.get("cornu_attributes", {}).items():
            if is_setting(obj, name) and not builtins.is_built_in(cls):
                setattr(obj, name, value)
                mark_reassigned(obj, name)
        if config.get("build_config") and not getattr(obj, "built", False):
            obj.build_from_config(config["build_config"])
        if "cornu_keras_rules" in config and hasattr(obj, "_follow_keras"):
            obj._follow_keras(str(config["cornu_keras_rules"]))
        if config.get("compile_config"):
            obj.compile_from_config(config["compile_config"])
        if key is not None:
            built[key] = obj
        return obj


def resolve(package: str, identifier: Any, aliases: Mapping[str, str] | None = None) -> Any:
    """Return the object meant by a name such as "glorot_uniform", a config, a class or itself.

    Args:
        package: The one of cornu's packages to search, such as "initializers".
        identifier: What a user passed.
        aliases: Other names for the package's members.
    """
    home = f"cornu.{package}"
    if isinstance(identifier, str):
        found = get_registered_object(identifier)
        identifier = found or _by_name(home, identifier, aliases or {})
    elif is_config(identifier):
        if "module" not in identifier and not get_registered_object(
            name := identifier["class_name"]
        ):
            spelled = {member.lower(): member for member in builtins.members(home)}
            if name not in spelled.values():  # Keras 2 wrote "adam"
                identifier = {**identifier, "class_name": spelled.get(name.lower(), name)}
        return deserialize(identifier, module=home)
    return identifier() if isinstance(identifier, type) else identifier


def _by_name(home: str, name: str, aliases: Mapping[str, str]) -> Any:
    module = importlib.import_module(home)
    members = [m for m in builtins.members(home) if callable(getattr(module, m))]
    known = {naming.snake_case(m): m for m in members} | {m: m for m in members} | dict(aliases)
    member = known.get(name) or {m.lower(): m for m in members}.get(name.lower())
    if member is None:
        choices = sorted(key for key in known if key.islower())
        raise errors.unknown(f"name in `{home}`:", name, choices)
    return getattr(module, member)
