"""Models: layers that can be trained and saved."""

from typing import TYPE_CHECKING

from cornu.common.lazy import lazy_members
from cornu.models.cloning import clone_model
from cornu.models.model import Functional as Functional
from cornu.models.model import Model
from cornu.models.sequential import Sequential

if TYPE_CHECKING:
    from cornu.models.json_config import model_from_json
    from cornu.saving import load_model, save_model
else:  # they import h5py, which takes a while
    __getattr__ = lazy_members(
        __name__,
        {"cornu.models.json_config": "model_from_json", "cornu.saving": "load_model save_model"},
    )

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]
