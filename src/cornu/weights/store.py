"""Writes a model's variables to an HDF5 file, and reads them back."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Mapping, MutableMapping
from typing import IO, Any

import h5py
import numpy as np

from cornu import dtypes
from cornu.core.conversion import to_numpy
from cornu.core.frames import concretely
from cornu.core.variable import Variable
from cornu.engines.base import Array
from cornu.layers import Layer
from cornu.optimizers import Optimizer
from cornu.state import scoped
from cornu.weights.paths import stored_objects

FORMAT_VERSION = 1
_OURS = "cornu"  # Keras passes over this top-level group


class Store(MutableMapping[str, Any]):
    """One object's arrays in a file, by name."""

    def __init__(self, group: Any) -> None:
        self._group = {} if group is None else group

    def __getitem__(self, key: str) -> Array:
        dataset = self._group[key]
        array = np.asarray(dataset[()])
        is_bfloat16 = dataset.attrs.get("dtype") == "bfloat16"
        return array.view(dtypes.to_numpy("bfloat16")) if is_bfloat16 else array

    def __setitem__(self, key: str, value: Any) -> None:
        array = value._host() if isinstance(value, Variable) else to_numpy(value)
        is_bfloat16 = dtypes.from_numpy(array.dtype) == "bfloat16"
        self._group[key] = array.view("V2") if is_bfloat16 else array
        if is_bfloat16:
            self._group[key].attrs["dtype"] = "bfloat16"

    def __delitem__(self, key: str) -> None:
        del self._group[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._group)

    def __len__(self) -> int:
        return len(self._group)

    def shapes(self) -> list[tuple[int, ...] | None]:
        """Give the shapes of the arrays "0", "1" and so on, without reading them."""
        return [getattr(self._group.get(str(i)), "shape", None) for i in range(len(self))]


def _weight_keys(objects: list[tuple[str, Any]]) -> dict[Variable, str]:
    layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
    return {
        v: f"{path}{i}" for path, layer in layers[::-1] for i, v in enumerate(layer._own_weights())
    }


def _seed_states(objects: list[tuple[str, Any]]) -> dict[str, Variable]:
    layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
    return {f"{path}{i}": v for path, layer in layers for i, v in enumerate(layer._own_seeds())}


def write_weights(model: Layer, file: IO[bytes]) -> None:
    """Write the state of `model`, and of the optimizers that it holds."""
    objects = list(stored_objects(model))
    keys = _weight_keys(objects)
    updated: dict[str, list[str | None]] = {}
    with h5py.File(file, "w") as root:
        for path, obj in objects:
            group = root.create_group(f"{path}vars")
            group.attrs["name"] = obj.name
            if isinstance(obj, Layer):
                obj.save_own_variables(Store(group))
            else:
                Store(group).update({str(i): v for i, v in enumerate(obj.variables)})
                if obj.built:
                    updated[path] = [keys.get(v) for v in obj._trainable_variables]
        seeds = {key: state.numpy().tolist() for key, state in _seed_states(objects).items()}
        ours = root.require_group(_OURS)
        ours.attrs["format_version"] = FORMAT_VERSION
        ours["state"] = json.dumps({"optimized": updated, "seeds": seeds})


def read_weights(model: Layer, file: Any, name: str, skip_mismatch: bool = False) -> None:
    """Load what `write_weights` or Keras wrote. If anything does not fit, nothing is changed."""
    try:
        root = h5py.File(file, "r")
    except OSError as error:
        raise ValueError(f"{name} holds no readable weights: {error}") from None
    with root:
        extras = _read_extras(root, name)
        objects = list(stored_objects(model))
        stores = {path: Store(root.get(f"{path}vars")) for path, _ in objects}
        layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
        problems = {path: p for path, layer in layers if (p := _mismatch(layer, stores[path]))}
        if problems:
            report = f"The weights in {name} do not fit the model:\n- " + "\n- ".join(
                problems.values()
            )
            failures = [e for _, layer in layers if (e := vars(layer).get("_build_failure"))]
            if not skip_mismatch:
                advice = "Load them into the same architecture, built, or pass skip_mismatch=True."
                raise ValueError(f"{report}\n{advice}") from next(iter(failures), None)
            warnings.warn(f"{report}\nThose layers were skipped.", stacklevel=3)
        for path, layer in layers:
            if path not in problems:
                layer.load_own_variables(stores[path])
        by_key = {key: variable for variable, key in _weight_keys(objects).items()}
        for path, obj in objects:
            if isinstance(obj, Optimizer) and len(stores[path]):
                keys = extras.get("optimized", {}).get(path)
                guess = model.trainable_variables if path == "optimizer/" else []
                variables = guess if keys is None else [by_key.get(key) for key in keys]
                _read_optimizer(obj, stores[path], variables, name)
        for key, state in _seed_states(objects).items():
            if key in extras.get("seeds", ()):
                state.assign(np.array(extras["seeds"][key], "int32"))


def _read_extras(root: Any, name: str) -> Mapping[str, Any]:
    if _OURS not in root or "state" not in root[_OURS]:
        return {}
    if (version := root[_OURS].attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"{name} has format version {version}. Upgrade cornu to read it.")
    return dict(json.loads(root[_OURS]["state"][()]))


def _mismatch(layer: Layer, store: Store) -> str | None:
    if type(layer).load_own_variables is not Layer.load_own_variables:
        return None  # only the layer knows what it stored
    ours, theirs = [variable.shape for variable in layer._own_weights()], store.shapes()
    if ours == theirs:
        return None
    has = f"has shapes {ours}" if layer.built else "is not built"
    return f"layer '{layer.name}' ({type(layer).__name__}) {has}, and the file has {theirs}"


def _read_optimizer(optimizer: Optimizer, store: Store, variables: list[Any], name: str) -> None:
    has_slots = len(store) > len(optimizer.variables)
    if not optimizer.built and has_slots and variables and all(v is not None for v in variables):
        with concretely(), scoped(defer_initialization=True):
            optimizer.build(variables)
    ours, theirs = [variable.shape for variable in optimizer.variables], store.shapes()
    was_unused = theirs == ours[: len(theirs)] and not any(theirs) and not store["0"]
    if ours == theirs or was_unused:
        for position, variable in enumerate(optimizer.variables):
            variable.assign(
                store[str(position)] if position < len(theirs) else np.zeros(variable.shape)
            )
    else:
        warnings.warn(
            f"Optimizer '{optimizer.name}' keeps its state: it has {len(ours)} variables, and the "
            f"{len(theirs)} in {name} do not fit. To resume training, give it the same settings, "
            "and `build` it for the same variables before loading.",
            stacklevel=4,
        )
