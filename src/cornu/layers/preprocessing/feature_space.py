"""`FeatureSpace`: one layer that encodes all columns of a table."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from cornu import ops, serialization, tree
from cornu.common import dtypes, errors, naming
from cornu.common.console import say
from cornu.common.state import local
from cornu.common.types import Config, Nest, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.host_values import TEXT, is_text
from cornu.data.adapting import batches_of
from cornu.data.data_spec import DataSpec
from cornu.engines.base import Array
from cornu.io.atomic import FilePath
from cornu.layers.base import host_calls
from cornu.layers.base.layer import Layer
from cornu.layers.core.inputs import Input
from cornu.layers.core.lambda_layer import Identity
from cornu.layers.preprocessing.base import Adaptable, Preprocessing
from cornu.layers.preprocessing.discretization import Discretization
from cornu.layers.preprocessing.encoding import encode_indices
from cornu.layers.preprocessing.hashing import HashedCrossing, Hashing
from cornu.layers.preprocessing.lookup import IntegerLookup, StringLookup
from cornu.layers.preprocessing.numeric import Normalization, Rescaling
from cornu.serialization.custom import CustomObjectScope

__all__ = ["FeatureSpace"]

_KERAS_MODULE = "keras.src.layers.preprocessing.feature_space"


@dataclasses.dataclass
class Feature:
    """How one column is encoded. `FeatureSpace`'s class methods make these."""

    dtype: str
    preprocessor: Any
    output_mode: str

    def __post_init__(self) -> None:
        errors.one_of("output_mode", self.output_mode, ("int", "one_hot", "float"))
        self.dtype = dtypes.standardize_dtype(self.dtype)
        if not isinstance(self.preprocessor, Layer):
            raise ValueError(f"A feature's preprocessor is a layer, not {self.preprocessor!r}.")


@dataclasses.dataclass
class Cross:
    """Columns whose combinations are hashed. `FeatureSpace.cross` makes one."""

    feature_names: tuple[str, ...]
    crossing_dim: int
    output_mode: str = "one_hot"

    def __post_init__(self) -> None:
        errors.one_of("output_mode", self.output_mode, ("int", "one_hot"))
        self.feature_names = tuple(self.feature_names)

    @property
    def name(self) -> str:
        """Its key among the outputs."""
        return "_X_".join(self.feature_names)


def _serialize_part(part: Feature | Cross) -> Config:
    kind, config = type(part).__name__, serialization.serialize(dict(vars(part)))
    if isinstance(part, Cross):
        config["feature_names"] = list(part.feature_names)
    return {"module": _KERAS_MODULE, "class_name": kind, "config": config, "registered_name": kind}


def _feature_from(entry: Config) -> Feature:
    config = dict(entry["config"])
    if config["preprocessor"]["class_name"] == "TFDIdentity":  # Keras' own, for plain floats
        plain = {"module": "keras.layers", "class_name": "Identity", "registered_name": None}
        config["preprocessor"] = config["preprocessor"] | plain
    return Feature(**serialization.deserialize(config))


def _as_column(x: Any) -> Any:
    for _ in range(2 - len(x.shape)):
        x = host_calls.with_last_axis(x, 1)
    return x


def _preprocessor_name(name: str | None, kind: str) -> str:
    return f"{name or naming.choose_name(None, kind)}_preprocessor"


