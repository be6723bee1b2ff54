"""What a model does with one batch."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

from cornu import ops, tree
from cornu.common.state import local, scoped, settings
from cornu.common.types import Config, Nest, Tensor, hook
from cornu.core.declared_dtypes import Declarations, Declared
from cornu.core.nan_check import require_finite
from cornu.core.variable import Variable
from cornu.core.variable_scope import StatelessScope, paired
from cornu.data.batches import unpack_x_y_sample_weight
from cornu.data.data_spec import NUMBERS, DataSpec
from cornu.layers.base.input_dtypes import declarations, has_float64
from cornu.metrics import Metric
from cornu.metrics.reductions import sample_count
from cornu.serialization.builtins import is_built_in
from cornu.serialization.configurable import parameters
from cornu.training.compiling import Compilable
from cornu.training.loss_tracker import Counted
from cornu.training.stateless_step import also_threading_state
from cornu.transforms import value_and_grad


class Steps(Compilable):
    """The half of training that users override: the loss, the metrics and the three steps."""

    @hook
    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> Tensor:
        """Give the compiled loss plus the layers' `losses`. Override it for a loss of your own."""
        compiled = self._compile_loss
        terms = [] if compiled is None else compiled(y, y_pred, sample_weight, self.output_names)
        terms += [ops.sum(ops.cast(loss, settings.floatx)) for loss in self.losses]
        if not terms:
            raise ValueError(
                "There is no loss. Give `compile` a `loss`, or call `add_loss` in a layer."
            )
        total = functools.reduce(ops.add, terms)
        return ops.sum(total) if len(total.shape) else total

    def compute_metrics(
        self, x: Nest, y: Nest, y_pred: Nest, sample_weight: Nest = None
    ) -> dict[str, Any]:
        """Update the compiled metrics with a batch, and give the results of all metrics."""
        if self._compile_metrics is not None:
            self._compile_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _forward(
        self, x: Nest, y: Nest, sample_weight: Nest, training: bool
    ) -> tuple[Tensor, Nest, Counted]:
        y_pred = self(x, training=training)
        counted: Counted = []
        with scoped(counted_losses=counted):
            loss = self._loss_of(x, y, y_pred, sample_weight, training=training)
        if settings.nan_check:
            require_finite(loss, "The loss")
        if counted and getattr(self.compute_loss, "__func__", None) is not Steps.compute_loss:
            # It may have done anything with the terms, so its result can only count as a whole.
            counted = [(loss, counted[0][1])] if len(counted) == 1 else []
        return loss, y_pred, counted

    def _loss_of(self, *batch: Nest, training: bool) -> Tensor:
        """Call `compute_loss`, which users may have overridden without `training`."""
        options: Config = {"training": training}
        takes_training = "training" in parameters(type(self).compute_loss)[0]
        return self.compute_loss(*batch, **(options if takes_training else {}))

    def _measure(self, data: Nest, loss: Tensor, y_pred: Nest, counted: Counted) -> dict[str, Any]:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        if self._loss_tracker is not None:
            self._loss_tracker.add_batch(loss, sample_count(x), counted)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    @also_threading_state
    @hook
    def train_step(self, data: Nest) -> dict[str, Any]:
        """Learn from one batch, and give the metrics. Override it to train in your own way."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        variables = self.trainable_variables
        if not variables and not local.engine.abstract:
            warnings.warn(f"Model '{self.name}' has no trainable weights.", stacklevel=2)

        def objective() -> tuple[Tensor, Nest]:
            results = self._forward(x, y, sample_weight, training=True)
            return self.optimizer.scale_loss(results[0]), results

        (_, results), grads = value_and_grad(objective, variables, has_aux=True)()
        logs = self._measure(data, *results)  # first, so that its failure changes no weight
        with local.engine.once_computed(tree.flatten(logs)):
            self.optimizer.apply(grads, variables)
        return logs

    @also_threading_state
    @hook
    def test_step(self, data: Nest) -> dict[str, Any]:
        """Judge one batch, and give the metrics."""
        return self._measure(data, *self._forward(*unpack_x_y_sample_weight(data), training=False))

    @also_threading_state
    @hook
    def predict_step(self, data: Nest) -> Nest:
        """Give the outputs for one batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def _is_own(self, *methods: str) -> bool:
        """Tell whether the user has replaced any of these methods."""
        return any(
            getattr(getattr(self, name), "__func__", None) is not getattr(Steps, name)
            for name in methods
        )

    def _step_data_spec(self) -> DataSpec:
        """Say in which forms the steps take their batches."""
        # `compile` makes a new tracker, whatever it is given.
        key = local.engine.concrete, self._loss_tracker
        revision, (known, data_spec) = self._cache.get("step intake", (-1, (None, NUMBERS)))
        if revision != settings.revision or known != key:
            data_spec = self._data_spec()
            is_raw = data_spec.raw and self._is_own("train_step")
            data_spec = data_spec._replace(
                raw_targets=is_raw, declared=self._declare_batches(is_raw)
            )
            self._cache["step intake"] = settings.revision, (key, data_spec)
        return data_spec  # type: ignore[no-any-return]

    def _declare_batches(self, has_raw_targets: bool) -> tuple[Declarations, ...]:
        """Give the dtypes of inputs, targets and sample weights."""
        inputs = declarations(self)
        if has_own_step := self._is_own("train_step", "test_step", "predict_step"):
            inputs = inputs.loosened()
        losses = [] if self._compile_loss is None else self._compile_loss.parts
        given = () if self._compile_metrics is None else tree.flatten(self._compile_metrics._given)
        metrics = [metric for metric in given if isinstance(metric, Metric)]
        # Users' code may do anything with the targets. Losses cast them to their own dtype.
        is_open = (
            has_own_step
            or self._is_own("compute_loss", "compute_metrics")
            or not all(is_built_in(type(metric)) for metric in metrics)
        )
        is_double = any(loss.dtype == "float64" for loss in losses) or (
            local.engine.supports("float64")
            and (any(m.dtype == "float64" for m in metrics) or has_float64(self))
        )
        floats = Declared("float64" if is_double else settings.floatx, is_double)
        are_ids = is_open or any(loss._takes_labels for loss in losses)
        targets = floats._replace(dtype=None, is_raw=has_raw_targets) if are_ids else floats
        return inputs, Declarations(targets), Declarations(targets if has_own_step else floats)

    def _stateless(self, *values: Sequence[Tensor]) -> tuple[StatelessScope, list[list[Variable]]]:
        groups = [self.trainable_variables, self.non_trainable_variables, self.metrics_variables]
        names = ("trainable_variables", "non_trainable_variables", "metrics_variables")
        pairs = [
            pair for group in zip(groups, values, names, strict=True) for pair in paired(*group)
        ]
        return StatelessScope(pairs), groups

    def stateless_compute_loss(
        self,
        trainable_variables: Sequence[Tensor],
        non_trainable_variables: Sequence[Tensor],
        metrics_variables: Sequence[Tensor],
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> tuple[Tensor, tuple[list[Tensor], ...]]:
        """Give `compute_loss` for these values of the variables, and their new values."""
        scope, groups = self._stateless(
            trainable_variables, non_trainable_variables, metrics_variables
        )
        with scope:
            loss = self._loss_of(x, y, y_pred, sample_weight, training=training)
            return loss, tuple([v.value for v in group] for group in groups)

    def compute_loss_and_updates(
        self,
        trainable_variables: Sequence[Tensor],
        non_trainable_variables: Sequence[Tensor],
        metrics_variables: Sequence[Tensor],
        x: Nest,
        y: Nest,
        sample_weight: Nest,
        training: bool = False,
    ) -> tuple[Tensor, tuple[Any, ...]]:
        """Run the model and its loss on these values of the variables, as for `jax.value_and_grad`.

        Returns:
            The scaled loss, and (the loss, the outputs, new non-trainable and metrics' values).
        """
        scope, groups = self._stateless(
            trainable_variables, non_trainable_variables, metrics_variables
        )
        with scope:
            loss, y_pred, _ = self._forward(x, y, sample_weight, training)
            scaled = self.optimizer.scale_loss(loss) if training and self.optimizer else loss
            return scaled, (loss, y_pred, *([v.value for v in group] for group in groups[1:]))
