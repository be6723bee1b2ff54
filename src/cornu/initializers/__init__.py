"""Initializers, which create the starting values of weights.

Layers take them as objects or by name, as in `Dense(64, kernel_initializer="he_normal")`.
"""

from collections.abc import Mapping
from typing import Any

from cornu import serialization
from cornu.initializers.base import Constant, Identity, Initializer, Ones, Zeros
from cornu.initializers.fourier import STFT
from cornu.initializers.sampling import (
    GlorotNormal,
    GlorotUniform,
    HeNormal,
    HeUniform,
    LecunNormal,
    LecunUniform,
    Orthogonal,
    RandomNormal,
    RandomUniform,
    TruncatedNormal,
    VarianceScaling,
)
from cornu.serialization.lookup import Lookup

constant = Constant
glorot_normal = GlorotNormal
glorot_uniform = GlorotUniform
he_normal = HeNormal
he_uniform = HeUniform
lecun_normal = LecunNormal
lecun_uniform = LecunUniform
IdentityInitializer = Identity
OrthogonalInitializer = Orthogonal
STFTInitializer = STFT
identity = Identity
stft = STFT
ones = Ones
orthogonal = Orthogonal
random_normal = RandomNormal
random_uniform = RandomUniform
truncated_normal = TruncatedNormal
variance_scaling = VarianceScaling
zeros = Zeros
_LOOKUP = Lookup(
    "initializers", zero="Zeros", one="Ones", uniform="RandomUniform", normal="RandomNormal"
)


def get(identifier: Any) -> Any:
    """Look up an initializer, as layers do with arguments such as `kernel_initializer`.

    Args:
        identifier: A name such as "he_normal", a config from `serialize`, a class, or a callable,
            which is returned as it is. An array or tensor gives a `Constant`. None stays None.

    Example:
        >>> type(cornu.initializers.get("he_normal")).__name__
        'HeNormal'
    """
    is_values = hasattr(identifier, "shape") and not callable(identifier)
    return Constant(identifier) if is_values else _LOOKUP.get(identifier)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Rebuild an initializer from its config.

    Args:
        config: A dict from `serialize`, or a name.
        custom_objects: Your own classes and functions that the config names, by name.

    Example:
        >>> config = cornu.initializers.serialize(cornu.initializers.Constant(3.0))
        >>> cornu.initializers.deserialize(config).value
        3.0
    """
    return _LOOKUP.deserialize(config, custom_objects)


def serialize(initializer: Any) -> Any:
    """Describe an initializer as a dict that can be saved as JSON, and that `deserialize` reads.

    Args:
        initializer: The initializer to describe.

    Example:
        >>> cornu.initializers.serialize(cornu.initializers.Constant(3.0))["config"]
        {'value': 3.0}
    """
    return serialization.serialize(initializer)


__all__ = [
    "STFT",
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "IdentityInitializer",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "OrthogonalInitializer",
    "RandomNormal",
    "RandomUniform",
    "STFTInitializer",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "constant",
    "deserialize",
    "get",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "lecun_normal",
    "lecun_uniform",
    "ones",
    "orthogonal",
    "random_normal",
    "random_uniform",
    "serialize",
    "stft",
    "truncated_normal",
    "variance_scaling",
    "zeros",
]
