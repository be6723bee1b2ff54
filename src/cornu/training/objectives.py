"""The losses and metrics that `compile` was given, applied to each output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from cornu import losses, metrics, tree
from cornu.common import naming
from cornu.common.state import local
from cornu.common.types import Nest, Shape, Tensor
from cornu.core.call_stack import outside_traces
from cornu.layers.core.deferred import DeferredLogits
from cornu.losses.base import LossFunctionWrapper, uses_default_reduction
from cornu.metrics.reductions import sample_count
from cornu.serialization.builtins import is_built_in
from cornu.training.fused_heads import update_from_summary
from cornu.training.labels import LabelRange
from cornu.training.loss_tracker import LossTracker
from cornu.training.outputs import Outputs, Path

_BY_SHAPES = {
    "accuracy": "accuracy",
    "acc": "accuracy",
    "crossentropy": "crossentropy",
    "ce": "crossentropy",
}


def _as_loss(identifier: Any) -> losses.Loss | None:
    found = losses.get(identifier)
    return found if found is None or isinstance(found, losses.Loss) else LossFunctionWrapper(found)


class CompiledLoss:
    """The weighted sum of each output's loss. With several outputs, each has its own tracker."""

    def __init__(self, loss: Nest, loss_weights: Nest) -> None:
        self._given, self._given_weights = tree.map_structure(_as_loss, loss), loss_weights
        self.trackers: list[LossTracker] = []
        self._outputs: Outputs | None = None
        self.shapes: dict[int, Any] = {}  # of the outputs that have a loss, in the last call

    def _build(self, outputs: Outputs) -> None:
        self._terms: list[tuple[int, losses.Loss, Any]] = []
        self._joint: list[tuple[Path, losses.Loss, Any]] = []  # each sees several outputs
        for given, factors, is_listed in outputs.alternatives(self._given, self._given_weights):
            self._add_terms(outputs, given, factors, is_listed)
        names = [outputs.names[at] for at, _, _ in self._terms]
        names += ["_".join(map(str, path or outputs.names)) for path, _, _ in self._joint]
        if len(names) > 1:
            with outside_traces():
                self.trackers = [
                    LossTracker(naming.numbered(f"{name}_loss", names[:at].count(name)))
                    for at, name in enumerate(names)
                ]
        self._outputs = outputs

    def _add_terms(self, outputs: Outputs, given: Nest, factors: Nest, is_listed: bool) -> None:
        weights, each = outputs.per_output(factors, "loss_weights"), []
        for path, fn in tree.flatten_with_path(given):
            covered = outputs.under(path) if path or is_listed else []
            # A built-in loss takes single tensors, so it applies to each.
            is_joint = len(covered) > 1 and not (fn is None or is_built_in(getattr(fn, "fn", fn)))
            self._joint += [(path, fn, weights[covered[0]])] if is_joint else []
            each.append(None if is_joint else fn)
        fns = outputs.per_output(tree.pack_sequence_as(given, each), "loss")
        terms = [(at, fn, weights[at]) for at, fn in enumerate(fns) if fn is not None]
        if isinstance(given, Mapping) and given.keys() <= set(outputs.keys):
            order = list(given)  # as in Keras, whose users unpack `evaluate`'s list
            terms.sort(key=lambda term: order.index(outputs.keys[term[0]]))
        self._terms += terms

    def __call__(self, y: Nest, y_pred: Nest, sample_weight: Nest, names: Any) -> list[Tensor]:
        if self._outputs is None:
            self._build(Outputs(y_pred, names))
        assert self._outputs is not None
        predictions, targets, weights = _line_up(self._outputs, y, y_pred, sample_weight)
        terms = []
        for number, (at, fn, factor) in enumerate(self._terms):
            if targets[at] is None and (
                y is not None or getattr(fn, "fn", fn).__module__.startswith("cornu.")
            ):
                raise ValueError(
                    f"Output '{self._outputs.names[at]}' has a loss, but `y` has no targets for it."
                )
            self.shapes[at] = getattr(predictions[at], "shape", ())
            batch = targets[at], predictions[at], weights[at]
            if type(scored := predictions[at]) is DeferredLogits:
                value, count = local.heads.loss_and_count(at, fn, *batch)
                scored = scored.projection.x
            elif uses_default_reduction(fn):
                value, count = fn._loss_and_count(*batch)
            else:
                value, count = fn(*batch), None
            if self.trackers:
                counted = [] if count is None else [(value, count)]
                self.trackers[number].add_batch(value, sample_count(scored), counted)
            terms.append(value if factor is None else value * factor)
            if count is not None and local.counted_losses is not None:
                local.counted_losses.append((terms[-1], count))
        for number, (path, fn, factor) in enumerate(self._joint, len(self._terms)):
            first, nests = self._outputs.under(path)[0], (targets, predictions)
            pair = [self._outputs.part(flat, path) for flat in nests]
            value = fn(pair[0], pair[1], weights[first])
            if self.trackers:
                self.trackers[number].add_batch(value, sample_count(pair[1]), [])
            terms.append(value if factor is None else value * factor)
        return terms

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "shapes": {}}  # which may hold an engine's symbols

    @property
    def parts(self) -> list[losses.Loss]:
        """The losses that it was given."""
        return [fn for fn in tree.flatten(self._given) if fn is not None]

    def at(self, position: int) -> losses.Loss | None:
        """Give the loss of one output, once a call has shown the outputs."""
        return next((fn for at, fn, _ in self._terms if at == position), None)

    def targets(self, y: Nest) -> list[Any]:
        """Give each output's part of `y`."""
        return [y] if self._outputs is None else self._outputs.per_output(y, "y")

    def classes(self, shapes: Mapping[int, Shape]) -> list[LabelRange]:
        """Describe the outputs whose loss takes integer labels, for these shapes of theirs."""
        if self._outputs is None:
            return []
        sizes = [
            (at, fn, shapes[at][getattr(fn, "axis", -1)])
            for at, fn, _ in self._terms
            if fn._takes_labels and shapes.get(at)
        ]
        return [
            LabelRange(at, self._outputs.names[at], size, getattr(fn, "ignore_class", None))
            for at, fn, size in sizes
            if size
        ]


