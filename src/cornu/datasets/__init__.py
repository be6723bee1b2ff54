"""Data sets."""

from cornu.datasets import digits

__all__ = ["digits"]
