"""cornu: write a model once, and run it on JAX, PyTorch, TensorFlow, NumPy or OpenVINO.

In signatures, a `Tensor` is the active engine's own. A `TensorLike` may also be another engine's, a
variable, a symbolic tensor, an array, a list or a number. A `Nest` is those in lists and dicts.
"""

from typing import TYPE_CHECKING

from cornu import ops, random, tree
from cornu.common.lazy import lazy_members
from cornu.core.call_stack import name_scope
from cornu.core.function import Function
from cornu.core.operation import Operation
from cornu.core.switching import device, set_backend, use_backend
from cornu.core.symbolic import KerasTensor
from cornu.core.variable import Variable
from cornu.core.variable_scope import StatelessScope, SymbolicScope
from cornu.transforms import RematScope, jit, remat, value_and_grad

if TYPE_CHECKING:
    from cornu import (
        activations,
        applications,
        backend,
        callbacks,
        config,
        constraints,
        datasets,
        distillation,
        distribution,
        dtype_policies,
        export,
        initializers,
        layers,
        losses,
        metrics,
        mixed_precision,
        models,
        optimizers,
        preprocessing,
        quantizers,
        regularizers,
        saving,
        utils,
        visualization,
        wrappers,
    )
    from cornu.as_keras import install_as_keras
    from cornu.dtype_policies import DTypePolicy, FloatDTypePolicy
    from cornu.generation.generate import generate
    from cornu.importing.api import from_onnx, from_torch
    from cornu.importing.model import to_state_dict
    from cornu.importing.rules import register_import_rule
    from cornu.initializers import Initializer
    from cornu.layers import Input, InputSpec, Layer
    from cornu.losses import Loss
    from cornu.metrics import Metric
    from cornu.models import Model, Sequential
    from cornu.optimizers import Optimizer
    from cornu.quantizers import Quantizer
    from cornu.regularizers import Regularizer
    from cornu.utils.autotune import fastest_backend
else:
    __getattr__ = lazy_members(
        __name__,
        {
            "cornu": "activations backend callbacks config constraints datasets dtype_policies "
            "initializers layers losses metrics mixed_precision models optimizers regularizers "
            "applications wrappers distribution export preprocessing quantizers saving utils "
            "distillation visualization",
            "cornu.as_keras": "install_as_keras",
            "cornu.dtype_policies": "DTypePolicy FloatDTypePolicy",
            "cornu.generation.generate": "generate",
            "cornu.importing.api": "from_onnx from_torch",
            "cornu.importing.model": "to_state_dict",
            "cornu.importing.rules": "register_import_rule",
            "cornu.initializers": "Initializer",
            "cornu.layers": "Input InputSpec Layer",
            "cornu.losses": "Loss",
            "cornu.metrics": "Metric",
            "cornu.models": "Model Sequential",
            "cornu.optimizers": "Optimizer",
            "cornu.quantizers": "Quantizer",
            "cornu.regularizers": "Regularizer",
            "cornu.utils.autotune": "fastest_backend",
        },
    )

__version__ = "0.1.0"

__all__ = [
    "DTypePolicy",
    "FloatDTypePolicy",
    "Function",
    "Initializer",
    "Input",
    "InputSpec",
    "KerasTensor",
    "Layer",
    "Loss",
    "Metric",
    "Model",
    "Operation",
    "Optimizer",
    "Quantizer",
    "Regularizer",
    "RematScope",
    "Sequential",
    "StatelessScope",
    "SymbolicScope",
    "Variable",
    "activations",
    "applications",
    "backend",
    "callbacks",
    "config",
    "constraints",
    "datasets",
    "device",
    "distillation",
    "distribution",
    "dtype_policies",
    "export",
    "fastest_backend",
    "from_onnx",
    "from_torch",
    "generate",
    "initializers",
    "install_as_keras",
    "jit",
    "layers",
    "losses",
    "metrics",
    "mixed_precision",
    "models",
    "name_scope",
    "ops",
    "optimizers",
    "preprocessing",
    "quantizers",
    "random",
    "register_import_rule",
    "regularizers",
    "remat",
    "saving",
    "set_backend",
    "to_state_dict",
    "tree",
    "use_backend",
    "utils",
    "value_and_grad",
    "version",
    "visualization",
    "wrappers",
]


def version() -> str:
    """Give cornu's version."""
    return __version__


def __dir__() -> list[str]:
    return __all__
