"""Runs one of a model's steps on batches from the host, compiled if the active engine should."""

from __future__ import annotations

import contextlib
from typing import Any

from cornu import tree
from cornu.core.conversion import to_tensor
from cornu.core.frames import concretely
from cornu.core.inference import compute_output_spec
from cornu.core.overlay import Overlay
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.data.arrays import unpack_x_y_sample_weight
from cornu.engines.graph import GraphEngine
from cornu.state import local, scoped
from cornu.training.steps import Steps
from cornu.training.threaded import takes_state, with_own_state
from cornu.transforms.compilation import Compiled
from cornu.types import Nest


class Runner:
    """Calls `train_step`, `test_step` or `predict_step`. It asks for the engine at every call."""

    def __init__(self, model: Steps, name: str) -> None:
        self.model, self.name = model, name
        self.jit_compile = model.jit_compile
        self._threads_state = takes_state(getattr(model, name))
        self._is_default = getattr(getattr(model, name), "__func__", None) is getattr(Steps, name)
        self._is_prepared = False

        def run(batches: list[Nest]) -> list[Nest]:
            step = with_own_state(model, name) if self._threads_state else getattr(model, name)
            return [step(batch) for batch in batches]

        run.__qualname__ = f"{type(model).__name__}.{name}"
        self._run = run
        self.compiled = Compiled(
            run, self.jit_compile, donate=True, lent=True, expected=self._expected
        )

    def __call__(self, batches: list[Nest]) -> list[Nest]:
        if not self._is_prepared:
            self.prepare(batches[0])
        engine = local.engine
        if engine.compiles_steps(self.jit_compile) and not self.model.run_eagerly:
            return self.compiled(batches)
        batches = tree.map_structure(engine.feed, batches, none_is_leaf=False)
        if self.name == "train_step" or not self._is_default:
            return self._run(batches)
        with engine.no_gradients():
            return self._run(batches)

    def _expected(self) -> list[Variable]:
        model = self.model
        variables = model.variables + (
            [] if self.name == "predict_step" else model.metrics_variables
        )
        if self.name == "train_step":
            variables += [
                v
                for x in model._flatten_layers()
                for o in x._of_kind("optimizer")
                for v in o.variables
            ]
        return variables

    def _is_built(self) -> bool:
        return all(layer.built for layer in self.model._flatten_layers()[1:])

    def prepare(self, batch: Nest) -> None:
        """Make the variables that the step needs, by running it without values.

        A step has to know the trainable variables before it calls the layers that would make them.
        Errors are left to the real step, which meets them too and has the better message.
        """
        if self._is_prepared:
            return
        model = self.model
        usual = self._is_default or self._threads_state
        if self.name != "predict_step" and (usual or not self._is_built()):
            symbols = tree.map_structure(
                lambda a: KerasTensor(a.shape, a.dtype), batch, none_is_leaf=False
            )
            with contextlib.suppress(Exception):
                compute_output_spec(self._forward_and_measure, symbols)
        if not usual and not self._is_built():
            with (
                contextlib.suppress(Exception),
                scoped(engine=GraphEngine(local.engine)),
                Overlay(),
            ):
                self._run([tree.map_structure(to_tensor, batch, none_is_leaf=False)])
        optimizer = model.optimizer if self.name == "train_step" and usual else None
        if optimizer is not None and not optimizer.built and model.trainable_variables:
            with concretely():
                optimizer.build(model.trainable_variables)
        self._is_prepared = model.built or not usual

    def _forward_and_measure(self, data: Nest) -> Any:
        training = self.name == "train_step"
        return self.model._measure(
            data, *self.model._forward(*unpack_x_y_sample_weight(data), training)
        )
