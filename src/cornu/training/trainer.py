"""`Trainer`: the methods of a model that compile, train, evaluate and predict."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal, cast

from cornu import ops, optimizers, serialization, tree
from cornu.callbacks import History
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Config, Nest, Tensor, hook
from cornu.core.nan_check import require_finite
from cornu.core.variable import Variable
from cornu.core.variable_scope import StatelessScope, paired
from cornu.data.batches import unpack_x_y_sample_weight
from cornu.layers import Layer
from cornu.metrics import Metric
from cornu.metrics.reductions import sample_count
from cornu.serialization.configurable import by_name, parameters
from cornu.training import loops
from cornu.training.loops import Callbacks, Verbosity, entry_point
from cornu.training.loss_tracker import Counted, LossTracker
from cornu.training.objectives import CompiledLoss, CompiledMetrics, results_by_name
from cornu.training.stateless_step import also_threading_state
from cornu.training.step_runner import StepRunners
from cornu.transforms import value_and_grad


def _remembering(compile: Callable[..., None]) -> Callable[..., None]:
    """Wrap a `compile` method so that its arguments can be saved, also those of a user's own."""

    @functools.wraps(compile)
    def wrapper(self: Trainer, *args: Any, **kwargs: Any) -> None:
        compile(self, *args, **kwargs)
        vars(self)["_compile_arguments"] = args, kwargs
        self._runners.clear()

    return wrapper


class Trainer(Layer):
    """The part of `Model` that trains. `loops.py` runs its steps over data.

    Data is arrays, tensors, tables or sparse matrices, or lists and dicts of them for several
    inputs or outputs; also text, if the model has a layer for that. Or `x` alone gives whole
    batches: a generator, a `PyDataset`, or a dataset of cornu, torch, TensorFlow or Grain.
    `verbose` is 0 for silence, 1 or "auto" for a progress bar, and 2 for one line.
    """

    history: History | None = None
    stop_training = stop_evaluating = stop_predicting = False
    compiled = False
    optimizer: Any = None
    loss: Nest
    output_names: list[str] | None = None
    _checked_only = ("output_names",)
    run_eagerly = False
    steps_per_execution = 1
    jit_compile: bool | str = "auto"
    _compile_arguments: tuple[tuple[Any, ...], Config] | None = None
    _compile_loss: CompiledLoss | None = None
    _compile_metrics: CompiledMetrics | None = None
    _loss_tracker: LossTracker | None = None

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
        auto_scale_loss: bool = True,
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
            auto_scale_loss: Whether a "mixed_float16" model's optimizer is put in a
                `LossScaleOptimizer`.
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
            "_loss_tracker": LossTracker("loss"),
            "loss": loss,
        }
        chosen = optimizers.get(optimizer)
        is_scaled = chosen is None or isinstance(chosen, optimizers.LossScaleOptimizer)
        if auto_scale_loss and not is_scaled and self._dtype_policy.name == "mixed_float16":
            chosen = optimizers.LossScaleOptimizer(chosen, name="loss_scale_optimizer")
            chosen._expects_scaling = True
        self.optimizer = chosen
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
            if type(self).compile is Trainer.compile:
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
        if counted and self._overrides("compute_loss"):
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

    def _overrides(self, *methods: str) -> bool:
        """Tell whether the user has replaced any of these methods."""
        return any(
            getattr(getattr(self, name), "__func__", None) is not getattr(Trainer, name)
            for name in methods
        )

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

    @property
    def _runners(self) -> StepRunners:
        # `setdefault`, so that two threads that come first get the same lock.
        known = vars(self).get("_runners") or vars(self).setdefault("_runners", StepRunners(self))
        return cast(StepRunners, known)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"_run": None}
        state.pop("_runners", None)  # a copy compiles its own steps
        return state

    @entry_point
    def fit(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbosity = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Nest = None,
        shuffle: bool | Literal["batch"] = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Nest = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
    ) -> History:
        """Train the model.

        Args:
            x: The inputs.
            y: The targets.
            batch_size: The samples in each step; by default 32.
            epochs: The number of the last epoch.
            verbose: How much to print.
            callbacks: Objects to be told of the progress.
            validation_split: The share of the samples, from the end, to validate on instead.
            validation_data: `(x, y)` or `(x, y, sample_weight)` to validate on, or a dataset.
            shuffle: Whether each pass takes the samples in a new order; "batch" within batches.
                A `PyDataset` has its batches shuffled. Other datasets keep their own order.
            class_weight: A weight in the loss for each class.
            sample_weight: A weight in the loss for each sample, or each step of a sequence.
            initial_epoch: How many epochs are done already.
            steps_per_epoch: By default one pass. Otherwise each epoch goes on where the last ended.
            validation_steps: The most batches to validate on.
            validation_batch_size: By default `batch_size`.
            validation_freq: Validate every so many epochs, or after those listed, counting from 1.
        """
        fitting = loops.Fit(self, epochs, initial_epoch, validation_freq, verbose, callbacks)
        training, validation = loops.fit_sources(
            self,
            (x, y, sample_weight),
            batch_size,
            shuffle,
            validation_data,
            validation_split,
            validation_batch_size,
        )
        return fitting.run(training, steps_per_epoch, class_weight, validation, validation_steps)

    @entry_point
    def evaluate(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        sample_weight: Nest = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
    ) -> Any:
        """Give the loss and metrics on the data, or on its first `steps` batches.

        Returns:
            The loss, or a list of it and the metrics; with `return_dict`, a dict by name. With
            several outputs, the list has each one's loss next, and the metrics in order of name.
        """
        logs = loops.evaluate(self, (x, y, sample_weight), batch_size, steps, verbose, callbacks)
        return logs if return_dict else self._as_list(logs)

    @entry_point
    def predict(
        self,
        x: Nest,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Any:
        """Give the outputs for the data, or for its first `steps` batches, as NumPy arrays.

        Where the batches' outputs differ in size, the smaller are padded with zeros at their end.
        """
        return loops.predict(self, x, batch_size, steps, verbose, callbacks)

    @entry_point
    def train_on_batch(
        self,
        x: Nest,
        y: Nest = None,
        sample_weight: Nest = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Make one update. Gives this batch's loss and metrics, in the form of `evaluate`."""
        logs = loops.on_batch(self, "train", (x, y, sample_weight), class_weight)
        return logs if return_dict else self._as_list(logs)

    @entry_point
    def test_on_batch(
        self, x: Nest, y: Nest = None, sample_weight: Nest = None, return_dict: bool = False
    ) -> Any:
        """Give one batch's loss and metrics, in the form of `evaluate`."""
        logs = loops.on_batch(self, "test", (x, y, sample_weight))
        return logs if return_dict else self._as_list(logs)

    @entry_point
    def predict_on_batch(self, x: Nest) -> Any:
        """Give one batch's outputs as NumPy arrays."""
        return loops.predict_on_batch(self, x)

    def _as_list(self, logs: dict[str, Any]) -> Any:
        """List results as Keras does: those named like a metric in its place, then the rest."""
        names = []
        for metric in self.metrics:
            parts = metric.parts if isinstance(metric, CompiledMetrics) else [metric]
            names += [part.name for part in parts if part.name in logs]
        values = [logs[name] for name in dict.fromkeys([*names, *logs])]
        return values[0] if len(values) == 1 else values
