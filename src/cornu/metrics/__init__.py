"""Metrics: numbers that are accumulated over batches."""

import inspect
from collections.abc import Mapping
from typing import Any

from cornu.losses import (
    SHORT_NAMES,
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    categorical_hinge,
    hinge,
    huber,
    kl_divergence,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from cornu.metrics.accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy,
)
from cornu.metrics.auc import AUC
from cornu.metrics.base import Metric
from cornu.metrics.confusion import (
    FalseNegatives,
    FalsePositives,
    Precision,
    PrecisionAtRecall,
    Recall,
    RecallAtPrecision,
    SensitivityAtSpecificity,
    SpecificityAtSensitivity,
    TrueNegatives,
    TruePositives,
)
from cornu.metrics.correlation import (
    ConcordanceCorrelation,
    CosineSimilarity,
    PearsonCorrelation,
    R2Score,
    concordance_correlation,
    pearson_correlation,
)
from cornu.metrics.f_scores import F1Score, FBetaScore
from cornu.metrics.iou import BinaryIoU, IoU, MeanIoU, OneHotIoU, OneHotMeanIoU
from cornu.metrics.loss_metrics import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalHinge,
    Hinge,
    KLDivergence,
    LogCoshError,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    RootMeanSquaredError,
    SparseCategoricalCrossentropy,
    SquaredHinge,
)
from cornu.metrics.reductions import Mean, MeanMetricWrapper, Sum
from cornu.serialization.builtins import is_built_in
from cornu.serialization.lookup import Lookup

_lookup = Lookup("metrics", **SHORT_NAMES)

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "BinaryIoU",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "CategoricalHinge",
    "ConcordanceCorrelation",
    "CosineSimilarity",
    "F1Score",
    "FBetaScore",
    "FalseNegatives",
    "FalsePositives",
    "Hinge",
    "IoU",
    "KLDivergence",
    "LogCoshError",
    "Mean",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanIoU",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Metric",
    "OneHotIoU",
    "OneHotMeanIoU",
    "PearsonCorrelation",
    "Poisson",
    "Precision",
    "PrecisionAtRecall",
    "R2Score",
    "Recall",
    "RecallAtPrecision",
    "RootMeanSquaredError",
    "SensitivityAtSpecificity",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "SpecificityAtSensitivity",
    "SquaredHinge",
    "Sum",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "binary_accuracy",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_accuracy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "concordance_correlation",
    "deserialize",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "pearson_correlation",
    "poisson",
    "serialize",
    "sparse_categorical_accuracy",
    "sparse_categorical_crossentropy",
    "sparse_top_k_categorical_accuracy",
    "squared_hinge",
    "top_k_categorical_accuracy",
]


def get(identifier: Any) -> Any:
    """Return the metric that a name, config or object stands for.

    Args:
        identifier: The name of a class or function ("AUC", "binary_accuracy"), a short name such as
            "mae", a config from `serialize`, or a class. A name gives a `Metric`. A callable or
            None is returned as it is.

    Raises:
        ValueError: If there is no such metric.

    Example:
        >>> type(cornu.metrics.get("AUC")).__name__
        'AUC'
    """
    return _as_class(identifier, _lookup.get(identifier))


def serialize(metric: Any) -> Any:
    """Describe a metric in JSON's types, without the state that it has accumulated.

    Args:
        metric: A `Metric` or a metric function.

    Example:
        >>> cornu.metrics.serialize(cornu.metrics.AUC(curve="PR"))["config"]["curve"]
        'PR'
    """
    return _lookup.serialize(metric)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a metric with fresh state from what `serialize` returned.

    Args:
        config: The config, or a metric's name.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> config = cornu.metrics.serialize(cornu.metrics.AUC(curve="PR"))
        >>> cornu.metrics.deserialize(config).curve
        'PR'
    """
    return _as_class(config, _lookup.deserialize(config, custom_objects))


def _as_class(identifier: Any, found: Any) -> Any:
    """The name of a built-in function stands for the metric that averages it."""
    if isinstance(identifier, str) and inspect.isfunction(found) and is_built_in(found):
        for name in __all__:
            if name[0].isupper() and name.lower() == found.__name__.replace("_", ""):
                return globals()[name]()
    return found
