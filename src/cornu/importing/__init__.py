"""Models from PyTorch and from ONNX files, as programs of cornu's own layers and ops."""

from cornu.importing.model import ImportedModel

__all__ = ["ImportedModel"]
