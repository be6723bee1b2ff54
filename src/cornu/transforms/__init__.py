"""Functions of functions: gradients, recomputation and compilation, alike on every engine."""

from cornu.transforms.compilation import jit
from cornu.transforms.gradients import grad, jvp, value_and_grad
from cornu.transforms.recompute import custom_gradient, remat
from cornu.transforms.remat_scope import RematScope

__all__ = ["RematScope", "custom_gradient", "grad", "jit", "jvp", "remat", "value_and_grad"]
