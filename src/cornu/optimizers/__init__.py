"""Optimizers: rules that update variables from their gradients."""

from typing import Any

from cornu.optimizers import schedules
from cornu.optimizers.adam import Adam, AdamW
from cornu.optimizers.adam_family import Adamax, Lamb, Lion, Nadam, ScheduleFreeAdamW
from cornu.optimizers.adaptive import Adadelta, Adafactor, Adagrad, Ftrl
from cornu.optimizers.base import Optimizer
from cornu.optimizers.muon import Muon
from cornu.optimizers.sgd import SGD, RMSprop
from cornu.optimizers.wrappers import LossScaleOptimizer, MultiOptimizer, OptimizerMap
from cornu.serialization.lookup import Lookup

_lookup = Lookup("optimizers", Optimizer)
get = _lookup.get
deserialize = _lookup.deserialize

__all__ = [
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Lamb",
    "Lion",
    "LossScaleOptimizer",
    "MultiOptimizer",
    "Muon",
    "Nadam",
    "Optimizer",
    "OptimizerMap",
    "RMSprop",
    "ScheduleFreeAdamW",
    "deserialize",
    "get",
    "schedules",
    "serialize",
]


def serialize(optimizer: Any) -> Any:
    """Describe the optimizer in JSON's types."""
    return _lookup.serialize(optimizer)
