"""Scopes in which variables have other values, and writes to them are held back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from cornu.common.errors import BackendError, ShapeError
from cornu.common.state import local
from cornu.common.types import Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.core.variable import Variable, assign_all, refuse_traced_write


class VariableScope:
    """Every transform runs its function in one of these, and decides what happens to the writes."""

    writes_through = False  # values are the variables' own storage, and may be updated in place
    notes_reads = False  # no read may go past it
    traps_losses = False  # it is a traced loop or branch, which no loss can leave
    is_sealed = False  # tensors made here are of no use outside
    _scope: object = None

    def __init__(self, values: dict[int, Tensor] | None = None) -> None:
        self.values = {} if values is None else values  # by the variable's id
        self.written: dict[int, Variable] = {}
        self._loss_holders: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.outer = local.variable_scope
        self._trace = local.engine.trace_id()
        if local.index_checks is not None:
            self._scope = local.engine.trace_of()
        local.variable_scope = self
        return self

    def __exit__(self, *exception: object) -> None:
        local.variable_scope = self.outer
        for layer in self._loss_holders.values():  # the losses may be tracers
            layer._losses.clear()

    def read(self, variable: Variable) -> Tensor:
        """Give the variable's value as seen from here."""
        value = self.values.get(id(variable))
        if value is not None:
            return value
        return variable._stored() if self.outer is None else self.outer.read(variable)

    def handle(self, variable: Variable) -> Tensor:
        """Like `read`, for users' code, which may need the engine's own variable."""
        if self.notes_reads or id(variable) in self.values:
            return self.read(variable)
        return variable._handle() if self.outer is None else self.outer.handle(variable)

    def write(self, variable: Variable, value: Tensor) -> None:
        """Hold a new value for the variable."""
        if variable._carries_index_status and local.engine.trace_of() is not self._scope:
            return
        if local.engine.trace_id() is not self._trace:
            refuse_traced_write(variable)
        self.values[id(variable)], self.written[id(variable)] = value, variable

    def commit(self) -> None:
        """After the block, make the writes that it has held."""
        assign_all(list(self.written.values()), [self.values[key] for key in self.written], "")

    def note_loss(self, layer: Any, loss: Tensor) -> None:
        """Learn that `layer` holds a loss, which must not outlive this scope."""
        self._loss_holders[id(layer)] = layer


class SymbolicScope(VariableScope):
    """For calls that are only made for their shapes: what they write to variables is dropped.

    Example:
        >>> v = cornu.Variable(1.0)
        >>> with cornu.SymbolicScope():
        ...     _ = v.assign(2.0)
        >>> float(v)
        1.0
    """

    def __init__(self) -> None:
        super().__init__()


class StatelessScope(VariableScope):
    """Gives variables other values inside a `with` block, and leaves their own untouched.

    Args:
        state_mapping: Pairs of a variable and its value in the scope.
        collect_losses: Whether to gather what layers pass to `add_loss`, in `losses`.
        initialize_variables: Whether variables made in the scope get their value at once. If
            not, each waits for its first use, and an `assign` before that saves the work.

    Example:
        >>> v = cornu.Variable(1.0)
        >>> with cornu.StatelessScope([(v, 5.0)]) as scope:
        ...     _ = v.assign_add(1.0)
        >>> float(scope.get_current_value(v)), float(v)
        (6.0, 1.0)
    """

    def __init__(
        self,
        state_mapping: Iterable[tuple[Variable, TensorLike]] | None = None,
        collect_losses: bool = False,
        initialize_variables: bool = True,
    ) -> None:
        super().__init__()
        self.collect_losses, self.initialize_variables = collect_losses, initialize_variables
        self.losses: list[Tensor] = []
        pairs = state_mapping.items() if isinstance(state_mapping, dict) else state_mapping or ()
        self._variables = []  # keeps their ids from being reused
        for variable, value in pairs:
            if not isinstance(variable, Variable):
                raise ValueError(f"`state_mapping` pairs variables with values, not {variable!r}.")
            self._variables.append(variable)
            self.values[id(variable)] = tensor = to_tensor(value, variable.dtype)
            if tuple(tensor.shape) != variable.shape:
                raise ShapeError(
                    f"Variable '{variable.path}' has shape {variable.shape}, but `state_mapping` "
                    f"gives it {tuple(tensor.shape)}. Check the order of the values."
                )

    def __enter__(self) -> Self:
        self._was_deferring = local.defer_initialization
        local.defer_initialization = not self.initialize_variables
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        local.defer_initialization = self._was_deferring
        super().__exit__()

    def note_loss(self, layer: Any, loss: Tensor) -> None:
        """Learn of a layer's loss, and collect it if asked to."""
        super().note_loss(layer, loss)
        if self.collect_losses:
            self.add_loss(*require_reachable([loss]))

    def add_loss(self, loss: Tensor) -> None:
        """Add the tensor `loss` to `losses`."""
        self.losses.append(loss)

    def add_update(self, update: tuple[Variable, TensorLike]) -> None:
        """Give a variable a new value in this scope. `update` is the pair of the two."""
        self.write(update[0], to_tensor(update[1], update[0].dtype))

    def get_current_value(self, variable: Variable) -> Tensor | None:
        """Give the variable's value in this scope; None if it was neither mapped nor written."""
        return self.values.get(id(variable))


class TrappedLoss(NamedTuple):
    """Stands for a loss that could not leave a traced loop. Only asking for it is an error."""

    layer: str


def require_reachable(losses: list[Any]) -> list[Tensor]:
    """Give the losses, unless one of them is trapped."""
    for loss in losses:
        if type(loss) is TrappedLoss:
            raise BackendError(
                f"Layer '{loss.layer}' adds a loss inside a traced branch or loop, which it "
                "cannot leave. Return the value from there, and call `add_loss` outside."
            )
    return losses


def paired(variables: list[Variable], values: Any, what: str) -> list[tuple[Variable, TensorLike]]:
    """Zip variables with the values that a stateless method was given for them."""
    if len(values) != len(variables):
        raise ValueError(f"`{what}` needs {len(variables)} values, but has {len(values)}.")
    return list(zip(variables, values, strict=True))
