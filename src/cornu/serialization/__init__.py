"""Objects as JSON configs, in the form that `.keras` files use."""

from cornu.serialization.codec import deserialize, rebuild, resolve, serialize, sharing
from cornu.serialization.configurable import Configurable

__all__ = ["Configurable", "deserialize", "rebuild", "resolve", "serialize", "sharing"]
