"""Export models for inference in runtimes that do not need cornu.

`Model.export` writes a model in ONNX, OpenVINO, SavedModel, LiteRT or `torch.export` format.
`ExportArchive` writes a SavedModel with several endpoints, or with functions of your own.
"""

from cornu.export.archive import ExportArchive

__all__ = ["ExportArchive"]
