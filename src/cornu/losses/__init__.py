"""Losses: classes that give one number for a batch, and functions that give one per sample."""

from collections.abc import Mapping
from typing import Any

from cornu.losses.base import Loss
from cornu.losses.crossentropy import (
    CTC,
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalGeneralizedCrossEntropy,
    SparseCategoricalCrossentropy,
    binary_crossentropy,
    categorical_crossentropy,
    categorical_generalized_cross_entropy,
    ctc,
    sparse_categorical_crossentropy,
)
from cornu.losses.focal import (
    BinaryFocalCrossentropy,
    CategoricalFocalCrossentropy,
    SparseCategoricalFocalCrossentropy,
    binary_focal_crossentropy,
    categorical_focal_crossentropy,
    sparse_categorical_focal_crossentropy,
)
from cornu.losses.margins import (
    CategoricalHinge,
    Circle,
    Hinge,
    SquaredHinge,
    categorical_hinge,
    circle,
    hinge,
    squared_hinge,
)
from cornu.losses.regression import (
    Huber,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    huber,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
)
from cornu.losses.similarity import (
    CosineSimilarity,
    Dice,
    KLDivergence,
    Tversky,
    cosine_similarity,
    dice,
    kl_divergence,
    tversky,
)
from cornu.serialization.lookup import Lookup

_INITIALS = {
    "bce": "binary_crossentropy",
    "kld": "kl_divergence",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "mse": "mean_squared_error",
    "msle": "mean_squared_logarithmic_error",
}
SHORT_NAMES = _INITIALS | {short.upper(): name for short, name in _INITIALS.items()}
_lookup = Lookup("losses", **SHORT_NAMES)

__all__ = [
    "CTC",
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalGeneralizedCrossEntropy",
    "CategoricalHinge",
    "Circle",
    "CosineSimilarity",
    "Dice",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SparseCategoricalFocalCrossentropy",
    "SquaredHinge",
    "Tversky",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_generalized_cross_entropy",
    "categorical_hinge",
    "circle",
    "cosine_similarity",
    "ctc",
    "deserialize",
    "dice",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "serialize",
    "sparse_categorical_crossentropy",
    "sparse_categorical_focal_crossentropy",
    "squared_hinge",
    "tversky",
]


def get(identifier: Any) -> Any:
    """Return the loss that a name, config or object stands for, as `model.compile` does.

    Args:
        identifier: The name of a function or class ("huber", "Huber"), a short name ("mse", "mae",
            "mape", "msle", "bce", "kld"), a config from `serialize`, or a class. A callable or None
            is returned as it is.

    Raises:
        ValueError: If there is no such loss.

    Example:
        >>> cornu.losses.get("mse").__name__
        'mean_squared_error'
    """
    return _lookup.get(identifier)


def serialize(loss: Any) -> Any:
    """Describe a loss in JSON's types, so that `deserialize` can make it again.

    Args:
        loss: A `Loss` or a loss function.

    Example:
        >>> cornu.losses.serialize(cornu.losses.Huber(delta=2.0))["config"]["delta"]
        2.0
    """
    return _lookup.serialize(loss)


def deserialize(name: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a loss from what `serialize` returned.

    Args:
        name: The config, or a loss's name.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> config = cornu.losses.serialize(cornu.losses.Huber(delta=2.0))
        >>> cornu.losses.deserialize(config).delta
        2.0
    """
    return _lookup.deserialize(name, custom_objects)
