"""Logs for TensorBoard."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cornu import tree
from cornu.callbacks.base import Logs
from cornu.callbacks.event_files import EventFile, projector_config
from cornu.callbacks.monitoring import PeriodicCallback, learning_rate_of
from cornu.common import errors
from cornu.common.state import local
from cornu.core.conversion import to_numpy
from cornu.engines import registry
from cornu.io.atomic import FilePath, replacing
from cornu.io.remote import is_url, path_or_url
from cornu.io.urls import Mirror
from cornu.layers import Embedding


def _batch_range(profile_batch: Any) -> range:
    ends = profile_batch.split(",") if isinstance(profile_batch, str) else np.ravel(profile_batch)
    try:
        first, last = map(int, [*ends] * (2 // len(ends)))
    except (ValueError, ZeroDivisionError):
        first = last = -1
    if not 0 <= first <= last:
        raise ValueError(
            f"`profile_batch` is a batch's number or a pair of them, not {profile_batch!r}."
        )
    return range(max(first, 1), last + 1)


def _nodes(layer: Any, path: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield a graph's operations with their inputs; without a graph, just the layers."""
    graph = getattr(layer, "_graph", None)
    if graph is None:
        for inner in layer._all_layers()[1:] or [layer]:
            yield inner.path or f"{path}/{inner.name}", type(inner).__name__, []
        return
    sources: dict[Any, list[str]] = {operation: [] for operation in graph.operations}
    for node in graph.nodes:
        sources[node.operation] += [
            f"{path}/{x._keras_history.operation.name}" for x in node.input_tensors
        ]
    for operation, inputs in sources.items():
        yield f"{path}/{operation.name}", type(operation).__name__, inputs


