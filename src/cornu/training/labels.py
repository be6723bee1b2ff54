"""Checks labels against the model's classes, and weights them by class."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cornu import ops, tree
from cornu.common import errors
from cornu.common.state import local
from cornu.common.types import Nest, Shape, Tensor
from cornu.core.call_stack import outside_traces
from cornu.core.conversion import to_numpy, to_tensor
from cornu.core.variable import Variable
from cornu.core.variable_scope import VariableScope
from cornu.data.arrays import release_pages
from cornu.data.batches import pack_x_y_sample_weight, unpack_x_y_sample_weight
from cornu.engines.base import Array

_CHUNK = 1 << 20  # labels looked at in one go, so that a mapped file stays out of memory


class LabelRange(NamedTuple):
    """What one output's integer labels may be."""

    at: int
    output: str
    total: int
    ignored: int | None

    def error(self, label: float, consequence: str = "") -> ValueError:
        """Build the error for a label that is no class."""
        return ValueError(
            f"Output '{self.output}' got the label {label:.10g}, but has {self.total} classes, "
            "from 0 "
            f"to {self.total - 1}. Give it more units, renumber the labels, or set the loss's "
            f"`ignore_class`. {consequence}".rstrip()
        )

    def check(self, labels: Any) -> None:
        """Raise unless all `labels`, which are on the host, are classes."""
        rows = max(_CHUNK // max(math.prod(labels.shape[1:]), 1), 1)
        for start in range(0, labels.shape[0] if labels.ndim else 0, rows):
            part = to_numpy(labels[start : start + rows])
            is_plain = part.dtype.kind in "biu" and part.size and part.min() >= 0
            if not (is_plain and part.max() < self.total):
                wrong = part[~((part >= 0) & (part < self.total) & (part == np.floor(part)))]
                if (wrong := wrong[wrong != self.ignored]).size:
                    raise self.error(wrong[0])
            release_pages(labels)

    def invalid(self, labels: Tensor) -> Tensor:
        """Tell for each of `labels`, which are on a device, whether it is no class."""
        wide = ops.cast(labels, "int32")
        is_class = ops.logical_and(
            ops.equal(wide, labels), ops.logical_and(wide >= 0, wide < self.total)
        )
        if self.ignored is not None:
            is_class = ops.logical_or(is_class, ops.equal(wide, self.ignored))
        return ops.logical_not(is_class)


def _settle_step(classes: LabelRange, verdict: Callable[[], Array]) -> None:
    is_wrong, label = verdict()
    if is_wrong:
        raise classes.error(label, "Its batch was skipped.")


class DeviceLabelGuard:
    """Skips the steps whose labels, which only the device can see, are wrong, and tells later."""

    def __init__(self) -> None:
        with outside_traces():  # which of the outputs, or -1, and the label
            self.report = Variable(
                [-1.0, 0.0], dtype="float32", trainable=False, name="stray_label"
            )
        self._checked: Sequence[LabelRange] = ()

    def run(
        self,
        step: Callable[[Nest], Nest],
        batch: Nest,
        checks: Sequence[LabelRange],
        per_output: Callable[[Nest], list[Any]],
    ) -> Nest:
        """Run a step on labels that no kernel can trip over, and undo it if any was wrong."""
        x, y, sample_weight = unpack_x_y_sample_weight(batch)
        targets, sanitized, is_right = per_output(y), {}, to_tensor(True)
        undo_log = local.undo_log  # an uncompiled training step has one, and can raise
        for number, classes in enumerate(checks):
            labels = targets[classes.at]
            invalid = classes.invalid(labels)
            sanitized[id(labels)] = ops.where(invalid, ops.zeros_like(labels), labels)
            at = ops.argmax(ops.ravel(ops.cast(invalid, "int32")))
            first = local.engine.take(ops.ravel(labels), at, 0)  # the op would wait to check it
            if undo_log is not None:  # by the time of the update, the verdict has long arrived
                found = ops.stack([ops.cast(x, "float32") for x in (ops.any(invalid), first)])
                verdict = local.engine.start_download(found)
                undo_log.checks.append(functools.partial(_settle_step, classes, verdict))
                continue
            found = ops.stack([to_tensor(number, "float32"), ops.cast(first, "float32")])
            is_first = ops.logical_and(ops.any(invalid), self.report[0] < 0)
            self.report.assign(ops.where(is_first, found, self.report))
            is_right = ops.logical_and(is_right, ops.logical_not(ops.any(invalid)))
        y = tree.map_structure(lambda labels: sanitized.get(id(labels), labels), y)
        if undo_log is not None:
            return step(pack_x_y_sample_weight(x, y, sample_weight))
        with VariableScope() as held:
            logs = step(pack_x_y_sample_weight(x, y, sample_weight))
        for variable in held.written.values():
            variable.assign(ops.where(is_right, held.read(variable), variable._uncast()))
        return logs

    def expect(self, checks: Sequence[LabelRange]) -> None:
        """Learn that a guarded step is on its way."""
        self._checked = checks

    def settle(self) -> None:
        """Wait for the guarded steps so far, and raise if one was skipped."""
        if checks := self._checked:
            self._checked, (number, label) = (), self.report.numpy()
            if number >= 0:
                self.report.assign([-1.0, 0.0])
                raise checks[int(number)].error(label, "Its batch was skipped.")


def checked_class_weight(class_weight: Any) -> dict[int, float]:
    """Refuse what is no weight for each class."""
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"`class_weight` is a dict such as {{0: 1.0, 1: 9.0}}, not {class_weight!r}."
        )
    try:
        return {
            int(label): errors.positive("class_weight", weight, or_zero=True)
            for label, weight in class_weight.items()
        }
    except TypeError:
        raise ValueError(
            f"The keys of `class_weight` are class numbers, unlike {list(class_weight)}."
        ) from None


def weights_by_class(
    y: Array, class_weight: Mapping[int, float], output_shape: Shape | None
) -> Array:
    """Give each label, integer or one-hot, the weight of its class; 1 if that has none.

    Labels of 0 and 1 for each step look like one-hot ones, so the output's shape decides if known.
    """
    is_hot = (
        y.ndim > 1
        and y.shape[-1] > 1
        and (((y >= 0) & (y <= 1)).all() if output_shape is None else len(output_shape) == y.ndim)
    )
    if is_hot and output_shape is not None and not np.allclose(y.sum(-1), y.any(-1), atol=1e-2):
        raise ValueError(
            f"`class_weight` needs one class for each value of the loss, but targets of shape "
            f"{y.shape} have several. For a label at each step, give the model's output a last "
            "axis "
            "of size 1. Otherwise use `sample_weight`."
        )
    labels = y.argmax(-1) if is_hot else y[..., 0] if y.ndim > 1 and y.shape[-1] == 1 else y
    weights = np.ones(labels.shape, "float32")
    for label, weight in class_weight.items():
        weights[np.round(labels) == label] = weight
    return weights


def weighted_by_class(
    batch: Nest, class_weight: Mapping[int, float], shapes: Mapping[int, Shape]
) -> Nest:
    """Add sample weights to a batch, given the shapes of the outputs that have a loss."""
    x, y, sample_weight = unpack_x_y_sample_weight(batch)
    if sample_weight is not None:
        raise ValueError("Give `class_weight` or `sample_weight`, not both.")
    targets = [labels for labels in tree.flatten(y) if labels is not None]
    if len(targets) != 1:
        raise ValueError("`class_weight` needs a single array of labels. Use `sample_weight`.")
    return (
        x,
        y,
        weights_by_class(to_numpy(targets[0]), class_weight, next(iter(shapes.values()), None)),
    )
