"""Changes the active backend, and the device on it."""

from __future__ import annotations

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cornu.common.errors import BackendError
from cornu.common.state import local, scoped
from cornu.core.storage import counts, replica_scope
from cornu.core.variable import wide_variables
from cornu.engines import registry
from cornu.engines.base import Engine


def backend() -> str:
    """Return the name of the backend that this thread uses, such as "jax" or "torch".

    Example:
        >>> with cornu.use_backend("numpy"):
        ...     print(cornu.config.backend())
        numpy
    """
    return registry.active_name()


def set_backend(backend: str) -> None:
    """Switch to another backend, at any moment: also between the batches of `fit`.

    Models, optimizers, metrics and seed generators follow when they are next used. Compiled steps
    are kept for each engine, so coming back compiles nothing. The switch holds for this thread,
    and for all others that are not inside `use_backend`.

    Args:
        backend: "jax", "torch", "tensorflow", "numpy", "openvino", or the name of a plug-in.

    Raises:
        ImportError: If the engine is not installed.
        BackendError: Inside a traced, differentiated or stateless call, or if a 64-bit variable is
            alive and the engine cannot hold it. Nothing has changed then.

    Example:
        >>> cornu.set_backend("numpy")
        >>> type(ops.ones(2))
        <class 'numpy.ndarray'>
    """
    engine = _switchable(backend, list(registry.loaded.values()))
    registry.set_default(engine)
    counts.switches += 1
    counts.storage_changes += 1
    if "engine" in vars(local):
        local.engine = engine


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Use another backend in this thread, until the `with` block ends. Blocks may nest.

    Variables that the block only reads stay with their engine, and are copied. So one thread can
    serve a model on one engine while another trains it on a second.

    Args:
        backend: "jax", "torch", "tensorflow", "numpy", "openvino", or the name of a plug-in.

    Example:
        >>> with cornu.use_backend("numpy"):
        ...     print(cornu.config.backend())
        numpy
    """
    # The target's own trace is fine to be in: that is how a `tf.data` function asks for TensorFlow.
    engine = _switchable(backend, [e for name, e in registry.loaded.items() if name != backend])
    with (
        scoped(engine=local.engine if local.variable_scope is not None else engine),
        replica_scope(engine),
    ):
        yield


def _switchable(name: str, must_be_idle: list[Engine]) -> Engine:
    if name != backend() and (
        local.variable_scope is not None or any(e.tracing() for e in must_be_idle)
    ):
        raise BackendError(
            f"Cannot switch to {name} inside a traced, differentiated or stateless call. "
            "Switch before the call or after it."
        )
    engine = registry.load(name)
    if any(not engine.supports(variable.dtype) for variable in wide_variables.values()):
        gc.collect()  # a discarded model should not stand in the way
        for variable in wide_variables.values():
            if not engine.supports(variable.dtype):
                raise variable._too_wide_for(engine)
    return engine


@contextmanager
def device(device_name: str) -> Iterator[None]:
    """Put the tensors that this thread makes inside the `with` block on one device.

    torch does not move tensors between the CPU and a GPU, so cornu does: the inputs of layers, of
    `cornu.jit` and of ops that cannot combine them come to this device.

    Args:
        device_name: "cpu:0", "gpu:1" and the like. Without a number, the first of its kind.

    Raises:
        ValueError: If the engine has no such device.

    Example:
        >>> with cornu.device("cpu"):
        ...     x = ops.zeros(3)
        >>> tuple(x.shape)
        (3,)
    """
    found = re.fullmatch(r"/?(?:device:)?([a-z]+)(?::(\d+))?", str(device_name).lower())
    kind = found and {"cuda": "gpu"}.get(found[1], found[1])
    scope = found and local.engine.concrete.on_device(str(kind), int(found[2] or 0))
    if scope is None:
        raise ValueError(
            f"The {backend()} backend has no device {device_name!r} here. Names look like "
            "'cpu:0' and 'gpu:0'."
        )
    with scope:
        yield
