"""The graph engine: rules for the primitives' shapes and gradients, and a recorder of them."""

from cornu.engines.graph.dims import Dim
from cornu.engines.graph.engine import GraphEngine
from cornu.engines.graph.tracer import Tracer

__all__ = ["Dim", "GraphEngine", "Tracer"]
