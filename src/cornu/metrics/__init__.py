"""Metrics: numbers that are accumulated over batches."""

from typing import Any

from cornu.losses import (
    SHORT_NAMES,
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_squared_error,
    sparse_categorical_crossentropy,
)
from cornu.metrics.accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
)
from cornu.metrics.base import Metric
from cornu.metrics.errors import MeanAbsoluteError, MeanSquaredError
from cornu.metrics.reductions import Mean, MeanMetricWrapper, Sum
from cornu.serialization.lookup import Lookup

_lookup = Lookup("metrics", **SHORT_NAMES)
get = _lookup.get
deserialize = _lookup.deserialize

__all__ = [
    "Accuracy",
    "BinaryAccuracy",
    "CategoricalAccuracy",
    "Mean",
    "MeanAbsoluteError",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "Metric",
    "SparseCategoricalAccuracy",
    "Sum",
    "binary_accuracy",
    "binary_crossentropy",
    "categorical_accuracy",
    "categorical_crossentropy",
    "deserialize",
    "get",
    "mean_absolute_error",
    "mean_squared_error",
    "serialize",
    "sparse_categorical_accuracy",
    "sparse_categorical_crossentropy",
]


def serialize(metric: Any) -> Any:
    """Describe the metric in JSON's types."""
    return _lookup.serialize(metric)
