"""Callbacks: code that runs at set points of `fit`, `evaluate` and `predict`."""

from cornu.callbacks.backup import BackupAndRestore
from cornu.callbacks.base import Callback, LambdaCallback
from cornu.callbacks.callback_list import CallbackList
from cornu.callbacks.checkpoints import ModelCheckpoint, OrbaxCheckpoint
from cornu.callbacks.early_stopping import EarlyStopping, TerminateOnNaN
from cornu.callbacks.ema import SwapEMAWeights
from cornu.callbacks.history import History
from cornu.callbacks.learning_rate import LearningRateScheduler, ReduceLROnPlateau
from cornu.callbacks.loggers import CSVLogger, RemoteMonitor
from cornu.callbacks.progress import ProgbarLogger
from cornu.callbacks.tensorboard import TensorBoard

__all__ = [
    "BackupAndRestore",
    "CSVLogger",
    "Callback",
    "CallbackList",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "OrbaxCheckpoint",
    "ProgbarLogger",
    "ReduceLROnPlateau",
    "RemoteMonitor",
    "SwapEMAWeights",
    "TensorBoard",
    "TerminateOnNaN",
]
