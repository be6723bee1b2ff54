"""Models: layers that can be trained and saved."""

from cornu.models.cloning import clone_model
from cornu.models.json_config import model_from_json
from cornu.models.model import Functional as Functional
from cornu.models.model import Model
from cornu.models.sequential import Sequential
from cornu.saving import load_model, save_model

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]
