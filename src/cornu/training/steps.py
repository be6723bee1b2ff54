"""`compile`, and what a model does with one batch."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from cornu import errors, ops, optimizers, serialization
from cornu.core.overlay import StatelessScope, paired
from cornu.core.variable import Variable
from cornu.data.arrays import unpack_x_y_sample_weight
from cornu.layers import Layer
from cornu.metrics import Mean, Metric
from cornu.serialization.configurable import by_name, parameters
from cornu.state import local, settings
from cornu.training.objectives import CompiledLoss, CompiledMetrics, results_by_name, sample_count
from cornu.training.threaded import also_threading_state
from cornu.transforms import value_and_grad
from cornu.types import Config, Nest, Tensor


def _remembering(compile: Callable[..., None]) -> Callable[..., None]:
    """Wrap a `compile` method so that its arguments can be saved, also those of a user's own."""

    @functools.wraps(compile)
    def wrapper(self: Steps, *args: Any, **kwargs: Any) -> None:
        compile(self, *args, **kwargs)
        vars(self).update(_compile_arguments=(args, kwargs), _runners={})

    return wrapper


class Steps(Layer):
    """The half of training that users override: losses, metrics and the three steps."""

    compiled = False
    optimizer: Any = None
    output_names: list[str] | None = None
    run_eagerly = False
    steps_per_execution = 1
    jit_compile: bool | str = "auto"
    _compile_arguments: tuple[tuple[Any, ...], Config] | None = None
    _compile_loss: CompiledLoss | None = None
    _compile_metrics: CompiledMetrics | None = None
    _loss_tracker: Mean | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "compile" in vars(cls):
            cls.compile = _remembering(cls.compile)  # type: ignore[method-assign]

    def compile(
        self,
        optimizer: optimizers.Optimizer | str | None = "rmsprop",
        loss: Nest = None,
        loss_weights: Nest = None,
        metrics: Nest = None,
        weighted_metrics: Nest = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
    ) -> None:
        """Say how to train and judge the model.

        With several outputs, losses, their weights and metrics are given as a list in the order of
        the outputs, or as a dict by name.

        Args:
            optimizer: An optimizer or its name.
            loss: A `Loss`, a function of `(y_true, y_pred)`, or the name of one.
            loss_weights: What each output's loss is multiplied by.
            metrics: A list of `Metric`s, functions or names. "accuracy" and "crossentropy" pick
                their binary, categorical or sparse form from the shapes.
            weighted_metrics: Metrics that also get the sample weights.
            run_eagerly: Whether to run steps op by op, as for debugging.
            steps_per_execution: How many batches go through one compiled call.
            jit_compile: Whether to use the engine's compiler. "auto" does on JAX, and on
                TensorFlow with a GPU.
        """
        errors.one_of("jit_compile", jit_compile, ("auto", True, False))
        errors.whole_number("steps_per_execution", steps_per_execution)
        has_metrics = bool(metrics or weighted_metrics)
        # A model inside another does not bring these along, so they are not tracked.
        made = {
            "_compile_loss": None if loss is None else CompiledLoss(loss, loss_weights),
            "_compile_metrics": CompiledMetrics(metrics, weighted_metrics, self.output_names)
            if has_metrics
            else None,
            "_loss_tracker": Mean("loss"),
            "loss": loss,
        }
        self.optimizer = optimizers.get(optimizer)
        self.run_eagerly, self.jit_compile = run_eagerly, jit_compile
        self.steps_per_execution, self.compiled = steps_per_execution, True
        vars(self).update(made)

    compile = _remembering(compile)

    def get_compile_config(self) -> Config | None:
        """Give the arguments of `compile`, with which a loaded model is compiled again."""
        if self._compile_arguments is None:
            return None
        try:
            arguments = by_name(type(self).compile, *self._compile_arguments)
            if type(self).compile is Steps.compile:
                arguments["optimizer"] = self.optimizer
            return dict(serialization.serialize(arguments))
        except TypeError as error:
            warnings.warn(f"The model is saved uncompiled. {error}", stacklevel=2)
            return None

    def compile_from_config(self, config: Config) -> None:
        """Undo `get_compile_config`."""
        names, takes_any = parameters(type(self).compile)
        if takes_any or config.keys() <= set(names):
            self.compile(**serialization.deserialize(config))
        else:
            warnings.warn(
                f"'{self.name}' is loaded uncompiled: the file does not have the arguments of its "
                "own `compile`. Call that, then `load_weights` with the same file.",
                stacklevel=2,
            )

    @property
    def metrics(self) -> list[Metric]:
        """The loss tracker, the compiled metrics, and the metrics that layers hold."""
        trackers = self._compile_loss.trackers if self._compile_loss else []
        compiled = [m for m in (self._loss_tracker, self._compile_metrics) if m is not None]
        return [*compiled, *trackers, *super().metrics]

    @property
    def metrics_names(self) -> list[str]:
        """The names of `metrics`."""
        return [metric.name for metric in self.metrics]

    def reset_metrics(self) -> None:
        """Make all of `metrics` start afresh."""
        for metric in self.metrics:
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """Give the results of all of `metrics`, by name."""
        return results_by_name({metric.name: metric for metric in self.metrics})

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
    ) -> tuple[Tensor, Nest]:
        y_pred = self(x, training=training)
        options = (
            {"training": training} if "training" in parameters(type(self).compute_loss)[0] else {}
        )
        return self.compute_loss(x, y, y_pred, sample_weight, **options), y_pred

    def _measure(self, data: Nest, loss: Tensor, y_pred: Nest) -> dict[str, Any]:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        if self._loss_tracker is not None:
            self._loss_tracker.update_state(loss, sample_count(x))
        return self.compute_metrics(x, y, y_pred, sample_weight)

    @also_threading_state
    def train_step(self, data: Nest) -> dict[str, Any]:
        """Learn from one batch, and give the metrics. Override it to train in your own way."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        variables = self.trainable_variables
        if not variables and not local.engine.abstract:
            warnings.warn(f"Model '{self.name}' has no trainable weights.", stacklevel=2)

        def objective() -> tuple[Tensor, Nest]:
            loss, y_pred = self._forward(x, y, sample_weight, training=True)
            return self.optimizer.scale_loss(loss), (loss, y_pred)

        (_, (loss, y_pred)), grads = value_and_grad(objective, variables, has_aux=True)()
        self.optimizer.apply(grads, variables)
        return self._measure(data, loss, y_pred)

    @also_threading_state
    def test_step(self, data: Nest) -> dict[str, Any]:
        """Judge one batch, and give the metrics."""
        return self._measure(data, *self._forward(*unpack_x_y_sample_weight(data), training=False))

    @also_threading_state
    def predict_step(self, data: Nest) -> Nest:
        """Give the outputs for one batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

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
            loss = self.compute_loss(x, y, y_pred, sample_weight, training)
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
            loss, y_pred = self._forward(x, y, sample_weight, training)
            scaled = self.optimizer.scale_loss(loss) if training and self.optimizer else loss
            return scaled, (loss, y_pred, *([v.value for v in group] for group in groups[1:]))
