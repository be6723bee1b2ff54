"""Makes layers that were quantised without a config take the one that a file's codes are for.

cornu's defaults are not Keras', and a policy's name does not say whether inputs are rounded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from cornu.common.types import Config
from cornu.dtype_policies import quantized
from cornu.io.stored import Contents
from cornu.layers.base.quantizable import Quantizable, all_or_nothing
from cornu.quantizers import AbsMaxQuantizer
from cornu.quantizers.configs import config_of
from cornu.serialization.builtins import is_built_in
from cornu.weights.plan import MismatchError, all_fit, in_order

Objects = Sequence[tuple[str, Any]]
_MODES = ("int8", "int4")


def describe(objects: Objects) -> Config:
    """Give each such layer's mode as a policy has it, and whether it rounds its inputs."""
    return {
        path: _form(layer.quantization_config)
        for path, layer in objects
        if isinstance(layer, Quantizable) and layer._schemes and layer.quantization_mode in _MODES
    }


def _form(config: Any) -> list[Any]:
    return [config.dtype_policy_string(), config.activation_quantizer is not None]


def follow_file(objects: Objects, contents: Contents, noted: Config) -> None:
    """Change the layers. A file that has `noted` nothing was written with Keras' defaults."""
    groups = contents.by_object()
    for path, layer in objects:
        if not (isinstance(layer, Quantizable) and layer._keras_config and groups.get(path)):
            continue
        config, own = layer._keras_config, layer.quantization_config
        if path in noted:
            mode, rounds_inputs = noted[path]
            config = config_of(quantized(mode, "float32"))
            config.activation_quantizer = AbsMaxQuantizer() if rounds_inputs else None
        elif config.mode == "int4" and _fits(layer, groups[path]):
            continue  # it went through Keras, which drops the notes
        if _form(config) != _form(own):
            # A layer that still does not fit may be skipped, and then has to be as it was.
            with contextlib.suppress(MismatchError), all_or_nothing([layer]):
                layer._requantize(config)
                if is_built_in(layer.load_own_variables) and not _fits(layer, groups[path]):
                    raise MismatchError


def _fits(layer: Quantizable, group: Any) -> bool:
    return all_fit(layer._stored_weights(), in_order(group))
