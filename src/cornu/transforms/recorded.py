"""Runs a model's step for generation as a simplified recording, where that is possible."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from cornu.common.settings import settings
from cornu.common.state import local
from cornu.core.variable import Variable
from cornu.transforms.compilation import Compiled
from cornu.transforms.replay import NotRecordableError


def may_compile(model: Any) -> bool:
    """Tell whether a model and its layers let cornu trace them."""
    supports_jit = all(layer.supports_jit for layer in model._all_layers())
    return supports_jit and not getattr(model, "run_eagerly", False)


class Recorded(Compiled[..., Any]):
    """A function for inference that runs as a simplified recording.

    Args:
        otherwise: What to call in place of a function that cannot be recorded.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        otherwise: Callable[..., Any],
        optimize: bool | str,
        expected: Callable[[], Iterable[Variable]],
        donate: bool = False,
    ) -> None:
        super().__init__(fn, optimize, donate, expected=expected)
        self._options["records"], self._otherwise = True, otherwise
        self.is_recordable = optimize is not False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.is_recordable and local.engine.replays) or settings.distribution is not None:
            return self._otherwise(*args, **kwargs)
        with contextlib.suppress(NotRecordableError), local.engine.no_gradients():
            return super().__call__(*args, **kwargs)
        result = self._otherwise(*args, **kwargs)  # a real mistake is raised again here
        self.is_recordable = False
        return result
