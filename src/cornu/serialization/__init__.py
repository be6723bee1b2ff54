"""Objects as JSON configs, in the form that `.keras` files use."""

from cornu.serialization.codec import deserialize, rebuilt, resolve, serialize, sharing
from cornu.serialization.configurable import Configurable

__all__ = ["Configurable", "deserialize", "rebuilt", "resolve", "serialize", "sharing"]
