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
from cornu.core.call_stack import inside, outside_traces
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


def _sync_replicas_first(result: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(result)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if local.replica is not None and local.replica.written:
            local.replica.sync_variables()
        return result(*args, **kwargs)

    return wrapper


def _round_to_dtype(result: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    @functools.wraps(result)
    def wrapper(self: Metric) -> Tensor:
        is_rounded = self.dtype in dtypes.HALVES and self._rounds_result
        return to_tensor(result(self), self.dtype) if is_rounded else result(self)

    return wrapper


class Metric(Tracking, Configurable):
    """The base class of metrics, which accumulate a score over batches.

    Unlike a loss, a metric is only reported, so it needs no gradient. Pass metrics to
    `model.compile`, and `fit` and `evaluate` update and reset them. In a loop of your own, call
    `update_state` for each batch, read `result`, and call `reset_state` between epochs. Calling the
    metric itself updates it and returns the result so far.

    To write your own, create its state with `add_weight`, and define `update_state` and `result`
    with `cornu.ops`. For distributed training on torch and TensorFlow, that state must be sums. For
    the plain mean of a function, `MeanMetricWrapper` is enough.

    The built-in metrics leave masked steps out. They use compensated summation, so they keep
    counting beyond `2 ** 24` samples or pixels without float64.

    Args:
        dtype: The dtype of the result, and by default of the variables. For half precision, the
            built-in metrics compute and count in float32, and round once.
        name: The metric's key in the logs. By default it is derived from the class.

    Example:
        >>> class TotalError(cornu.metrics.Metric):
        ...     def __init__(self, name="total_error", **kwargs):
        ...         super().__init__(name=name, **kwargs)
        ...         self.total = self.add_weight(name="total")
        ...     def update_state(self, y_true, y_pred, sample_weight=None):
        ...         self.total.assign_add(ops.sum(ops.abs(ops.subtract(y_true, y_pred))))
        ...     def result(self):
        ...         return ops.copy(self.total)
        >>> metric = TotalError()
        >>> metric.update_state([1.0, 2.0], [1.0, 4.0])
        >>> metric.update_state([0.0], [3.0])
        >>> float(metric.result())
        5.0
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
            result = _round_to_dtype(result) if is_built_in(cls) else result
            cls.result = _sync_replicas_first(result)  # type: ignore[method-assign]

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: InitializerLike,
        dtype: DTypeLike = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """Create a non-trainable variable that holds part of this metric's state.

        Args:
            shape: The variable's shape; `()` for a scalar.
            initializer: An initializer or its name, such as "zeros". For any other start than zero,
                override `reset_state` too.
            dtype: The variable's dtype; by default the metric's.
            aggregation: How the updates of several replicas are combined in distributed training,
                such as "sum" or "mean".
            name: The variable's name.

        Example:
            >>> metric = cornu.metrics.Metric()
            >>> metric.add_variable((3,), "zeros", name="counts").shape
            (3,)
        """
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
        """Create a variable for this metric's state: by default a scalar that starts at zero.

        Args:
            shape: The variable's shape.
            initializer: An initializer or its name; by default "zeros".
            dtype: The variable's dtype; by default the metric's.
            name: The variable's name.

        Example:
            >>> float(cornu.metrics.Metric().add_weight(name="total"))
            0.0
        """
        return self.add_variable(shape, initializer or "zeros", dtype, name=name)

    @property
    def _wide_dtype(self) -> str:
        return at_least_float32(self.dtype)

    def _add_totals(self, shape: Sequence[Any], *names: str, aggregation: str = "sum") -> None:
        """Make variables for `_accumulate`, in these attributes. A batch may be in progress."""
        if None in tuple(shape):
            raise ShapeError(f"Metric '{self.name}' needs predictions whose last size is known.")
        with outside_traces():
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
        """Add a batch to the metric's state. Subclasses define this.

        `fit` and `evaluate` pass `y_true`, `y_pred` and `sample_weight`.

        Example:
            >>> metric = cornu.metrics.MeanAbsoluteError()
            >>> metric.update_state([[0.0]], [[1.0]])
            >>> metric.update_state([[0.0]], [[3.0]])
            >>> float(metric.result())
            2.0
        """
        raise NotImplementedError(f"{type(self).__name__} needs an `update_state` method.")

    def result(self) -> Any:
        """Return the metric over all batches since the last reset. Subclasses define this.

        Returns:
            A tensor, usually a scalar, or a dict of them by name.

        Example:
            >>> metric = cornu.metrics.Mean()
            >>> metric.update_state([1.0, 3.0])
            >>> float(metric.result())
            2.0
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `result` method.")

    def reset_state(self) -> None:
        """Forget all batches, by setting the variables to zero.

        `fit` does this before each epoch, and `evaluate` before it starts.

        Example:
            >>> metric = cornu.metrics.Sum()
            >>> metric.update_state([1.0, 3.0])
            >>> metric.reset_state()
            >>> float(metric.result())
            0.0
        """
        for variable in self.variables:
            variable.assign(np.zeros(variable.shape))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Pass a batch to `update_state`, and return the result over all batches so far."""
        self.update_state(*args, **kwargs)
        return self.result()

    def _stateless(self, values: Sequence[Tensor]) -> StatelessScope:
        return StatelessScope(paired(self.variables, values, "metric_variables"))

    def stateless_update_state(
        self, metric_variables: Sequence[Tensor], *args: Any, **kwargs: Any
    ) -> list[Tensor]:
        """Run `update_state` as a pure function, as JAX's transforms need. The metric is unchanged.

        Args:
            metric_variables: A value for each of `variables`, in that order.
            *args: The arguments of `update_state`.
            **kwargs: Its keyword arguments.

        Returns:
            The new value of each variable.

        Example:
            >>> metric = cornu.metrics.Sum()
            >>> state = metric.stateless_update_state(metric.stateless_reset_state(), [1.0, 3.0])
            >>> float(metric.stateless_result(state)), float(metric.result())
            (4.0, 0.0)
        """
        with self._stateless(metric_variables):
            self.update_state(*args, **kwargs)
            return [variable.value for variable in self.variables]

    def stateless_result(self, metric_variables: Sequence[Tensor]) -> Any:
        """Compute `result` from the given state, instead of the metric's own.

        Args:
            metric_variables: A value for each of `variables`, in that order.

        Example:
            >>> metric = cornu.metrics.Mean()
            >>> state = metric.stateless_update_state(metric.stateless_reset_state(), [1.0, 3.0])
            >>> float(metric.stateless_result(state))
            2.0
        """
        with self._stateless(metric_variables):
            return self.result()

    def stateless_reset_state(self) -> list[Tensor]:
        """Return the values that `reset_state` would give `variables`. The metric is unchanged.

        Example:
            >>> metric = cornu.metrics.Mean()
            >>> float(metric.stateless_result(metric.stateless_reset_state()))
            0.0
        """
        with StatelessScope():
            self.reset_state()
            return [variable.value for variable in self.variables]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"
