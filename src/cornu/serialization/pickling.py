"""Lets a layer that holds a lambda be pickled. A pickle can run any code as it is."""

from __future__ import annotations

import types
from typing import Any

from cornu.common.types import Config
from cornu.serialization import lambdas
from cornu.serialization.custom import trusting


def _same(value: Any) -> Any:
    return value


def _unpickled(config: Config) -> Any:
    with trusting(True):
        return lambdas.load(config, _same)


class _Lambda:
    def __init__(self, fn: Any) -> None:
        self._fn = fn

    def __call__(self, *args: Any, **kwargs: Any) -> Any:  # a shallow copy keeps the stand-in
        return self._fn(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._fn

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (lambdas.dump(self._fn, _same),)


def for_pickle(value: Any) -> Any:
    """Return a stand-in for a lambda, and anything else as it is."""
    is_lambda = isinstance(value, types.FunctionType) and value.__name__ == "<lambda>"
    return _Lambda(value) if is_lambda else value
