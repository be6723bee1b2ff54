"""Finds out what shapes a function returns, by running it on tensors without values."""

from __future__ import annotations

import itertools
import opcode
from collections.abc import Callable
from typing import Any

from cornu import tree
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import is_array, static_shape, to_tensor
from cornu.core.host_values import TEXT, HostValue
from cornu.core.masks import get_mask, set_mask
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Spec, Tensors
from cornu.ir import Dim, GraphEngine

# Native code gets these for unknown sizes. An output size that differs between them is unknown.
_PROBES = (83, 89)
_RAISE = opcode.opmap["RAISE_VARARGS"]


def compute_output_spec(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Nest:
    """Give the result of `fn` as symbolic tensors, for arguments that hold symbolic tensors.

    The graph engine is tried first. Code that it cannot run, such as an engine's native ops, then
    gets the active engine's own abstract tensors. Writes to variables are dropped.
    """
    leaves, spec = tree.flatten_with_spec((args, kwargs))
    symbols = symbols_in(leaves)
    result: list[Any] = []
    # Text has no tensors, so it borrows the sizes of one.
    symbols = [KerasTensor(x.shape, "bool") if x.dtype == TEXT else x for x in symbols]

    def run(tensors: Tensors) -> Tensors:
        fill = iter(tensors)
        args, kwargs = spec.unflatten(
            [_standing_for(x, next(fill)) if isinstance(x, KerasTensor) else x for x in leaves]
        )
        with VariableScope(), scoped(shapes_only=True):
            result[:] = tree.flatten_with_spec(fn(*args, **kwargs))
            return [_as_tensor(leaf) for leaf in result[0] if _is_output(leaf)]

    try:
        specs = _on_graph(run, symbols)
    except Exception as error:
        if is_verdict(error):
            raise
        specs = None
    found = iter(_on_engine(run, symbols) if specs is None else specs)
    return result[1].unflatten(
        [_symbol(x, *next(found)) if _is_output(x) else x for x in result[0]]
    )


def _standing_for(symbol: KerasTensor, x: Tensor) -> Any:
    if symbol.dtype == TEXT:
        return HostValue(tuple(x.shape), TEXT)
    if isinstance(mask := get_mask(symbol), KerasTensor):
        # Its open sizes are those of the tensor, as far as that has axes.
        own = itertools.chain(local.engine.shape(x), itertools.repeat(1))
        sizes = [n if known is None else known for known, n in zip(mask.shape, own, strict=False)]
        set_mask(x, local.engine.full(sizes, 1, mask.dtype))
    return x


def _as_tensor(leaf: Any) -> Tensor:
    return (
        local.engine.full(leaf.shape, 0, "bool") if isinstance(leaf, HostValue) else to_tensor(leaf)
    )


def _symbol(leaf: Any, shape: Any, dtype: str) -> KerasTensor:
    return KerasTensor(shape, TEXT if isinstance(leaf, HostValue) else dtype)


def _is_output(leaf: Any) -> bool:
    return isinstance(leaf, (GraphEngine.tensor_class, Variable, HostValue)) or is_array(leaf)


def is_ours(error: Exception) -> bool:
    """Tell whether a `raise` in cornu's code is where an error started."""
    step: Any = error.__traceback__
    while step.tb_next is not None:
        step = step.tb_next
    # An engine's compiled code has no frames, so its errors seem to come from the line that called.
    is_raise = step.tb_frame.f_code.co_code[step.tb_lasti] == _RAISE
    return bool(is_raise and step.tb_frame.f_globals.get("__name__", "").startswith("cornu."))


def is_verdict(error: Exception) -> bool:
    """Tell cornu's own complaints about arguments from code that tripped over a graph tensor."""
    return isinstance(error, (ValueError, IndexError)) and is_ours(error)


def _on_graph(run: Callable[[Tensors], Tensors], symbols: list[KerasTensor]) -> list[Spec]:
    graph, batch = GraphEngine(local.engine.concrete), Dim()
    inputs = [
        graph.full(
            [(Dim() if i else batch) if s is None else s for i, s in enumerate(x.shape)], 0, x.dtype
        )
        for x in symbols
    ]
    with scoped(engine=graph, variable_scope=None):
        return [(static_shape(y), y.dtype) for y in run(inputs)]


def _on_engine(run: Callable[[Tensors], Tensors], symbols: list[KerasTensor]) -> list[Spec]:
    engine = local.engine.concrete

    def probe(size: int) -> list[Spec]:
        specs = [(tuple(size if s is None else s for s in x.shape), x.dtype) for x in symbols]
        with scoped(engine=engine, variable_scope=None, captures=()):
            return engine.evaluate_shapes(run, specs)  # type: ignore[arg-type]

    first = probe(_PROBES[0])
    if all(None not in x.shape for x in symbols):
        return first
    return [
        (tuple(a if a == b else None for a, b in zip(one, other, strict=True)), dtype)
        for (one, dtype), (other, _) in zip(first, probe(_PROBES[1]), strict=True)
    ]
