"""`Metric`: a number that is accumulated over batches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from cornu import dtype_policies
from cornu.common import dtypes, naming
from cornu.common.errors import ShapeError
from cornu.common.state import local
from cornu.common.types import DTypeLike, Tensor, TensorLike
from cornu.core.call_stack import concretely, inside
from cornu.core.conversion import to_tensor
from cornu.core.tracking import Tracking
from cornu.core.variable import Variable
from cornu.core.variable_scope import StatelessScope, paired
from cornu.initializers.base import InitializerLike
from cornu.losses.base import at_least_float32
from cornu.metrics.summation import accumulate
from cornu.serialization import Configurable
from cornu.serialization.builtins import is_built_in

_REMAINDER = "_rounding_remainder"


def _over_replicas(result: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(result)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if local.replica is not None and local.replica.written:
            local.replica.sync_variables()
        return result(*args, **kwargs)

    return wrapper


def _rounded(result: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    @functools.wraps(result)
    def wrapper(self: Metric) -> Tensor:
        is_rounded = self.dtype in dtypes.HALVES and self._rounds_result
        return to_tensor(result(self), self.dtype) if is_rounded else result(self)

    return wrapper


class Metric(Tracking, Configurable):
    """A metric. Subclasses make variables, and define `update_state` and `result`.

    Args:
        dtype: That of its result, and by default of `add_variable`. For half precision, the
            built-in metrics compute and count in float32.
        name: By default from the class.
    """

    _tracked_as = "metric"
    _options: ClassVar[tuple[str, ...]] = ("name", "dtype")
    _direction: str | None = None  # whether "up" or "down" is better, where that is known
    _rounds_result = True  # to a `dtype` of half precision

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        self.name = naming.choose_name(name, type(self).__name__)
        self.dtype = dtype_policies.get(dtype or float).compute_dtype

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(result := vars(cls).get("result")):
            result = _rounded(result) if is_built_in(cls) else result
            cls.result = _over_replicas(result)  # type: ignore[method-assign]

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: InitializerLike,
        dtype: DTypeLike = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """Make a variable that belongs to this metric."""
        with inside(self):
            variable = Variable(
                initializer, shape, dtype or self.dtype, False, False, aggregation, name=name
            )
        variable._is_undoable = False
        self._pin(variable)
        return variable

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: InitializerLike | None = None,
        dtype: DTypeLike = None,
        name: str | None = None,
    ) -> Variable:
        """Like `add_variable`; by default a scalar zero."""
        return self.add_variable(shape, initializer or "zeros", dtype, name=name)

    @property
    def _wide_dtype(self) -> str:
        return at_least_float32(self.dtype)

    def _add_totals(self, shape: Sequence[Any], *names: str, aggregation: str = "sum") -> None:
        """Make variables for `_accumulate`, in these attributes. A batch may be in progress."""
        if None in tuple(shape):
            raise ShapeError(f"Metric '{self.name}' needs predictions whose last size is known.")
        with concretely():
            for name in (*names, *[f"{name}{_REMAINDER}" for name in names]):
                variable = self.add_variable(shape, "zeros", self._wide_dtype, aggregation, name)
                setattr(self, name, variable)

    def _accumulate(self, name: str, amount: TensorLike) -> None:
        """Add to the variable in the attribute `name`. See `summation.accumulate`."""
        accumulate(getattr(self, name), getattr(self, f"{name}{_REMAINDER}"), amount)

    @property
    def _refinements(self) -> list[Variable]:
        """Those of `variables` that only make the result more exact, and may start from zero."""
        own = [v for name, v in vars(self).items() if name.endswith(_REMAINDER)]
        return [*own, *[v for metric in self._of_kind("metric") for v in metric._refinements]]

    @property
    def variables(self) -> list[Variable]:
        """Its variables, and those of the metrics that it holds."""
        inner = [variable for metric in self._of_kind("metric") for variable in metric.variables]
        return [*self._of_kind("variable"), *inner]

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Take in a batch."""
        raise NotImplementedError(f"{type(self).__name__} needs an `update_state` method.")

    def result(self) -> Any:
        """Give the value so far: a scalar tensor, or a dict of them."""
        raise NotImplementedError(f"{type(self).__name__} needs a `result` method.")

    def reset_state(self) -> None:
        """Forget all batches, by setting the variables to zero."""
        for variable in self.variables:
            variable.assign(np.zeros(variable.shape))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()

    def _stateless(self, values: Sequence[Tensor]) -> StatelessScope:
        return StatelessScope(paired(self.variables, values, "metric_variables"))

    def stateless_update_state(
        self, metric_variables: Sequence[Tensor], *args: Any, **kwargs: Any
    ) -> list[Tensor]:
        """Give the values that `update_state` would make of these, and change nothing."""
        with self._stateless(metric_variables):
            self.update_state(*args, **kwargs)
            return [variable.value for variable in self.variables]

    def stateless_result(self, metric_variables: Sequence[Tensor]) -> Any:
        """Give the result for these values of the variables."""
        with self._stateless(metric_variables):
            return self.result()

    def stateless_reset_state(self) -> list[Tensor]:
        """Give the values that `reset_state` would set, and change nothing."""
        with StatelessScope():
            self.reset_state()
            return [variable.value for variable in self.variables]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"
