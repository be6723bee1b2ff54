"""Callbacks: objects that are told how training goes."""

from cornu.callbacks.base import Callback, History, LambdaCallback
from cornu.callbacks.dispatch import CallbackList
from cornu.callbacks.progress import ProgbarLogger

__all__ = ["Callback", "CallbackList", "History", "LambdaCallback", "ProgbarLogger"]
