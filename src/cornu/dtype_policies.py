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
    """The dtypes that a layer computes in and stores its weights in.

    Pass a policy, or just its name, as a layer's `dtype`, or make it the default with
    `mixed_precision.set_global_policy`.

    Args:
        name: A dtype such as "float32", which is used for both. "mixed_float16" and
            "mixed_bfloat16" compute in half precision and keep the weights in float32. The default
            is the global policy.

    Example:
        >>> policy = cornu.DTypePolicy("mixed_bfloat16")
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
        """The policy's name, such as "mixed_float16"."""
        return self._name

    @property
    def variable_dtype(self) -> str:
        """The dtype that a layer stores its weights in."""
        return "float32" if self._name in _MIXED else self._name

    @property
    def quantization_mode(self) -> str | None:
        """The quantisation mode, such as "int8", or None if the weights are not quantised."""
        return None

    def convert_input(self, x: Any, autocast: bool, dtype: DTypeLike) -> Any:
        """Convert one of a layer's inputs to a tensor.

        Args:
            x: An array or a tensor. A value without a `dtype` is returned as it is.
            autocast: Whether to cast floating-point inputs.
            dtype: The dtype to cast them to.
        """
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
    """The policy of a layer with quantised weights, with a name such as "int8_from_float32".

    Assigning one to a built layer's `dtype_policy` quantises the layer. Passing one as `dtype`
    builds the layer in quantised form, ready to load quantised weights. It cannot be the global
    policy.

    Args:
        mode: "int8", "ternary", or "int4" with one scale per output channel.
        source_name: The policy for everything that stays floating-point; by default the global one.

    Example:
        >>> cornu.dtype_policies.QuantizedDTypePolicy("int8", "mixed_bfloat16").name
        'int8_from_mixed_bfloat16'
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
    """The policy of a layer with 4-bit weights that are quantised in groups.

    Args:
        mode: "int4/<block_size>", where that many input features share a scale. A size of -1 gives
            one scale per output channel.
        source_name: The policy for everything that stays floating-point; by default the global one.

    Example:
        >>> cornu.dtype_policies.Int4DTypePolicy("int4/128").block_size
        128
    """

    _spelling, _example = f"int4/{_GROUP}", "int4/128"

    @property
    def block_size(self) -> int:
        """How many inputs' weights share a scale; -1 for all."""
        return int(self.mode.split("/")[1])


class QuantizedFloat8DTypePolicy(QuantizedDTypePolicy):
    """The policy of a layer that trains with inputs, weights and gradients rounded to float8.

    Args:
        mode: "float8".
        source_name: The policy for everything that stays floating-point; by default the global one.
        amax_history_length: Each scale follows the largest magnitude of this many recent steps.

    Example:
        >>> cornu.dtype_policies.QuantizedFloat8DTypePolicy("float8").name
        'float8_from_float32'
    """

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
        """The number of bits per weight."""
        return int(self.mode.split("/")[1])

    @property
    def group_size(self) -> int:
        """How many inputs' weights share a scale; -1 for all."""
        return int(self.mode.split("/")[2])


class GPTQDTypePolicy(_CalibratedPolicy):
    """The policy of a layer that was quantised with a `quantizers.GPTQConfig`.

    Args:
        mode: "gptq/<weight_bits>/<group_size>", with 2, 3, 4 or 8 bits. The group size is the
            number of input features that share a scale, or -1 for all.
        source_name: The policy for everything that stays floating-point; by default the global one.

    Example:
        >>> policy = cornu.dtype_policies.GPTQDTypePolicy("gptq/4/128")
        >>> policy.weight_bits, policy.group_size
        (4, 128)
    """

    _spelling, _example = f"gptq/[2348]/{_GROUP}", "gptq/4/128"


class AWQDTypePolicy(_CalibratedPolicy):
    """The policy of a layer that was quantised with a `quantizers.AWQConfig`.

    Args:
        mode: "awq/4/<group_size>". The group size is the number of input features that share a
            scale, or -1 for all.
        source_name: The policy for everything that stays floating-point; by default the global one.

    Example:
        >>> cornu.dtype_policies.AWQDTypePolicy("awq/4/64").name
        'awq/4/64_from_float32'
    """

    _spelling, _example = f"awq/4/{_GROUP}", "awq/4/128"


