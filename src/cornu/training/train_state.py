"""Everything that says where a `fit` is, so that another process can carry on from there."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import json
from typing import Any

import numpy as np

from cornu.callbacks import CallbackList
from cornu.callbacks.callback_list import plain_logs
from cornu.common import dtypes, naming
from cornu.common.types import Config
from cornu.core.interrupts import Uninterrupted
from cornu.core.locking import VariableLock
from cornu.core.variable import Variable, assign_all
from cornu.io.background import WriterThread
from cornu.io.sharded import assign_stored
from cornu.losses.base import at_least_float32
from cornu.random.seeds import random_state, restore_random_state
from cornu.serialization.builtins import is_built_in
from cornu.training.epoch_loop import EpochLoop
from cornu.weights import changes
from cornu.weights.paths import stored_objects


def _structure(layer: Any) -> object:
    """Describe a layer, without its name and the rates that a callback might change."""
    config = {}
    if is_built_in(type(layer)) and not hasattr(layer, "layers"):
        with contextlib.suppress(TypeError):  # it holds a lambda
            config = layer.get_config()
    kept = {
        key: value
        for key, value in config.items()
        if key not in ("name", "trainable")
        and all(isinstance(x, (int, str)) for x in np.ravel(np.array(value, object)))
    }
    graph = getattr(layer, "_graph", None)
    return type(layer).__name__, kept, graph and [type(op).__name__ for op in graph.operations]


class TrainState:
    """A `fit` in progress. `epoch` is the first that is not finished."""

    def __init__(self, training: EpochLoop, callbacks: CallbackList, epoch: int) -> None:
        self.training, self.callbacks, self.epoch = training, callbacks, epoch
        self.logs: dict[str, Any] = {}
        self._model, self.writer = training.model, WriterThread()

    def _optimizers(self) -> list[Any]:
        return [o for layer in self._model._all_layers() for o in layer._of_kind("optimizer")]

    def variables(self, state: Config | None = None) -> list[Variable]:
        """Give those to back up, or those that `state` should have values for."""
        slots = [variable for optimizer in self._optimizers() for variable in optimizer.variables]
        found = dict.fromkeys([*self._model.variables, *slots, *self._model.metrics_variables])
        saved = (state or {}).get("settings", {})
        apart = {*self._refinements(), *changes.replaced_learning_rates(self._model, saved)}
        return [variable for variable in found if variable not in apart]

    def _refinements(self) -> list[Variable]:
        """Give the variables of metrics that a backup can do without."""
        return list(dict.fromkeys(v for metric in self._model.metrics for v in metric._refinements))

    @functools.cached_property
    def identity(self) -> str:
        """A hash of the model's structure, as it is when this is first read."""
        layers = list(map(_structure, self._model._all_layers()))
        described = json.dumps(
            [layers, [type(o).__name__ for o in self._optimizers()]], sort_keys=True
        )
        return hashlib.sha256(described.encode()).hexdigest()

    def _keepers(self) -> dict[str, Any]:
        """Give the callbacks that have state, by class and by their order within it."""
        names = [type(callback).__name__ for callback in self.callbacks.callbacks]
        pairs = zip(names, self.callbacks.callbacks, strict=True)
        return {
            naming.numbered(name, names[:at].count(name)): callback
            for at, (name, callback) in enumerate(pairs)
            if callback.backed_up
        }

    def state(self) -> Config:
        """Give the state. It holds the variables themselves, so write it before the next step."""
        feed, distributed = self.training.feed, self.training.distributed
        if feed.done:
            self.training.claim_metrics()
        return {
            "model": self.identity,
            "variables": self.variables(),
            "refinements": self._refinements(),
            "settings": changes.describe(stored_objects(self._model), for_backup=True),
            "epoch": self.epoch,
            "stop": bool(self._model.stop_training),
            "logs": plain_logs(self.training.logs) if feed.done else dict(self.logs),
            "data": feed.state(),
            "data by process": distributed.context.gather(feed.state()) if distributed else [],
            "random": random_state(),
            "callbacks": {
                key: {name: getattr(callback, name) for name in callback.backed_up}
                for key, callback in self._keepers().items()
            },
        }

    def misfit(self, state: Config) -> str | None:
        """Say why a state is not this model's."""
        if len(self.variables(state)) < len(state["variables"]):  # a user's step makes them late
            self.training.runner.dry_run(self.training.example)
        ours, theirs = self.variables(state), state["variables"]
        if len(ours) != len(theirs):
            return f"with optimizer and metrics it has {len(theirs)} variables, not {len(ours)}"
        totals = set(self._model.metrics_variables)
        for variable, value in zip(ours, theirs, strict=True):
            dtype = dtypes.from_numpy(value.dtype)
            is_widened = variable in totals and variable.dtype == at_least_float32(dtype)
            if variable.shape != value.shape or not (variable.dtype == dtype or is_widened):
                return f"for {variable!r} it has shape {value.shape} and dtype {value.dtype}"
        return None if state["model"] == self.identity else "its layers or optimizer are others"

    def restore(self, state: Config) -> None:
        """Undo `state`."""
        changes.restore_attributes(self._model, state.get("settings", {}))
        changes.restore_weight_settings(self._model, state.get("settings", {}))
        data, distributed = state["data"], self.training.distributed
        by_process = state.get("data by process") or ()
        if distributed is not None and len(by_process) == distributed.context.processes:
            data = by_process[distributed.context.process]
        self.training.feed.restore(data)
        with Uninterrupted():
            if self.training.feed.done:
                self.training.claim_metrics()
            variables = self.variables(state)
            with VariableLock(writes=frozenset(variables)):
                assign_stored(variables, state["variables"])
            ours, theirs = self._refinements(), state.get("refinements", ())
            if [v.shape for v in ours] == [value.shape for value in theirs]:
                assign_all(ours, theirs, "The model")
            restore_random_state(state["random"])
        self.epoch, self._model.stop_training = state["epoch"], state["stop"]
        self.logs = self.training.logs = state["logs"]
        for key, callback in self._keepers().items():
            for name, value in state["callbacks"].get(key, {}).items():
                setattr(callback, name, copy.deepcopy(value))
