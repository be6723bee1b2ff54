"""In which forms and dtypes a model's steps take their batches."""

from __future__ import annotations

from typing import Any

from cornu import tree
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.core.declared_dtypes import Declarations, Declared
from cornu.data.data_spec import NUMBERS, DataSpec
from cornu.layers.base.input_dtypes import declarations, has_float64
from cornu.metrics import Metric
from cornu.serialization.builtins import is_built_in


def step_data_spec(model: Any) -> DataSpec:
    """Say in which forms the steps take their batches."""
    # `compile` makes a new tracker, whatever it is given.
    key = local.engine.concrete, model._loss_tracker
    revision, (known, data_spec) = model._cache.get("step data spec", (-1, (None, NUMBERS)))
    if revision != settings.revision or known != key:
        data_spec = model._data_spec()
        is_raw = data_spec.raw and model._overrides("train_step")
        data_spec = data_spec._replace(raw_targets=is_raw, declared=_declare_batches(model, is_raw))
        model._cache["step data spec"] = settings.revision, (key, data_spec)
    return data_spec  # type: ignore[no-any-return]


def _declare_batches(model: Any, has_raw_targets: bool) -> tuple[Declarations, ...]:
    """Give the dtypes of inputs, targets and sample weights."""
    inputs = declarations(model)
    if has_own_step := model._overrides("train_step", "test_step", "predict_step"):
        inputs = inputs.loosened()
    if (
        has_own_step
        or model._data_spec().raw
        or model._overrides("compute_loss", "compute_metrics")
    ):
        inputs = inputs._replace(
            inputs=tuple(x._replace(keeps_sparse=False) for x in inputs.inputs)
        )
    elif model._is_users and not inputs.default.keeps_float64:  # the step tries whether it may
        inputs = inputs._replace(default=inputs.default._replace(keeps_sparse=True))
    losses = [] if model._compile_loss is None else model._compile_loss.parts
    given = () if model._compile_metrics is None else tree.flatten(model._compile_metrics._given)
    metrics = [metric for metric in given if isinstance(metric, Metric)]
    # Users' code may do anything with the targets. Losses cast them to their own dtype.
    is_open = (
        has_own_step
        or model._overrides("compute_loss", "compute_metrics")
        or not all(is_built_in(type(metric)) for metric in metrics)
    )
    is_double = any(loss.dtype == "float64" for loss in losses) or (
        local.engine.supports("float64")
        and (any(m.dtype == "float64" for m in metrics) or has_float64(model))
    )
    floats = Declared("float64" if is_double else settings.floatx, is_double)
    are_ids = is_open or any(loss._takes_labels for loss in losses)
    targets = floats._replace(dtype=None, is_raw=has_raw_targets) if are_ids else floats
    return inputs, Declarations(targets), Declarations(targets if has_own_step else floats)
