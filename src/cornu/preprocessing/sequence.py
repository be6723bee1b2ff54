"""Bringing sequences to one length."""

from cornu.data.encoding import pad_sequences

__all__ = ["pad_sequences"]
