"""Gives a model the cached decoder if that is sure to agree with its full forward pass."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cornu import layers
from cornu.common import dtypes
from cornu.common.attributes import Reads
from cornu.common.errors import first_line
from cornu.common.settings import settings
from cornu.common.state import local, scoped
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Engine
from cornu.generation.decoders import CachedDecoder, FullDecoder, fixed_length
from cornu.generation.position_check import MARKED_LENGTH, PositionTracker, Use
from cornu.ir import GraphEngine
from cornu.layers.base.generation_cache import has_cached_call
from cornu.layers.core.deferred import DeferredLogits
from cornu.serialization.builtins import is_built_in

_SMALLEST_CAPACITY = 128
_MOST_IDLE = 4  # decoders that a model keeps, with their programs and their caches


class _Obstacle(NamedTuple):
    layers: list[Any]
    reason: str


class _Checked:
    """A decoder, with the verdict on it and the state of the model that this holds for."""

    def __init__(self, model: Any, batch: int, capacity: int) -> None:
        self.decoder, self._reads = CachedDecoder(model, batch, capacity), Reads()
        self._watched: dict[int, Any] = {}
        with self._reads.recording(), scoped(watched=self._watched):
            self.obstacle = _in_structure(self.decoder)
        if self.obstacle is None:
            self.obstacle = _in_values(self.decoder)
        self._fingerprint = self._take_fingerprint()

    def _take_fingerprint(self) -> object:
        model = self.decoder.model
        parts = [layer._fingerprint() for layer in self._watched.values()]
        return settings.fingerprint(), parts, getattr(model, "jit_compile", None)

    def is_current(self) -> bool:
        return not self._reads.changed() and self._take_fingerprint() == self._fingerprint


class _Idle:
    """A model's decoders that no generation is using. A copy of the model gets none."""

    def __init__(self) -> None:
        self.by_size: dict[tuple[int, int], _Checked] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Idle, ()


@contextlib.contextmanager
def decoder_for(model: Any, batch: int, length: int) -> Iterator[CachedDecoder | FullDecoder]:
    """Lend a decoder for `batch` texts that will have up to `length` tokens."""
    size = batch, max(1 << (length - 1).bit_length(), _SMALLEST_CAPACITY)
    idle = vars(model).setdefault("_idle_decoders", _Idle()).by_size
    if (checked := idle.pop(size, None)) is None or not checked.is_current():
        checked = _Checked(model, *size)
        if checked.obstacle is not None:
            checked.decoder.cache._variables.clear()
            _warn(model, checked.obstacle)
    try:
        checked.decoder.reset()
        yield FullDecoder(model) if checked.obstacle else checked.decoder
    finally:
        idle[size] = checked
        for old in list(idle)[:-_MOST_IDLE]:
            idle.pop(old, None)


def _warn(model: Any, obstacle: _Obstacle) -> None:
    names = " or ".join(f"'{x.name}' ({type(x).__name__})" for x in obstacle.layers or [model])
    warnings.warn(
        f"`generate` runs '{model.name}' on the whole text for each token, which is slow, because "
        f"{names} {obstacle.reason}. A layer can say how to go on from earlier positions in "
        "`cached_call`; see `cornu.layers.GenerationCache`. Attention needs `use_causal_mask=True` "
        "or `is_causal=True`, and no other mask from its caller.",
        stacklevel=6,
    )


def _dry_run(decoder: CachedDecoder, engine: Engine, length: int) -> tuple[Any, list[Any]]:
    """Run the model without values. Give its output, and its own variables that it wrote."""
    with scoped(engine=engine, shapes_only=True), VariableScope() as scope:
        rows = engine.full((decoder.batch,), 0, "int32")
        y = decoder.forward(engine.full((decoder.batch, length), 0, "int32"), rows, rows)
    own = set(map(id, decoder.cache._variables))
    return y, [v for key, v in scope.written.items() if key not in own]


def _in_structure(decoder: CachedDecoder) -> _Obstacle | None:
    model, runs = decoder.model, list[list[Use]]()
    for length in (MARKED_LENGTH, 2):
        tracker, failure, written = PositionTracker(local.engine.concrete), None, list[Any]()
        try:
            _, written = _dry_run(decoder, tracker, length)
        except Exception as error:  # if it is a real mistake, the full pass meets it too
            failure = error
        mixing = next((use for use in tracker.uses if not use.is_by_position), None)
        if mixing is not None and length == MARKED_LENGTH:
            return _Obstacle([mixing.layer], f"mixes or counts positions, in `{mixing.primitive}`")
        if failure is not None:
            found = [
                x for x in model._all_layers() if x.name == getattr(failure, "_cornu_layer", None)
            ]
            return _Obstacle(found, f"cannot be traced on a part of it ({first_line(failure)})")
        if written:
            return _Obstacle([], f"writes to the variable '{written[0].path}'")
        runs.append(tracker.uses)
    for long, short in itertools.zip_longest(*runs):
        if short is None or long is None or short[:3] != long[:3]:
            return _Obstacle([(long or short).layer], "computes otherwise for another length")
    _find_head(decoder)
    return None


def _find_head(decoder: CachedDecoder) -> None:
    """Let the last layer, if it is a plain product, score only the position that is wanted."""
    kinds = layers.Dense, layers.ReversibleEmbedding
    decoder.heads, head = [x for x in decoder.model._all_layers() if isinstance(x, kinds)], None
    with contextlib.suppress(Exception):
        y, _ = _dry_run(decoder, GraphEngine(local.engine.concrete), 2)
        head = y.layer if type(y) is DeferredLogits and not y.is_used else None
    decoder.heads = [] if head is None else [head]


def _in_values(decoder: CachedDecoder) -> _Obstacle | None:
    """Hold users' layers against the full pass on a few tokens, which also checks their hooks."""
    model = decoder.model
    users = [x for x in model._all_layers() if x._is_users or not is_built_in(x.cached_call)]
    if not users:
        return None
    full, length = FullDecoder(model), min(longest_text(model) or 8, 8)
    rng = np.random.default_rng(0)
    texts = rng.integers(0, full([[0]]).shape[1], (decoder.batch, length)).tolist()
    # Rows of two lengths, which then grow by single tokens.
    for short in range(max(length - 3, 1), length + 1):
        parts = [text[: max(short - row % 2, 1)] for row, text in enumerate(texts)]
        found = decoder(parts)[:2]
    wanted = full(parts[:2])
    is_close = np.isclose(found, wanted, 0, _tolerance(model) * np.ptp(wanted[np.isfinite(wanted)]))
    if is_close.all():
        return None
    hooked = [x for x in users if has_cached_call(x)]
    return _Obstacle(hooked or users, "gives other logits from the cache than from the whole text")


def _tolerance(model: Any) -> float:
    """Give how much two orders of computing may differ, as a share of the logits' range."""
    is_coarse = any(
        x.compute_dtype in dtypes.HALVES or x.quantization_mode for x in model._all_layers()
    )
    return 5e-2 if is_coarse else 5e-3 if local.engine.is_accelerated() else 1e-4


def longest_text(model: Any) -> int | None:
    """Give the most tokens that the model can be given, if it has a known limit."""
    tables = [x for x in model._all_layers() if isinstance(x, layers.PositionEmbedding)]
    limits = [fixed_length(model), max((x.sequence_length for x in tables), default=None)]
    return min(filter(None, limits), default=None)
