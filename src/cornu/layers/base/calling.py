"""The stages of `Layer.__call__`, in their order. Each costs little when it has nothing to do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cornu import tree
from cornu.common import dtypes
from cornu.common.settings import settings
from cornu.common.state import local
from cornu.common.types import Config, Nest
from cornu.core import nan_check
from cornu.core.attachments import attached
from cornu.core.call_stack import inside
from cornu.core.devices import fetched
from cornu.core.logits import Pending, release_logits
from cornu.core.masks import MASK, get_mask
from cornu.core.symbolic import KerasTensor
from cornu.core.tracebacks import hide_own_frames
from cornu.layers.base import native_code, pipelines
from cornu.layers.base.call_plan import as_input, mask_outputs
from cornu.layers.base.error_context import add_call_note
from cornu.layers.base.input_dtypes import needs_declared_dtype
from cornu.layers.base.input_spec import check_inputs
from cornu.layers.base.state import LayerState

Args = tuple[Any, ...]
# The arguments; whether a mask may be among them; and what to do in place of the call, if anything.
Prepared = tuple[Args, Config, bool, Callable[[], Nest] | None]


def prepare_arguments(layer: Any, args: Args, kwargs: Config) -> Prepared:
    """Make the arguments tensors on the right device, with floats in the layer's dtype."""
    engine = local.engine
    if layer._awaits_policy:
        layer._choose_policy()
    try:
        dtype = layer._dtype_policy.compute_dtype
    except AttributeError:
        layer._require_init()
        raise
    if engine.needs_fetching and _is_outermost():
        args, kwargs = fetched((args, kwargs))
    if (
        len(args) == 1
        and type(x := args[0]) in engine.types
        and (not kwargs or (len(kwargs) == 1 and "training" in kwargs))
    ):  # the usual call, with one tensor
        is_usual = x.dtype is engine.native_dtypes.get(dtype)
        if not is_usual and layer.autocast and engine.dtype(x) != dtype:
            args = (x := as_input(x, dtype, layer._rounds_last),)
        return args, kwargs, attached(x, MASK) is not None, None
    return _prepare_nested(layer, args, kwargs, dtype if layer.autocast else None)


def _prepare_nested(layer: Any, args: Args, kwargs: Config, floats: str | None) -> Prepared:
    leaves, spec = tree.flatten_with_spec((args, kwargs))
    if any(isinstance(leaf, KerasTensor) for leaf in leaves):
        return args, kwargs, False, functools.partial(layer.symbolic_call, *args, **kwargs)
    if layer._convert_input_args:
        stays_raw = None
        if layer.preprocessing_in_use:
            if (instead := pipelines.redirected_call(layer, args, kwargs, leaves)) is not None:
                return args, kwargs, False, instead
            stays_raw = pipelines.raw_argument_test(layer, leaves)
        if not layer._takes_raw and any(map(needs_declared_dtype, leaves)):
            leaves, spec = tree.flatten_with_spec(layer._in_declared_dtypes(args, kwargs))
        leaves = [
            x if stays_raw and stays_raw(x) else as_input(x, floats, layer._rounds_last)
            for x in leaves
        ]
    converted: Any = spec.unflatten(leaves)
    args, kwargs = converted
    is_masked = "mask" in kwargs or len(args) > 1 or any(get_mask(x) is not None for x in leaves)
    return args, kwargs, is_masked, None


def build_and_check(layer: Any, inputs: Nest, args: Args, kwargs: Config) -> None:
    """Build the layer if this is its first call, and hold the inputs against its `input_spec`."""
    try:
        if not layer.built or layer._awaits_shapes:
            layer._build_for(args, kwargs)
        if layer.input_spec is not None:
            check_inputs(layer, inputs)
    except Exception as error:
        with inside(layer):
            add_call_note(error, layer, args, kwargs)
        raise


def run_call(layer: Any, args: Args, kwargs: Config) -> Nest:
    """Run `call`, with the `training` flag and the dtype that the layers inside it inherit."""
    plan, outer, outer_cast = layer._plan, local.frame, local.autocast
    if len(args) > plan.training_at:
        training = args[plan.training_at]
    else:  # a `call` with `**kwargs` gets the flag only from a caller who passes it
        training = kwargs.get("training") if plan.takes_any else kwargs.pop("training", None)
    if training is None:
        training = plan.default_training if outer is None or outer[1] is None else outer[1]
    if plan.takes_training and len(args) <= plan.training_at:
        kwargs["training"] = training

    if layer.losses_in_use and _is_outermost():
        layer._clear_losses()
    if local.watched is not None:
        local.watched[id(layer)] = layer
    if layer._is_users and layer._engine_name != local.engine.name and not local.engine.abstract:
        native_code.move_constants(layer)

    pending = local.pending_logits
    local.frame = layer, training, outer
    local.autocast = layer._dtype_policy.compute_dtype if layer.autocast else None
    try:
        if local.cache is not None:
            return local.cache._call(layer, args, kwargs)
        is_own = layer._has_quantized_call and layer.quantization_mode
        call = layer.quantized_call if is_own else layer.call
        if layer._remat is not None:
            call = layer._remat.wrap(layer, call, args, kwargs)
        if (named := local.engine.naming_ops(layer.name)) is None:
            return call(*args, **kwargs)
        with named:
            return call(*args, **kwargs)
    except Exception as error:
        add_call_note(error, layer, args, kwargs)
        local.pending_logits = pending
        if outer is None and local.variable_scope is None:
            hide_own_frames(error)
        raise
    finally:
        local.frame, local.autocast = outer, outer_cast
        if outer is None and local.snapshot is not None:
            local.snapshot = None


def finish_outputs(layer: Any, inputs: Nest, mask: Nest, outputs: Nest, since: Pending) -> Nest:
    """Round, check, penalise, mask and shard the outputs. `since` is for `release_logits`."""
    if layer._rounds_last and layer.autocast and (dtype := layer.compute_dtype) in dtypes.HALVES:
        outputs = tree.map_structure(lambda y: as_input(y, dtype), outputs)
    if layer._is_users and type(outputs) not in local.engine.types:
        native_code.check_outputs(layer, outputs)
    if layer.activity_regularizer is not None:
        layer._penalise(outputs)
    if mask is not None or (layer._makes_masks and layer.supports_masking):
        mask_outputs(layer, inputs, mask, outputs)
    if settings.distribution is not None:
        outputs = settings.distribution._laid_out(layer, outputs)
    if settings.nan_check:
        nan_check.check_outputs(layer, inputs, outputs)
    for capture in local.captures:
        outputs = capture.record(layer, outputs)
    if local.pending_logits is not since:
        release_logits(since, outputs, layer if layer._is_users else None)
    return outputs


def can_bypass(layer: Any) -> bool:
    """Tell whether nothing would notice if a fused op took the place of a call to the layer."""
    if local.watched is not None:
        local.watched[id(layer)] = layer
    is_watched = local.captures or settings.nan_check or "call" in vars(layer)
    is_watched = is_watched or layer._has_quantized_call
    return not is_watched and layer.activity_regularizer is None and layer._remat is None


def _is_outermost() -> bool:
    return local.frame is None or not isinstance(local.frame[0], LayerState)
