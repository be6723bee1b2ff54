"""The variables that an optimizer owns, and those that it updates."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from cornu.core.frames import inside
from cornu.core.tracking import Tracking
from cornu.core.variable import Variable, assign_all
from cornu.initializers.base import InitializerLike
from cornu.state import scoped
from cornu.types import DTypeLike, TensorLike


class OptimizerState(Tracking):
    """The part of `Optimizer` that makes, finds and stores variables."""

    _tracked_as = "optimizer"
    name: str
    _trainable_variables: list[Variable]
    _positions: dict[Variable, int]

    def _take_on(self, variables: Sequence[Variable]) -> None:
        """Note what is to be updated. Those are the model's, so they are not tracked as ours."""
        positions = {variable: at for at, variable in enumerate(variables)}
        vars(self).update(_trainable_variables=list(variables), _positions=positions)

    def _get_variable_index(self, variable: Variable) -> int:
        if variable not in self._positions:
            raise ValueError(
                f"Optimizer '{self.name}' was built without the variable '{variable.path}'. Use a "
                "new optimizer, and `compile` again, after unfreezing or adding weights; or call "
                "`optimizer.build` first with all the variables that it will update."
            )
        return self._positions[variable]

    @property
    def variables(self) -> list[Variable]:
        """Its own state, in the order of files."""
        return self._of_kind("variable")

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: InitializerLike = "zeros",
        dtype: DTypeLike = None,
        aggregation: str = "none",
        *,
        name: str | None = None,
    ) -> Variable:
        """Make a variable that belongs to this optimizer."""
        with scoped(frame=None), inside(self):
            variable = Variable(initializer, shape, dtype, False, False, aggregation, name=name)
        self._pin(variable)
        return variable

    def add_variable_from_reference(
        self,
        reference_variable: Variable,
        name: str | None = None,
        initializer: InitializerLike = "zeros",
    ) -> Variable:
        """Make a variable with the shape and dtype of a model's."""
        model = reference_variable
        label = f"{model.path.replace('/', '_')}_{name or 'var'}"
        return self.add_variable(model.shape, initializer, model.dtype, name=label)

    def add_optimizer_variables(
        self,
        trainable_variables: Sequence[Variable],
        name: str | Sequence[str],
        initializer: InitializerLike | Sequence[InitializerLike] = "zeros",
    ) -> Any:
        """Make a list with one variable for each of a model's; for several names, several lists."""
        names = [name] if isinstance(name, str) else name
        starts: Any = (
            initializer if isinstance(initializer, (list, tuple)) else [initializer] * len(names)
        )
        rows = [
            [self.add_variable_from_reference(v, *slot) for slot in zip(names, starts, strict=True)]
            for v in trainable_variables
        ]
        columns = tuple([row[i] for row in rows] for i in range(len(names)))
        return columns[0] if isinstance(name, str) else columns

    def assign(self, variable: Variable, value: TensorLike) -> None:
        """Set a variable, from `update_step`."""
        variable.assign(value)

    def assign_add(self, variable: Variable, value: TensorLike) -> None:
        """Add to a variable, from `update_step`."""
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: TensorLike) -> None:
        """Subtract from a variable, from `update_step`."""
        variable.assign_sub(value)

    def set_weights(self, weights: Sequence[TensorLike]) -> None:
        """Set `variables`."""
        assign_all(self.variables, weights, f"Optimizer '{self.name}'")

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Put `variables` in a file's store."""
        store.update({str(position): v for position, v in enumerate(self.variables)})

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Undo `save_own_variables`."""
        self.set_weights([store[str(position)] for position in range(len(store))])
