"""Optimizers: rules that update variables from their gradients."""

from cornu.optimizers import schedules
from cornu.optimizers.adam import Adam, AdamW
from cornu.optimizers.base import Optimizer
from cornu.optimizers.sgd import SGD, RMSprop
from cornu.serialization.lookup import Lookup

get, serialize, deserialize = Lookup("optimizers", Optimizer).functions()

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "deserialize",
    "get",
    "schedules",
    "serialize",
]
