"""Runs a step on several devices, so that it does what it would on one."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cornu import ops, tree
from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.declared_dtypes import supported
from cornu.core.host_values import as_array, is_text, stays_on_host
from cornu.core.replicas import Replica
from cornu.core.variable import Variable
from cornu.data.batches import concatenate_batches, unpack_x_y_sample_weight
from cornu.data.source import Source
from cornu.engines.base.distributed import DistributedContext
from cornu.random.seeds import global_variables


def context_of(model: Any) -> DistributedContext | None:
    """Give the devices that run a model: the active distribution's, or those it was made on."""
    engine = local.engine.concrete
    if settings.distribution is not None:
        return settings.distribution._context_on(engine)  # type: ignore[no-any-return]
    kept = next((variable._dist_context for variable in model.variables[:1]), None)
    return kept if kept is not None and kept.engine is engine else engine.ambient_context()


def _rows(batch: Nest) -> int:
    counts = {x.shape[0] for x in tree.flatten(batch) if x is not None and x.ndim}
    if len(counts) != 1:
        raise ShapeError(
            f"A batch is split by rows, but its arrays have {sorted(counts)} of them. Give them "
            "one size on their first axis."
        )
    return int(counts.pop())


def _slice_rows(batch: Nest, start: int, stop: int) -> Nest:
    return tree.map_structure(lambda x: x[start:stop] if x.ndim else x, batch, none_is_leaf=False)


def _on_host(batch: Nest) -> Nest:
    return tree.map_structure(as_array, batch, none_is_leaf=False)


class PerReplicaBatch(NamedTuple):
    """A batch as this process's replicas take it."""

    parts: list[Nest]
    fractions: Tensor  # each replica's fraction of the global batch's rows


