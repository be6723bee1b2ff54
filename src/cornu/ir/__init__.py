"""The intermediate representation: engines that wrap a concrete one to analyse its primitives.

`shape_rules` infers shapes and dtypes without values, and `recorder` also keeps the calls as a
graph, for export. `autodiff` takes gradients with a tape and the rules in `vjp_*`.
"""

from cornu.ir.dims import Dim
from cornu.ir.shape_rules import GraphEngine
from cornu.ir.tracer import Tracer

__all__ = ["Dim", "GraphEngine", "Tracer"]
