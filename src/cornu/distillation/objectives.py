"""Distillation losses, which measure how far a student is from its teacher."""

from __future__ import annotations

import re
from typing import Any

from cornu import losses, ops, tree
from cornu.common import errors
from cornu.common.errors import ShapeError
from cornu.common.types import Nest, Tensor
from cornu.core.conversion import shapes_differ, static_shape
from cornu.models import Model
from cornu.serialization import Configurable


class DistillationLoss(Configurable):
    """The base class for the terms of a `Distiller`'s loss. Subclasses define `compute_loss`.

    Attributes:
        teacher_layer_name: If set, the teacher's layer whose outputs are used in place of the
            model's.
        student_layer_name: The same for the student.

    Example:
        >>> class LargestGap(cornu.distillation.DistillationLoss):
        ...     def compute_loss(self, teacher_outputs, student_outputs, **kwargs):
        ...         return ops.max(ops.abs(teacher_outputs - student_outputs))
        >>> float(LargestGap().compute_loss(np.array([1.0, 4.0]), np.ones(2)))
        3.0
    """

    # If set, these layers' outputs are compared in place of the models'.
    teacher_layer_name: str | None = None
    student_layer_name: str | None = None

    def __init__(self) -> None:
        pass

    def compute_loss(self, teacher_outputs: Nest, student_outputs: Nest, **kwargs: Any) -> Tensor:
        """Return a scalar that says how far `student_outputs` are from `teacher_outputs`."""
        raise NotImplementedError(f"{type(self).__name__} needs a `compute_loss` method.")

    def validate_outputs(self, teacher_outputs: Nest, student_outputs: Nest) -> None:
        """Raise an error if `teacher_outputs` and `student_outputs` cannot be compared.

        By default they must have the same nested structure.
        """
        tree.map_structure(lambda *_: None, teacher_outputs, student_outputs)

    def validate_model_compatibility(self, teacher: Model, student: Model) -> None:
        """Raise an error if this loss cannot be used with `teacher` and `student`.

        By default, a model that is built must have the layer that is named for it.
        """
        for model, name in ((teacher, self.teacher_layer_name), (student, self.student_layer_name)):
            if name is not None and model.built:
                model.capture(name)


class _PerOutput(DistillationLoss):
    """Applies one loss to all outputs, or a structure of losses to a like one of outputs."""

    loss: Nest

    def _set_loss(self, loss: Nest) -> None:
        self.loss = tree.map_structure(losses.get, loss)
        if all(one is None for one in tree.flatten(self.loss)):
            raise ValueError(f"{type(self).__name__} needs a `loss` for at least one output.")

    def _term(self, loss: Any, teacher: Tensor, student: Tensor) -> Tensor:
        return ops.mean(loss(teacher, student))

    def _triples(self, teacher: Nest, student: Nest) -> list[tuple[Any, Tensor, Tensor]]:
        chosen, outputs = tree.flatten(self.loss), tree.flatten(teacher)
        if not tree.is_nested(self.loss):
            chosen *= len(outputs)
        elif len(chosen) != len(outputs):
            raise ValueError(f"There are {len(chosen)} losses for {len(outputs)} outputs.")
        elif isinstance(self.loss, dict):
            tree.map_structure(lambda *_: None, self.loss, teacher)
        triples = zip(chosen, outputs, tree.flatten(student), strict=True)
        return [triple for triple in triples if triple[0] is not None]

    def validate_outputs(self, teacher_outputs: Nest, student_outputs: Nest) -> None:
        super().validate_outputs(teacher_outputs, student_outputs)
        for _, *pair in self._triples(teacher_outputs, student_outputs):
            expected, actual = map(static_shape, pair)
            if shapes_differ(expected, actual):
                raise ShapeError(
                    f"{type(self).__name__} cannot compare the teacher's shape {expected} with the "
                    f"student's {actual}. Give the student a layer that projects to that shape."
                )

    def compute_loss(self, teacher_outputs: Nest, student_outputs: Nest, **kwargs: Any) -> Tensor:
        triples = self._triples(teacher_outputs, student_outputs)
        return sum(self._term(*triple) for triple in triples)


class FeatureDistillation(_PerOutput):
    """Match the output of one of the student's layers to that of one of the teacher's.

    The layers may be at any depth, also in subclassed models, and their outputs are captured in the
    ordinary forward pass. They must have the same shape, so give a narrower student a projection
    layer.

    Args:
        loss: A loss or its name. For several outputs it may be a list or dict of losses, with None
            for outputs to leave out.
        teacher_layer_name: The name of the teacher's layer, or the end of its path, such as
            "encoder/dense". By default the model's outputs are used.
        student_layer_name: The same for the student.

    Example:
        >>> hint = cornu.distillation.FeatureDistillation("mse", "block_4", "block_2")
        >>> float(hint.compute_loss(np.full((1, 3), 2.0), np.zeros((1, 3))))
        4.0
    """

    def __init__(
        self,
        loss: Nest = "mse",
        teacher_layer_name: str | None = None,
        student_layer_name: str | None = None,
    ) -> None:
        self._set_loss(loss)
        self.teacher_layer_name, self.student_layer_name = teacher_layer_name, student_layer_name


def _kind(loss: Any) -> str:
    return str(getattr(loss, "__name__", type(loss).__name__)).replace("_", "").lower()


class LogitsDistillation(_PerOutput):
    """Match the student's softened class probabilities to the teacher's (Hinton et al., 2015).

    Both models must output logits, which are divided by the temperature `T`. The default loss is
    `T**2 * KL(softmax(teacher / T), softmax(student / T))`, where the factor keeps the size of the
    gradients independent of `T`. Categorical cross-entropy is treated in the same way. Other losses
    compare the divided logits directly.

    Args:
        temperature: Higher values soften the probabilities, so that unlikely classes count more.
        loss: A loss or its name. For several outputs it may be a list or dict of losses, with None
            for outputs to leave out. Sparse, binary and focal cross-entropies are refused.

    Example:
        >>> loss = cornu.distillation.LogitsDistillation(temperature=2.0)
        >>> round(float(loss.compute_loss(np.array([[2.0, 0.0]]), np.zeros((1, 2)))), 2)
        0.44
    """

    def __init__(self, temperature: float = 3.0, loss: Nest = "kl_divergence") -> None:
        self._set_loss(loss)
        self.temperature = errors.positive("temperature", temperature)
        for one in tree.flatten(self.loss):
            if re.match("(sparse|binary|categoricalfocal).*crossentropy", _kind(one)):
                raise ValueError(
                    f"{_kind(one)} cannot take a teacher's probabilities. Use 'kl_divergence' or "
                    "'categorical_crossentropy'."
                )

    def _term(self, loss: Any, teacher: Tensor, student: Tensor) -> Tensor:
        teacher, student = (ops.divide(y, self.temperature) for y in (teacher, student))
        if _kind(loss) not in ("kldivergence", "categoricalcrossentropy"):
            return super()._term(loss, teacher, student)
        student = student if getattr(loss, "from_logits", False) else ops.softmax(student)
        return super()._term(loss, ops.softmax(teacher), student) * self.temperature**2
