"""Fuses a model's last layer with its cross-entropy, so that `fit` never holds all the logits.

The layer gives `DeferredLogits`. The loss scores those in chunks, and the metrics get a summary.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from cornu import layers, losses, metrics, ops, tree
from cornu.common.state import local, scoped
from cornu.common.types import Nest, Tensor
from cornu.core.logits import stored_values
from cornu.core.masks import get_mask, set_mask
from cornu.layers.core.deferred import Deferral, DeferredLogits, computed
from cornu.losses.base import as_labels, at_least_float32, combined_weights
from cornu.ops.masks import intersect
from cornu.ops.nn.linear_crossentropy import score
from cornu.serialization.builtins import is_built_in

_FEWEST_CLASSES = 2048
_SUMMARY = ("losses", "best", "rank")  # along the last axis of what the metrics get
_NEEDS = {
    losses.sparse_categorical_crossentropy: "losses",
    metrics.sparse_categorical_accuracy: "best",
    metrics.sparse_top_k_categorical_accuracy: "rank",
}


def _classes(layer: Any) -> int:
    if isinstance(layer, layers.ReversibleEmbedding):
        return layer.input_dim
    return layer.units if isinstance(layer, layers.Dense) else 0


def find_heads(model: Any, classes: Collection[int], dry_run: Callable[[], Any]) -> list[Any]:
    """List the layers whose output nothing needs but a loss and metrics that can do without it.

    Args:
        model: A compiled one.
        classes: The sizes of its outputs that have labels.
        dry_run: Runs its forward pass, loss and metrics without values.
    """
    wide = {count for count in classes if count >= _FEWEST_CLASSES}
    candidates = [x for x in model._all_layers() if _classes(x) in wide] if wide else []
    if candidates:
        trial = FusedHeads(candidates, always=True)
        with contextlib.suppress(Exception), scoped(heads=trial):  # such as from native code
            dry_run()
            kept = {id(x) for layer in model._all_layers() for x in stored_values(layer)}
            used = {y.layer for y in trial.made if y.is_used or id(y) in kept}
            return list({y.layer for y in trial.made} - used)
    return []


class FusedHeads:
    """The deferred outputs of one step.

    Args:
        heads: The layers to defer.
        always: Whether to defer even outputs that would fit in one chunk.
    """

    def __init__(self, heads: Collection[Any], always: bool = False) -> None:
        self._heads, self._always = heads, always
        self.made: list[DeferredLogits] = []
        self.summaries: dict[int, Tensor] = {}  # by the position of the output
        self._needs: dict[int, tuple[str, ...] | None] = {}

    def forward(self, model: Any, x: Nest, training: bool) -> Nest:
        """Call the model. Outputs stay deferred only if their loss and metrics can take that."""
        deferral = Deferral(self._heads, self._always)
        with scoped(deferral=deferral):
            leaves, spec = tree.flatten_with_spec(model(x, training=training))
        self.made = deferral.made
        for at, y in enumerate(leaves):
            if type(y) is DeferredLogits:
                self._needs[at] = _needs(y, model._compile_loss.at(at), _metrics_at(model, at))
                leaves[at] = computed(y) if self._needs[at] is None else y
        return spec.unflatten(leaves)

    def loss_and_count(
        self, at: int, fn: Any, y_true: Tensor, y_pred: DeferredLogits, sample_weight: Any
    ) -> tuple[Tensor, Tensor | None]:
        """Do what `Loss._loss_and_count` does, for the output at that position."""
        labels = as_labels(y_true, y_pred)
        ignored = getattr(fn, "ignore_class", None)
        kept = None if ignored is None else ops.not_equal(labels, ignored)
        mask = intersect(kept, get_mask(y_pred))
        like = ops.zeros_like(labels, at_least_float32(local.engine.dtype(y_pred.projection.x)))
        weights = combined_weights(like, sample_weight, mask)
        found = score(y_pred.projection, labels, kept, True, weights, self._needs[at] or ())
        columns = [ops.cast(found.get(name, like), ops.dtype(like)) for name in _SUMMARY]
        self.summaries[at] = ops.stop_gradient(ops.stack(columns, -1))
        set_mask(self.summaries[at], get_mask(y_pred))
        return fn._reduce_total(found["total"], like, weights, mask)  # type: ignore[no-any-return]

    def summarized(self, y_pred: Nest) -> Nest:
        """Replace the deferred outputs by tensors, once the loss has scored them."""
        leaves, spec = tree.flatten_with_spec(y_pred)
        return spec.unflatten([self.summaries.get(at, y) for at, y in enumerate(leaves)])


def update_from_summary(
    metric: Any, y_true: Tensor, summary: Tensor, sample_weight: Any = None
) -> None:
    """Do what the metric's `update_state` would with the output that `summary` stands for."""
    need, labels, mask = _NEEDS[metric.fn], as_labels(y_true, summary), get_mask(summary)
    values = summary[..., _SUMMARY.index(need)]
    if need == "best":
        values = ops.equal(ops.cast(values, "int32"), labels)
    elif need == "rank":
        values = ops.less(values, getattr(metric, "k", 5))
    elif (ignored := getattr(metric, "ignore_class", None)) is not None:
        mask = intersect(ops.not_equal(labels, ignored), mask)
    metric._add(values, sample_weight, mask)


def _metrics_at(model: Any, at: int) -> list[Any]:
    return [] if model._compile_metrics is None else model._compile_metrics.at(at)


def _is_crossentropy(wrapper: Any, y: DeferredLogits) -> bool:
    """Tell whether a loss or metric is the plain cross-entropy of the logits behind `y`."""
    return (
        is_built_in(type(wrapper))
        and getattr(wrapper, "fn", None) is losses.sparse_categorical_crossentropy
        and bool(getattr(wrapper, "from_logits", False)) != y.is_softmax
        and getattr(wrapper, "axis", -1) in (-1, y.ndim - 1)
        and not getattr(wrapper, "label_smoothing", 0)
    )


def _needs(y: DeferredLogits, loss: Any, measures: list[Any]) -> tuple[str, ...] | None:
    """Name the extras that the metrics need; or give None if anything needs the whole output."""
    if y.is_used or not _is_crossentropy(loss, y) or loss.reduction in (None, "none"):
        return None
    ignored, needs = getattr(loss, "ignore_class", None), set()
    for metric in measures:
        fn = getattr(metric, "fn", None) if is_built_in(type(metric)) else None
        needs.add(need := next((name for f, name in _NEEDS.items() if f is fn), None))
        fits = {
            "best": True,
            "rank": ignored is None and not getattr(metric, "from_sorted_ids", False),
            "losses": _is_crossentropy(metric, y)
            and getattr(metric, "ignore_class", None) == ignored,
        }
        if need is None or not fits[need]:
            return None
    return tuple(name for name in _SUMMARY[1:] if name in needs)
