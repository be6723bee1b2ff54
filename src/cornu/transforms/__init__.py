"""Functions of functions: gradients, recomputation and compilation, alike on every engine."""

from cornu.transforms.compilation import jit
from cornu.transforms.gradients import grad, jvp, value_and_grad
from cornu.transforms.replay import custom_gradient, remat
from cornu.transforms.saving_memory import RematScope

__all__ = ["RematScope", "custom_gradient", "grad", "jit", "jvp", "remat", "value_and_grad"]
