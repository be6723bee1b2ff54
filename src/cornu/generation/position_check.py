"""Finds the layer that mixes or counts positions without telling the cache.

A model runs without values on a length that no other axis is likely to be a multiple of, so that
axis can be followed through each primitive. The verdict holds for all weights and all tokens.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cornu import tree
from cornu.common.state import local
from cornu.engines.base import PRIMITIVES, Array, Engine
from cornu.ir.shape_rules import ELEMENTWISE, GraphEngine
from cornu.ir.tracer import Tracer
from cornu.layers import Layer

MARKED_LENGTH = 4099  # a prime
_KEEP_AXES = ELEMENTWISE | {"bitcast", "cast", "complex", "concatenate", "pad", "stack"}
_KEEP_AXES |= {"transpose", "all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"}


class Use(NamedTuple):
    """One call to a primitive."""

    layer: Any
    primitive: str
    constant: object  # the value that it brings in, if any
    is_by_position: bool  # each position's result comes from that position alone


class PositionTracker(GraphEngine):
    """Notes the primitives that a model calls outside the code that knows about the cache."""

    def __init__(self, concrete: Engine) -> None:
        super().__init__(concrete)
        self.uses: list[Use] = []
        rules = GraphEngine(concrete)
        for name in (*PRIMITIVES, "index", "from_numpy"):
            setattr(self, name, functools.partial(self._call, name, getattr(rules, name)))

    def _call(self, name: str, rule: Callable[..., Any], *args: Any) -> Any:
        result = rule(*args)
        if local.cache is not None and not local.cache._is_vouched_for:
            constant = _constant(name, args)
            self.uses.append(Use(current_layer(), name, constant, _is_safe(name, args, result)))
        return result


def current_layer() -> Any:
    """Give the innermost layer that is being called."""
    frame = local.frame
    while frame is not None and not isinstance(frame[0], Layer):
        frame = frame[2]
    return frame and frame[0]


def _constant(name: str, args: tuple[Any, ...]) -> object:
    if name == "from_numpy":
        array: Array = args[0]
        return hash(array.tobytes())
    return repr(args[1]) if name == "full" else None


def _marked(x: Any) -> list[int]:
    sizes = x.sizes if isinstance(x, Tracer) else ()
    # A size that depends on values may hide positions.
    return [at for at, n in enumerate(sizes) if not isinstance(n, int) or _is_marked(n)]


def _is_marked(size: int) -> bool:
    return size > 0 and size % MARKED_LENGTH == 0


def _is_safe(name: str, args: tuple[Any, ...], result: Any) -> bool:
    inputs = [x for x in tree.flatten(args) if _marked(x)]
    if not inputs and not any(map(_marked, tree.flatten(result))):
        return True
    if len(axes := _marked(result)) != 1:  # positions were summed, picked, shifted or paired
        return False
    if name in ("full", "broadcast_to"):
        return True
    if name == "reshape":  # the batch may join the positions, or leave them, at their front
        tails = [math.prod(x.sizes[_marked(x)[0] + 1 :]) for x in (args[0], result)]
        return bool(tails[0] == tails[1])
    if {x.sizes[at] for x in inputs for at in _marked(x)} != {result.sizes[axes[0]]}:
        return False
    return name in _KEEP_AXES or _spares_positions(name, args)


def _spares_positions(name: str, args: tuple[Any, ...]) -> bool:
    """Judge a primitive that works along some axes, and has left the positions' axis its size."""
    x, marked = args[0], _marked(args[0])
    match name:
        case "cumsum" | "cumprod":
            return args[1] not in marked
        case "flip":
            return not set(args[1]) & set(marked)
        case "take" | "take_along_axis":
            return args[2] not in marked
        case "argsort" | "fft" | "ifft" | "rfft" | "irfft" | "matmul":
            return len(x.sizes) - 1 not in marked
        case "index":  # a slice that keeps the size keeps all
            return True
        case "conv" | "average_pool" | "max_pool":
            window = args[1].sizes if name == "conv" else args[1]
            return all(at == 0 or window[at - 1 : at] == (1,) for at in marked)
        case "einsum":
            return _einsum_spares_positions(*args)
    return False


def _einsum_spares_positions(equation: str, *xs: Tracer) -> bool:
    terms, output = equation.split("->")
    for term, x in zip(terms.split(","), xs, strict=True):
        letters = term.replace("...", "." * (len(x.sizes) - len(term) + 3))
        if any(letters[at] not in output for at in _marked(x)):
            return False
    return True