class FeatureSpace(Preprocessing):
    """Encode the columns of a table as one vector for each row.

    Say how each column is to be treated, call `adapt` on the training data, and use the layer at
    the start of a model or in an input pipeline. It takes a dict of columns, a DataFrame, or a dict
    with the values of a single row. Other columns are ignored. Fill in missing values first:
    categorical features refuse them, and so does `adapt` in the columns that it learns from.

    Args:
        features: A dict from each column's name to its kind: "float", "float_normalized",
            "float_rescaled", "float_discretized", "integer_categorical", "string_categorical",
            "integer_hashed" or "string_hashed". To set options, pass the result of the class method
            of that name instead.
        output_mode: "concat" joins the features in the order of their names, and then the crosses.
            "dict" returns them separately.
        crosses: Combinations of categorical features to add: tuples of names, or results of
            `cross`.
        crossing_dim: The number of buckets of a cross that is given as a tuple.
        hashing_dim: The number of buckets of a hashed feature that is given by its kind's name.
        num_discretization_bins: The number of bins of a discretised feature that is given so.

    Example:
        >>> kinds = {"age": "float_normalized", "town": "string_categorical"}
        >>> space = cornu.utils.FeatureSpace(kinds)
        >>> space.adapt({"age": [20.0, 40.0], "town": ["Ur", "Uruk"]}, verbose=0)
        >>> space({"age": 40.0, "town": "Ur"}).tolist()  # age; unknown town, Uruk, Ur
        [1.0, 0.0, 0.0, 1.0]
    """

    _takes_raw = True
    _options = ("name",)
    _unsaved = ("features", "crosses")

    @classmethod
    def feature(cls, dtype: str, preprocessor: Layer, output_mode: str) -> Feature:
        """Describe a column that a layer of your own encodes.

        Args:
            dtype: The column's dtype, such as "float32" or "string".
            preprocessor: The layer. It gets the column in the shape `(batch, 1)`, and is adapted
                with the others if it has `adapt`.
            output_mode: "float" if the layer gives the final values. If it gives indices, "int"
                keeps them and "one_hot" encodes them.
        """
        return Feature(dtype, preprocessor, output_mode)

    @classmethod
    def cross(
        cls, feature_names: Sequence[str], crossing_dim: int, output_mode: str = "one_hot"
    ) -> Cross:
        """Describe a feature cross, which hashes a combination of categorical features.

        Args:
            feature_names: The names of the features to combine.
            crossing_dim: The number of buckets.
            output_mode: "one_hot" gives a vector, and "int" the index.
        """
        return Cross(tuple(feature_names), crossing_dim, output_mode)

    @classmethod
    def float(cls, name: str | None = None) -> Feature:
        """Describe a numeric column that is used as it is."""
        return Feature("float32", Identity(name=_preprocessor_name(name, "float")), "float")

    @classmethod
    def float_rescaled(
        cls, scale: builtins.float = 1.0, offset: builtins.float = 0.0, name: str | None = None
    ) -> Feature:
        """Describe a numeric column that becomes `x * scale + offset`.

        Args:
            scale: The factor.
            offset: What is added afterwards.
        """
        layer = Rescaling(scale, offset, name=_preprocessor_name(name, "float_rescaled"))
        return Feature("float32", layer, "float")

    @classmethod
    def float_normalized(cls, name: str | None = None) -> Feature:
        """Describe a numeric column that is standardised to mean 0 and variance 1."""
        return Feature(
            "float32", Normalization(name=_preprocessor_name(name, "float_normalized")), "float"
        )

    @classmethod
    def float_discretized(
        cls,
        num_bins: int | None,
        bin_boundaries: Sequence[builtins.float] | None = None,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Describe a numeric column that is sorted into bins.

        Args:
            num_bins: The number of equally full bins that `adapt` finds, or None.
            bin_boundaries: If `num_bins` is None, the boundaries in rising order.
            output_mode: "one_hot" gives a vector, and "int" the index.
        """
        layer = Discretization(
            bin_boundaries, num_bins, name=_preprocessor_name(name, "float_discretized")
        )
        return Feature("float32", layer, output_mode)

    @classmethod
    def integer_categorical(
        cls,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Describe a column of integers whose categories `adapt` learns.

        Args:
            max_tokens: The largest number of categories, with the unknown ones. The most frequent
                are kept. By default there is no limit.
            num_oov_indices: The number of categories for values that `adapt` has not seen. With 0,
                such a value raises an error.
            output_mode: "one_hot" gives a vector, and "int" the index.
        """
        layer = IntegerLookup(
            max_tokens, num_oov_indices, name=_preprocessor_name(name, "integer_categorical")
        )
        return Feature("int32", layer, output_mode)

    @classmethod
    def string_categorical(
        cls,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Describe a column of strings whose categories `adapt` learns.

        Args:
            max_tokens: The largest number of categories, with the unknown ones. The most frequent
                are kept. By default there is no limit.
            num_oov_indices: The number of categories for values that `adapt` has not seen. With 0,
                such a value raises an error.
            output_mode: "one_hot" gives a vector, and "int" the index.
        """
        layer = StringLookup(
            max_tokens, num_oov_indices, name=_preprocessor_name(name, "string_categorical")
        )
        return Feature(TEXT, layer, output_mode)

    @classmethod
    def integer_hashed(
        cls, num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """Describe a column of integers that are hashed into buckets, without a vocabulary.

        Args:
            num_bins: The number of buckets.
            output_mode: "one_hot" gives a vector, and "int" the index.
        """
        return Feature(
            "int32", Hashing(num_bins, name=_preprocessor_name(name, "integer_hashed")), output_mode
        )

    @classmethod
    def string_hashed(
        cls, num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """Describe a column of strings that are hashed into buckets, without a vocabulary.

        Args:
            num_bins: The number of buckets.
            output_mode: "one_hot" gives a vector, and "int" the index.
        """
        return Feature(
            TEXT, Hashing(num_bins, name=_preprocessor_name(name, "string_hashed")), output_mode
        )

    def __init__(
        self,
        features: Mapping[str, str | Feature],
        output_mode: str = "concat",
        crosses: Sequence[Sequence[str] | Cross] | None = None,
        crossing_dim: int = 32,
        hashing_dim: int = 32,
        num_discretization_bins: int = 32,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not features:
            raise ValueError("`features` is empty. Name at least one column.")
        self.output_mode = errors.one_of("output_mode", output_mode, ("concat", "dict"))
        self.crossing_dim, self.hashing_dim = crossing_dim, hashing_dim
        self.num_discretization_bins = num_discretization_bins
        self.features = {key: self._feature(key, given) for key, given in features.items()}
        self.crosses = [
            x if isinstance(x, Cross) else Cross(tuple(x), crossing_dim) for x in crosses or ()
        ]
        for key in (key for cross in self.crosses for key in cross.feature_names):
            if key not in self.features:
                raise errors.unknown("feature to cross", key, list(self.features))
            if self.features[key].output_mode == "float":
                raise ValueError(f"The feature {key!r} is no category. Discretise it to cross it.")
        self.crosses_by_name = {cross.name: cross for cross in self.crosses}
        if output_mode == "concat" and (
            odd := [k for k, x in self._parts() if x.output_mode == "int"]
        ):
            raise ValueError(f'{odd} give integers, which only output_mode="dict" can return.')
        self.preprocessors = {key: x.preprocessor for key, x in self.features.items()}
        self.crossers = {x.name: HashedCrossing(x.crossing_dim, name=x.name) for x in self.crosses}
        self._symbols: tuple[Nest, Nest] = (None, None)

    def _parts(self) -> list[tuple[str, Feature | Cross]]:
        return [*self.features.items(), *self.crosses_by_name.items()]

    def _feature(self, key: str, given: str | Feature) -> Feature:
        if isinstance(given, Feature):
            return given
        sizes = {"float_discretized": [self.num_discretization_bins]}
        sizes |= {kind: [self.hashing_dim] for kind in ("integer_hashed", "string_hashed")}
        others = "float float_normalized float_rescaled integer_categorical string_categorical"
        if given not in (kinds := [*others.split(), *sizes]):
            raise errors.unknown("kind of feature", given, kinds)
        name = re.sub(r"\W", "_", str(key))
        return getattr(self, given)(*sizes.get(given, ()), name=name)  # type: ignore[no-any-return]

    def _data_spec(self) -> DataSpec:
        return DataSpec(raw=True, names=tuple(self.features), is_table=True)

    def _needs_python(self) -> bool:
        return False  # its layers may

    def _columns(self, data: Nest) -> dict[str, Any]:
        if not isinstance(data, Mapping):
            raise TypeError(
                f"Layer '{self.name}' takes a dict of columns or a DataFrame, not a "
                f"{type(data).__name__}."
            )
        if absent := [key for key in self.features if key not in data]:
            raise ValueError(f"Layer '{self.name}' got no columns {absent}, only {list(data)}.")
        return {key: _as_column(data[key]) for key in self.features}

    def adapt(self, dataset: Any, verbose: int = 1) -> None:
        """Learn the statistics and vocabularies of all features, in one pass over the data.

        Args:
            dataset: A DataFrame, a dict of columns, or a dataset of such dicts. Targets are left
                out.
            verbose: Whether to print how many rows were seen.
        """
        layers = {key: x for key, x in self.preprocessors.items() if _needs_adapt(x)}
        foreign = {key: list[Array]() for key, x in layers.items() if not isinstance(x, Adaptable)}
        own, rows = {key: x for key, x in layers.items() if key not in foreign}, 0
        with contextlib.ExitStack() as stack:
            for layer in own.values():
                layer.reset_state()
                stack.callback(layer.reset_state)
            for columns in map(self._columns, batches_of(dataset, self._data_spec())):
                rows += len(next(iter(columns.values())))
                for key in layers:
                    (own[key].update_state if key in own else foreign[key].append)(columns[key])
            for layer in own.values():
                layer.finalize_state()
        for key, batches in foreign.items():
            layers[key].adapt(np.concatenate(batches))
        if verbose:
            say(f"Adapted {len(layers)} features to {rows} rows.")

    def _one_hot(self, key: str, indices: Tensor) -> Tensor:
        layer: Any = self.crossers[key] if key in self.crossers else self.preprocessors[key]
        if hasattr(layer, "vocabulary_size"):
            if hasattr(layer, "_vocabulary") and layer._vocabulary.expected is None:
                layer._require_vocabulary()
            depth = layer.vocabulary_size()
        elif getattr(layer, "bin_boundaries", None) is not None:
            depth = len(layer.bin_boundaries) + 1
        elif (depth := getattr(layer, "num_bins", getattr(layer, "num_tokens", None))) is None:
            raise ValueError(
                f"The preprocessor of {key!r} does not say how many categories it gives. Give it "
                'a `num_bins` attribute, or use output_mode="float".'
            )
        return encode_indices(indices, "one_hot", depth, self.compute_dtype)

    def call(self, data: Nest) -> Nest:
        columns, found = self._columns(data), {}
        for key, feature in sorted(self.features.items()):
            x = columns[key]
            if feature.dtype in dtypes.FLOATS and not is_text(x):
                x = host_calls.replayable(to_tensor, x, feature.dtype)
            elif is_text(x) != (feature.dtype == TEXT) and not local.shapes_only:
                raise TypeError(f"The feature {key!r} is {feature.dtype}, but got {ops.dtype(x)}.")
            found[key] = feature.preprocessor(x)
        for key, cross in sorted(self.crosses_by_name.items()):
            found[key] = self.crossers[key]([found[name] for name in cross.feature_names])
        for key, part in self._parts():
            if part.output_mode == "one_hot":
                found[key] = self._one_hot(key, found[key])
        result = found
        if self.output_mode == "concat":
            result = ops.concatenate([ops.cast(y, self.compute_dtype) for y in found.values()], -1)
        is_one_row = not any(len(data[key].shape) for key in self.features)
        return tree.map_structure(lambda y: y[0], result) if is_one_row else result

    def get_inputs(self) -> dict[str, Any]:
        """Return a dict with a symbolic input for each column, for a model that takes raw data."""
        if self._symbols[0] is None:
            made = {k: Input((1,), dtype=x.dtype, name=k) for k, x in self.features.items()}
            self._symbols = made, None
        return dict(self._symbols[0])

    inputs = property(get_inputs)

    def get_encoded_features(self) -> Nest:
        """Return the layer's symbolic outputs for `get_inputs`.

        Build the rest of a model on them. A model that starts from `get_inputs` then takes raw
        columns, and one that starts from these outputs takes data that is already encoded.
        """
        if self._symbols[1] is None:
            self._symbols = self.get_inputs(), self(self.get_inputs())
        return self._symbols[1]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_symbols": (None, None)}

    def get_config(self) -> Config:
        return super().get_config() | {
            "features": {key: _serialize_part(x) for key, x in self.features.items()},
            "crosses": list(map(_serialize_part, self.crosses)) or None,
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        with CustomObjectScope(custom_objects):
            features = {key: _feature_from(entry) for key, entry in config["features"].items()}
        crosses = [
            Cross(**serialization.deserialize(x["config"])) for x in config.get("crosses") or ()
        ]
        options: Config = config | {"features": features, "crosses": crosses}
        return cls(**options)

    def get_build_config(self) -> Config:
        return {key: x.get_build_config() or {} for key, x in self.preprocessors.items()}

    def build_from_config(self, config: Config) -> None:
        for key, layer in self.preprocessors.items():
            if config.get(key) and not layer.built:
                layer.build_from_config(config[key])
        self.built = True

    def save(self, filepath: FilePath) -> None:
        """Save the layer, with what it has learned, for `cornu.saving.load_model`.

        Args:
            filepath: The path of a `.keras` file.
        """
        from cornu.saving import save_model

        save_model(self, filepath)


def _needs_adapt(layer: Any) -> bool:
    if isinstance(layer, Discretization):
        return layer.num_bins is not None
    is_given = getattr(getattr(layer, "_lookup_layer", layer), "_was_given", False)
    return hasattr(layer, "adapt") and not is_given and getattr(layer, "input_mean", None) is None
