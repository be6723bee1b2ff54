"""Training a small model to give what a large one gives."""

from cornu.distillation.distiller import Distiller
from cornu.distillation.objectives import DistillationLoss, FeatureDistillation, LogitsDistillation

__all__ = ["DistillationLoss", "Distiller", "FeatureDistillation", "LogitsDistillation"]
