"""`fit`, `evaluate` and `predict`: one loop for every engine."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from cornu import errors, tree
from cornu.callbacks import Callback, CallbackList, History
from cornu.callbacks.dispatch import LazyLogs, plain_logs
from cornu.core.conversion import to_numpy, to_tensor
from cornu.core.inference import compute_output_spec
from cornu.core.overlay import Overlay
from cornu.core.symbolic import KerasTensor
from cornu.data.arrays import Arrays, Batches, unpack_x_y_sample_weight
from cornu.errors import ShapeError
from cornu.state import local
from cornu.training.objectives import CompiledMetrics
from cornu.training.runner import Runner
from cornu.training.steps import Steps
from cornu.types import Nest

Verbosity: TypeAlias = Literal["auto"] | int
Callbacks: TypeAlias = Sequence[Callback] | Callback | None
_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


class Trainer(Steps):
    """The half of training that runs the steps over data.

    Data is NumPy arrays or tensors of any backend, or lists and dicts of them for several inputs
    or outputs. `verbose` is 0 for silence, 1 or "auto" for a progress bar, and 2 for one line.
    """

    history: History | None = None
    stop_training = stop_evaluating = stop_predicting = False

    def _runner(self, mode: str) -> Runner:
        if mode != "predict" and not self.compiled:
            raise ValueError(
                f"Call `compile` on '{self.name}' first, to give it a loss and an optimizer."
            )
        if mode == "train" and self.optimizer is None and type(self).train_step is Steps.train_step:
            raise ValueError(
                f"'{self.name}' was compiled without an optimizer. Give `compile` one."
            )
        runners: dict[str, Runner] = vars(self).setdefault("_runners", {})
        if mode not in runners or runners[mode].jit_compile != self.jit_compile:
            runners[mode] = Runner(self, f"{mode}_step")
        return runners[mode]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_runners": {}}

    def _callbacks(
        self, given: Callbacks, verbose: Verbosity, fits: bool = False, **params: Any
    ) -> CallbackList:
        errors.one_of("verbose", verbose, ("auto", 0, 1, 2))
        return CallbackList(given, fits, bool(verbose), self, verbose=verbose, **params)

    def _has_plain_step(self, mode: str) -> bool:
        """Tell whether the data goes to the compiled loss as it is."""
        methods = (f"{mode}_step", "compute_loss")
        return all(getattr(getattr(self, m), "__func__", 0) is getattr(Steps, m) for m in methods)

    def _prepare(self, mode: str, data: Arrays, example: Nest) -> None:
        """Make the step's variables, and refuse labels out of range, which JAX would train on."""
        self._runner(mode).prepare(example)
        loss = self._compile_loss
        if loss is not None and self._has_plain_step(mode) and loss.stray_label(data.y):
            # The number of classes may depend on the inputs' shape, so find it for these.
            x = tree.map_structure(_any_batch_of, unpack_x_y_sample_weight(example)[0])
            y_pred = compute_output_spec(lambda x: self(x, training=mode == "train"), x)
            if problem := loss.stray_label(data.y, y_pred):
                raise ValueError(problem)

    def _check_validation(self, batches: Batches, training_data: Arrays) -> None:
        """Fail now, and not after an epoch of training."""
        if not self._has_plain_step("test"):
            return
        if batches.data.form() != training_data.form():
            with Overlay():  # drops whatever the step writes
                self.test_step(tree.map_structure(to_tensor, batches.example(), none_is_leaf=False))
        self._prepare("test", batches.data, batches.example())

    def _results(self, mode: str, batches: Batches, callbacks: CallbackList) -> Iterator[Nest]:
        """Run one epoch's steps, and yield the result of each."""
        run, at_once, stop = self._runner(mode), self.steps_per_execution, _STOP_FLAGS[mode]
        begin, end = (
            getattr(callbacks, hook) if callbacks.listens_to(hook) else None
            for hook in (f"on_{mode}_batch_begin", f"on_{mode}_batch_end")
        )
        for step in range(0, batches.steps, at_once):
            if begin:
                begin(step)
            results = run(batches.next(min(at_once, batches.steps - step)))
            yield from results
            if end:
                logs = (
                    {"outputs": results[-1]} if mode == "predict" else LazyLogs(results[-1] or {})
                )
                end(step + len(results) - 1, logs)
            if getattr(self, stop):
                break

    def _epoch(self, mode: str, batches: Batches, callbacks: CallbackList) -> dict[str, Any]:
        self.reset_metrics()
        logs = None
        for logs in self._results(mode, batches, callbacks):  # noqa: B007 - metrics accumulate
            pass
        return plain_logs(logs)

    def _reported(self, logs: dict[str, Any], return_dict: bool) -> Any:
        """List results as Keras does: those named like a metric in its place, then the rest."""
        if return_dict:
            return logs
        names = []
        for metric in self.metrics:
            parts = metric.parts if isinstance(metric, CompiledMetrics) else [metric]
            names += [part.name for part in parts if part.name in logs]
        values = [logs[name] for name in dict.fromkeys([*names, *logs])]
        return values[0] if len(values) == 1 else values

    def fit(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbosity = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Sequence[Nest] | None = None,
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
            validation_data: `(x, y)` or `(x, y, sample_weight)` to validate on.
            shuffle: Whether each pass takes the samples in a new order; "batch" within batches.
            class_weight: A weight in the loss for each class.
            sample_weight: A weight in the loss for each sample, or each step of a sequence.
            initial_epoch: How many epochs are done already.
            steps_per_epoch: By default one pass. Otherwise each epoch goes on where the last ended.
            validation_steps: The most batches to validate on.
            validation_batch_size: By default `batch_size`.
            validation_freq: Validate every so many epochs, or after those listed, counting from 1.
        """
        self._runner("train")
        errors.whole_number("epochs", epochs, least=0)
        data, held_out = Arrays(x, y, sample_weight), None
        if validation_data is not None:
            held_out = Arrays(*unpack_x_y_sample_weight(validation_data))
        elif validation_split:
            data, held_out = data.split(validation_split)
        if class_weight is not None:
            data = data.weighted_by(class_weight)
        if not isinstance(validation_freq, Container):
            validation_freq = range(
                0, epochs + 1, errors.whole_number("validation_freq", validation_freq)
            )
        if steps_per_epoch is not None:
            errors.whole_number("steps_per_epoch", steps_per_epoch)
        batches = Batches(data, batch_size, steps_per_epoch, shuffle)
        self._prepare("train", data, batches.example())
        validation = held_out and (held_out, validation_batch_size or batch_size, validation_steps)
        if validation:
            self._check_validation(Batches.once(*validation), data)
        hooks = self._callbacks(callbacks, verbose, True, epochs=epochs, steps=batches.steps)
        self.history = next(c for c in hooks.callbacks if isinstance(c, History))
        self.stop_training = False
        logs: dict[str, Any] = {}
        hooks.on_train_begin()
        for epoch in range(initial_epoch, epochs):
            hooks.on_epoch_begin(epoch)
            logs = self._epoch("train", batches, hooks)
            if validation and epoch + 1 in validation_freq:
                results = self._evaluate(Batches.once(*validation), hooks)
                logs |= {f"val_{name}": value for name, value in results.items()}
            hooks.on_epoch_end(epoch, logs)
            if self.stop_training:
                break
        if self.optimizer is not None:
            self.optimizer.finalize_variable_values(self.trainable_variables)
        hooks.on_train_end(logs)
        return self.history

    def _evaluate(self, batches: Batches, hooks: CallbackList) -> dict[str, Any]:
        self.stop_evaluating = False
        hooks.on_test_begin()
        logs = self._epoch("test", batches, hooks)
        hooks.on_test_end(logs)
        return logs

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
        batches = Batches.once(Arrays(x, y, sample_weight), batch_size, steps)
        self._prepare("test", batches.data, batches.example())
        hooks = self._callbacks(callbacks, verbose, epochs=1, steps=batches.steps)
        return self._reported(self._evaluate(batches, hooks), return_dict)

    def predict(
        self,
        x: Nest,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Any:
        """Give the outputs for the data, or for its first `steps` batches, as NumPy arrays."""
        batches = Batches.once(Arrays(x), batch_size, steps)
        hooks = self._callbacks(callbacks, verbose, epochs=1, steps=batches.steps)
        self.stop_predicting = False
        hooks.on_predict_begin()
        parts = [_on_host(outputs) for outputs in self._results("predict", batches, hooks)]
        hooks.on_predict_end()
        if type(parts[0]) is np.ndarray:
            return _joined(*parts)
        return tree.map_structure(_joined, *parts, none_is_leaf=False)

    def _on_batch(self, mode: str, data: Arrays, return_dict: bool) -> Any:
        batch = data.take(slice(None))
        self._prepare(mode, data, batch)
        self.reset_metrics()
        return self._reported(plain_logs(self._runner(mode)([batch])[0]), return_dict)

    def train_on_batch(
        self,
        x: Nest,
        y: Nest = None,
        sample_weight: Nest = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Make one update. Gives this batch's loss and metrics, in the form of `evaluate`."""
        data = Arrays(x, y, sample_weight)
        return self._on_batch(
            "train", data if class_weight is None else data.weighted_by(class_weight), return_dict
        )

    def test_on_batch(
        self, x: Nest, y: Nest = None, sample_weight: Nest = None, return_dict: bool = False
    ) -> Any:
        """Give one batch's loss and metrics, in the form of `evaluate`."""
        return self._on_batch("test", Arrays(x, y, sample_weight), return_dict)

    def predict_on_batch(self, x: Nest) -> Any:
        """Give one batch's outputs as NumPy arrays."""
        outputs = self._runner("predict")([Arrays(x).take(slice(None))])[0]
        return tree.map_structure(np.array, _on_host(outputs), none_is_leaf=False)


def _any_batch_of(array: Any) -> KerasTensor | None:
    return None if array is None else KerasTensor((None, *array.shape[1:]), array.dtype)


def _on_host(outputs: Nest) -> Nest:
    if type(outputs) in local.engine.types:
        return local.engine.to_numpy(outputs)
    return tree.map_structure(to_numpy, outputs, none_is_leaf=False)


def _joined(*parts: Any) -> Any:
    if not parts[0].ndim:
        raise ShapeError("`predict` joins outputs along their first axis, but one is a scalar.")
    return np.concatenate(parts)
