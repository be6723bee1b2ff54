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
from cornu.training.row_gradients import results_and_gradients
from cornu.training.stateless_step import also_threading_state
from cornu.training.step_runner import StepRunners


def _remembering(compile: Callable[..., None]) -> Callable[..., None]:
    """Wrap a `compile` method so that its arguments can be saved, also those of a user's own."""

    @functools.wraps(compile)
    def wrapper(self: Trainer, *args: Any, **kwargs: Any) -> None:
        compile(self, *args, **kwargs)
        vars(self)["_compile_arguments"] = args, kwargs
        self._runners.clear()

    return wrapper


class Trainer(Layer):
    """The part of `Model` that trains. `loops.py` runs its steps over data."""

    history: History | None = None
    stop_training = stop_evaluating = stop_predicting = False
    compiled = False
    optimizer: Any = None
    loss: Nest = None
    train_function = test_function = predict_function = None  # see `make_train_function`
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
        """Choose the optimizer, the loss and the metrics. Call this before `fit` or `evaluate`.

        For a model with several outputs, give `loss`, `loss_weights` and the metrics as lists in
        the order of the outputs, or as dicts by the outputs' names. A loss of your own that stands
        for a nested part of the outputs gets that part whole; a built-in one takes each tensor.

        Args:
            optimizer: An optimizer, or the name of one with its default learning rate, such as
                "adam".
            loss: A `Loss`, the name of one, or a function `(y_true, y_pred)` that gives a value for
                each sample. Leave it out if layers call `add_loss`, or you override `compute_loss`.
            loss_weights: What each output's loss is multiplied by in the total.
            metrics: A list of `Metric`s, functions or names, to report. "accuracy" and
                "crossentropy" pick their binary, categorical or sparse form from the shapes of
                targets and outputs.
            weighted_metrics: Metrics that also get the sample weights and class weights.
            run_eagerly: Whether to run each step op by op, so that you can print and debug in it.
            steps_per_execution: How many batches go through one compiled call. More than one saves
                Python's overhead on small models; callbacks then hear only of each group.
            jit_compile: Whether to use the engine's optimising compiler: XLA, or Inductor on torch.
                "auto" does on JAX and OpenVINO, and on TensorFlow with a GPU.
            auto_scale_loss: Whether the optimizer of a "mixed_float16" model is wrapped in a
                `LossScaleOptimizer`, which keeps small gradients from underflowing.

        Example:
            >>> model = cornu.Sequential([cornu.layers.Dense(3, "softmax")])
            >>> adam = cornu.optimizers.Adam(learning_rate=0.01)
            >>> model.compile(adam, "sparse_categorical_crossentropy", metrics=["accuracy"])
            >>> sorted(model.test_on_batch(np.ones((2, 4)), np.array([0, 2]), return_dict=True))
            ['accuracy', 'loss']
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
        """Compile a model that is being loaded.

        Args:
            config: What `get_compile_config` gave when the model was saved.
        """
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
        """Give the loss of one batch: the compiled loss plus the layers' `losses`.

        Override it for a loss that needs more than targets and outputs. `fit` then differentiates
        yours, and `evaluate` reports it.

        Args:
            x: The batch's inputs.
            y: Its targets.
            y_pred: The model's outputs for `x`.
            sample_weight: A weight for each sample, or None.
            training: True in `fit`, and false in `evaluate`.

        Returns:
            A scalar tensor.

        Example:
            >>> class Autoencoder(cornu.Sequential):
            ...     def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            ...         return ops.mean(ops.square(x - y_pred))
            >>> model = Autoencoder([cornu.layers.Dense(2, kernel_initializer="zeros")])
            >>> model.compile("adam")
            >>> model.evaluate(np.full((4, 2), 3.0), verbose=0)
            9.0
        """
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
        """Update the compiled metrics with one batch. Override it to update metrics of your own.

        Args:
            x: The batch's inputs.
            y: Its targets.
            y_pred: The model's outputs for `x`.
            sample_weight: A weight for each sample, or None.

        Returns:
            The results of all the model's metrics so far, by name.
        """
        if self._compile_metrics is not None:
            self._compile_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _forward(
        self, x: Nest, y: Nest, sample_weight: Nest, training: bool
    ) -> tuple[Tensor, Nest, Counted]:
        heads = local.heads
        y_pred = self(x, training=training) if heads is None else heads.forward(self, x, training)
        counted: Counted = []
        with scoped(counted_losses=counted):
            loss = self._loss_of(x, y, y_pred, sample_weight, training=training)
        if settings.nan_check:
            require_finite(loss, "The loss")
        if counted and self._overrides("compute_loss"):
            # It may have done anything with the terms, so its result can only count as a whole.
            counted = [(loss, counted[0][1])] if len(counted) == 1 else []
        return loss, y_pred if heads is None else heads.summarized(y_pred), counted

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
        """Learn from one batch. Override it to train in your own way, and keep the rest of `fit`.

        A step that uses `cornu.value_and_grad` runs on every engine. One that is written for one
        engine works there: with `tf.GradientTape`, with torch's `backward`, or on JAX with the
        signature `train_step(self, state, data)`. Under "mixed_float16", take the gradients of
        `self.optimizer.scale_loss(loss)`. Labels are not checked for a step of your own.

        Args:
            data: One batch, as the data gives it: `x`, `(x, y)` or `(x, y, sample_weight)`.

        Returns:
            The values to log, by name.

        Example:
            >>> class Robust(cornu.Sequential):
            ...     def train_step(self, data):
            ...         x, y = data
            ...         weights = self.trainable_variables
            ...         error = lambda: ops.mean(ops.abs(self(x, training=True) - y))
            ...         loss, grads = cornu.value_and_grad(error, weights)()
            ...         self.optimizer.apply(grads, weights)
            ...         return {"loss": loss}
            >>> dense = cornu.layers.Dense(1, kernel_initializer="zeros")
            >>> model = Robust([cornu.Input((2,)), dense])
            >>> model.compile("sgd")
            >>> model.train_on_batch(np.ones((4, 2)), np.ones((4, 1)))
            1.0
        """
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        variables = self.trainable_variables
        if not variables and not local.engine.abstract:
            warnings.warn(f"Model '{self.name}' has no trainable weights.", stacklevel=2)

        def objective() -> tuple[Tensor, Nest]:
            results = self._forward(x, y, sample_weight, training=True)
            return self.optimizer.scale_loss(results[0]), results

        results, grads = results_and_gradients(self, objective, variables, x)
        logs = self._measure(data, *results)  # first, so that its failure changes no weight
        with local.engine.once_computed(tree.flatten(logs)):
            self.optimizer.apply(grads, variables)
        return logs

    @also_threading_state
    @hook
    def test_step(self, data: Nest) -> dict[str, Any]:
        """Evaluate one batch. Override it to change what `evaluate` and validation compute.

        Args:
            data: One batch: `x`, `(x, y)` or `(x, y, sample_weight)`.

        Returns:
            The values to log, by name.
        """
        return self._measure(data, *self._forward(*unpack_x_y_sample_weight(data), training=False))

    @also_threading_state
    @hook
    def predict_step(self, data: Nest) -> Nest:
        """Give the outputs for one batch. Override it to change what `predict` returns.

        Args:
            data: One batch. Targets and sample weights in it are ignored.
        """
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
        """Compute `compute_loss` as a pure function of the variables' values, for JAX's transforms.

        Args:
            trainable_variables: A value for each of `self.trainable_variables`.
            non_trainable_variables: A value for each of `self.non_trainable_variables`.
            metrics_variables: A value for each of `self.metrics_variables`.
            x: The batch's inputs.
            y: Its targets.
            y_pred: The model's outputs for `x`.
            sample_weight: A weight for each sample, or None.
            training: Passed on to `compute_loss`.

        Returns:
            The loss, and a tuple of the new values of the three groups of variables.
        """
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
        """Run the model and its loss as a pure function, in the form for `jax.value_and_grad`.

        Args:
            trainable_variables: A value for each of `self.trainable_variables`.
            non_trainable_variables: A value for each of `self.non_trainable_variables`.
            metrics_variables: A value for each of `self.metrics_variables`.
            x: The batch's inputs.
            y: Its targets.
            sample_weight: A weight for each sample, or None.
            training: Whether layers behave as in training, and the optimizer scales the loss.

        Returns:
            The loss to differentiate, and a tuple of the unscaled loss, the outputs, and the new
            values of the non-trainable variables and of the metrics' variables.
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

    def make_train_function(self, force: bool = False) -> None:
        """Have the steps compiled anew at their next use, if `force` is set.

        Programs for Keras call this, `make_test_function` and `make_predict_function`. cornu
        compiles a step when it is first used, and again when the model changes.
        """
        if force:
            self._runners.clear()

    make_test_function = make_predict_function = make_train_function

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
        """Train the model for some epochs. Call `compile` first.

        For each batch, `train_step` computes the loss and its gradients, and the optimizer updates
        the weights. Reported losses and metrics are averages over the epoch so far, and do not
        depend on how it is cut into batches.

        A step happens whole or not at all. After an exception or Ctrl-C, the model and its
        optimizer can be used and trained on. Ctrl-C waits for the step in progress; press it again
        to leave one that hangs. A label that is no class, or an `Embedding` index out of range,
        raises an error and changes no weight. Compiled steps run ahead, so that error may come some
        steps later: at the latest when logs are read, or at the end of the epoch.

        Args:
            x: The inputs, with a sample in each row: an array, a tensor, a pandas table or a SciPy
                sparse matrix, or a list or dict of those for several inputs. Text works too, if the
                model has a layer for it. Or a dataset, which gives whole batches as `x`, `(x, y)`
                or `(x, y, sample_weight)`: a generator, a `PyDataset`, a `utils.Dataset`, a torch
                `DataLoader`, or a dataset of `tf.data` or Grain. Each works on every backend. A
                generator runs in another thread after its first batch.
            y: The targets, as an array or the like; a list or dict for several outputs. Leave it
                out if `x` is a dataset.
            batch_size: How many samples each step takes; by default 32. A dataset has its own.
            epochs: How many passes to make over the data, counting those before `initial_epoch`.
            verbose: 0 for silence, 1 or "auto" for a progress bar, and 2 for a line for each epoch.
            callbacks: A list of `Callback`s, which can save the model, stop early and so on.
            validation_split: The share of the samples to validate on instead of training on them.
                They are the last ones, before any shuffling. It needs arrays, not a dataset.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or a dataset, to evaluate on after
                each epoch. Its results are logged with the prefix "val_".
            shuffle: Whether each epoch takes the samples in a new order; "batch" shuffles only
                within batches. A `PyDataset` has its batches shuffled. Other datasets keep their
                own order.
            class_weight: A dict from class numbers to their weight in the loss, to make up for rare
                classes. It also works with a label for each step of a sequence.
            sample_weight: A weight in the loss for each sample, or for each step of a sequence.
            initial_epoch: How many epochs are done already, to carry on from an earlier run.
            steps_per_epoch: How many batches make an epoch; by default one pass over the data.
                Otherwise each epoch goes on where the last ended, and ends early with the pass.
                When a generator runs out, training stops with a warning.
            validation_steps: The most batches to validate on; by default all.
            validation_batch_size: The batch size for validation; by default `batch_size`.
            validation_freq: Validate every so many epochs, or after those listed, counting from 1.

        Returns:
            A `History`. Its `history` is a dict with each logged value's list, one entry per epoch.

        Example:
            >>> x = np.random.default_rng(0).normal(size=(64, 3))
            >>> model = cornu.Sequential([cornu.layers.Dense(1)])
            >>> model.compile(cornu.optimizers.SGD(learning_rate=0.1), "mse")
            >>> log = model.fit(x, x.sum(1), epochs=20, validation_split=0.25, verbose=0).history
            >>> len(log["loss"]), log["val_loss"][-1] < 0.01
            (20, True)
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
        """Give the loss and the metrics on some data, without training. Call `compile` first.

        Layers such as `Dropout` behave as in inference. Several threads and callbacks may evaluate
        at once: their steps take turns, and each call keeps its own metrics.

        Args:
            x: The inputs, or a dataset of whole batches, in any form that `fit` takes.
            y: The targets. Leave them out if `x` is a dataset.
            batch_size: How many samples each step takes; by default 32. A dataset has its own.
            verbose: 0 for silence, 1 or "auto" for a progress bar, and 2 for one line.
            sample_weight: A weight for each sample, in the loss and in the weighted metrics.
            steps: How many batches to use; by default all.
            callbacks: A list of `Callback`s.
            return_dict: Whether to return a dict by name.

        Returns:
            The loss, or if there are metrics a list of it and them. With several outputs, the list
            has each one's loss next, and then the metrics in order of name.

        Example:
            >>> model = cornu.Sequential([cornu.layers.Dense(1, kernel_initializer="ones")])
            >>> model.compile(loss="mse", metrics=["mae"])
            >>> model.evaluate(np.ones((4, 2)), np.zeros(4), verbose=0, return_dict=True)
            {'loss': 4.0, 'mae': 2.0}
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
        """Give the model's outputs for some data, computed batch by batch. It needs no `compile`.

        Layers such as `Dropout` behave as in inference. For gradients, or for a few samples inside
        a loop, call the model itself: `model(x)`. Several threads may predict at once.

        Args:
            x: The inputs, or a dataset of whole batches, in any form that `fit` takes.
            batch_size: How many samples each step takes; by default 32. A dataset has its own.
            verbose: 0 for silence, 1 or "auto" for a progress bar, and 2 for one line.
            steps: How many batches to use; by default all.
            callbacks: A list of `Callback`s.

        Returns:
            A NumPy array with a row for each sample, or a list or dict of them like the outputs. If
            the batches' outputs differ in length, the shorter ones are padded with zeros at their
            end.

        Example:
            >>> model = cornu.Sequential([cornu.layers.Dense(3, "softmax")])
            >>> model.predict(np.ones((100, 4)), verbose=0).shape
            (100, 3)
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
        """Make one training step on one batch. Call `compile` first.

        Args:
            x: The batch's inputs.
            y: Its targets.
            sample_weight: A weight in the loss for each sample.
            class_weight: A dict from class numbers to their weight in the loss.
            return_dict: Whether to return a dict by name.

        Returns:
            This batch's loss and metrics before the update, in the form that `evaluate` has.

        Example:
            >>> model = cornu.Sequential([cornu.layers.Dense(1, kernel_initializer="zeros")])
            >>> model.compile(cornu.optimizers.SGD(learning_rate=0.125), "mse")
            >>> [model.train_on_batch(np.ones((4, 1)), np.ones(4)) for _ in range(2)]
            [1.0, 0.25]
        """
        logs = loops.on_batch(self, "train", (x, y, sample_weight), class_weight)
        return logs if return_dict else self._as_list(logs)

    @entry_point
    def test_on_batch(
        self, x: Nest, y: Nest = None, sample_weight: Nest = None, return_dict: bool = False
    ) -> Any:
        """Evaluate one batch. Call `compile` first.

        Args:
            x: The batch's inputs.
            y: Its targets.
            sample_weight: A weight for each sample, in the loss and in the weighted metrics.
            return_dict: Whether to return a dict by name.

        Returns:
            This batch's loss and metrics, in the form that `evaluate` has.

        Example:
            >>> model = cornu.Sequential([cornu.layers.Dense(1, kernel_initializer="zeros")])
            >>> model.compile(loss="mse")
            >>> model.test_on_batch(np.ones((4, 1)), np.full(4, 3.0))
            9.0
        """
        logs = loops.on_batch(self, "test", (x, y, sample_weight))
        return logs if return_dict else self._as_list(logs)

    @entry_point
    def predict_on_batch(self, x: Nest) -> Any:
        """Give the outputs for the one batch `x`, as NumPy arrays. It costs less than `predict`.

        Example:
            >>> model = cornu.Sequential([cornu.layers.Dense(3)])
            >>> model.predict_on_batch(np.ones((2, 4))).shape
            (2, 3)
        """
        return loops.predict_on_batch(self, x)

    def _as_list(self, logs: dict[str, Any]) -> Any:
        """List results as Keras does: those named like a metric in its place, then the rest."""
        names = []
        for metric in self.metrics:
            parts = metric.parts if isinstance(metric, CompiledMetrics) else [metric]
            names += [part.name for part in parts if part.name in logs]
        values = [logs[name] for name in dict.fromkeys([*names, *logs])]
        return values[0] if len(values) == 1 else values
