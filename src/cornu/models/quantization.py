"""Quantises all of a model's layers that can be, or if anything fails, none."""

from __future__ import annotations

import collections
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from cornu.common.console import in_bytes, printable
from cornu.common.garbage import release_memory
from cornu.layers import InputLayer, Layer, ReversibleEmbedding
from cornu.layers.base.quantizable import Quantizable, all_or_nothing
from cornu.models import calibration
from cornu.quantizers import QuantizationConfig, QuantizationReport
from cornu.quantizers.configs import CalibratedConfig, chosen_config, keras_default
from cornu.training.trainer import Trainer

Filters = str | Sequence[str] | Callable[[Layer], bool] | None
_LARGE = 1 << 22  # bytes; for a smaller model, collecting garbage takes longer than it is worth
_WIDE_SHARE = 0.45  # of the values may have 8 bits under int4, which comes to a fifth of float32


def quantize_model(
    model: Any,
    mode: str | None,
    given: QuantizationConfig | None,
    filters: Filters,
    type_check: bool,
) -> QuantizationReport:
    """Quantise the layers that `filters` let through. See `Model.quantize`."""
    config, is_wanted = chosen_config(mode, given), _matcher(filters)
    model._require_built()
    leaves = [x for x in model._all_layers()[1:] if _is_leaf(x)]
    skipped = {x: why for x in leaves if (why := _skip_reason(x, is_wanted))}
    with all_or_nothing(model._all_layers()):
        chosen = [x for x in leaves if x not in skipped]
        if isinstance(config, CalibratedConfig):
            skipped |= _calibrate(model, chosen, config, type_check)
        else:
            skipped |= _round(chosen, config, given is None, type_check)
        report = QuantizationReport(config.mode)
        for layer in leaves:
            if layer in skipped:
                report.add_skipped(_path(layer), skipped[layer])
            else:
                report.add_quantized(
                    _path(layer), layer.quantization_mode or config.mode, layer._dtype_policy.name
                )
        if report.quantized:
            model._post_quantize(config.mode)
        if warning := report.summary_warning():  # which may be set to raise
            warnings.warn(warning, stacklevel=3)
    vars(model)["_quantization_report"] = report
    for layer in model._all_layers():  # these would keep the float weights alive
        layer._cache.clear()
        vars(layer).pop("_idle_decoders", None)
    if sum(v.nbytes for v in model.weights) > _LARGE:
        release_memory()
    return report


def summarize(model: Layer) -> str:
    """Give the table for `Model.quantization_summary`."""
    rows, total, floats = [("Layer", "Policy", "Stored as", "Size")], 0, 0
    for layer in model._all_layers():
        if isinstance(layer, Quantizable) and layer._schemes:
            parts = dict.fromkeys(v for k in layer._schemes for v in layer._parts(k).values())
            total += (size := sum(v.nbytes for v in parts))
            floats += sum(4 * math.prod(s.contraction.shape) for s, _ in layer._schemes.values())
            form = layer._dtype_policy.name, next(iter(parts)).dtype
            rows.append((printable(_path(layer)), *form, in_bytes(size)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    text = f"No layer of '{printable(model.name)}' is quantised."
    if total:
        share = f"{in_bytes(total)}, {total / floats:.0%} of {in_bytes(floats)} in float32"
        text = "\n".join([*lines, f"Quantised weights: {share}"])
    return text


def _path(layer: Layer) -> str:
    return layer.path or layer.name


def _is_leaf(layer: Layer) -> bool:
    if isinstance(layer, (InputLayer, Trainer)):
        return False
    return type(layer).quantize is not Layer.quantize or not layer._of_kind("layer")


def _matcher(filters: Filters) -> Callable[[Layer], bool]:
    if filters is None or callable(filters):
        return filters or (lambda layer: True)
    try:
        patterns = [re.compile(p) for p in ([filters] if isinstance(filters, str) else filters)]
    except (re.error, TypeError) as error:
        raise ValueError(
            f"`filters` must be regular expressions or a function, not {filters!r}: {error}."
        ) from None
    return lambda layer: any(pattern.search(layer.name) for pattern in patterns)


def _skip_reason(layer: Layer, is_wanted: Callable[[Layer], bool]) -> str | None:
    if not is_wanted(layer):
        return QuantizationReport.SKIP_FILTERED
    if layer.quantization_mode is not None:
        return QuantizationReport.SKIP_ALREADY_QUANTIZED
    if isinstance(layer, Quantizable) and not layer._kernel_parts():
        return QuantizationReport.SKIP_UNUSED
    return None


def _round(
    layers: list[Any], config: QuantizationConfig, is_open: bool, type_check: bool
) -> dict[Layer, str]:
    """Quantise `layers`, and say why some were not. `is_open` says that the user gave no config."""
    skipped, wide = {}, _more_bits(layers) if is_open and config.mode == "int4" else []
    for layer in layers:
        own = chosen_config("int8", None) if layer in wide else config
        try:
            layer.quantize(own.mode, type_check=type_check, config=own)
        except NotImplementedError:
            if isinstance(layer, Quantizable) and not layer._refusal(own.mode, type_check):
                raise  # from a quantizer
            skipped[layer] = QuantizationReport.SKIP_NO_SUPPORT
        else:
            if is_open and isinstance(layer, Quantizable):
                vars(layer)["_keras_config"] = keras_default(config.mode)
    return skipped


def _calibrate(
    model: Layer, layers: list[Any], config: CalibratedConfig, type_check: bool
) -> dict[Layer, str]:
    """Like `_round`, for the modes that need data."""
    skipped = {}
    before, blocks = calibration.structure_of(model, config)
    covered = {layer for block in blocks for layer in block._all_layers()}
    if not covered.intersection(model._all_layers()):
        raise ValueError(f"The 'sequential_blocks' are no part of model '{model.name}'.")
    for layer in layers:
        if layer not in covered:
            skipped[layer] = QuantizationReport.SKIP_OUTSIDE_STRUCTURE
        elif layer._refusal(config.mode, type_check):
            skipped[layer] = QuantizationReport.SKIP_NO_SUPPORT
    chosen = [layer for layer in layers if layer not in skipped]
    calibration.calibrate(before, blocks, chosen, config)
    return skipped | {x: QuantizationReport.SKIP_UNUSED for x in chosen if not x._has_codes()}


def _more_bits(layers: list[Any]) -> list[Any]:
    """Pick the layers that int4 would harm most for what it saves, which get int8 instead.

    Those are embeddings that also give the logits, and then the smallest kernels, such as those of
    attention. Kernels of one size are treated alike.
    """
    able = [x for x in layers if isinstance(x, Quantizable) and "int8" in x._weight_orders]
    sizes = {x: math.prod(x._kernel_shape()) for x in able}
    budget, largest = _WIDE_SHARE * sum(sizes.values()), 0
    tied = [x for x in able if isinstance(x, ReversibleEmbedding)]
    budget -= sum(map(sizes.pop, tied))
    for size, count in sorted(collections.Counter(sizes.values()).items()):
        if (budget := budget - size * count) >= 0:
            largest = size
    return [*tied, *(x for x, size in sizes.items() if size <= largest)]
