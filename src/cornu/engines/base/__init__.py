"""The engine contract: what a backend has to provide.

An engine adapts one tensor library to cornu. Ops, layers and training are written once above it.
To add one, subclass `Engine` and implement as many of its abilities as the library has. Only the
first two are required; every method of the others has a default for a library that lacks it.

| Module        | Ability                                                               |
| ------------- | --------------------------------------------------------------------- |
| `tensors`     | Convert to and from NumPy, and report a tensor's dtype, shape, device |
| `primitives`  | Compute: the functions from which all ops are composed                |
| `autodiff`    | Take gradients, which makes training possible                         |
| `compiler`    | Trace and compile functions, with their loops and branches            |
| `storage`     | Hold variables in the library's own objects                           |
| `distributed` | Run a step on several devices or machines                             |
| `pipelines`   | Work inside the library's input pipelines                             |

`cornu.engines.numpy` is the smallest complete engine, and a good one to read first.
"""

from cornu.engines.base.autodiff import Backward
from cornu.engines.base.compiler import GO_AHEAD, Program, ScanBody, Step
from cornu.engines.base.engine import Engine
from cornu.engines.base.primitives import (
    PRIMITIVES,
    Binary,
    Pooling,
    Reduction,
    Unary,
    same_padding,
)
from cornu.engines.base.storage import Fetch
from cornu.engines.base.tensors import Array, Axes, Recipe, SparseFormat, Spec, Tensors

__all__ = [
    "GO_AHEAD",
    "PRIMITIVES",
    "Array",
    "Axes",
    "Backward",
    "Binary",
    "Engine",
    "Fetch",
    "Pooling",
    "Program",
    "Recipe",
    "Reduction",
    "ScanBody",
    "SparseFormat",
    "Spec",
    "Step",
    "Tensors",
    "Unary",
    "same_padding",
]
