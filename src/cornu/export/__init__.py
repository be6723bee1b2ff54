"""Models as artifacts for runtimes that know nothing of cornu."""

from cornu.export.archive import ExportArchive

__all__ = ["ExportArchive"]
