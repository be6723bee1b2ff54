"""The table of rules, which compute other frameworks' operators with cornu's ops."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

Rule = Callable[..., Any]
F = TypeVar("F", bound=Rule)

BUILT_IN: dict[str, Rule] = {}
_USERS: dict[str, Rule] = {}


class UnsupportedOperatorError(NotImplementedError):
    """A model has operators that no rule computes."""


def register_import_rule(*operators: str) -> Callable[[F], F]:
    """Say how to compute an operator of torch's or ONNX's, for `from_torch` and `from_onnx`.

    The decorated function gets the operator's inputs by position, and its attributes or
    keyword-only arguments by name. It computes with `cornu.ops`, and gives a tensor or a tuple of
    them. It replaces any built-in rule. Register it also before you load a saved model that has
    the operator.

    Args:
        *operators: The names that the error for a missing rule lists, such as "aten::erfinv",
            "onnx::Erf" or "com.microsoft::FastGelu". With an overload, as in "aten::max.dim", a
            rule holds for that alone.

    Example:
        >>> @cornu.register_import_rule("my_library::cube")
        ... def cube(x):
        ...     return x * x * x
    """
    if not operators or not all(isinstance(name, str) and "::" in name for name in operators):
        raise ValueError(f"Name the operators like 'aten::erfinv' or 'onnx::Erf', not {operators}.")

    def decorate(fn: F) -> F:
        _USERS.update(dict.fromkeys(operators, fn))
        return fn

    return decorate


class Namespace:
    """Enters built-in rules: `rule(names)` is a decorator, and `rule(names, fn)` needs none."""

    def __init__(self, name: str) -> None:
        self._name = name

    @overload
    def __call__(self, names: str) -> Callable[[F], F]: ...

    @overload
    def __call__(self, names: str, fn: Rule) -> Rule: ...

    def __call__(self, names: str, fn: Rule | None = None) -> Any:
        if fn is None:
            return functools.partial(self, names)
        BUILT_IN.update({f"{self._name}::{name}": fn for name in names.split()})
        return fn


@functools.cache
def _load_built_in() -> None:
    for table in ("aten_rules", "onnx_rules"):
        importlib.import_module(f"cornu.importing.{table}")


def find(operator: str) -> Rule | None:
    """Give an operator's rule: for its overload or version, which follows a dot, or for all."""
    _load_built_in()
    namespace, _, name = operator.partition("::")
    keys = operator, f"{namespace}::{name.partition('.')[0]}"
    return next((table[key] for table in (_USERS, BUILT_IN) for key in keys if key in table), None)


def is_built_in(rule: Rule) -> bool:
    """Tell whether a rule is none of the user's."""
    return rule not in _USERS.values()


@functools.cache
def parameters(rule: Rule) -> Mapping[str, inspect.Parameter]:
    """Give a rule's parameters."""
    return inspect.signature(rule).parameters


def complaint(operator: str, count: int, names: Iterable[str]) -> str | None:
    """Name an operator if no rule takes it with so many inputs and these attributes."""
    shown = operator if operator.startswith("aten::") else operator.rstrip("0123456789").rstrip(".")
    if (rule := find(operator)) is None:
        return shown
    given = [*names, *({"context"} & parameters(rule).keys())]
    try:
        inspect.signature(rule).bind(*[None] * count, **dict.fromkeys(given))
    except TypeError as error:
        return f"{shown} (its rule {str(error).removeprefix('got ')!r})"
    return None


def require(complaints: Iterable[tuple[str | None, str]]) -> None:
    """Raise one error for all complaints, each of which comes with a place in the source."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for operator, place in complaints:
        if operator is not None:
            places[operator][place or "the model itself"] = None
    lines = [
        f"\n  {operator}, in {', '.join(list(found)[:5])}"
        + (f" and {len(found) - 5} more" if len(found) > 5 else "")
        for operator, found in sorted(places.items())
    ]
    if lines:
        raise UnsupportedOperatorError(
            f"cornu has no rule for these operators:{''.join(lines)}\n"
            "Write one for each with `cornu.register_import_rule`."
        )
