"""Keeps compiled programs on disk between processes, in JAX's own cache."""

from __future__ import annotations

import contextlib
import importlib.util
import os

import jax

from cornu.common.settings import keras_home

_MOST_BYTES = 2 << 30


def use_compilation_cache() -> None:
    """Give JAX a folder for its cache, unless the user has chosen one or turned the cache off."""
    config = jax.config
    if config.jax_compilation_cache_dir is not None or not config.jax_enable_compilation_cache:
        return
    if importlib.util.find_spec("filelock") is None:  # without it, JAX cannot limit the size
        return
    folder = os.path.join(keras_home(), "xla_cache")
    with contextlib.suppress(OSError):
        # Only its owner may enter: the programs are run, and hold the constants that they use.
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            config.update("jax_compilation_cache_dir", folder)
            if config.jax_compilation_cache_max_size < 0:
                config.update("jax_compilation_cache_max_size", _MOST_BYTES)
