"""Reads rows of a table so that a training step can take gradients by those rows alone."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.conversion import shapes_differ, static_shape, to_tensor
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope


def take_rows(table: Variable, ids: Tensor) -> Tensor:
    """Give the rows of a matrix at `ids`."""
    lookups = local.lookups
    # The ids could not leave a transform, such as `remat` or `scan`, which has a scope of its own.
    is_noted = lookups is not None and local.variable_scope is lookups and table in lookups.tables
    if is_noted and type(ids) in local.engine.types:
        return lookups.take(table, ids)
    return OPS["take"](to_tensor(table), ids, 0)


class Lookups(VariableScope):
    """The scope of one forward pass, while it is `local.lookups`.

    Args:
        tables: The variables whose lookups are noted. Any other read of one makes it `misread`.
        nudges: For each lookup in turn, its table and zeros to add to the rows. The gradient by
            those is that of the rows. Without them, the pass only shows which there are.
    """

    def __init__(
        self, tables: Collection[Variable], nudges: Sequence[tuple[Variable, Tensor]] | None = None
    ) -> None:
        super().__init__()
        self.tables, self._nudges = tables, None if nudges is None else iter(nudges)
        self.found: list[tuple[Variable, Tensor]] = []
        self.misread: set[Variable] = set()

    def read(self, variable: Variable) -> Tensor:
        if variable in self.tables:
            self.misread.add(variable)
        return super().read(variable)

    def handle(self, variable: Variable) -> Tensor:
        if variable in self.tables:
            self.misread.add(variable)
        return super().handle(variable)

    def take(self, table: Variable, ids: Tensor) -> Tensor:
        """Do the work of `take_rows`."""
        engine, ids = local.engine, to_tensor(ids, "int32")
        self.found.append((table, ids))
        # Not `to_tensor`, with which TensorFlow would read the whole variable.
        with engine.no_gradients():
            rows = engine.stop_gradient(engine.take(super().read(table), ids, 0))
        if self._nudges is None:
            return rows
        expected, zeros = next(self._nudges, (None, rows))
        if expected is not table or shapes_differ(static_shape(zeros), static_shape(rows)):
            self.misread.add(table)
            return rows
        return rows + zeros
