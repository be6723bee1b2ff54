"""Optimizers: rules that update variables from their gradients."""

from collections.abc import Mapping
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


def get(identifier: Any) -> Any:
    """Return the optimizer that a name, config or object stands for, as `model.compile` does.

    Args:
        identifier: A name such as "adam" or a class, which give a new optimizer with default
            settings, or a config from `serialize`. An `Optimizer` or None is returned as it is.

    Raises:
        ValueError: If there is no such optimizer.

    Example:
        >>> type(cornu.optimizers.get("adam")).__name__
        'Adam'
    """
    return _lookup.get(identifier)


def serialize(optimizer: Any) -> Any:
    """Describe an optimizer's settings in JSON's types, without its state.

    Args:
        optimizer: The optimizer.

    Example:
        >>> cornu.optimizers.serialize(cornu.optimizers.SGD(momentum=0.9))["config"]["momentum"]
        0.9
    """
    return _lookup.serialize(optimizer)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make an optimizer with fresh state from what `serialize` returned.

    Args:
        config: The config, or an optimizer's name.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> config = cornu.optimizers.serialize(cornu.optimizers.SGD(momentum=0.9))
        >>> cornu.optimizers.deserialize(config).momentum
        0.9
    """
    return _lookup.deserialize(config, custom_objects)
