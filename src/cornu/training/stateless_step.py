"""Steps in the JAX convention, `step(state, data) -> (result, state)`, and cornu's `step(data)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cornu import tree
from cornu.common.types import Nest
from cornu.core.variable import Variable
from cornu.core.variable_scope import StatelessScope
from cornu.serialization.configurable import parameters

F = TypeVar("F", bound=Callable[..., Any])


def takes_state(step: Any) -> bool:
    """Tell whether a bound step method follows the JAX convention."""
    return hasattr(step, "__func__") and len(parameters(step.__func__)[0]) == 2


def _state(model: Any, name: str) -> tuple[list[Variable], ...]:
    weights = model.trainable_variables, model.non_trainable_variables
    if name == "predict_step":
        return weights
    if name == "test_step":
        return *weights, model.metrics_variables
    return *weights, model.optimizer.variables if model.optimizer else [], model.metrics_variables


def _returned(state: tuple[Any, ...], name: str) -> Any:
    return state[1] if name == "predict_step" else state


def with_own_state(model: Any, name: str) -> Callable[[Nest], Nest]:
    """Make a model's `step(state, data)` into a `step(data)` that updates its variables."""

    def step(data: Nest) -> Nest:
        groups = _state(model, name)
        before = tuple([variable._as_tensor() for variable in group] for group in groups)
        result, after = getattr(model, name)(before, data)
        variables, old = (tree.flatten(_returned(state, name)) for state in (groups, before))
        new = tree.flatten(after)
        if len(new) != len(variables):
            raise ValueError(f"`{name}` must return {len(variables)} state values, not {len(new)}.")
        for variable, was, value in zip(variables, old, new, strict=True):
            if value is not was:
                variable.assign(value)
        return result

    return step


def also_threading_state(step: F) -> F:
    """Let an override in the JAX convention call `super().step(state, data)`."""

    @functools.wraps(step)
    def either(model: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) < 2:
            return step(model, *args, **kwargs)
        state, data = (*args, *(kwargs[k] for k in ("state", "data") if k in kwargs))
        groups = _state(model, step.__name__)
        with StatelessScope(zip(tree.flatten(groups), tree.flatten(state), strict=True)):
            result = step(model, data)
            after = tuple([variable._as_tensor() for variable in group] for group in groups)
            return result, _returned(after, step.__name__)

    return cast(F, either)
