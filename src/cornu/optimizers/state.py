"""The variables that an optimizer owns, and those that it updates."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from cornu import initializers
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import DTypeLike, Tensor, TensorLike
from cornu.core.call_stack import inside
from cornu.core.storage import StepVariables
from cornu.core.tracking import Tracking
from cornu.core.variable import Variable, assign_all
from cornu.initializers.base import Initializer, InitializerLike


class OptimizerState(Tracking):
    """The part of `Optimizer` that makes, finds and stores variables."""

    _tracked_as = "optimizer"
    name: str
    _trainable_variables: list[Variable]
    _positions: dict[Variable, int]
    _first_values: dict[Variable, InitializerLike]  # of the variables that `build` has made

    def _set_trainable_variables(self, variables: Sequence[Variable]) -> None:
        """Note what is to be updated. Those are the model's, so they are not tracked as ours."""
        positions = {variable: at for at, variable in enumerate(variables)}
        vars(self).update(_trainable_variables=list(variables), _positions=positions, _cache={})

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
        """The optimizer's state, and that of optimizers inside it, in the order of saved files."""
        inner = [variable for other in self._of_kind("optimizer") for variable in other.variables]
        return [*self._of_kind("variable"), *inner]

    def _updating(self) -> contextlib.AbstractContextManager[Any]:
        """Give the scope of an update, which other threads see whole or not at all."""
        if local.variable_scope is not None or local.engine.tracing():
            return contextlib.nullcontext()
        return self._updated().writing()

    def _updated(self) -> StepVariables:
        cache = vars(self)["_cache"]
        revision, updated = cache.get("updated", (-1, None))
        if revision != settings.revision:
            updated = StepVariables([*self._trainable_variables, *self.variables])
            cache["updated"] = settings.revision, updated
        return updated  # type: ignore[no-any-return]

    def _storage_to_update(self, variables: Sequence[Variable]) -> list[Tensor]:
        """Give the storage of some of the variables, for a kernel that writes in place."""
        engine, scope = local.engine, local.variable_scope
        if scope is not None:
            return list(map(scope.handle, variables))
        if local.undo_log is None and self._updated().is_taken() and not engine.tracing():
            return [variable._storage[1] for variable in variables]
        return [variable._to_update(engine) for variable in variables]

    def _slot_initializers(self) -> dict[Variable, InitializerLike]:
        inner = [other._slot_initializers() for other in self._of_kind("optimizer")]
        return {
            variable: initializer
            for part in (self._first_values, *inner)
            for variable, initializer in part.items()
        }

    def _implied_by(self, steps: int) -> dict[Variable, float]:
        """Give the scalars that follow from the number of steps. Keras 2 does not store them."""
        return {}

    def _restore_unbuilt_state(self, values: Sequence[TensorLike]) -> bool:
        """If `values` are the state of an unbuilt optimizer, load them and reset the slots."""
        initial = self._slot_initializers()
        early = [variable for variable in self.variables if variable not in initial]
        if [variable.shape for variable in early] != [value.shape for value in values]:
            return False
        assign_all(early, values, f"Optimizer '{self.name}'")
        for variable, initializer in initial.items():
            variable.assign(initializers.get(initializer)(variable.shape, dtype=variable.dtype))
        return True

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: InitializerLike = "zeros",
        dtype: DTypeLike = None,
        aggregation: str = "none",
        layout: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Create a variable that holds part of this optimizer's state, and is saved with it.

        Args:
            shape: The variable's shape; `()` for a scalar.
            initializer: An initializer or its name.
            dtype: The variable's dtype; by default `config.floatx()`.
            aggregation: How the updates of several replicas are combined in distributed training:
                "none", "mean", "sum" or "only_first_replica".
            layout: A `distribution.TensorLayout`, to shard it over devices.
            name: The variable's name.

        Example:
            >>> cornu.optimizers.SGD().add_variable((3,), name="counts").shape
            (3,)
        """
        with scoped(frame=None), inside(self):
            variable = Variable(
                initializer, shape, dtype, False, False, aggregation, name=name, layout=layout
            )
        self._pin(variable)
        if self._trainable_variables:
            is_kept = isinstance(initializer, (Initializer, str))  # a lambda would not pickle
            self._first_values[variable] = initializer if is_kept else "zeros"
        return variable

    def add_variable_from_reference(
        self,
        reference_variable: Variable,
        name: str | None = None,
        initializer: InitializerLike = "zeros",
    ) -> Variable:
        """Create an optimizer variable with the shape, dtype and sharding of a model's variable.

        Args:
            reference_variable: The model's variable.
            name: What the new variable holds, such as "momentum". It is appended to the reference's
                path.
            initializer: An initializer or its name.

        Example:
            >>> w = cornu.Variable([1.0, 2.0], name="w")
            >>> momentum = cornu.optimizers.SGD().add_variable_from_reference(w, "momentum")
            >>> momentum.name, momentum.shape
            ('w_momentum', (2,))
        """
        model = reference_variable
        label = f"{model.path.replace('/', '_')}_{name or 'var'}"
        is_native = local.engine.concrete.takes_layout(model._layout)
        layout = model._layout if is_native else model if model._split else None
        return self.add_variable(model.shape, initializer, model.dtype, layout=layout, name=label)

    def add_optimizer_variables(
        self,
        trainable_variables: Sequence[Variable],
        name: str | Sequence[str],
        initializer: InitializerLike | Sequence[InitializerLike] = "zeros",
    ) -> Any:
        """Create an optimizer variable, such as a momentum, for each of a model's variables.

        Args:
            trainable_variables: The model's variables, whose shapes and dtypes are used.
            name: What the new variables hold. A list of names creates a set for each.
            initializer: An initializer or its name, or a list with one for each name.

        Returns:
            A list in the order of `trainable_variables`; for a list of names, a tuple of such
            lists.

        Example:
            >>> weights = [cornu.Variable([1.0, 2.0]), cornu.Variable(0.0)]
            >>> momenta = cornu.optimizers.SGD().add_optimizer_variables(weights, "momentum")
            >>> [m.shape for m in momenta]
            [(2,), ()]
        """
        names = [name] if isinstance(name, str) else name
        initial: Any = (
            initializer if isinstance(initializer, (list, tuple)) else [initializer] * len(names)
        )
        rows = [
            [
                self.add_variable_from_reference(v, *slot)
                for slot in zip(names, initial, strict=True)
            ]
            for v in trainable_variables
        ]
        columns = tuple([row[i] for row in rows] for i in range(len(names)))
        return columns[0] if isinstance(name, str) else columns

    def assign(self, variable: Variable, value: TensorLike) -> None:
        """Set `variable` to `value`. Use it in `update_step`."""
        variable.assign(value)

    def assign_add(self, variable: Variable, value: TensorLike) -> None:
        """Add `value` to `variable` in place. Use it in `update_step`."""
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: TensorLike) -> None:
        """Subtract `value` from `variable` in place. Use it in `update_step`."""
        variable.assign_sub(value)

    def set_weights(self, weights: Sequence[TensorLike]) -> None:
        """Set the optimizer's state. Build the optimizer first.

        Args:
            weights: An array for each of `variables`, in that order.

        Example:
            >>> optimizer = cornu.optimizers.SGD()
            >>> optimizer.set_weights([100, 0.5])  # the step and the learning rate
            >>> int(optimizer.iterations)
            100
        """
        assign_all(self.variables, weights, f"Optimizer '{self.name}'")

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Write the optimizer's state when a model is saved. Override it to store more.

        Args:
            store: A dict-like object. It gets `variables` under the keys "0", "1" and so on.
        """
        store.update({str(position): v for position, v in enumerate(self.variables)})

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Read the optimizer's state when a model is loaded.

        Args:
            store: A dict-like object with what `save_own_variables` wrote.
        """
        self.set_weights([store[str(position)] for position in range(len(store))])
