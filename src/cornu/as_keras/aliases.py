"""Answers imports of `keras` with cornu's modules."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import cornu
from cornu.common.settings import settings
from cornu.serialization.builtins import KERAS_VERSION

_ROOTS = ("keras._tf_keras.keras", "tensorflow.keras", "keras._tf_keras", "keras")


def _package(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    return module


class _Aliases:
    """A finder and loader for the import system."""

    def __init__(self) -> None:
        # Libraries choose their code by Keras' version, so the top is a module of its own.
        top = _package(
            "keras",
            __all__=cornu.__all__,
            __dir__=lambda: cornu.__all__,
            __doc__=cornu.__doc__,
            __file__=cornu.__file__,
            __getattr__=self._member,
            __version__=KERAS_VERSION,
            version=lambda: KERAS_VERSION,
        )
        self._modules = {"": top}

    def _member(self, name: str) -> Any:
        return self._module(".src") if name == "src" else getattr(cornu, name)

    def _module(self, path: str) -> Any:
        """Return what lies at a path such as ".layers" below `keras`, or None."""
        if path.startswith(".src") and ".src" not in self._modules:
            from cornu.as_keras.private import MODULES

            for inner, members in MODULES.items():
                words = f".src.{inner}".rstrip(".").split(".")
                for end in range(2, len(words) + 1):
                    if (name := ".".join(words[:end])) not in self._modules:
                        self._modules[name] = _package(f"keras{name}")
                        setattr(
                            self._modules[name.rpartition(".")[0]],
                            words[end - 1],
                            self._modules[name],
                        )
                vars(self._modules[".".join(words)]).update(members)
        if path in self._modules:
            return self._modules[path]
        parent, _, name = path.rpartition(".")
        found = getattr(self._module(parent), name, None)
        return found if isinstance(found, ModuleType) else None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        root = next((root for root in _ROOTS if f"{name}.".startswith(f"{root}.")), None)
        if root is None:
            return None
        if (module := self._module(name.removeprefix(root))) is None:
            # Left to the next finder, one of cornu's files might be run again under this name.
            raise ModuleNotFoundError(f"cornu stands in for Keras, and has no {name!r}.", name=name)
        return ModuleSpec(name, self, origin=cornu.__file__, loader_state=module, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = module.__spec__.loader_state


def install_as_keras() -> None:
    """Make `import keras` and `tensorflow.keras` give cornu, for every library in this process.

    Call it before importing TensorFlow or a library built on Keras, such as KerasHub or KerasTuner.
    Keras need not be installed. `keras.version()` then gives the version of Keras that cornu
    follows. Of the private `keras.src`, only what those two libraries use exists.

    cornu then takes Keras' defaults: the backend is TensorFlow unless another is chosen, and the
    loaders give `tf.data`, if TensorFlow is installed. The older names of `tf.keras` exist too.

    A spawned process has to call it again. To run a script unchanged, use `cornu run script.py`.

    Raises:
        RuntimeError: If the real Keras has already been imported.

    Example:
        ```python
        cornu.install_as_keras()
        import keras_hub

        model = keras_hub.models.CausalLM.from_preset("hf://distilbert/distilgpt2")
        ```
    """
    if any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        return
    if sys.modules.get("keras") is not None:
        raise RuntimeError(
            "Keras has been imported already, and its objects do not mix with cornu's. Call "
            "`install_as_keras` before you import TensorFlow or a library that uses Keras."
        )
    importlib.import_module("cornu.as_keras.private").add_attributes()
    importlib.import_module("cornu.as_keras.tf_keras").add_names()
    importlib.import_module("cornu.as_keras.torch_modules").add_methods()
    settings.stored_backend = settings.stored_backend or "tensorflow"  # as in Keras, if it is there
    sys.modules.pop("keras", None)
    sys.meta_path.insert(0, _Aliases())
