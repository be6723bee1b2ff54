"""Process-wide settings, which start from `keras.json` and the environment."""

from __future__ import annotations

import json
import os
import warnings
from typing import Any

from cornu.common import errors

FLOATX = ("bfloat16", "float16", "float32", "float64")
X64_MODES = ("off", "explicit_x64")
DATA_FORMATS = ("channels_last", "channels_first")


class Settings:
    """What `cornu.config` reads and writes. `keras.json` gives the starting values."""

    def __init__(self) -> None:
        stored = _read_keras_json()
        self.stored_backend: str | None = stored.get("backend")
        self.floatx: str = _stored_choice(stored, "floatx", FLOATX, "float32")
        self.data_format: str = _stored_choice(
            stored, "image_data_format", DATA_FORMATS, "channels_last"
        )
        if asked := os.environ.get("KERAS_X64_MODE"):
            stored["x64_mode"] = errors.one_of("KERAS_X64_MODE", asked, X64_MODES)
        self.x64_mode: str = _stored_choice(stored, "x64_mode", X64_MODES, "off")
        self.epsilon: float = stored.get("epsilon", 1e-7)
        self.dtype_policy: str | None = None
        self.distribution: Any = None
        self.dataset_format: str | None = None  # what loaders give by default
        self.tapes_frozen_weights = False  # as Keras does, whose Grad-CAM recipes count on it
        self.portable_random = False
        self.flash_attention = True
        self.unsafe_deserialization = self.nan_check = False
        self.traceback_filtering = self.interactive = True
        self.max_epochs = _limit("KERAS_MAX_EPOCHS")
        self.max_steps = _limit("KERAS_MAX_STEPS_PER_EPOCH")
        self.inductor = os.environ.get("CORNU_INDUCTOR") != "0"
        # Counts every change that could outdate a cache, so that "nothing changed" is one compare.
        self.revision = 0

    def fingerprint(self) -> tuple[object, ...]:
        """The settings that a traced function bakes in."""
        switches = self.portable_random, self.flash_attention
        return self.floatx, self.data_format, self.epsilon, self.x64_mode, switches

    def change(self, **values: object) -> None:
        """Set the named settings."""
        vars(self).update(values)
        self.revision += 1


def keras_home() -> str:
    """Name the folder of settings and downloads, which cornu shares with Keras."""
    return os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras")


def _read_keras_json() -> dict[str, Any]:
    path = os.path.join(keras_home(), "keras.json")
    try:
        with open(path, "rb") as file:
            stored = json.load(file)
        if isinstance(stored, dict):
            return stored
        problem = "it does not hold a JSON object"
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        problem = str(error)
    warnings.warn(f"Ignoring {path}: {problem}. Fix or delete that file.", stacklevel=2)
    return {}


def _limit(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return errors.whole_number(variable, int(text) if text.isdigit() else text) if text else None


def _stored_choice(stored: dict[str, Any], key: str, known: tuple[str, ...], default: str) -> str:
    value = stored.get(key, default)
    if value not in known:
        raise ValueError(f"keras.json sets {key} to {value!r}. Change it to one of {known}.")
    return str(value)


# Other modules hold this object, so reloading this one must not replace it.
if "settings" not in globals():
    settings = Settings()
