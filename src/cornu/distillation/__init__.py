"""Knowledge distillation: training a small model to imitate a large one."""

from cornu.distillation.distiller import Distiller
from cornu.distillation.objectives import DistillationLoss, FeatureDistillation, LogitsDistillation

__all__ = ["DistillationLoss", "Distiller", "FeatureDistillation", "LogitsDistillation"]
