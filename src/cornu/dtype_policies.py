"""Which dtypes a layer computes in and keeps its weights in."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from cornu import ops, serialization
from cornu.common import dtypes, errors
from cornu.common.path_map import PathMap
from cornu.common.settings import settings
from cornu.common.spawning import configure
from cornu.common.types import DTypeLike
from cornu.serialization import Configurable

__all__ = [
    "AWQDTypePolicy",
    "DTypePolicy",
    "DTypePolicyMap",
    "FloatDTypePolicy",
    "GPTQDTypePolicy",
    "Int4DTypePolicy",
    "QuantizedDTypePolicy",
    "QuantizedFloat8DTypePolicy",
    "deserialize",
    "get",
    "serialize",
]

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}
MODES = ("int8", "int4", "float8", "ternary", "gptq", "awq")
BITS = {"gptq": (2, 3, 4, 8), "awq": (4,)}  # of the modes that are calibrated
_GROUP = r"(-1|[1-9]\d*)"


class DTypePolicy(Configurable):
    """A dtype's name, or "mixed_float16" or "mixed_bfloat16", which keep weights in float32.

    >>> policy = DTypePolicy("mixed_bfloat16")
    >>> policy.compute_dtype, policy.variable_dtype
    ('bfloat16', 'float32')
    """

    _is_value = True  # configs need not say that layers share one
    compute_dtype: str
    """What a layer casts its float inputs and weights to."""

    def __init__(self, name: str | None = None) -> None:
        name = name or settings.dtype_policy or settings.floatx
        self._name = name if name in _MIXED else dtypes.standardize_dtype(name)
        # Every layer call reads it. A subclass may still override it with a property.
        vars(self)["compute_dtype"] = _MIXED.get(self._name, self._name)

    @property
    def name(self) -> str:
        """What the policy was made from."""
        return self._name

    @property
    def variable_dtype(self) -> str:
        """What a layer stores its weights in."""
        return "float32" if self._name in _MIXED else self._name

    @property
    def quantization_mode(self) -> str | None:
        """How weights are quantised: None for a policy of plain dtypes."""
        return None

    def convert_input(self, x: Any, autocast: bool, dtype: DTypeLike) -> Any:
        """Make an array a tensor, and with `autocast` give floats `dtype`."""
        if not hasattr(x, "dtype"):
            return x
        own = dtypes.standardize_dtype(x.dtype)
        is_cast = autocast and own in dtypes.FLOATS and own != dtypes.standardize_dtype(dtype)
        return ops.cast(x, dtype) if is_cast else ops.convert_to_tensor(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f'<{type(self).__name__} "{self.name}">'


FloatDTypePolicy = DTypePolicy


class QuantizedDTypePolicy(DTypePolicy):
    """The policy of a layer with quantised weights, named as in "int8_from_float32".

    Assign one to a built layer's `dtype_policy` to quantise it, or build a layer with it.

    Args:
        mode: "int8", "ternary", or "int4" with a scale for each output.
        source_name: The policy for all that stays a float; by default the global one.
    """

    _spelling, _example = "int8|int4|ternary|float8", "int8"

    def __init__(self, mode: str, source_name: str | None = None) -> None:
        if not isinstance(mode, str) or not re.fullmatch(self._spelling, mode):
            raise ValueError(
                f"{type(self).__name__} needs a `mode` like {self._example!r}, not {mode!r}."
            )
        super().__init__(source_name)
        self.mode, self.source_name = mode, self._name

    @property
    def name(self) -> str:
        return f"{self.mode}_from_{self._name}"

    @property
    def quantization_mode(self) -> str:
        return self.mode.partition("/")[0]


class Int4DTypePolicy(QuantizedDTypePolicy):
    """For a `mode` of "int4/<block_size>". See `quantizers.Int4QuantizationConfig`."""

    _spelling, _example = f"int4/{_GROUP}", "int4/128"

    @property
    def block_size(self) -> int:
        """How many inputs' weights share a scale; -1 for all."""
        return int(self.mode.split("/")[1])


class QuantizedFloat8DTypePolicy(QuantizedDTypePolicy):
    """For the `mode` "float8". Scales follow the largest of `amax_history_length` steps."""

    _spelling = _example = "float8"
    default_amax_history_length = amax_history_length = 1024

    def __init__(
        self, mode: str, source_name: str | None = None, amax_history_length: int = 1024
    ) -> None:
        super().__init__(mode, source_name)
        self.amax_history_length = errors.whole_number("amax_history_length", amax_history_length)


