"""Which dtypes a layer computes in and keeps its weights in."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from cornu import dtypes, ops, serialization
from cornu.patterns import PathMap
from cornu.serialization import Configurable
from cornu.state import settings
from cornu.types import DTypeLike

__all__ = ["DTypePolicy", "DTypePolicyMap", "FloatDTypePolicy", "deserialize", "get", "serialize"]

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


class DTypePolicy(Configurable):
    """A dtype's name, or "mixed_float16" or "mixed_bfloat16", which keep weights in float32.

    >>> policy = DTypePolicy("mixed_bfloat16")
    >>> policy.compute_dtype, policy.variable_dtype
    ('bfloat16', 'float32')
    """

    _is_value = True  # configs need not say that layers share one

    def __init__(self, name: str | None = None) -> None:
        name = name or settings.dtype_policy or settings.floatx
        self._name = name if name in _MIXED else dtypes.standardize_dtype(name)

    @property
    def name(self) -> str:
        """What the policy was made from."""
        return self._name

    @functools.cached_property
    def compute_dtype(self) -> str:
        """What a layer casts its float inputs and weights to."""
        return _MIXED.get(self._name, self._name)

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
        super().__init__(self._checked(default_policy).name)
        PathMap.__init__(self, policy_map)

    @property
    def name(self) -> str:
        return f"map_{self._name}"

    @property
    def default_policy(self) -> DTypePolicy:
        """The policy for paths that no key matches."""
        return self._default()

    def _default(self) -> DTypePolicy:
        return DTypePolicy(self._name)

    def _checked(self, value: Any) -> DTypePolicy:
        if isinstance(policy := get(value), DTypePolicyMap):
            raise ValueError("This takes a single policy, not a DTypePolicyMap.")
        return policy

    def _option(self, name: str) -> Any:
        if name == "policy_map":
            return self._entries
        return self._name if self._has_own_default else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicyMap) and (self.name, self._entries) == (
            other.name,
            other._entries,
        )

    __hash__ = DTypePolicy.__hash__


def get(identifier: Any) -> DTypePolicy:
    """Give the policy for a name, a dtype or a config; None is the global one."""
    found = serialization.deserialize(identifier, module="cornu.dtype_policies")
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
    if isinstance(policy := get(policy), DTypePolicyMap):
        raise ValueError("A DTypePolicyMap cannot be the global policy. Pass it as a `dtype`.")
    settings.change(dtype_policy=policy.name)
