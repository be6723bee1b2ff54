"""Which dtypes a layer computes in and keeps its weights in."""

from __future__ import annotations

from typing import Any

from cornu import dtypes, serialization
from cornu.serialization import Configurable
from cornu.state import settings

__all__ = ["DTypePolicy", "FloatDTypePolicy", "get"]

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


class DTypePolicy(Configurable):
    """A dtype's name, or "mixed_float16" or "mixed_bfloat16", which keep weights in float32.

    >>> policy = DTypePolicy("mixed_bfloat16")
    >>> policy.compute_dtype, policy.variable_dtype
    ('bfloat16', 'float32')
    """

    def __init__(self, name: str | None = None) -> None:
        name = name or settings.dtype_policy or settings.floatx
        self.compute_dtype = _MIXED.get(name) or dtypes.standardize_dtype(name)
        self.variable_dtype = "float32" if name in _MIXED else self.compute_dtype
        self.name = name if name in _MIXED else self.compute_dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f'<DTypePolicy "{self.name}">'


FloatDTypePolicy = DTypePolicy


def get(identifier: Any) -> DTypePolicy:
    """Give the policy for a name, a dtype or a config; None is the global one."""
    found = serialization.deserialize(identifier, module="cornu.dtype_policies")
    return found if isinstance(found, DTypePolicy) else DTypePolicy(found)


def dtype_policy() -> DTypePolicy:
    """Give the policy that new layers get."""
    return DTypePolicy()


def set_dtype_policy(policy: DTypePolicy | str) -> None:
    """Set the policy that new layers get."""
    settings.change(dtype_policy=get(policy).name)
