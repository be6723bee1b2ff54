"""Handles a batch's text on the host, before a compiled step."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from cornu import tree
from cornu.common.state import local, scoped
from cornu.common.types import Nest
from cornu.core.host_values import TEXT, HostExpr, HostValue, is_text, narrowed_if_possible
from cornu.core.retracing import Retrace, until_complete
from cornu.data.data_spec import DataSpec
from cornu.layers.base.host_calls import BatchTrace, stand_in

_MANY_SHAPES = 8


class PreprocessedBatch(NamedTuple):
    """A batch as a compiled step takes it."""

    data: Nest  # with stand-ins for what stays on the host
    results: list[Any]  # of the layers that have run there
    position: int  # among the batches of one call


class HostPreprocessor:
    """Learns by tracing a step which results of the host it needs, and computes those each time."""

    def __init__(self, data_spec: Callable[[], DataSpec]) -> None:
        self._data_spec = data_spec
        self._wanted: dict[object, list[HostExpr]] = {}
        self._now: list[tuple[Nest, BatchTrace, list[HostExpr]]] = []
        self._shapes: set[object] = set()

    def run(self, compiled: Callable[..., list[Nest]], batches: list[Nest], *more: Any) -> Any:
        """Call the compiled step on some batches."""
        self._now = []
        for batch in batches:
            leaves, spec = tree.flatten_with_spec(batch)
            form = spec, *[None if x is None else (x.ndim, x.dtype.kind in "OSTU") for x in leaves]
            self._now.append((batch, BatchTrace(leaves), self._wanted.setdefault(form, [])))

        def attempt() -> list[Nest]:
            prepared = [self._prepare(at) for at in range(len(batches))]
            results = compiled(prepared, *more)
            self._watch_shapes(prepared)
            return [self._resolved(result, at) for at, result in enumerate(results)]

        try:
            return until_complete(attempt, self)
        finally:
            self._now = []

    def _prepare(self, at: int) -> PreprocessedBatch:
        batch, batch_trace, wanted = self._now[at]
        leaves = [stand_in(batch_trace.value(origin), origin) for origin in batch_trace.leaves]
        if any(isinstance(x, HostValue) and x.dtype != TEXT for x in leaves):
            # Large integers stay here only for the layers that need them here.
            kinds = self._data_spec().declared_for(batch)
            leaves = [
                x if kind.is_raw or is_text(x) else array
                for x, array, kind in zip(leaves, tree.flatten(batch), kinds, strict=True)
            ]
        results = [stand_in(narrowed_if_possible(batch_trace.value(x)), x) for x in wanted]
        return PreprocessedBatch(tree.pack_sequence_as(batch, leaves), results, at)

    def _resolved(self, result: Nest, at: int) -> Nest:
        value = self._now[at][1].value
        return tree.map_structure(
            lambda x: value(x.origin) if isinstance(x, HostValue) and x.origin else x, result
        )

    def inside(self, step: Callable[[Nest], Nest], prepared: PreprocessedBatch) -> Nest:
        """Run the step itself on a batch that `run` has staged."""
        batch, batch_trace, wanted = self._now[prepared.position]
        if not local.engine.tracing():  # it runs uncompiled after all
            pairs = zip(tree.flatten(prepared.data), tree.flatten(batch), strict=True)
            leaves = [raw if isinstance(x, HostValue) else x for x, raw in pairs]
            return step(tree.pack_sequence_as(batch, leaves))
        tensors = [*tree.flatten(prepared.data), *prepared.results]
        batch_trace.start(dict(zip([*batch_trace.leaves, *wanted], tensors, strict=True)))
        with scoped(batch_trace=batch_trace):
            result = step(prepared.data)
        if batch_trace.missing:
            wanted += batch_trace.missing
            raise Retrace(self)
        return result

    def _watch_shapes(self, prepared: list[PreprocessedBatch]) -> None:
        if len(self._shapes) < _MANY_SHAPES and not local.engine.frees_axes:
            self._shapes.add(tuple(x.shape[1:] for x in prepared[0].results))
            if len(self._shapes) == _MANY_SHAPES:
                warnings.warn(
                    "The batches' texts differ in length, and the step is compiled for each "
                    "length. "
                    "Give `TextVectorization` an `output_sequence_length`.",
                    stacklevel=2,
                )
