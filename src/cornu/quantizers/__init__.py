"""Quantisation: the configs that `Model.quantize` takes, and the functions that they rest on."""

from collections.abc import Mapping
from typing import Any

from cornu.quantizers.configs import (
    AWQConfig,
    Float8QuantizationConfig,
    GPTQConfig,
    Int4QuantizationConfig,
    Int8QuantizationConfig,
    QuantizationConfig,
    TernaryQuantizationConfig,
)
from cornu.quantizers.float8 import (
    compute_float8_amax_history,
    compute_float8_scale,
    quantize_and_dequantize,
)
from cornu.quantizers.packing import (
    pack_int2,
    pack_int4,
    pack_ternary,
    unpack_int2,
    unpack_int4,
    unpack_ternary,
)
from cornu.quantizers.report import QuantizationReport
from cornu.quantizers.rounding import (
    AbsMaxQuantizer,
    Quantizer,
    abs_max_quantize,
    abs_max_quantize_grouped_with_zero_point,
    fake_quant_with_min_max_vars,
)
from cornu.serialization.lookup import Lookup

__all__ = [
    "AWQConfig",
    "AbsMaxQuantizer",
    "Float8QuantizationConfig",
    "GPTQConfig",
    "Int4QuantizationConfig",
    "Int8QuantizationConfig",
    "QuantizationConfig",
    "QuantizationReport",
    "Quantizer",
    "TernaryQuantizationConfig",
    "abs_max_quantize",
    "abs_max_quantize_grouped_with_zero_point",
    "compute_float8_amax_history",
    "compute_float8_scale",
    "deserialize",
    "fake_quant_with_min_max_vars",
    "get",
    "pack_int2",
    "pack_int4",
    "pack_ternary",
    "quantize_and_dequantize",
    "serialize",
    "unpack_int2",
    "unpack_int4",
    "unpack_ternary",
]

_LOOKUP = Lookup("quantizers")


def get(identifier: Any, **kwargs: Any) -> Any:
    """Return the quantizer that an identifier stands for.

    Args:
        identifier: A quantizer, or its name, class or config. None gives None.
        **kwargs: Constructor arguments to override.

    Example:
        >>> cornu.quantizers.get("AbsMaxQuantizer", value_range=(-7, 7)).value_range
        (-7, 7)
    """
    found = _LOOKUP.get(identifier)
    if kwargs and isinstance(found, Quantizer):
        return type(found).from_config(found.get_config() | kwargs)
    return found


def serialize(initializer: Any) -> Any:
    """Convert a quantizer to a JSON-compatible dict.

    Args:
        initializer: The quantizer. The argument has this name in Keras.
    """
    return _LOOKUP.serialize(initializer)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Rebuild a quantizer from its serialised form.

    Args:
        config: What `quantizers.serialize` returned.
        custom_objects: Your own quantizer classes, by name.
    """
    return _LOOKUP.deserialize(config, custom_objects)
