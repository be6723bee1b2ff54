"""The OpenVINO engine."""

from cornu.engines.openvino.engine import OpenVinoEngine

__all__ = ["OpenVinoEngine"]
