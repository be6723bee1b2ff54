"""A scan of any length, for `torch.export`. Other traces unroll their loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from cornu.common.types import Tensor
from cornu.engines.base import ScanBody, Tensors
from cornu.engines.torch import _compat


class _Closure(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes the tensors that a body takes from outside, and puts `stand_ins` in their place."""

    def __init__(self, own: Tensors, stand_ins: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._own, self._stand_ins = {id(x): x for x in own}, stand_ins
        self.outer: dict[int, Tensor] = {}

    def _seen(self, x: Tensor) -> Tensor:
        if id(x) not in self._own:
            self.outer[id(x)] = x
        return self._stand_ins.get(id(x), x)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = _compat.tree_map_only(torch.Tensor, self._seen, (args, kwargs or {}))
        result = func(*args, **kwargs)
        self._own.update({id(y): y for y in _compat.tree_leaves(result) if id(y) not in self.outer})
        return result


def _dense(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def scan(body: ScanBody, carry: Tensors, xs: Tensors, reverse: bool) -> tuple[Tensors, Tensors]:
    """See `Engine.scan`. torch's operator needs all that the body reads among its arguments."""
    count, own = len(carry), len(carry) + len(xs)
    xs = [x.flip(0) if reverse else x for x in xs]
    with _Closure([*carry, *(rows := [x[0] for x in xs])], {}) as closure:
        body(carry, rows)

    def iteration(*values: Tensor) -> Tensors:
        with _Closure([], dict(zip(closure.outer, values[own:], strict=True))):
            new, ys = body(list(values[:count]), list(values[count:own]))
            return list(map(_dense, (*new, *ys)))

    results = _compat.scan_op(
        iteration, list(map(_dense, carry)), xs, tuple(closure.outer.values())
    )
    return list(results[:count]), [y.flip(0) if reverse else y for y in results[count:]]
