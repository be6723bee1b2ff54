"""Process-wide settings. Worker processes inherit them, whether they are forked or spawned."""

from __future__ import annotations

from cornu.common import errors
from cornu.common.console import (
    disable_interactive_logging,
    enable_interactive_logging,
    is_interactive_logging_enabled,
)
from cornu.common.settings import DATA_FORMATS, FLOATX, X64_MODES, settings
from cornu.common.spawning import configure
from cornu.core.switching import backend, set_backend
from cornu.dtype_policies import dtype_policy, set_dtype_policy
from cornu.engines import registry

__all__ = [
    "backend",
    "disable_flash_attention",
    "disable_interactive_logging",
    "disable_nan_check",
    "disable_portable_random",
    "disable_traceback_filtering",
    "dtype_policy",
    "enable_flash_attention",
    "enable_interactive_logging",
    "enable_nan_check",
    "enable_portable_random",
    "enable_traceback_filtering",
    "enable_unsafe_deserialization",
    "epsilon",
    "floatx",
    "image_data_format",
    "is_flash_attention_enabled",
    "is_interactive_logging_enabled",
    "is_nan_check_enabled",
    "is_nnx_enabled",
    "is_portable_random_enabled",
    "is_traceback_filtering_enabled",
    "max_epochs",
    "max_steps_per_epoch",
    "set_backend",
    "set_dtype_policy",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
    "set_max_epochs",
    "set_max_steps_per_epoch",
    "set_x64_mode",
    "x64_mode",
]


def floatx() -> str:
    """Name the default float dtype."""
    return settings.floatx


def set_floatx(value: str) -> None:
    """Set the default float dtype: "bfloat16", "float16", "float32" or "float64"."""
    configure(floatx=errors.one_of("floatx", value, FLOATX))


def x64_mode() -> str:
    """Give the mode that `set_x64_mode`, `KERAS_X64_MODE` or `keras.json` chose."""
    return settings.x64_mode


def set_x64_mode(mode: str) -> None:
    """Say what becomes of a request for a 64-bit dtype. Defaults stay at 32 bits either way.

    Args:
        mode: With "explicit_x64" every backend honours it. With "off", JAX is left as it is
            configured, which by default means 32 bits and a warning; the others honour it.
    """
    configure(x64_mode=errors.one_of("mode", mode, X64_MODES))
    for engine in list(registry.loaded.values()):
        engine.allow_64_bits(mode != "off")


def epsilon() -> float:
    """Give the small number that keeps logarithms and quotients finite."""
    return settings.epsilon


def set_epsilon(value: float) -> None:
    """Set the number that `epsilon` gives."""
    configure(epsilon=errors.fraction("epsilon", value))


def image_data_format() -> str:
    """Say where images have their channel axis by default."""
    return settings.data_format


def set_image_data_format(data_format: str) -> None:
    """Set the default to "channels_last" or "channels_first"."""
    configure(data_format=errors.one_of("data_format", data_format.lower(), DATA_FORMATS))


def enable_portable_random() -> None:
    """Make dropout and `cornu.random` give the same numbers on every backend.

    The numbers then come from a hash made of ordinary ops, which is slow unless compiled.
    """
    configure(portable_random=True)


def disable_portable_random() -> None:
    """Go back to each engine's own generator."""
    configure(portable_random=False)


def is_portable_random_enabled() -> bool:
    """Tell whether `enable_portable_random` is in force."""
    return settings.portable_random


def enable_flash_attention() -> None:
    """Let attention use the backend's fused kernel where it can, as it does at the start."""
    configure(flash_attention=True)


def disable_flash_attention() -> None:
    """Make attention compute its weights, unless it was given `flash_attention=True`."""
    configure(flash_attention=False)


def is_flash_attention_enabled() -> bool:
    """Tell whether `enable_flash_attention` is in force."""
    return settings.flash_attention


def enable_unsafe_deserialization() -> None:
    """Load everything from now on as with `safe_mode=False`, which lets files run any code."""
    configure(unsafe_deserialization=True)


def enable_nan_check() -> None:
    """Raise `FloatingPointError` at the first layer, loss or gradient that gives NaN or infinity.

    Steps then run uncompiled, and wait for each layer, so this is for debugging.
    """
    configure(nan_check=True)


def disable_nan_check() -> None:
    """Undo `enable_nan_check`."""
    configure(nan_check=False)


def is_nan_check_enabled() -> bool:
    """Tell whether `enable_nan_check` is in force."""
    return settings.nan_check


def enable_traceback_filtering() -> None:
    """Leave cornu's and the engines' frames out of errors in layers, as at the start."""
    configure(traceback_filtering=True)


def disable_traceback_filtering() -> None:
    """Show all frames."""
    configure(traceback_filtering=False)


def is_traceback_filtering_enabled() -> bool:
    """Tell whether `enable_traceback_filtering` is in force."""
    return settings.traceback_filtering


def max_epochs() -> int | None:
    """Give the limit that `set_max_epochs` or `KERAS_MAX_EPOCHS` has set."""
    return settings.max_epochs


def set_max_epochs(max_epochs: int | None) -> None:
    """End every `fit` after this epoch at the latest, to try a script out. None lifts the limit."""
    limit = None if max_epochs is None else errors.whole_number("max_epochs", max_epochs)
    configure(max_epochs=limit)


def max_steps_per_epoch() -> int | None:
    """Give the limit that `set_max_steps_per_epoch` or `KERAS_MAX_STEPS_PER_EPOCH` has set."""
    return settings.max_steps


def set_max_steps_per_epoch(max_steps_per_epoch: int | None) -> None:
    """Like `set_max_epochs`, for the steps of an epoch, of `evaluate` and of `predict`."""
    steps = max_steps_per_epoch
    limit = None if steps is None else errors.whole_number("max_steps_per_epoch", steps)
    configure(max_steps=limit)


def is_nnx_enabled() -> bool:
    """Tell whether layers are modules of Flax's NNX. In cornu they never are."""
    return False
