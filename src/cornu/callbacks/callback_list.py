"""Calls several callbacks, and gives them logs as plain numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cornu import tree
from cornu.callbacks.base import HOOKS, Callback, Logs
from cornu.callbacks.history import History
from cornu.callbacks.progress import ProgbarLogger
from cornu.core.conversion import to_numpy


def plain_logs(logs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Flatten and sort a step's results, and make scalars floats. This waits for the device."""
    if logs is not None and not isinstance(logs, Mapping):
        raise TypeError(f"A step must return a dict of metrics, not a {type(logs).__name__}.")
    plain: dict[str, Any] = {}
    for name, value in (logs or {}).items():
        if isinstance(value, Mapping):
            plain |= plain_logs(value)
        elif hasattr(value, "shape"):
            array = to_numpy(value)
            plain[name] = array.copy() if array.ndim else float(array)
        else:
            plain[name] = value
    return dict(sorted(plain.items()))


class LazyLogs(dict[str, Any]):
    """Logs that stay on the device until somebody reads them."""

    _is_read = False

    def __init__(
        self, logs: Any = (), on_read: Callable[[], None] | None = None, /, **more: Any
    ) -> None:
        super().__init__(logs, **more)
        self._on_read = on_read

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _read(self) -> None:
        if not self._is_read:
            self._is_read = True
            if self._on_read is not None:
                self._on_read()
            plain = plain_logs(dict(dict.items(self)))
            dict.clear(self)
            dict.update(self, plain)

    def __iter__(self) -> Iterator[str]:
        # Overriding this also keeps `dict(logs)` from bypassing us.
        self._read()
        return dict.__iter__(self)


def _reading(method: Callable[..., Any]) -> Callable[..., Any]:
    def read_first(self: LazyLogs, *args: Any) -> Any:
        self._read()
        return method(self, *args)

    return read_first


for _name in (
    *"__contains__ __eq__ __getitem__ __len__ __ne__ __or__ __repr__ __ror__".split(),
    *"copy get items keys pop popitem setdefault values".split(),
):
    setattr(LazyLogs, _name, _reading(getattr(dict, _name)))


class CallbackList(Callback):
    """A group of callbacks that acts as one: each hook calls that hook of all of them, in order.

    `fit` makes one from its `callbacks`. Make your own to drive callbacks from a custom training
    loop. A `BackupAndRestore` is moved to the end, and works only in `fit`.

    Args:
        callbacks: A list of `Callback` instances.
        add_history: Whether to add a `History` if there is none.
        add_progbar: Whether to add a `ProgbarLogger` if there is none. It needs the params
            `epochs`, `steps` and `verbose`.
        model: The model that the callbacks get as `self.model`.
        **params: The entries of their `self.params`.

    Example:
        >>> history = cornu.callbacks.History()
        >>> callbacks = cornu.callbacks.CallbackList([history])
        >>> callbacks.on_epoch_end(0, {"loss": 0.5})
        >>> history.history
        {'loss': [0.5]}
    """

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks: list[Callback] = tree.flatten(callbacks) if callbacks else []
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"{callback!r} is no instance of `cornu.callbacks.Callback`.")
        for wanted, kind in ((add_history, History), (add_progbar, ProgbarLogger)):
            if wanted and not any(isinstance(callback, kind) for callback in self.callbacks):
                self.callbacks.append(kind())
        self.callbacks.sort(key=lambda callback: callback._runs_last)
        self.set_model(model)
        self.set_params(params)

    def append(self, callback: Callback) -> None:
        """Add `callback` at the end. It gets the model and params only when those are next set."""
        self.callbacks.append(callback)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        for callback in self.callbacks:
            callback.set_model(model)

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        for callback in self.callbacks:
            callback.set_params(params)

    def _set_distributed_context(self, context: Any) -> None:
        super()._set_distributed_context(context)
        for callback in self.callbacks:
            callback._set_distributed_context(context)
        if not self._is_chief:
            self.callbacks = [callback for callback in self.callbacks if not callback._chief_only]

    def _cleanup(self) -> None:
        if self.callbacks:
            with contextlib.ExitStack() as stack:  # each has its turn, even if another raises
                for callback in self.callbacks[::-1]:
                    stack.callback(callback._cleanup)

    def listens_to(self, hook: str) -> bool:
        """Tell whether any callback overrides the hook named `hook`, such as "on_epoch_end"."""
        if not self.callbacks:
            return False
        names = {hook, hook.replace("train_batch", "batch")}
        return any(
            name in vars(callback) or getattr(type(callback), name) is not getattr(Callback, name)
            for callback in self.callbacks
            for name in names
        )


def _forwarding_hook(hook: str) -> Callable[..., None]:
    def call_all(self: CallbackList, logs: Logs, *first: int) -> None:
        logs = {} if logs is None else logs
        for callback in self.callbacks:
            getattr(callback, hook)(*first, logs)

    if "batch" in hook:
        return lambda self, batch, logs=None: call_all(self, logs, batch)
    if "epoch" in hook:
        return lambda self, epoch, logs=None: call_all(self, logs, epoch)
    return lambda self, logs=None: call_all(self, logs)


for _name in HOOKS:
    setattr(CallbackList, _name, _forwarding_hook(_name))
