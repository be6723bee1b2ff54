"""Makes sparse tensors, and sends ops on them to their rule. An op without one gets them dense."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Config, Sizes, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.symbolic import KerasTensor
from cornu.engines import registry


class Rule(NamedTuple):
    """How to apply an op without making its arguments dense. Both functions get its name first."""

    run: Callable[..., Any]
    applies: Callable[[str, Sequence[Any]], bool]  # the arguments may be symbolic
    gives_sparse: bool = True


RULES: dict[str, Rule] = {}  # by op; `sparse_rules.py` fills it


def is_sparse(x: Any) -> bool:
    """Tell whether `x` is a sparse tensor of the active engine, or a symbol for one."""
    return x.sparse if isinstance(x, KerasTensor) else local.engine.is_sparse(x)


def build_sparse(indices: Tensor, values: Tensor, sizes: Sizes) -> Any:
    """Make a sparse tensor of positions of shape (entries, rank), and their values."""
    engine: Any = local.engine
    return engine.sparse.build(indices, values, sizes)


def _rule(name: str, args: Sequence[Any]) -> Rule | None:
    rule = RULES.get(name)
    return rule if rule and rule.applies(name, args) else None


def apply(name: str, args: tuple[Any, ...], kwargs: Config) -> Any:
    """Call an op, some of whose arguments are sparse."""
    bound = inspect.signature(OPS[name]).bind(*args, **kwargs)
    if rule := _rule(name, bound.args):
        return rule.run(name, *bound.args, **bound.kwargs)
    args, kwargs = tree.map_structure(lambda x: to_tensor(x) if is_sparse(x) else x, (args, kwargs))
    return OPS[name](*args, **kwargs)


def stays_sparse(name: str, args: tuple[Any, ...], options: Config, output: KerasTensor) -> bool:
    """Tell whether a symbolic call gives a sparse tensor."""
    if name in ("bincount", "multi_hot", "one_hot"):
        return bool(options.get("sparse"))
    rule = None if options.get("sparse") is False else _rule(name, args)
    return output.ndim > 0 and rule is not None and rule.gives_sparse


def as_sparse(x: Any) -> Any:
    """Return a sparse tensor of SciPy or any engine as one of the active engine; else None."""
    engine = local.engine
    if engine.sparse is None or engine.is_sparse(x):
        return x if engine.sparse else None
    if hasattr(x, "tocoo"):
        entries = x.tocoo()
        indices, values = np.stack([entries.row, entries.col], 1), entries.data
    else:
        source = next((e for e in registry.loaded.values() if e.is_sparse(x)), None)
        if source is None or source.sparse is None:
            return None
        indices, values = source.sparse.entries(x)
    return build_sparse(to_tensor(indices, "int32"), to_tensor(values), tuple(x.shape))


def sparse_along_axis(
    x: Tensor, values: Tensor, sizes: Sizes, axis: int, dropped: int | None
) -> Any:
    """Put each of `values` at the index in `x`, on a new axis or in place of the `dropped` one."""
    engine, own = local.engine, local.engine.shape(x)
    count = math.prod(own)
    indices, values = engine.reshape(x, (count,)), engine.reshape(values, (count,))
    columns = list(OPS["unravel_index"](engine.arange(0, count, 1, "int32"), own))
    inside = OPS["clip"](indices, 0, sizes[axis] - 1)
    columns[axis : axis + (dropped is not None)] = [to_tensor(inside, "int32")]
    kept = OPS["multiply"](values, OPS["equal"](inside, indices))
    return build_sparse(engine.stack(columns, 1), kept, sizes)