def _line_up(outputs: Outputs, y: Nest, y_pred: Nest, sample_weight: Nest) -> tuple[Any, Any, Any]:
    if hasattr(y_pred, "shape") and hasattr(y, "shape") and not tree.is_nested(sample_weight):
        return [y_pred], [y], [sample_weight]
    return (
        tree.flatten(y_pred),
        outputs.per_output(y, "y"),
        outputs.per_output(sample_weight, "sample_weight"),
    )


def _as_metric(identifier: Any, y_true: Tensor, y_pred: Tensor) -> metrics.Metric:
    found = identifier
    if isinstance(identifier, str) and identifier in _BY_SHAPES:
        is_one_hot = len(y_true.shape) == len(y_pred.shape) and y_true.shape[-1] != 1
        kind = "categorical" if is_one_hot else "sparse_categorical"
        kind = "binary" if len(y_pred.shape) < 2 or y_pred.shape[-1] == 1 else kind
        found = f"{kind}_{_BY_SHAPES[identifier]}"
    found = metrics.get(found)
    if isinstance(found, metrics.Metric):
        found.name = identifier if isinstance(identifier, str) else found.name
        return found
    name = identifier if isinstance(identifier, str) else getattr(found, "name", None)
    return metrics.MeanMetricWrapper(found, name)


class CompiledMetrics(metrics.Metric):
    """All of a model's compiled metrics as one, whose result is a dict."""

    _rounds_result = False

    def __init__(self, plain: Nest, weighted: Nest, names: Any) -> None:
        super().__init__(name="compile_metrics")
        for identifier in tree.flatten((plain, weighted)):  # a wrong name fails now, not in `fit`
            if not (isinstance(identifier, str) and identifier in _BY_SHAPES):
                metrics.get(identifier)
        vars(self).update(_given=(plain, weighted), _names=names, _outputs=None)
        self._entries: dict[str, tuple[int, metrics.Metric, bool]] = {}

    _given: tuple[Nest, Nest]
    _names: Any
    _outputs: Outputs | None

    def _build(self, y: Nest, y_pred: Nest) -> Outputs:
        outputs = Outputs(y_pred, self._names)
        predictions, targets, _ = _line_up(outputs, y, y_pred, None)
        used: Counter[str] = Counter()
        entries: dict[str, tuple[int, metrics.Metric, bool]] = {}
        for is_weighted, given in enumerate(self._given):
            for at, chosen in enumerate(outputs.per_output(given or None, "metrics", lists=True)):
                for identifier in filter(lambda x: x is not None, tree.flatten(chosen)):
                    if targets[at] is None:
                        raise ValueError(
                            f"Output '{outputs.names[at]}' has metrics, but no targets."
                        )
                    with outside_traces():
                        metric = _as_metric(identifier, targets[at], predictions[at])
                        if any(metric is entry[1] for entry in entries.values()):
                            metric = metric.from_config(metric.get_config())
                    prefix = f"{outputs.names[at]}_" * (len(predictions) > 1)
                    name = f"{prefix}{metric.name}"
                    name = (
                        f"{prefix}weighted_{metric.name}" if is_weighted and name in used else name
                    )
                    entries[naming.numbered(name, used[name])] = (at, metric, bool(is_weighted))
                    used[name] += 1
        self._entries = entries
        vars(self)["_outputs"] = outputs
        return outputs

    def update_state(self, y_true: Nest, y_pred: Nest, sample_weight: Nest = None) -> None:
        """Pass each output's part of a batch to its metrics."""
        outputs = self._outputs or self._build(y_true, y_pred)
        predictions, targets, weights = _line_up(outputs, y_true, y_pred, sample_weight)
        for at, metric, is_weighted in self._entries.values():
            options = {"sample_weight": weights[at]} if is_weighted else {}
            if local.heads is not None and at in local.heads.summaries:
                update_from_summary(metric, targets[at], predictions[at], **options)
            else:
                metric.update_state(targets[at], predictions[at], **options)

    def at(self, position: int) -> list[metrics.Metric]:
        """List the metrics of one output, once a batch has shown which they are."""
        return [metric for at, metric, _ in self._entries.values() if at == position]

    def result(self) -> dict[str, Tensor]:
        return results_by_name({name: metric for name, (_, metric, _) in self._entries.items()})

    @property
    def parts(self) -> list[metrics.Metric]:
        """The metrics, once a batch has shown which they are."""
        return [metric for _, metric, _ in self._entries.values()]

    def reset_state(self) -> None:
        for metric in self.parts:
            metric.reset_state()


def results_by_name(named: dict[str, metrics.Metric]) -> dict[str, Tensor]:
    """Gather metrics' results. One that is a dict brings its own names."""
    results: dict[str, Tensor] = {}
    for name, metric in named.items():
        result = metric.result()
        results |= result if isinstance(result, dict) else {name: result}
    return results
