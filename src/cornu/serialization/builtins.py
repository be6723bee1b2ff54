"""The allow-list: which objects a config may name, and what Keras calls their modules."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from cornu.serialization.custom import require_trust

KERAS_VERSION = "3.16.0"  # whose API and formats cornu follows
# A config can reach only the `__all__` of these packages.
_KERAS_MODULES = {
    "cornu.activations": "keras.activations",
    "cornu.applications.scales": "keras.src.applications",
    "cornu.constraints": "keras.constraints",
    "cornu.distillation": "keras.distillation",
    "cornu.dtype_policies": "keras.dtype_policies",
    "cornu.importing": "cornu.importing",
    "cornu.initializers": "keras.initializers",
    "cornu.interop": "keras.layers",
    "cornu.layers": "keras.layers",
    "cornu.losses": "keras.losses",
    "cornu.metrics": "keras.metrics",
    "cornu.models": "keras",
    "cornu.optimizers.schedules": "keras.optimizers.schedules",
    "cornu.optimizers": "keras.optimizers",
    "cornu.quantizers": "keras.quantizers",
    "cornu.random": "keras.random",
    "cornu.regularizers": "keras.regularizers",
}
_PRIVATE_MODULES = {
    "Functional": "keras.src.models.functional",
    "CustomScaleLayer": "keras.src.applications.inception_resnet_v2",
    "LayerScale": "keras.src.applications.convnext",
    "FeatureSpace": "keras.utils",
    "DTypePolicy": "keras",
}
# Keras has spelled its modules in many ways, but these words always say which package is meant.
_PACKAGES = {package.rpartition(".")[2]: package for package in _KERAS_MODULES} | {
    "applications": "cornu.applications.scales",
    "mixed_precision": "cornu.dtype_policies",
    "utils": "cornu.interop",
}
_TOP_LEVEL = ("cornu.models", "cornu.dtype_policies", "cornu.layers")
_FUNCTIONS = ("cornu.activations", "cornu.losses", "cornu.metrics")
_ENGINES = {
    "FlaxLayer": "jax",
    "JaxLayer": "jax",
    "TFSMLayer": "tensorflow",
    "TorchModuleWrapper": "torch",
}
NOT_IN_KERAS = {"PositionEmbedding", "RotaryEmbedding"}
_HELPERS = {"get", "serialize", "deserialize", "Input", "GenerationCache"}


def is_built_in(cls: Any) -> bool:
    """Return whether a class or function is one of cornu's."""
    return str(getattr(cls, "__module__", "")).startswith("cornu.")


def keras_module(obj: Any) -> str | None:
    """Name the module under which Keras knows a class or function; None for users' own."""
    if not is_built_in(obj):
        return None
    if obj.__module__.startswith("cornu.losses") and obj.__name__.islower():
        # Keras finds a function that is in both places under one name only.
        is_metric = obj.__name__ in {*members("cornu.metrics")} - {"huber", "log_cosh"}
        return "keras.metrics" if is_metric else "keras.losses"
    for package, module in _KERAS_MODULES.items():
        if f"{obj.__module__}.".startswith(f"{package}."):
            return _PRIVATE_MODULES.get(obj.__name__, module)
    return getattr(obj, "keras_module", None)  # ops and their calls have it


def members(package: str) -> list[str]:
    """List the names that a config may use from one of cornu's packages."""
    public = [name for name in importlib.import_module(package).__all__ if name not in _HELPERS]
    return public + ["Functional"] * (package == "cornu.models")


def find_op(name: str) -> Any:
    """Look up the node class of a public op; None if there is none."""
    return importlib.import_module("cornu.ops.nodes").operation_class(name)


def find(module: str | None, name: str) -> Any:
    """Look up what a config means by `module` and `name`; None if it is not one of cornu's."""
    words = (module or "").split(".")
    if module == "builtins":
        packages: tuple[str, ...] = _FUNCTIONS
    elif words[0] not in ("keras", "cornu"):
        return None
    else:
        packages = tuple(_PACKAGES[w] for w in words[::-1] if w in _PACKAGES) or _TOP_LEVEL
    if "cornu.layers" in packages or "cornu.interop" in packages:
        packages += ("cornu.interop", "cornu.layers.preprocessing.feature_space")
    for package in packages:
        if name in members(package):
            if name in _ENGINES and _ENGINES[name] not in sys.modules:
                require_trust(f"a {name}, for which {_ENGINES[name]} would be imported")
            found = getattr(importlib.import_module(package), name)
            if callable(found) and (isinstance(found, type) or package in _FUNCTIONS):
                return found
    return None
