"""Lets `tf.train.Checkpoint` and `tf.saved_model.save` take layers, optimizers and metrics."""

from __future__ import annotations

import re
import weakref
from typing import Any

from cornu.engines import registry
from cornu.engines.tensorflow import _compat

_KINDS = "variable", "layer", "metric", "optimizer", "seed"
_stand_ins: weakref.WeakKeyDictionary[Any, _StandIn] = weakref.WeakKeyDictionary()


def _adapted(x: Any) -> Any:
    """Give what TensorFlow tracks in place of one of cornu's objects; None for anything else."""
    kind = getattr(type(x), "_tracked_as", None)
    if kind in ("variable", "seed"):
        return getattr(x, "state", x)._hand_out(registry.load("tensorflow"))
    if kind is not None and x not in _stand_ins:
        _stand_ins[x] = _StandIn(x)
    return kind and _stand_ins[x]


class _StandIn(_compat.Trackable):  # type: ignore[misc, valid-type]
    """Its children are an object's members, by kind and number. Its public names are that's."""

    def __init__(self, source: Any) -> None:
        self._source = weakref.ref(source)
        source._watch(self._restore_new)

    def __getattr__(self, name: str) -> Any:
        return (
            object.__getattribute__(self, name) if name[0] == "_" else getattr(self._source(), name)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._source()(*args, **kwargs)  # type: ignore[misc]

    def _members(self) -> dict[str, Any]:
        source: Any = self._source()
        return {f"{k}_{at}": x for k in _KINDS for at, x in enumerate(source._of_kind(k))}

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: _adapted(member) for name, member in self._members().items()}

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        if not re.fullmatch(rf"({'|'.join(_KINDS)})_\d+|root|save_counter", name):
            raise ValueError(
                f"The checkpoint has {name!r}, so Keras wrote it. Restore it there, and bring the "
                "weights over with `save_weights` and `load_weights`."
            )
        return _adapted(self._members().get(name))

    def _restore_new(self) -> None:
        """A checkpoint may be restored before the weights or the slots exist."""
        self._maybe_initialize_trackable()
        for name, member in self._members().items() if self._deferred_dependencies else ():
            if name in self._deferred_dependencies:
                self._handle_deferred_dependencies(name, _adapted(member))


def _exported(x: Any, folder: str) -> bool:
    """A model that is saved without signatures gets those of `export`."""
    if is_model := hasattr(type(x), "_tracked_as") and hasattr(x, "export"):
        x.export(folder, "tf_saved_model", False)
    return is_model


def register() -> None:
    """Have TensorFlow's checkpoints, modules and SavedModels see cornu's objects."""
    _compat.track_with(_adapted, _exported)
