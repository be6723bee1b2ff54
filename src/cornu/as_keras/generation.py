"""Runs the `generate_step` of KerasHub's language models as a simplified recording.

KerasHub leaves it uncompiled on torch, and on JAX it copies the whole KV cache for each token.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from cornu.common.state import local
from cornu.common.types import Nest
from cornu.transforms.recorded import Recorded, may_compile
from cornu.transforms.replay import NotRecordableError

_LIBRARIES = ("cornu", "keras_hub")


def speed_up(cls: Any) -> None:
    """Wrap the function for generating, if this new class is KerasHub's `CausalLM`."""
    if (cls.__module__.partition(".")[0], cls.__name__) != ("keras_hub", "CausalLM"):
        return
    original = cls.make_generate_function

    @functools.wraps(original)
    def make_generate_function(self: Any) -> Any:
        if self.generate_function is None:
            self.generate_function = _generate_function(self, original)
        return self.generate_function

    cls.make_generate_function = make_generate_function


def _has_users_code(model: Any) -> bool:
    """Such code may count on running for each token, as it does with Keras on torch."""
    objects = [*model._all_layers(), model.sampler]
    classes = {cls for x in objects for cls in type(x).__mro__}
    code = [f for x in (*objects, *classes) for f in vars(x).values() if inspect.isfunction(f)]
    modules = {(x.__module__ or "").partition(".")[0] for x in (*classes, *code)}
    return not modules <= {*_LIBRARIES, "abc", "builtins", "typing"}


def _generate_function(model: Any, original: Callable[[Any], Any]) -> Callable[..., Nest]:
    made: dict[Any, tuple[Callable[..., Nest], Recorded]] = {}

    def step(inputs: Nest, stop_token_ids: Any, sampler_settings: str) -> Nest:
        is_traced_anyway = local.engine.concrete.compiles_steps(model.jit_compile)
        if local.engine.tracing() and not is_traced_anyway and _has_users_code(model):
            raise NotRecordableError("It has code that may have to run for each token.")
        return model.generate_step(inputs, stop_token_ids)

    def make() -> tuple[Callable[..., Nest], Recorded]:
        model.generate_function = None
        try:
            plain = original(model)
        finally:
            model.generate_function = generate

        def variables() -> list[Any]:
            return [*model.variables, *model.sampler.variables]

        return plain, Recorded(step, lambda *args: plain(*args[:2]), model.jit_compile, variables)

    def generate(inputs: Nest, stop_token_ids: Any = None) -> Nest:
        if (key := (local.engine, model.jit_compile)) not in made:
            made[key] = make()
        plain, recorded = made[key]
        if not may_compile(model):
            return plain(inputs, stop_token_ids)
        # A sampler is no layer, so no trace would notice when it changes.
        return recorded(inputs, stop_token_ids, repr(vars(model.sampler)))

    return generate
