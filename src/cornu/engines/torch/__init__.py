"""The PyTorch engine."""

from cornu.engines.torch.engine import TorchEngine

__all__ = ["TorchEngine"]
