"""`Distiller`, the model that trains a student from a teacher."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu import ops, tree
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Nest, Tensor
from cornu.distillation.objectives import DistillationLoss
from cornu.metrics import Mean
from cornu.metrics.reductions import sample_count
from cornu.models import Model
from cornu.models.layer_search import find_layer
from cornu.optimizers import Optimizer
from cornu.training.loss_tracker import Counted
from cornu.transforms.capture import Capture


class _StudentCapture(Capture):
    """Lets `compute_loss` use the features from the pass that made the predictions."""


class Distiller(Model):
    """A model that trains a student to imitate a teacher (Hinton et al., 2015).

    With `w = student_loss_weight`, it minimises `w * student_loss + (1 - w) * distillation_loss`,
    plus the student's regularisation penalties. The student loss is the one given to `compile`, on
    the labels. Calling the distiller calls the student. The student is trained in place, so save it
    on its own afterwards.

    Args:
        teacher: The trained model. It is frozen, and always runs in inference mode.
        student: The model to train, which is usually smaller.
        distillation_losses: A `DistillationLoss`, such as `LogitsDistillation`, or a list of them.
        distillation_loss_weights: The weight of each in their sum; by default 1.
        student_loss_weight: The weight of the loss on the labels, from 0 to 1. At 0, no labels are
            needed. Sample weights apply to this loss only.

    Example:
        >>> from cornu.distillation import Distiller, LogitsDistillation
        >>> teacher, student = (cornu.Sequential([cornu.layers.Dense(3)]) for _ in range(2))
        >>> distiller = Distiller(teacher, student, LogitsDistillation())
        >>> distiller.compile("adam", "mse")
        >>> sorted(distiller.fit(np.ones((8, 4)), np.ones((8, 3)), verbose=0).history)
        ['distillation_loss', 'loss', 'student_loss', 'total_loss']
    """

    def __init__(
        self,
        teacher: Model,
        student: Model,
        distillation_losses: DistillationLoss | Sequence[DistillationLoss],
        distillation_loss_weights: Sequence[float] | None = None,
        student_loss_weight: float = 0.5,
        name: str = "distiller",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        if not (isinstance(teacher, Model) and isinstance(student, Model)) or teacher is student:
            raise ValueError(f"A Distiller needs two models, but got {teacher!r} and {student!r}.")
        terms = tree.flatten(distillation_losses)
        if not terms or not all(isinstance(term, DistillationLoss) for term in terms):
            raise ValueError(
                "`distillation_losses` must be objects such as `LogitsDistillation()`, not "
                f"{distillation_losses!r}."
            )
        weights = distillation_loss_weights
        weights = [1.0] * len(terms) if weights is None else list(map(float, weights))
        if len(weights) != len(terms):
            raise ValueError(f"There are {len(weights)} weights for {len(terms)} losses.")
        self.student_loss_weight = errors.fraction("student_loss_weight", student_loss_weight)
        for term in terms:
            term.validate_model_compatibility(teacher, student)
        self.teacher, self.student, teacher.trainable = teacher, student, False
        self.distillation_losses, self.distillation_loss_weights = terms, weights
        self.output_names, self.autocast = student.output_names, False
        self.student_loss_tracker = Mean("student_loss")
        self.distillation_loss_tracker = Mean("distillation_loss")
        self.total_loss_tracker = Mean("total_loss")

    def compile(  # type: ignore[override]
        self,
        optimizer: Optimizer | str | None = "adam",
        loss: Nest = None,
        metrics: Nest = None,
        **kwargs: Any,
    ) -> None:
        """Configure the training of the student.

        Args:
            optimizer: An optimizer or its name.
            loss: The student's loss on the labels. It may be None if `student_loss_weight` is 0.
            metrics: Metrics of the student's predictions against the labels.
            **kwargs: Other arguments of `Model.compile`.
        """
        if loss is None and self.student_loss_weight:
            raise ValueError("Give `compile` a `loss` for the labels, or student_loss_weight=0.")
        super().compile(optimizer, loss, metrics=metrics, **kwargs)

    def call(self, inputs: Nest, training: bool | None = None, **kwargs: Any) -> Nest:
        return self.student(inputs, training=training, **kwargs)

    def _feature_layers(self, role: str) -> dict[str, Any]:
        names = (getattr(term, f"{role}_layer_name") for term in self.distillation_losses)
        return {name: find_layer(getattr(self, role), name) for name in names if name is not None}

    def _forward(
        self, x: Nest, y: Nest, sample_weight: Nest, training: bool
    ) -> tuple[Tensor, Nest, Counted]:
        with _StudentCapture(self._feature_layers("student") if self.student.built else {}):
            return super()._forward(x, y, sample_weight, training)

    def _student_features(self, x: Nest, training: bool) -> dict[str | None, Nest]:
        wanted = self._feature_layers("student")
        seen = next((c for c in local.captures if isinstance(c, _StudentCapture)), Capture({}))
        if not set(wanted) <= set(seen):
            with Capture(wanted) as seen:
                self.student(x, training=training)
        return {name: seen[name] for name in wanted}

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> Tensor:
        y_pred = self(x, training=training) if y_pred is None else y_pred
        student_features, penalties = (
            {**self._student_features(x, training), None: y_pred},
            self.student.losses,
        )
        with Capture(self._feature_layers("teacher")) as seen, local.engine.no_gradients():
            outputs = self.teacher(x, training=False)
        teacher_features: dict[str | None, Nest] = {None: outputs}
        teacher_features.update(seen.items())
        distillation_loss = student_loss = ops.zeros((), settings.floatx)
        weighted = zip(self.distillation_losses, self.distillation_loss_weights, strict=True)
        for term, weight in weighted:
            target = tree.map_structure(
                ops.stop_gradient, teacher_features[term.teacher_layer_name]
            )
            term.validate_outputs(target, student_features[term.student_layer_name])
            distillation_loss = (
                distillation_loss
                + _total(term.compute_loss(target, student_features[term.student_layer_name]))
                * weight
            )
        if self._compile_loss is not None and (y is not None or self.student_loss_weight):
            student_loss = _total(self._compile_loss(y, y_pred, sample_weight, self.output_names))
        student_weight = self.student_loss_weight
        total = (
            student_loss * student_weight
            + distillation_loss * (1 - student_weight)
            + _total(penalties)
        )
        samples, counted = sample_count(y_pred), local.counted_losses or []
        count = counted[0][1] if len(counted) == 1 else samples
        self.student_loss_tracker.update_state(student_loss, count)
        self.distillation_loss_tracker.update_state(distillation_loss, samples)
        self.total_loss_tracker.update_state(total, count)
        return total


def _total(terms: Nest) -> Tensor:
    return sum(ops.sum(ops.cast(term, settings.floatx)) for term in tree.flatten(terms))
