"""What `config.enable_nan_check` checks."""

from __future__ import annotations

from typing import Any

from cornu import tree
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Nest
from cornu.core.call_stack import current_path, inside
from cornu.core.conversion import has_gradient
from cornu.core.variable import Variable


def fault_in(value: Nest) -> str | None:
    """Say "NaN" or "infinity" if the tensors in `value` hold one, as far as can be seen now."""
    engine = local.engine
    for x in () if engine.abstract else tree.flatten(value):
        x = x._as_tensor() if isinstance(x, Variable) else x
        if not has_gradient(x):
            continue
        try:
            if not OPS["all"](OPS["isfinite"](x)):
                return "NaN" if OPS["any"](OPS["isnan"](x)) else "infinity"
        except Exception as error:  # inside a traced loop; the layer around that is checked too
            if not engine.needs_values(error):
                raise
    return None


def require_finite(value: Nest, what: str) -> None:
    """Raise unless `value` is finite."""
    if fault := fault_in(value):
        raise FloatingPointError(f"{what} holds {fault}, though all layers' outputs are finite.")


def check_outputs(operation: Any, inputs: Nest, outputs: Nest) -> None:
    """Raise an error that names a layer or an op, unless its outputs are finite."""
    if (fault := fault_in(outputs)) is None:
        return
    spoiled = [v.path for v in getattr(operation, "weights", ()) if fault_in(v)]
    if given := fault_in(inputs):
        cause = f"Its input held {given} already: look at the data, and at ops before it."
    else:
        cause = f"Its weights {spoiled} are not finite." if spoiled else "Its inputs were finite."
    with inside(operation):
        raise FloatingPointError(
            f"'{current_path()}' ({type(operation).__name__}) is the first to give {fault}. {cause}"
        )
