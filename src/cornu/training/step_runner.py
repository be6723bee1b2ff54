"""Runs one of a model's steps on batches from the host, compiled if the active engine should."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu import tree
from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Shape
from cornu.core.call_stack import outside_traces
from cornu.core.conversion import shapes_differ, to_numpy, to_tensor
from cornu.core.declared_dtypes import supported
from cornu.core.devices import fetched
from cornu.core.host_values import is_text, stays_on_host
from cornu.core.interrupts import Uninterrupted
from cornu.core.shape_inference import compute_output_spec
from cornu.core.symbolic import KerasTensor
from cornu.core.undo_log import UndoLog
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.data.batches import (
    batch_signature,
    count_samples,
    is_sparse_matrix,
    unpack_x_y_sample_weight,
)
from cornu.engines import registry
from cornu.ir import GraphEngine
from cornu.training.batch_spec import step_data_spec
from cornu.training.distributed_step import DistributedStep, PerReplicaBatch, context_of
from cornu.training.fused_heads import FusedHeads, find_heads
from cornu.training.host_preprocessing import HostPreprocessor, PreprocessedBatch
from cornu.training.labels import DeviceLabelGuard, LabelRange
from cornu.training.sparse_batches import SparseBatch, only_dense_reads, with_entries
from cornu.training.stateless_step import takes_state, with_own_state
from cornu.transforms.compilation import Compiled

_AS_IT_IS = contextlib.nullcontext()


class StepRunner:
    """Calls `train_step`, `test_step` or `predict_step`. It asks for the engine at every call."""

    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name
        self.jit_compile = model.jit_compile
        self._threads_state = takes_state(getattr(model, name))
        self._is_default = not model._overrides(name)
        self._is_prepared = False
        own_loss = not model._overrides("compute_loss")
        # The data goes to the compiled loss as it is, so it can be checked beforehand.
        self.is_plain = self._is_default and own_loss and name != "predict_step"
        self._known: dict[object, tuple[dict[int, Shape], list[LabelRange]]] = {}
        self._heads: list[Any] | None = None  # the layers that are fused with their loss
        self._untraceable: set[object] = set()
        self.guard: DeviceLabelGuard | None = None
        self.on_example: Callable[[Nest], None] | None = None  # is shown what `prepare` gets
        self._host = HostPreprocessor(functools.partial(step_data_spec, model))
        self._setting, context = (settings.revision, local.engine), context_of(model)
        self.distributed = None if context is None else DistributedStep(context, model)
        self._adopted = -1
        if context is not None and not context.optimizes and self.jit_compile is True:
            warnings.warn(
                f"On {context.engine.name}, a distributed step cannot use `jit_compile`.",
                stacklevel=2,
            )

        needed_at_once: set[Any] = set()

        def run(batches: Any, checks: Sequence[LabelRange] = ()) -> list[Nest]:
            if self.distributed is not None and type(batches) is PerReplicaBatch:
                is_global = self._is_default or name == "predict_step"
                return self.distributed.replicated(lambda part: run([part])[0], batches, is_global)
            if self.distributed is not None:
                batches = tree.map_structure(self.distributed.context.by_rows, batches)
            if name != "train_step" or local.variable_scope is not None:
                return [self._step(batch, checks) for batch in batches]
            results = []
            for batch in batches:
                with Uninterrupted(may_hang=True), UndoLog(self._is_default, needed_at_once):
                    results.append(self._step(batch, checks))
            return results

        run.__qualname__ = f"{type(model).__name__}.{name}"
        self._run = run
        self._supports_jit, self._asked = True, -1
        self.compiled = self._compile()

    @property
    def _wants_jit(self) -> bool | str:
        return self._supports_jit and self.jit_compile

    def _compile(self) -> Compiled[..., list[Nest]]:
        optimize = (
            self.distributed is None or self.distributed.context.optimizes
        ) and self._wants_jit
        # Only training donates: the other steps write little, and no signal waits for them.
        trains = self.name == "train_step"
        return Compiled(
            self._run, optimize, trains, True, self._expected, self._open_axes, repeatable=trains
        )

    def _ask_layers(self) -> None:
        """Do without the engine's compiler if a layer says that it has to."""
        refusing = [layer.name for layer in self.model._all_layers() if not layer.supports_jit]
        if self._supports_jit == bool(refusing):
            self._supports_jit = not refusing
            self.compiled = self._compile()
            if refusing and self.jit_compile is True:
                warnings.warn(
                    f"`jit_compile=True` has no effect on '{self.model.name}', since the layers "
                    f"{refusing} have `supports_jit = False`.",
                    stacklevel=2,
                )

    def has_same_devices(self) -> bool:
        """Tell whether the model still runs on the devices that this was made for."""
        if self._setting != (now := (settings.revision, local.engine)):
            if context_of(self.model) is not (self.distributed and self.distributed.context):
                return False
            self._setting = now
        return True

    def _open_axes(self, shape: Shape) -> set[int]:
        """Give the batch axis, and those that an input or output of this shape leaves open."""
        graph = getattr(self.model, "_graph", None)
        declared = [(None, *x.shape[1:]) for x in (*graph.inputs, *graph.outputs)] if graph else []
        fitting = [known for known in declared if not shapes_differ(known, shape)]
        return {
            at
            for known in (*fitting, (None,)[: len(shape)])
            for at, n in enumerate(known)
            if n is None
        }

    def _step(self, batch: Nest, checks: Sequence[LabelRange] = ()) -> Nest:
        batch = batch.opened() if type(batch) is SparseBatch else batch
        if type(batch) is PreprocessedBatch:
            return self._host.inside(lambda data: self._step(data, checks), batch)
        model, name = self.model, self.name
        step = with_own_state(model, name) if self._threads_state else getattr(model, name)
        with scoped(heads=FusedHeads(self._heads)) if self._heads else _AS_IT_IS:
            if checks and self.guard is not None and model._compile_loss is not None:
                return self.guard.run(step, batch, checks, model._compile_loss.targets)
            return step(batch)

    def __call__(
        self, batches: list[Nest], checks: Sequence[LabelRange] = (), totals: Sequence[int] = ()
    ) -> list[Nest]:
        """Run a step for each batch. `checks` are those that `check` has left to the device.

        With `totals`, the batches have only this process's rows, out of so many.
        """
        engine = local.engine
        if self.name == "train_step" and not engine.differentiates:
            raise engine.cannot_train()
        if not self._is_prepared:
            self.prepare(batches[0])
        if self._asked != settings.revision:
            self._asked = settings.revision
            self._ask_layers()
        batches = [with_entries(batch, self._takes_entries) for batch in batches]
        if self.distributed is not None:
            pairs = itertools.zip_longest(batches, totals)
            return [self._run_distributed(self.distributed, checks, *pair) for pair in pairs]
        is_compiled = engine.compiles_steps(self._wants_jit) and not self.model.run_eagerly
        if checks:
            self.guard = self.guard or DeviceLabelGuard()
            if is_compiled or self.name != "train_step":  # else the step itself raises
                self.guard.expect(checks)
        if is_compiled:
            try:
                more = (checks,) if checks else ()
                if self.model.preprocessing_in_use and self._has_host_part():
                    return self._host.run(self.compiled, batches, *more)  # type: ignore[no-any-return]
                return self.compiled(batches, *more)
            except Exception as error:
                self._find_the_layer(error, batches)
                raise
        batches = tree.map_structure(self._fed, batches)
        if self.name == "train_step" or not self._is_default:
            return self._run(batches, checks)
        with engine.no_gradients():
            return self._run(batches, checks)

    def _run_distributed(
        self,
        distributed: DistributedStep,
        checks: Sequence[LabelRange],
        batch: Nest,
        total: int | None,
    ) -> Nest:
        engine, context = local.engine, distributed.context
        if checks:  # the batch goes through the host anyway
            self.check(tree.map_structure(to_numpy, batch, none_is_leaf=False))
        if self._adopted != settings.revision:
            if (
                self._adopted < 0
                and context.has_threads
                and not (self._is_default and self._is_built())
            ):
                self.dry_run(batch)  # for the variables that the step makes
            distributed.adopt(self._expected())
            self._adopted = settings.revision
        may_compile = context.compiles and (self._supports_jit or not context.optimizes)
        is_compiled = may_compile or engine.compiles_steps(self._wants_jit)
        is_compiled = is_compiled and not self.model.run_eagerly

        def eagerly(batches: Any) -> list[Nest]:
            needs_gradients = self.name == "train_step" or not self._is_default
            with contextlib.nullcontext() if needs_gradients else engine.no_gradients():
                return self._run(tree.map_structure(self._fed, batches))

        def call(parts: list[Nest], around: Callable[..., list[Nest]]) -> list[Nest]:
            program = functools.partial(around, self.compiled if is_compiled else eagerly)
            if is_compiled and self.model.preprocessing_in_use and self._has_host_part():
                return self._host.run(program, parts)  # type: ignore[no-any-return]
            return program(parts)

        return distributed.run(call, batch, self.name == "predict_step", total)

    def _takes_entries(self, batch: SparseBatch) -> bool:
        """Tell whether the step can do without the dense form of a batch."""
        if self.distributed is not None or not local.engine.updates_rows:
            return False
        if not self.model._is_users:  # its graph has told the source which inputs to keep sparse
            return True
        key = settings.revision, local.engine, tree.flatten_with_spec(batch)[1]
        if self._tried[0] != key:
            training = self.name == "train_step"
            self._tried = (
                key,
                only_dense_reads(
                    lambda data: self.model(unpack_x_y_sample_weight(data)[0], training=training),
                    tree.map_structure(self._as_tensor, batch),
                ),
            )
        return self._tried[1]

    _tried: tuple[Any, bool] = (None, False)

    def _stays_on_host(self, x: Any) -> bool:
        return stays_on_host(x) and (is_text(x) or self._has_host_part())

    def _fed(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return x if self._stays_on_host(x) else local.engine.feed(supported(x))
        return fetched(x) if local.engine.needs_fetching else x

    def _as_tensor(self, x: Any) -> Any:
        """Like `_fed`, for a run that no program of the engine's takes."""
        if x is None or type(x) is int or self._stays_on_host(x):
            return x
        if isinstance(x, np.ndarray):
            return to_tensor(array := supported(x), dtypes.from_numpy(array.dtype))
        return to_tensor(x)

    def _has_host_part(self) -> bool:
        if self._checked[0] != settings.revision:
            self._checked = settings.revision, self.model._data_spec().raw
        return self._checked[1]

    _checked = (-1, False)

    def _find_the_layer(self, error: Exception, batches: list[Nest]) -> None:
        """A compiled program fails without saying where, so fail again op by op."""
        is_engines = type(error).__module__.partition(".")[0] in local.engine.packages
        is_engines = is_engines or type(error) in (RuntimeError, IndexError)  # as torch's are
        if self._is_default and is_engines and not hasattr(error, "_cornu_layer"):
            try:
                self.dry_run(*batches)
            except Exception as again:
                if hasattr(again, "_cornu_layer"):
                    raise again from None

    def dry_run(self, *batches: Nest) -> None:
        """Run steps uncompiled, and drop what they write. Variables that they make remain."""
        context = self.distributed.context if self.distributed else None
        sharded = [v for v in self.model.variables if context and v._dist_context is context]
        values = {id(v): context.one_copy(v._stored()) for v in sharded if context}
        with VariableScope(values), context.stepping() if context else contextlib.nullcontext():
            given = [with_entries(batch, self._takes_entries) for batch in batches]
            self._run(fetched(tree.map_structure(self._as_tensor, given)))

    def outputs_for(self, batch: Nest) -> tuple[dict[int, Shape], list[LabelRange]]:
        """Give the shapes of the outputs that have a loss, and the classes of those with labels."""
        if not self._is_prepared:
            self.prepare(batch)
        form = batch_signature(unpack_x_y_sample_weight(batch)[0])
        if form not in self._known:
            loss = self.model._compile_loss
            has_labels = not self._known or any(classes for _, classes in self._known.values())
            if not (self.is_plain and loss is not None and has_labels):
                return next(iter(self._known.values()), ({}, []))
            if batch_signature(batch) in self._untraceable:
                return {}, []
            self._trace(batch)  # the number of classes may depend on the inputs' shape
        return self._known.get(form, ({}, []))

    def check(self, batch: Nest) -> list[LabelRange]:
        """Refuse a bad batch from a dataset. Give the checks that only the device can make."""
        x, y, sample_weight = unpack_x_y_sample_weight(batch)
        if self.distributed is not None and not any(
            a.shape[0] for a in tree.flatten(x) if a is not None
        ):
            return []  # this process's own data has run out
        # The parts of a graph, for one, may differ in size.
        if len({a.shape[:1] for a in tree.flatten(x) if a is not None}) == 1:
            count_samples(x, y, sample_weight)
        return self.check_labels(y, batch)

    def check_labels(self, y: Nest, example: Nest) -> list[LabelRange]:
        """Refuse labels that are no class, which JAX would train on in silence."""
        loss, left = self.model._compile_loss, []
        for classes in self.outputs_for(example)[1] if loss is not None else ():
            assert loss is not None
            labels = loss.targets(y)[classes.at]
            if isinstance(labels, np.ndarray) or is_sparse_matrix(labels):
                classes.check(labels)
            elif labels is not None and (registry.owner(labels) or local.engine).is_on_host(labels):
                classes.check(to_numpy(labels))
            elif labels is not None:
                left.append(classes)
        return left

    def _expected(self) -> list[Variable]:
        model = self.model
        variables: list[Variable] = model.variables + (
            [] if self.name == "predict_step" else model.metrics_variables
        )
        variables += [] if self.guard is None else [self.guard.report]
        if self.name == "train_step":
            variables += [
                v for x in model._all_layers() for o in x._of_kind("optimizer") for v in o.variables
            ]
        return variables

    def _is_built(self) -> bool:
        return all(layer.built for layer in self.model._all_layers()[1:])

    def _predicts_with_users_layers(self) -> bool:
        return self.name == "predict_step" and any(x._is_users for x in self.model._all_layers())

    def prepare(self, batch: Nest) -> None:
        """Make the variables that the step needs, by running it without values.

        A step has to know the trainable variables before it calls the layers that would make them.
        Errors are left to the real step, which meets them too and has the better message.
        """
        if self._is_prepared:
            return
        if self.on_example is not None:
            self.on_example(batch)
        model = self.model
        usual = self._is_default or self._threads_state
        if self.name != "predict_step" and (usual or not self._is_built()):
            self._trace(batch)
        is_unbuilt = not self._is_built() or (self.name == "predict_step" and not model.built)
        # A user's `build` may also make layers that do not support the compiler.
        if is_unbuilt and (not usual or self._predicts_with_users_layers()):
            with (
                contextlib.suppress(Exception),
                scoped(engine=GraphEngine(local.engine), shapes_only=True),
                VariableScope(),
            ):
                self._run([tree.map_structure(self._as_tensor, batch)])
        optimizer = model.optimizer if self.name == "train_step" and usual else None
        if optimizer is not None and not optimizer.built and model.trainable_variables:
            with outside_traces():
                optimizer.build(model.trainable_variables)
        self._is_prepared = model.built or not usual

    def _trace(self, batch: Nest) -> None:
        symbols = tree.map_structure(
            lambda a: KerasTensor(a.shape, a.dtype), batch, none_is_leaf=False
        )
        loss, shapes = self.model._compile_loss, {}
        self._untraceable.add(batch_signature(batch))
        with contextlib.suppress(Exception):
            compute_output_spec(self._forward_and_measure, symbols)
            self._untraceable.remove(batch_signature(batch))
            if loss is not None and self.is_plain:
                shapes = {
                    at: tuple(n if isinstance(n, int) else None for n in shape)
                    for at, shape in loss.shapes.items()
                }
            form = batch_signature(unpack_x_y_sample_weight(batch)[0])
            self._known[form] = shapes, [] if loss is None else loss.classes(shapes)
            if self._heads is None and self._may_fuse_heads():
                run = functools.partial(compute_output_spec, self._forward_and_measure, symbols)
                self._heads = find_heads(self.model, [c.total for c in self._known[form][1]], run)

    def _may_fuse_heads(self) -> bool:
        # Chunks of a batch that is split over devices would each lie on one of them.
        is_split = self.distributed is not None and self.distributed.context.sees_whole_batch
        return self.is_plain and not (is_split or self.model._overrides("compute_metrics"))

    def _forward_and_measure(self, data: Nest) -> Any:
        training = self.name == "train_step"
        return self.model._measure(
            data, *self.model._forward(*unpack_x_y_sample_weight(data), training)
        )


class StepRunners:
    """A model's runners for "train", "test" and "predict". One of their steps runs at a time."""

    def __init__(self, model: Any) -> None:
        self.model, self.lock = model, threading.RLock()
        self.metrics_owner: Any = None  # the `EpochLoop` whose numbers the model's metrics hold
        self._by_mode: dict[str, StepRunner] = {}
        self.advised: set[str] = set()  # what `fit` has warned of

    def get(self, mode: str) -> StepRunner:
        """Give the runner for a mode; a new one if the model's options or devices have changed."""
        model = self.model
        if mode != "predict" and not model.compiled:
            raise ValueError(
                f"Call `compile` on '{model.name}' first, to give it a loss and an optimizer."
            )
        if mode == "train" and model.optimizer is None and not model._overrides("train_step"):
            raise ValueError(
                f"'{model.name}' was compiled without an optimizer. Give `compile` one."
            )
        known = self._by_mode.get(mode)
        if known is None or known.jit_compile != model.jit_compile or not known.has_same_devices():
            known = self._by_mode[mode] = StepRunner(model, f"{mode}_step")
        return known

    def clear(self) -> None:
        """Drop the runners, and what they have compiled."""
        self._by_mode = {}
