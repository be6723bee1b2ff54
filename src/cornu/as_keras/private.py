"""The private names of Keras that other libraries use. They exist after `install_as_keras`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from cornu import distribution, layers, ops, saving
from cornu.as_keras import generation, text
from cornu.callbacks import ModelCheckpoint
from cornu.common.types import Tensor
from cornu.core import masks
from cornu.core.conversion import to_numpy
from cornu.core.pipelines import is_worker
from cornu.core.variable import Variable
from cornu.io.atomic import FilePath, replacing
from cornu.io.remote import path_or_url
from cornu.layers.preprocessing.base import Preprocessing
from cornu.losses.base import LossFunctionWrapper
from cornu.models import Model
from cornu.saving import archive
from cornu.saving.reader import file_error_context, locate, open_contents
from cornu.serialization.codec import is_active
from cornu.serialization.custom import is_trusted
from cornu.training.labels import checked_class_weight, weights_by_class
from cornu.weights.writing import Group


class H5IOStore:
    """Groups of arrays in an HDF5 file, which is read at once or written by `close`."""

    def __init__(self, path: FilePath, mode: str = "r") -> None:
        self._path, self._writes = path, mode == "w"
        self._groups: dict[str, dict[str, Any]] = {}
        if self._writes:
            self._path = path_or_url(path)
        else:
            with (
                locate(path) as file,
                file_error_context(str(path)),
                open_contents(file) as contents,
            ):
                for name, group in contents.by_object().items():
                    self._groups[name[:-1]] = {key: x.read() for key, x in group.items()}

    def make(self, path: str) -> dict[str, Any]:
        return self._groups.setdefault(path, {})

    get = make

    def close(self) -> None:
        if self._writes:
            with replacing(self._path) as file:
                archive.write_groups(file, (Group(f"{k}/vars", v) for k, v in self._groups.items()))


def _sample_weights(y: Tensor, class_weight: Mapping[int, float]) -> Tensor:
    return weights_by_class(to_numpy(y), checked_class_weight(class_weight), None)


def _public(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


# What lies below `keras.src`.
MODULES: dict[str, dict[str, Any]] = {
    "backend": {"get_keras_mask": masks.get_mask, "set_keras_mask": masks.set_mask},
    "distribution.distribution_lib": _public(distribution),
    "legacy.preprocessing.text": {"Tokenizer": text.Tokenizer},  # for pickles
    "losses.losses": {"LossFunctionWrapper": LossFunctionWrapper},
    "ops": _public(ops),
    "saving": _public(saving),
    "saving.saving_lib": {"H5IOStore": H5IOStore},
    "saving.serialization_lib": {"in_safe_mode": lambda: is_active() and not is_trusted()},
    "trainers.data_adapters.data_adapter_utils": {
        "class_weight_to_sample_weights": _sample_weights
    },
    "utils.backend_utils": {"in_grain_data_pipeline": is_worker},
}


class _Fallback:
    """An attribute that is computed unless the instance has set it."""

    def __init__(self, read: Callable[[Any], Any] | str) -> None:
        self._read = operator.attrgetter(read) if isinstance(read, str) else read

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self._read(instance)


def _flatten_layers(self: Any, include_self: bool = True, recursive: bool = True) -> list[Any]:
    """KerasHub's files of LoRA number the layers in this order: backwards below the first level."""
    found, pending = {self: None}, self._of_kind("layer")[::-1]
    while pending:
        if (layer := pending.pop()) not in found:
            found[layer] = None
            pending += layer._of_kind("layer") * recursive
    return list(found)[not include_self :]


def _masked_softmax(self: Any, scores: Tensor, mask: Tensor | None = None) -> Tensor:
    if mask is not None:
        scores = ops.where(
            self._per_head(mask, 1), scores, -1e4 if ops.dtype(scores) == "float16" else -1e9
        )
    return ops.softmax(scores)


def _seed_of(self: Any, backend: Any = None) -> Any:
    seed = self._pipeline_seeds.next() if hasattr(self, "_pipeline_seeds") else None
    return self.generator if seed is None else seed


def _on_subclass(cls: Any, /, **options: Any) -> None:
    super(Model, cls).__init_subclass__(**options)
    generation.speed_up(cls)


_OF_ATTENTION = (
    "num_heads key_dim value_dim dropout use_bias output_shape attention_axes kernel_initializer "
    "bias_initializer kernel_regularizer bias_regularizer activity_regularizer kernel_constraint "
    "bias_constraint"
)
_ATTRIBUTES: dict[type, dict[str, Any]] = {
    Variable: {"_value": _Fallback("value")},
    layers.Layer: {
        "_flatten_layers": _flatten_layers,
        "_layers": _Fallback(lambda x: x._of_kind("layer")),
        "_trainable_variables": _Fallback(
            lambda x: [v for v in x._own_weights() if v not in x._fixed_weights]
        ),
        "_non_trainable_variables": _Fallback(
            lambda x: [v for v in x._own_weights() if v in x._fixed_weights]
        ),
    },
    Preprocessing: {"_get_seed_generator": _seed_of},
    type(Preprocessing.backend): {"_backend": _Fallback("name")},
    ModelCheckpoint: {
        "_current_epoch": _Fallback("_epoch"),
        "_get_file_path": lambda self, epoch, batch, logs: self._path(logs or {}),
        "_save_model": lambda self, epoch, batch, logs: self._on_interval(batch, logs or {}),
        "_should_save_on_batch": ModelCheckpoint._is_due,
    },
    layers.Embedding: {"_embeddings": _Fallback("embeddings")},
    layers.MultiHeadAttention: {
        **{f"_{name}": _Fallback(name) for name in _OF_ATTENTION.split()},
        "_get_common_kwargs_for_sublayer": layers.MultiHeadAttention._projection_options,
        "_masked_softmax": _masked_softmax,
        "_dot_product_equation": "bkhd,bqhd->bhqk",
        "_combine_equation": "bhqk,bkhd->bqhd",
    },
    Model: {"_inputs_struct": _Fallback("input"), "__init_subclass__": classmethod(_on_subclass)},
}


def add_attributes() -> None:
    """Give cornu's classes the private attributes."""
    for cls, attributes in _ATTRIBUTES.items():
        for name, value in attributes.items():
            setattr(cls, name, value)
