"""Optimizers: rules that update variables from their gradients."""

from typing import Any

from cornu.optimizers import schedules
from cornu.optimizers.adam import Adam, AdamW
from cornu.optimizers.base import Optimizer
from cornu.optimizers.sgd import SGD, RMSprop
from cornu.serialization.lookup import Lookup

_lookup = Lookup("optimizers", Optimizer)
get = _lookup.get
deserialize = _lookup.deserialize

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


def serialize(optimizer: Any) -> Any:
    """Describe the optimizer in JSON's types."""
    return _lookup.serialize(optimizer)
