"""The exception types that cornu adds, and checks that many constructors share."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class ShapeError(ValueError):
    """Tensors' shapes do not fit an op or a layer."""


class ArgumentError(TypeError, ValueError):
    """An argument is unknown or malformed. Callers catch either of the two for that."""


class BackendError(RuntimeError):
    """The active backend cannot do this, or cannot be switched now."""


def unknown(kind: str, name: object, known: Collection[str], advice: str = "") -> ValueError:
    """Build the error for a name that is none of the `known` ones."""
    close = difflib.get_close_matches(str(name), list(known), n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(
        f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(known)}. {advice}".rstrip()
    )


def first_line(error: BaseException, most: int = 200) -> str:
    """Give the start of an error's message, to quote in a sentence of another."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:most].rstrip(".")


def refuse_unknown(owner: str, given: Collection[str], known: Collection[str]) -> None:
    """Raise if any of the keywords `given` is not `known`."""
    if extra := sorted(set(given) - set(known)):
        close = ["learning_rate"] * ("lr" in extra) or difflib.get_close_matches(extra[0], known, 1)
        guess = f" Did you mean {close[0]}?" if close and close[0] in known else ""
        raise ArgumentError(f"{owner} has no argument named {', '.join(extra)}.{guess}")


def one_of(argument: str, value: T, known: Collection[T]) -> T:
    """Return `value` if it is one of `known`."""
    if value not in known:
        raise ValueError(f"`{argument}` must be one of {list(known)}, but is {value!r}.")
    return value


def whole_number(argument: str, value: Any, least: int = 1) -> int:
    """Return `value` as an int, if it is an integer and at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"`{argument}` must be an integer of at least {least}, but is {value!r}.")
    return operator.index(value)


def fraction(argument: str, value: float) -> float:
    """Return `value` if it lies in [0, 1]."""
    if not hasattr(value, "__float__") or not 0 <= value <= 1:
        raise ValueError(f"`{argument}` must be a number from 0 to 1, but is {value!r}.")
    return value


def positive(argument: str, value: Any, or_zero: bool = False) -> Any:
    """Return `value` if it is a number above zero."""
    if not hasattr(value, "__float__") or not (value >= 0 if or_zero else value > 0):
        bound = "of at least" if or_zero else "above"
        raise ValueError(f"`{argument}` must be a number {bound} zero, but is {value!r}.")
    return value


def per_axis(
    argument: str, value: int | Sequence[int], rank: int, least: int = 1
) -> tuple[int, ...]:
    """Expand one integer of at least `least`, or check `rank` of them."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"`{argument}` must be one integer or {rank} of them, but is {value!r}.")
    return tuple(whole_number(argument, size, least) for size in values)
