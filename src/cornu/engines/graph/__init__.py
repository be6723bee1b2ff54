"""The graph engine: tensors with a shape and a dtype but no values, for shape inference."""

from cornu.engines.graph.dims import Dim
from cornu.engines.graph.engine import GraphEngine
from cornu.engines.graph.tracer import Tracer

__all__ = ["Dim", "GraphEngine", "Tracer"]
