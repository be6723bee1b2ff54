"""Quantises all of a model's layers that can be, or if anything fails, none."""

from __future__ import annotations

import contextlib
import copy
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cornu import serialization, tree
from cornu.common.console import in_bytes, printable, say
from cornu.common.state import settings
from cornu.common.types import Config
from cornu.layers import InputLayer, Layer
from cornu.layers.base.quantizable import Quantizable
from cornu.models import calibration
from cornu.quantizers import QuantizationConfig, QuantizationReport
from cornu.quantizers.configs import CalibratedConfig, chosen_config
from cornu.training.trainer import Trainer

Filters = str | Sequence[str] | Callable[[Layer], bool] | None


class QuantizableModel(Trainer):
    """The methods of `Model` that are about quantisation."""

    def quantize(  # type: ignore[override]
        self,
        mode: str | None = None,
        config: QuantizationConfig | None = None,
        filters: Filters = None,
        verbose: bool = True,
        *,
        type_check: bool = True,
    ) -> QuantizationReport:
        """Replace the kernels of dense and embedding layers by forms with fewer bits.

        If it fails, the model is as it was. If not, an optimizer that has run starts afresh.

        Args:
            mode: "int8", "int4", "float8" or "ternary", with its default config.
            config: One from `cornu.quantizers`. "gptq" and "awq" need theirs, for the data.
            filters: Patterns that a layer's name must have one of, or a function of the layer.
            verbose: Whether to print the report.
            type_check: See `Layer.quantize`.

        >>> model = cornu.Sequential([cornu.Input((64,)), cornu.layers.Dense(8, name="head")])
        >>> report = model.quantize("int8", verbose=False)
        >>> report.num_quantized, model.get_layer("head").kernel.dtype
        (1, 'int8')
        """
        config, is_wanted = chosen_config(mode, config), _matcher(filters)
        self._require_built()
        leaves = [x for x in self._all_layers()[1:] if _is_leaf(x)]
        skipped = {x: why for x in leaves if (why := _skip_reason(x, is_wanted))}
        with _all_or_nothing(self._all_layers()):
            skipped |= _quantize(self, [x for x in leaves if x not in skipped], config, type_check)
            report = QuantizationReport(config.mode)
            for layer in leaves:
                if layer in skipped:
                    report.add_skipped(_path(layer), skipped[layer])
                else:
                    report.add_quantized(_path(layer), config.mode, layer._dtype_policy.name)
            if report.quantized:
                self._post_quantize(config.mode)
            if warning := report.summary_warning():  # which may be set to raise
                warnings.warn(warning, stacklevel=2)
        vars(self)["_quantization_report"] = report
        if verbose:
            say(report.render())
        return report

    def _post_quantize(self, mode: str, **kwargs: Any) -> None:
        """Let go of what was made for the old weights. KerasHub's models extend this."""
        vars(self)["_runners"] = {}
        if (old := self.optimizer) is not None and old.built:
            self.optimizer, stale = serialization.rebuilt(old), [old, *old._of_kind("optimizer")]
            vars(self)["_compile_arguments"] = tree.map_structure(
                lambda x: self.optimizer if any(x is y for y in stale) else x,
                self._compile_arguments,
            )

    def get_quantization_layer_structure(self, mode: str | None = None) -> Config | None:
        """Say how "gptq" and "awq" run the model. Subclasses define this.

        Returns:
            Lists of layers, each of which takes what the last one gives: "pre_block_layers", such
            as an embedding, and then the "sequential_blocks" to quantise.
        """
        return None

    def quantization_summary(self, verbose: bool = True) -> str:
        """Give a table of what the quantised weights take up. With `verbose`, also print it."""
        rows, total, floats = [("Layer", "Policy", "Stored as", "Size")], 0, 0
        for layer in self._all_layers():
            if isinstance(layer, Quantizable) and layer._schemes:
                parts = dict.fromkeys(v for k in layer._schemes for v in layer._parts(k).values())
                total += (size := sum(v.nbytes for v in parts))
                floats += sum(4 * math.prod(s.geometry.shape) for s, _ in layer._schemes.values())
                form = layer._dtype_policy.name, next(iter(parts)).dtype
                rows.append((printable(_path(layer)), *form, in_bytes(size)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        text = f"No layer of '{printable(self.name)}' is quantised."
        if total:
            share = f"{in_bytes(total)}, {total / floats:.0%} of {in_bytes(floats)} in float32"
            text = "\n".join([*lines, f"Quantised weights: {share}"])
        if verbose:
            say(text)
        return text


def _path(layer: Layer) -> str:
    return layer.path or layer.name


def _is_leaf(layer: Layer) -> bool:
    if isinstance(layer, (InputLayer, QuantizableModel)):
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


def _quantize(
    model: Layer, layers: list[Any], config: QuantizationConfig, type_check: bool
) -> dict[Layer, str]:
    """Quantise `layers`, and say why some were not."""
    skipped = {}
    if not isinstance(config, CalibratedConfig):
        for layer in layers:
            try:
                layer.quantize(config.mode, type_check=type_check, config=config)
            except NotImplementedError:
                if isinstance(layer, Quantizable) and not layer._refusal(config.mode, type_check):
                    raise  # from a quantizer
                skipped[layer] = QuantizationReport.SKIP_NO_SUPPORT
        return skipped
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


@contextlib.contextmanager
def _all_or_nothing(layers: list[Layer]) -> Iterator[None]:
    """Quantising swaps variables and writes to none, so their owners' attributes undo it."""
    changed = ("_members", "_pinned", "_fixed_weights")
    before = [vars(x) | {name: copy.copy(vars(x)[name]) for name in changed} for x in layers]
    try:
        yield
    except BaseException:
        for layer, attributes in zip(layers, before, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)
        settings.revision += 1
        raise
