"""The graph engine: rules for the primitives' shapes and gradients, and a recorder of them."""

from cornu.ir.dims import Dim
from cornu.ir.shape_rules import GraphEngine
from cornu.ir.tracer import Tracer

__all__ = ["Dim", "GraphEngine", "Tracer"]
