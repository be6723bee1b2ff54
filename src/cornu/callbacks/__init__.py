"""Callbacks: objects that are told how training goes."""

from cornu.callbacks.averaging import SwapEMAWeights
from cornu.callbacks.backup import BackupAndRestore
from cornu.callbacks.base import Callback, LambdaCallback
from cornu.callbacks.checkpoints import ModelCheckpoint, OrbaxCheckpoint
from cornu.callbacks.dispatch import CallbackList
from cornu.callbacks.history import History
from cornu.callbacks.progress import ProgbarLogger
from cornu.callbacks.rates import LearningRateScheduler, ReduceLROnPlateau
from cornu.callbacks.reporting import CSVLogger, RemoteMonitor
from cornu.callbacks.stopping import EarlyStopping, TerminateOnNaN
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
