"""Functions of functions: gradients and compilation, alike on every engine."""

from cornu.transforms.compilation import jit
from cornu.transforms.gradients import grad, value_and_grad

__all__ = ["grad", "jit", "value_and_grad"]
