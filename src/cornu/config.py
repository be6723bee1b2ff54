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
    """Return the default floating-point dtype, which is "float32" unless you have changed it.

    Example:
        >>> cornu.config.floatx()
        'float32'
    """
    return settings.floatx


def set_floatx(value: str) -> None:
    """Set the default floating-point dtype for new layers and tensors.

    To train in half precision, use `mixed_precision.set_global_policy` instead, which keeps the
    weights in float32.

    Args:
        value: "bfloat16", "float16", "float32" or "float64". On JAX, float64 also needs
            `config.set_x64_mode`.

    Example:
        >>> cornu.config.set_floatx("float16")
        >>> ops.dtype(ops.zeros(2))
        'float16'
        >>> cornu.config.set_floatx("float32")
    """
    configure(floatx=errors.one_of("floatx", value, FLOATX))


def x64_mode() -> str:
    """Return how requests for 64-bit dtypes are treated: "off" or "explicit_x64".

    It is set by `config.set_x64_mode`, the variable `KERAS_X64_MODE`, or `~/.keras/keras.json`.
    """
    return settings.x64_mode


def set_x64_mode(mode: str) -> None:
    """Choose whether JAX honours requests for 64-bit dtypes, as the other backends always do.

    Default dtypes stay at 32 bits in both modes, and neither caps the results of 64-bit tensors.
    Keras' mode "enable_x64" is not supported.

    Args:
        mode: "explicit_x64" honours such requests on every backend. "off" leaves JAX as it is
            configured, which by default means 32 bits and a warning.
    """
    configure(x64_mode=errors.one_of("mode", mode, X64_MODES))
    for engine in list(registry.loaded.values()):
        engine.allow_64_bits(mode != "off")


def epsilon() -> float:
    """Return the small constant that keeps logarithms and divisions finite, as in the losses.

    Example:
        >>> cornu.config.epsilon()
        1e-07
    """
    return settings.epsilon


def set_epsilon(value: float) -> None:
    """Set the small constant that keeps logarithms and divisions finite.

    Args:
        value: The new constant. It is 1e-7 at the start.
    """
    configure(epsilon=errors.fraction("epsilon", value))


def image_data_format() -> str:
    """Return the default layout of images: "channels_last" or "channels_first".

    Example:
        >>> cornu.config.image_data_format()
        'channels_last'
    """
    return settings.data_format


def set_image_data_format(data_format: str) -> None:
    """Set the default layout of images, for ops and for the layers that are created afterwards.

    Args:
        data_format: "channels_last" for `(batch, height, width, channels)`, or "channels_first" for
            `(batch, channels, height, width)`.

    Example:
        >>> cornu.config.set_image_data_format("channels_first")
        >>> tuple(cornu.layers.Conv2D(8, 3)(ops.ones((1, 3, 5, 5))).shape)
        (1, 8, 3, 3)
        >>> cornu.config.set_image_data_format("channels_last")
    """
    configure(data_format=errors.one_of("data_format", data_format.lower(), DATA_FORMATS))


def enable_portable_random() -> None:
    """Make dropout and `cornu.random` draw the same numbers on every backend.

    Use it to compare a training run across backends. The numbers then come from a hash of about 20
    integer ops, which a compiler fuses but which is slow when run eagerly. Normal draws agree up to
    rounding. For `gamma`, `beta` and `binomial`, that rounding changes fewer than one draw in a
    thousand.
    """
    configure(portable_random=True)


def disable_portable_random() -> None:
    """Draw random numbers with each backend's own generator, which is the default."""
    configure(portable_random=False)


def is_portable_random_enabled() -> bool:
    """Return whether random draws are the same on every backend."""
    return settings.portable_random


def enable_flash_attention() -> None:
    """Let attention use the backend's fused kernel where it can, which is the default.

    A fused kernel can avoid storing the matrix of attention scores, which saves memory and time.
    """
    configure(flash_attention=True)


def disable_flash_attention() -> None:
    """Compute attention with plain ops, except where `flash_attention=True` is passed."""
    configure(flash_attention=False)


def is_flash_attention_enabled() -> bool:
    """Return whether attention may use the backend's fused kernel."""
    return settings.flash_attention


def enable_unsafe_deserialization() -> None:
    """Turn off safe mode for the rest of the process, so that loading a file may run any code.

    This also lifts the limits on a file's size. Prefer `safe_mode=False` on the one call that loads
    a file you trust.
    """
    configure(unsafe_deserialization=True)


def enable_nan_check() -> None:
    """Raise `FloatingPointError` at the first layer, op, loss or gradient with NaN or infinity.

    Use it to find out where a NaN loss starts. Steps then run uncompiled and wait for each result,
    so turn it off afterwards.
    """
    configure(nan_check=True)


def disable_nan_check() -> None:
    """Stop checking results for NaN and infinity, which is the default."""
    configure(nan_check=False)


def is_nan_check_enabled() -> bool:
    """Return whether results are checked for NaN and infinity."""
    return settings.nan_check


def enable_traceback_filtering() -> None:
    """Hide cornu's and the backends' frames in the tracebacks of layers, which is the default."""
    configure(traceback_filtering=True)


def disable_traceback_filtering() -> None:
    """Show every frame in tracebacks, to debug cornu itself or to report a bug."""
    configure(traceback_filtering=False)


def is_traceback_filtering_enabled() -> bool:
    """Return whether cornu's and the backends' frames are hidden in tracebacks."""
    return settings.traceback_filtering


def max_epochs() -> int | None:
    """Return the cap on epochs from `config.set_max_epochs` or `KERAS_MAX_EPOCHS`, or None."""
    return settings.max_epochs


def set_max_epochs(max_epochs: int | None) -> None:
    """Cap the epochs of every `fit`, to smoke-test a script without editing it.

    Args:
        max_epochs: The last epoch to run, or None for no cap.
    """
    limit = None if max_epochs is None else errors.whole_number("max_epochs", max_epochs)
    configure(max_epochs=limit)


def max_steps_per_epoch() -> int | None:
    """Return the cap from `config.set_max_steps_per_epoch` or `KERAS_MAX_STEPS_PER_EPOCH`."""
    return settings.max_steps


def set_max_steps_per_epoch(max_steps_per_epoch: int | None) -> None:
    """Cap the steps of every epoch, `evaluate` and `predict`, to smoke-test a script.

    Args:
        max_steps_per_epoch: The most batches to run, or None for no cap.
    """
    steps = max_steps_per_epoch
    limit = None if steps is None else errors.whole_number("max_steps_per_epoch", steps)
    configure(max_steps=limit)


def is_nnx_enabled() -> bool:
    """Return False: cornu's layers are never Flax NNX modules. Libraries for Keras ask this."""
    return False