def quantized(mode: str, source_name: str | None) -> QuantizedDTypePolicy:
    """Return a policy of the class that `mode` needs."""
    kinds: dict[str, type[QuantizedDTypePolicy]] = {
        "int4/": Int4DTypePolicy,
        "float8": QuantizedFloat8DTypePolicy,
        "gptq": GPTQDTypePolicy,
        "awq": AWQDTypePolicy,
    }
    kind = next((kinds[start] for start in kinds if mode.startswith(start)), QuantizedDTypePolicy)
    return kind(mode, source_name)


class DTypePolicyMap(DTypePolicy, PathMap[DTypePolicy]):
    """A mapping from layer paths to dtype policies, for a model whose layers differ in precision.

    Pass it as the `dtype` of layers. Each looks up its own path when it is built.

    Args:
        default_policy: The policy for paths that no key matches; by default the global one.
        policy_map: Policies, keyed by a path or by a regular expression that matches whole paths.

    Example:
        >>> policies = cornu.dtype_policies.DTypePolicyMap("float32")
        >>> policies["encoder/.*"] = "mixed_bfloat16"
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
    """Return the dtype policy that an identifier stands for.

    Args:
        identifier: A policy, its name or config, a dtype, or None for the global policy.

    Example:
        >>> cornu.dtype_policies.get("int8_from_float32")
        <QuantizedDTypePolicy "int8_from_float32">
    """
    found = serialization.deserialize(identifier, module="cornu.dtype_policies")
    if isinstance(found, str) and "_from_" in found:
        mode, _, source = found.partition("_from_")
        return quantized(mode, None if source == "None" else source)
    return found if isinstance(found, DTypePolicy) else DTypePolicy(found)


def serialize(dtype_policy: DTypePolicy) -> Any:
    """Convert `dtype_policy` to a JSON-compatible dict, which `deserialize` reads."""
    return serialization.serialize(dtype_policy)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> DTypePolicy:
    """Rebuild a dtype policy from its serialised form.

    Args:
        config: What `dtype_policies.serialize` returned.
        custom_objects: Your own policy classes, by name.
    """
    return get(serialization.deserialize(config, custom_objects, __name__))


def dtype_policy() -> DTypePolicy:
    """Return the global dtype policy, which new layers get unless they are given a `dtype`.

    Example:
        >>> cornu.mixed_precision.global_policy()
        <DTypePolicy "float32">
    """
    return DTypePolicy()


def set_dtype_policy(policy: DTypePolicy | str) -> None:
    """Set the dtype policy of the layers that are created from now on, as for mixed precision.

    Under "mixed_float16", `compile` adds dynamic loss scaling, and a custom `train_step` has to
    take the gradients of `self.optimizer.scale_loss(loss)`. "mixed_bfloat16" needs no scaling. It
    is usual to give the last layer `dtype="float32"`.

    float16 overflows above 65,504. Sums, variances, softmax, attention scores and penalties are
    computed in float32, but most layers cast their inputs first, so put `Rescaling` or
    `Normalization` before them if the inputs are large.

    Args:
        policy: A `DTypePolicy` or its name. It cannot be a quantised policy or a `DTypePolicyMap`.

    Example:
        >>> cornu.mixed_precision.set_global_policy("mixed_float16")
        >>> layer = cornu.layers.Dense(1)
        >>> layer.compute_dtype, layer.variable_dtype
        ('float16', 'float32')
        >>> cornu.mixed_precision.set_global_policy("float32")
    """
    if isinstance(policy := get(policy), (DTypePolicyMap, QuantizedDTypePolicy)):
        kind = type(policy).__name__
        raise ValueError(f"A {kind} cannot be the global policy. Pass it as a `dtype`.")
    configure(dtype_policy=policy.name)
