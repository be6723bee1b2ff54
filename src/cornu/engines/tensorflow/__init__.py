"""The TensorFlow engine."""

from cornu.engines.tensorflow.engine import TensorFlowEngine

__all__ = ["TensorFlowEngine"]
