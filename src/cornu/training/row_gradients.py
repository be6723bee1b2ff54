"""Training steps whose cost follows the rows that they look up, and not the size of the tables."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from cornu import layers, ops, tree
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import static_shape
from cornu.core.lookups import Lookups
from cornu.core.variable import Variable
from cornu.engines.base import Tensors
from cornu.layers.core.sparse_rows import SparseRows
from cornu.optimizers.rows import RowGradient, row_gradient
from cornu.transforms.gradients import differentiate, value_and_grad

_FEWEST_VALUES = 1 << 18  # a smaller table is updated whole in less time
_MOST_PLANS = 1024
Objective = Callable[[], tuple[Tensor, Nest]]
Plan = list[tuple[Variable, tuple[Any, ...]]]  # each lookup's table, and the shape of its ids


class _OtherLookupsError(Exception):
    """The forward pass has not read the tables as planned."""


def _tables(model: Any, has_sparse_inputs: bool) -> tuple[dict[Variable, bool], set[Variable]]:
    """Give the tables that may be updated by rows, with whether lazily; and all lazy ones."""
    found, lazy = {}, set()
    for layer in model._all_layers():
        if isinstance(layer, layers.Embedding) or (
            has_sparse_inputs and type(layer) is layers.Dense
        ):
            for table in layer.trainable_weights:
                is_lazy = (
                    isinstance(layer, layers.Embedding)
                    and layer.lazy_updates
                    and table.shape[0] == layer.input_dim
                )
                lazy.update([table] * is_lazy)
                is_matrix = len(table.shape) == 2 and table.dtype == "float32"
                is_worth_it = is_lazy or math.prod(table.shape) >= _FEWEST_VALUES
                if is_matrix and is_worth_it and table._dist_context is None:
                    found[table] = is_lazy
    # Native modules keep state that a pass without effects would change.
    has_native_state = any(
        type(x).__module__.startswith("cornu.interop") for x in model._all_layers()
    )
    return {} if has_native_state else found, lazy


def _planned(objective: Objective, tables: dict[Variable, bool]) -> Plan:
    """Run the forward pass without effects. A compiler drops all of that but the shapes."""
    with local.engine.no_gradients(), Lookups(tables) as trial, scoped(lookups=trial):
        objective()
    counts = dict.fromkeys(tables, 0)
    for table, ids in trial.found:
        counts[table] += math.prod(size or 1 for size in static_shape(ids))
    return [
        (table, tuple(local.engine.shape(ids)))
        for table, ids in trial.found
        if table not in trial.misread and (tables[table] or 2 * counts[table] < table.shape[0])
    ]


def _by_rows(objective: Objective, variables: list[Variable], plan: Plan) -> tuple[Nest, list[Any]]:
    looked_up = [table for table, _ in plan]
    tables = set(looked_up)
    others = [variable for variable in variables if variable not in tables]

    def forward(primals: Tensors) -> tuple[Tensor, Nest]:
        nudges = list(zip(looked_up, primals[len(others) :], strict=True))
        with Lookups(tables, nudges) as scope, scoped(lookups=scope):
            loss, results = objective()
        if scope.misread or len(scope.found) != len(plan):
            raise _OtherLookupsError
        scope.commit()
        return loss, (results, [ids for _, ids in scope.found])

    zeros = [ops.zeros((*shape, table.shape[1]), table.dtype) for table, shape in plan]
    primals = [*(variable._uncast() for variable in others), *zeros]
    _, (results, ids), grads = differentiate(forward, primals, list(map(id, others)))
    found: dict[Variable, Tensor | RowGradient] = dict(zip(others, grads, strict=False))
    parts = list(zip(looked_up, ids, grads[len(others) :], strict=True))
    for table in dict.fromkeys(looked_up):
        found[table] = row_gradient([part[1:] for part in parts if part[0] is table])
    return results, [found[variable] for variable in variables]


def results_and_gradients(
    model: Any, objective: Objective, variables: list[Variable], x: Nest
) -> tuple[Nest, list[Any]]:
    """Give what `objective` returns beside its loss, and the gradients for the model's optimizer.

    That of a table which is only looked up in is a `RowGradient`, if the optimizer takes one.
    """
    engine, inputs = local.engine, tree.flatten(x)
    key = settings.revision, any(type(part) is SparseRows for part in inputs)
    known, tables, lazy, plans = model._cache.get("tables", (None, (None, {}, set(), {})))[1]
    if known != key:
        (tables, lazy), plans = _tables(model, key[1]), {}
        model._cache["tables"] = settings.revision, (key, tables, lazy, plans)
    if tables and engine.updates_rows and not (engine.abstract or local.replica or local.captures):
        tables = {
            v: is_lazy for v, is_lazy in tables.items() if model.optimizer._takes_rows(v, is_lazy)
        }
    else:
        tables = {}
    plan: Plan = []
    if tables and engine.tracing():
        plan = _planned(objective, tables)
    elif tables:
        shapes = [x.columns if type(x) is SparseRows else x for x in inputs]
        form = *map(id, tables), *[tuple(getattr(x, "shape", ())) for x in shapes]
        if form not in plans:
            if len(plans) == _MOST_PLANS:
                plans.clear()
            plans[form] = _planned(objective, tables)
        plan = plans[form]
    if plan:
        try:
            found = _by_rows(objective, variables, plan)
        except _OtherLookupsError:  # they depend on the batch's values
            plan.clear()
        else:
            _warn_of(lazy - {table for table, _ in plan})
            return found
    _warn_of(set() if engine.abstract else lazy)
    (_, results), grads = value_and_grad(objective, variables, has_aux=True)()
    return results, grads


def _warn_of(tables: set[Variable]) -> None:
    if tables:
        warnings.warn(
            f"`lazy_updates` has no effect on {sorted(v.path for v in tables)}, which are updated "
            "whole. See `Embedding` for what it needs.",
            stacklevel=2,
        )