class DistributedStep:
    """Splits a model's batches among the devices of a context, and gathers the results."""

    def __init__(self, context: DistributedContext, model: Any) -> None:
        self.context, self._model = context, model
        self._agreed: set[Variable] = set()
        self._filler: Nest = None  # a row for replicas that have none

    @property
    def _has_own_data(self) -> bool:
        chosen = self.context.distribution
        return self.context.processes > 1 and chosen is not None and not chosen.auto_shard_dataset

    def agree_on_order(self, source: Source) -> None:
        """Have all processes shuffle alike, and each load only its own rows."""
        if self.context.processes > 1 and not self._has_own_data:
            source.seed = self.context.gather(source.seed)[0]
            # What stays on the host is needed whole by a program for the whole batch.
            if not (self.context.sees_whole_batch and self._model._data_spec().raw):
                source.own_rows = self._own_rows

    def _own_rows(self, total: int) -> slice:
        if self.context.sees_whole_batch:
            return self.context.own_rows(total)
        spans = self._spans(total)
        return slice(spans[0][0], spans[-1][1]) if spans[0][0] < spans[-1][1] else slice(1)

    def check_example(self, batch: Nest) -> None:
        """Learn what the data looks like, and notice if processes that should share it do not."""
        self._filler = _slice_rows(batch := _on_host(batch), 0, 1)
        if self.context.processes > 1 and not self._has_own_data:
            targets = tree.flatten(
                unpack_x_y_sample_weight(batch)[1] if type(batch) is tuple else ()
            )
            if self.context.replicas < self.context.processes:  # some have to share their inputs
                targets = tree.flatten(batch)
            marks = [
                zlib.crc32(y.tobytes()) for y in targets if y is not None and y.dtype != object
            ]
            if len(set(self.context.gather((_rows(batch), *marks)))) > 1:
                raise ValueError(
                    "The processes were given different batches, so samples would be lost or "
                    "counted twice. Seed the dataset's shuffling; or if each has its own data, use "
                    "a distribution with auto_shard_dataset=False."
                )

    def adopt(self, variables: list[Variable]) -> None:
        """Move variables to the context's devices, with the first process's values."""
        variables = list(dict.fromkeys([*variables, *global_variables()]))
        for variable in variables:
            variable._join(self.context)
        if new := [variable for variable in variables if variable not in self._agreed]:
            if self.context.distribution is not None and not self._agreed:
                self.context.distribution._check(self._model)
            self._agreed.update(new)
            marks = zip(*self.context.gather([variable._checksum for variable in new]), strict=True)
            for variable, seen in zip(new, marks, strict=True):
                if len(set(seen)) > 1:
                    value = variable.numpy()
                    variable.assign(self.context.gather(None if self.context.process else value)[0])
                    variable._checksum = seen[0]

    def in_step(self, batches: Iterator[Nest]) -> Iterator[Nest]:
        """Give a process whose own data has run out empty batches, until all have finished."""
        if not self._has_own_data:
            yield from batches
            return
        for batch in itertools.chain(batches, itertools.repeat(None)):
            if not any(self.context.gather(batch is not None)):
                return
            yield _slice_rows(self._filler, 0, 0) if batch is None else batch

    def _shards(self) -> list[int]:
        """Say for each process which data it has."""
        count, chosen = self.context.processes, self.context.distribution
        return [chosen._shard_of(at, count) if self._has_own_data else 0 for at in range(count)]

    def _spans(self, count: int) -> list[tuple[int, int]]:
        """Deal out a batch among the replicas that have it; give the rows of this process's."""
        context, shards = self.context, self._shards()
        peers = [at for at, shard in enumerate(shards) if shard == shards[context.process]]
        replicas = sorted({index for at in peers for index in context.replicas_of(at)})
        first = replicas.index(context.own[0])
        # The first replicas get the rows that are left over, so that replica 0 is never empty.
        ends = -(-np.arange(first, first + len(context.own) + 1) * count // len(replicas))
        return list(itertools.pairwise(ends.tolist()))

    def run(
        self, call: Callable[..., list[Nest]], batch: Nest, predicts: bool, total: int | None
    ) -> Nest:
        """Run one step.

        Args:
            call: Takes batches, and a function that goes around the program.
            batch: The data.
            predicts: Whether the results are rows, which are to be joined.
            total: If `batch` has only this process's rows, how many the whole has.
        """
        batch, context = _on_host(batch), self.context
        if context.sees_whole_batch:
            return self._run_on_global_batch(call, batch, total or _rows(batch))
        shards, count = self._shards(), total or _rows(batch)
        spans = self._spans(count)
        if total:
            spans = [(start - spans[0][0], stop - spans[0][0]) for start, stop in spans]
        counts = context.gather(count) if self._has_own_data else [count] * context.processes
        total = sum(dict(zip(shards, counts, strict=True)).values())
        self._filler = _slice_rows(batch, 0, 1) if count else self._filler
        parts = [_slice_rows(batch, *span) if span[0] < span[1] else self._filler for span in spans]
        fractions = (np.diff(spans)[:, 0] / total).astype("float32")
        results = call(parts, lambda run, parts: run(PerReplicaBatch(parts, fractions)))
        if not predicts:
            return results[0]
        own = [_on_host(y) for y, span in zip(results, spans, strict=True) if span[0] < span[1]]
        places = [(shard, context.replicas_of(at)[0]) for at, shard in enumerate(shards)]
        found = sorted(dict(zip(places, context.gather(own), strict=True)).items())
        return tree.map_structure(
            concatenate_batches, *[y for _, ys in found for y in ys], none_is_leaf=False
        )

    def _run_on_global_batch(
        self, call: Callable[..., list[Nest]], batch: Nest, total: int
    ) -> Nest:
        context = self.context
        if self._has_own_data:
            shards = self._shards()
            forms = context.gather([np.shape(x) for x in tree.flatten(batch)])
            parts = len(set(shards))
            if all(form == forms[0] for form in forms) and not total * parts % context.replicas:
                total *= parts
            else:  # uneven parts cannot be placed where they are
                found = dict(
                    sorted(zip(shards, context.gather(batch), strict=True), key=lambda p: p[0])
                )
                batch = tree.map_structure(concatenate_batches, *found.values(), none_is_leaf=False)
                total = _rows(batch)

        def sharded(x: Any) -> Any:
            stays = stays_on_host(x) and (is_text(x) or self._model._data_spec().raw)
            is_rows = isinstance(x, np.ndarray) and x.ndim and not stays
            return context.shard_batch(supported(x), total) if is_rows else x

        return call([batch], lambda run, batches: run(tree.map_structure(sharded, batches)))[0]

    def replicated(
        self, step: Callable[[Nest], Nest], given: PerReplicaBatch, is_default: bool
    ) -> list[Nest]:
        """Run this process's replicas, inside the program."""
        model, context, fractions = self._model, self.context, to_tensor(given.fractions)
        counters = [
            v for v in (*model.variables, *model.metrics_variables) if v.aggregation == "sum"
        ]

        def one(at: int) -> Nest:
            replica = Replica(context, at, fractions[at], model._all_layers(), counters)
            with scoped(replica=replica), context.stepping():
                result = tree.map_structure(context.whole, step(given.parts[at]))
                replica.sync_variables(is_last=True)
                if is_default or not isinstance(result, Mapping):
                    return result
                flat, spec = tree.flatten_with_spec(result)
                own = [
                    i
                    for i, x in enumerate(flat)
                    if hasattr(x, "shape") and ops.dtype(x) in dtypes.FLOATS
                ]
                means = dict(zip(own, replica.mean([to_tensor(flat[i]) for i in own]), strict=True))
                return spec.unflatten([means.get(i, x) for i, x in enumerate(flat)])

        return context.run(one)
