"""x"""


class ExportArchive:
    """x"""
