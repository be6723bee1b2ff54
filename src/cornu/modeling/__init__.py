"""Models: layers that can be trained and saved."""

from cornu.modeling.model import Functional, Model
from cornu.modeling.sequential import Sequential

__all__ = ["Functional", "Model", "Sequential"]