class _CalibratedPolicy(QuantizedDTypePolicy):
    @property
    def weight_bits(self) -> int:
        """The size of a code."""
        return int(self.mode.split("/")[1])

    @property
    def group_size(self) -> int:
        """How many inputs' weights share a scale; -1 for all."""
        return int(self.mode.split("/")[2])


class GPTQDTypePolicy(_CalibratedPolicy):
    """For a `mode` of "gptq/<weight_bits>/<group_size>". See `quantizers.GPTQConfig`."""

    _spelling, _example = f"gptq/[2348]/{_GROUP}", "gptq/4/128"


class AWQDTypePolicy(_CalibratedPolicy):
    """For a `mode` of "awq/4/<group_size>". See `quantizers.AWQConfig`."""

    _spelling, _example = f"awq/4/{_GROUP}", "awq/4/128"


def quantized(mode: str, source_name: str | None) -> QuantizedDTypePolicy:
    """Give a policy of the class that `mode` needs."""
    kinds: dict[str, type[QuantizedDTypePolicy]] = {
        "int4/": Int4DTypePolicy,
        "float8": QuantizedFloat8DTypePolicy,
        "gptq": GPTQDTypePolicy,
        "awq": AWQDTypePolicy,
    }
    kind = next((kinds[start] for start in kinds if mode.startswith(start)), QuantizedDTypePolicy)
    return kind(mode, source_name)


class DTypePolicyMap(DTypePolicy, PathMap[DTypePolicy]):
    """A `dtype` for layers that gives each the policy for its path, when it is built.

    Args:
        default_policy: For paths that no key matches; by default the global policy.
        policy_map: Policies by path, or by a regular expression for whole paths.

    >>> policies = DTypePolicyMap("float32", {"encoder/.*": "mixed_bfloat16"})
    >>> policies["encoder/dense"].name, policies["head"].name
    ('mixed_bfloat16', 'float32')
    """

    def __init__(
        self,
        default_policy: DTypePolicy | str | None = None,
        policy_map: Mapping[str, Any] | None = None,
    ) -> None:
        self._has_own_default = default_policy is not None
        self._fallback = self._checked(default_policy)
        super().__init__(self._fallback._name)
        PathMap.__init__(self, policy_map)

    @property
    def name(self) -> str:
        return f"map_{self._fallback.name}"

    @property
    def default_policy(self) -> DTypePolicy:
        """The policy for paths that no key matches."""
        return self._default()

    def _default(self) -> DTypePolicy:
        return self._fallback

    def _checked(self, value: Any) -> DTypePolicy:
        if isinstance(policy := get(value), DTypePolicyMap):
            raise ValueError("This takes a single policy, not a DTypePolicyMap.")
        return policy

    def _option(self, name: str) -> Any:
        if name == "policy_map":
            return self._entries
        return self._fallback.name if self._has_own_default else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicyMap) and (self.name, self._entries) == (
            other.name,
            other._entries,
        )

    __hash__ = DTypePolicy.__hash__


def get(identifier: Any) -> DTypePolicy:
    """Give the policy for a name, a dtype or a config; None is the global one."""
    found = serialization.deserialize(identifier, module="cornu.dtype_policies")
    if isinstance(found, str) and "_from_" in found:
        mode, _, source = found.partition("_from_")
        return quantized(mode, None if source == "None" else source)
    return found if isinstance(found, DTypePolicy) else DTypePolicy(found)


def serialize(dtype_policy: DTypePolicy) -> Any:
    """Describe the policy in JSON's types."""
    return serialization.serialize(dtype_policy)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> DTypePolicy:
    """Undo `serialize`."""
    return get(serialization.deserialize(config, custom_objects, __name__))


def dtype_policy() -> DTypePolicy:
    """Give the policy that new layers get."""
    return DTypePolicy()


def set_dtype_policy(policy: DTypePolicy | str) -> None:
    """Set the policy that new layers get."""
    if isinstance(policy := get(policy), (DTypePolicyMap, QuantizedDTypePolicy)):
        kind = type(policy).__name__
        raise ValueError(f"A {kind} cannot be the global policy. Pass it as a `dtype`.")
    configure(dtype_policy=policy.name)