class TensorBoard(PeriodicCallback):
    """Writes metrics, histograms, the model's graph and profiles for TensorBoard.

    It needs `pip install "cornu[tensorboard]"`, but not TensorFlow. View the logs with
    `tensorboard --logdir logs`. Each epoch's results and learning rate are written under names such
    as "epoch_loss". Your own `tf.summary` calls do not reach these files.

    Args:
        log_dir: A local folder, which gets the runs "train" and "validation". Use one for each
            experiment.
        histogram_freq: Write histograms of the weights every so many epochs; 0 for never.
        write_graph: Whether to write the graph of the model's layers.
        write_images: Whether to write the weights as greyscale images with each histogram.
        write_steps_per_second: Whether to write the speed of training.
        update_freq: "epoch" writes metrics only after each epoch. "batch" also writes them after
            each batch, and a number every so many batches, which waits for the device. With
            either, your own calls to `tf.summary` write to the same run.
        profile_batch: The batch to profile, counted from 1, or a pair of the first and the last; 0
            for none. It uses the profiler of JAX, torch or TensorFlow; other backends have none.
        embeddings_freq: Write the tables of `Embedding` layers for the projector every so many
            epochs; 0 for never.
        embeddings_metadata: The path of a file with a label for each row of those tables, or a dict
            of such paths by layer name.

    Example:
        >>> import os, tempfile
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     board = cornu.callbacks.TensorBoard(folder)
        ...     history = model.fit(x, y, validation_data=(x, y), callbacks=[board], verbose=0)
        ...     print(sorted(os.listdir(folder)))
        ['train', 'validation']
    """

    _chief_only = True

    def __init__(
        self,
        log_dir: FilePath = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: int | str | Sequence[int] = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: str | Mapping[str, str] | None = None,
    ) -> None:
        self.log_dir = path_or_url(log_dir)
        self._mirror: Mirror | None = None
        self.histogram_freq = errors.whole_number("histogram_freq", int(histogram_freq), least=0)
        self.embeddings_freq = errors.whole_number("embeddings_freq", int(embeddings_freq), least=0)
        self.write_graph, self.write_images = write_graph, write_images
        self.write_steps_per_second, self.embeddings_metadata = (
            write_steps_per_second,
            embeddings_metadata,
        )
        self._set_frequency(1 if update_freq == "batch" else update_freq, "update_freq")
        self.update_freq, self._profiled = self.save_freq, _batch_range(profile_batch)
        self._files: dict[str, EventFile] = {}
        self._profile: contextlib.ExitStack | None = None
        self._summaries = contextlib.ExitStack()

    def _folder(self) -> str:
        """Give the local folder to write in."""
        if self._mirror is None and is_url(self.log_dir):
            self._mirror = Mirror(self.log_dir)
        return self.log_dir if self._mirror is None else self._mirror.folder

    def _file(self, run: str) -> EventFile:
        if run not in self._files:
            self._files[run] = EventFile(Path(self._folder(), run))
        return self._files[run]

    def _cleanup(self) -> None:
        self._stop_profile()
        self._summaries.close()
        while self._files:
            self._files.popitem()[1].close()
        if self._mirror is not None:
            mirror, self._mirror = self._mirror, None
            mirror.close()

    def _stop_profile(self) -> None:
        profile, self._profile = self._profile, None
        if profile is not None:
            tree.map_structure(to_numpy, self.model.weights[-1:])  # engines run ahead
            profile.close()

    def _embeddings(self) -> list[tuple[Embedding, Any]]:
        """List the embedding layers, each with its file of labels."""
        layers, given = (
            [x for x in self.model._all_layers() if isinstance(x, Embedding)],
            self.embeddings_metadata,
        )
        if not isinstance(given, Mapping):
            return [(layer, given) for layer in layers]
        for name in given:
            errors.one_of("embeddings_metadata", name, [layer.name for layer in layers])
        return [(layer, given.get(layer.name)) for layer in layers]

    def _set_distributed_context(self, context: Any) -> None:
        super()._set_distributed_context(context)
        if (self.histogram_freq or self.embeddings_freq) and self._spans_processes():
            raise ValueError(
                "The first process cannot read weights that are split over others by itself. Leave "
                "out `histogram_freq` and `embeddings_freq`."
            )

    def on_train_begin(self, logs: Logs = None) -> None:
        self._embeddings()
        self._batches, events = 0, self._file("train")
        if self.write_graph:
            events.graph(_nodes(self.model, self.model.name))
        if self.update_freq != "epoch" and self.update_freq and "tensorflow" in sys.modules:
            engine: Any = registry.load("tensorflow")
            writing = engine.summaries(os.path.join(self._folder(), "train"), self.update_freq)
            vars(self)["_set_step"] = self._summaries.enter_context(writing)
            self._summaries.callback(vars(self).pop, "_set_step")
            # A compiled step keeps the writer that it was traced with.
            self._summaries.callback(self.model.make_train_function, True)
            self.model.make_train_function(True)

    def _set_step(self, step: int) -> None:
        """Number the user's summaries. There are none unless `on_train_begin` replaces this."""

    def on_train_end(self, logs: Logs = None) -> None:
        self._cleanup()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        self._first: tuple[float, int] | None = None

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._set_step(self._batches)
        self._first = self._first or (time.perf_counter(), batch)
        numbers = range(self._batches + 1, self._batches + 1 + self.model.steps_per_execution)
        if self._profile is None and any(number in self._profiled for number in numbers):
            self._profile = contextlib.ExitStack()
            self._profile.enter_context(
                local.engine.profiling(os.path.join(self._folder(), "train"))
            )

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._last = time.perf_counter()
        super().on_train_batch_end(batch, logs)
        if self._batches + 1 not in self._profiled:
            self._stop_profile()

    def _on_interval(self, batch: int | None, logs: dict[str, Any]) -> None:
        if batch is not None:
            self._write_training("batch", logs, self._batches)

    def _write_training(self, prefix: str, logs: Mapping[str, Any], step: int) -> None:
        values = {"learning_rate": learning_rate_of(self.model), **logs}
        if self.write_steps_per_second and self._first is not None:
            values["steps_per_second"] = (self._in_epoch - self._first[1]) / (
                self._last - self._first[0]
            )
        self._file("train").scalars({f"{prefix}_{name}": x for name, x in values.items()}, step)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = logs or {}
        self._write_training(
            "epoch", {k: v for k, v in logs.items() if not k.startswith("val_")}, epoch
        )
        if validation := {f"epoch_{k[4:]}": v for k, v in logs.items() if k.startswith("val_")}:
            self._file("validation").scalars(validation, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for weight in self.model.weights:
                self._file("train").histogram(f"{weight.path}/histogram", weight.numpy(), epoch)
                if self.write_images:
                    self._file("train").image(f"{weight.path}/image", weight.numpy(), epoch)
        if self.embeddings_freq and epoch % self.embeddings_freq == 0:
            self._write_embeddings()
        if self._mirror is not None:
            self._mirror.sync()

    def on_test_end(self, logs: Logs = None) -> None:
        optimizer = self.model.optimizer
        step = 0 if optimizer is None else int(optimizer.iterations)
        values = {f"evaluation_{name}_vs_iterations": x for name, x in (logs or {}).items()}
        self._file("validation").scalars(values, step)

    def _write_embeddings(self) -> None:
        entries = []
        for number, (layer, labels) in enumerate(self._embeddings()):
            table, name = to_numpy(layer.embeddings).astype("float32"), f"embeddings_{number}.bytes"
            with replacing(Path(self._folder(), name)) as file:
                file.write(table.tobytes())
            entry = {"tensor_name": layer.name, "tensor_path": name, "tensor_shape": table.shape}
            entries.append(entry | {"metadata_path": labels and os.fspath(labels)})
        with replacing(Path(self._folder(), "projector_config.pbtxt")) as file:
            file.write(projector_config(entries))
