"""The NumPy engine: the forward pass, with no other engine installed."""

from cornu.engines.numpy.engine import NumpyEngine

__all__ = ["NumpyEngine"]
