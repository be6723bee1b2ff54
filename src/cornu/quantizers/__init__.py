"""Weights of few bits: the configs that `Model.quantize` takes, and the arithmetic beneath."""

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

_get, _serialize, deserialize = Lookup("quantizers").functions()


def get(identifier: Any, **kwargs: Any) -> Any:
    """Give the quantizer for a name, a config or a class. Keywords replace its arguments."""
    found = _get(identifier)
    if kwargs and isinstance(found, Quantizer):
        return type(found).from_config(found.get_config() | kwargs)
    return found


def serialize(initializer: Any) -> Any:
    """Describe a quantizer in JSON's types. The argument has the name that Keras gives it."""
    return _serialize(initializer)
