"""Writes a model's variables to an HDF5 file, and reads them back."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Iterator, Mapping, MutableMapping
from typing import IO, Any

import h5py
import numpy as np

from cornu import dtypes
from cornu.core.conversion import to_numpy
from cornu.core.frames import concretely
from cornu.core.variable import Variable, assign_all
from cornu.engines.base import Array
from cornu.layers import Layer
from cornu.layers.lora import LowRank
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
        """Give the shapes of the arrays "0", "1" and so on; None for what holds no numbers."""
        items: list[Any] = [self._group.get(str(i)) for i in range(len(self))]
        return [item.shape if _holds_numbers(item) else None for item in items]


def _holds_numbers(item: Any) -> bool:
    if not isinstance(item, h5py.Dataset):
        return False
    return bool(item.dtype.kind in "biufc" or item.attrs.get("dtype") == "bfloat16")


def _weight_keys(objects: list[tuple[str, Any]]) -> dict[Variable, str]:
    layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
    return {
        v: f"{path}{i}" for path, layer in layers[::-1] for i, v in enumerate(layer._own_weights())
    }


def _seed_states(objects: list[tuple[str, Any]]) -> dict[str, Variable]:
    layers = [(path, obj) for path, obj in objects if isinstance(obj, Layer)]
    return {f"{path}{i}": v for path, layer in layers for i, v in enumerate(layer._own_seeds())}


def _listed(size: Any) -> Any:
    """Spell what `build` may get that JSON does not know: NumPy's ints, an engine's shapes."""
    if hasattr(size, "__iter__"):
        return list(size)
    return int(size) if hasattr(size, "__index__") else None


def write_weights(model: Layer, file: IO[bytes]) -> None:
    """Write the state of `model`, and of the optimizers that it holds."""
    objects = list(stored_objects(model))
    keys = _weight_keys(objects)
    updated: dict[str, list[str | None]] = {}
    with h5py.File(file, "w") as root:
        for path, obj in objects:
            group = root.create_group(f"{path}vars")
            group.attrs["name"] = obj.name
            obj.save_own_variables(Store(group))
            if isinstance(obj, Optimizer) and obj.built:
                updated[path] = [keys.get(v) for v in obj._trainable_variables]
        seeds = {key: state.numpy().tolist() for key, state in _seed_states(objects).items()}
        ours = root.require_group(_OURS)
        ours.attrs["format_version"] = FORMAT_VERSION
        shapes = {path: obj._build_shapes for path, obj in objects if isinstance(obj, Layer)}
        extras = {"optimized": updated, "seeds": seeds, "shapes": shapes}
        ours["state"] = json.dumps(extras, default=_listed)


def read_weights(
    model: Layer, file: Any, name: str, skip_mismatch: bool = False, undo: bool = True
) -> None:
    """Load what `write_weights` or Keras wrote. If anything does not fit, nothing is changed.

    Layers with their own `load_own_variables` cannot be checked first. `undo` keeps a copy of the
    weights in case one of those fails.
    """
    with contextlib.ExitStack() as stack:
        try:
            root = stack.enter_context(h5py.File(file, "r"))
            filled, extras = filled_paths(root), _read_extras(root)
        except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{name} holds no readable weights: {error}") from None
        objects = list(_built(stored_objects(model), extras.get("shapes", {})))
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
        unused = [p for p in filled if p not in stores and "optimizer" not in p]
        if unused and not skip_mismatch:
            warnings.warn(f"The model has no layers for {unused} in {name}.", stacklevel=3)
        if undo and any(_loads_itself(layer) for _, layer in layers):
            stack.enter_context(_restored_on_failure(model.weights))
        for path, layer in layers:
            if path not in problems:
                layer.load_own_variables(stores[path])
        optimizers = [obj for _, obj in objects if isinstance(obj, Optimizer)]
        wrapped = {inner for outer in optimizers for inner in outer._of_kind("optimizer")}
        by_key = {key: variable for variable, key in _weight_keys(objects).items()}
        for path, obj in objects:
            # An optimizer's arrays include those of the optimizers inside it.
            if isinstance(obj, Optimizer) and len(stores[path]) and obj not in wrapped:
                keys = extras.get("optimized", {}).get(path)
                guess = model.trainable_variables if path == "optimizer/" else []
                variables = guess if keys is None else [by_key.get(key) for key in keys]
                _read_optimizer(obj, stores[path], variables, name)
        for key, state in _seed_states(objects).items():
            if key in extras.get("seeds", ()):
                state.assign(np.array(extras["seeds"][key], "int32"))


def _built(objects: Iterator[tuple[str, Any]], shapes: Mapping[str, Any]) -> Iterator[Any]:
    """Build the layers that the model's `call` does not reach, such as those of a custom step."""
    for path, obj in objects:  # an object's children are looked for only after it is yielded
        if isinstance(obj, Layer) and not obj.built and shapes.get(path):
            with scoped(defer_initialization=True):
                obj.build_from_config({"shapes_dict": shapes[path]})
        yield path, obj


def filled_paths(root: Any) -> list[str]:
    """List the objects that have arrays, and make sure that all those are in this very file."""
    links: dict[str, Any] = {}
    root.visititems_links(links.__setitem__)
    paths = {}
    for key, link in links.items():
        item = root[key] if isinstance(link, h5py.HardLink) else None
        is_array = isinstance(item, h5py.Dataset)
        if item is None or (is_array and (root[key].external or root[key].is_virtual)):
            raise ValueError(f"{key} points to data elsewhere.")
        path, found, _ = key.rpartition("vars/")
        if is_array and found:
            paths[path] = True
    return list(paths)


def _read_extras(root: Any) -> Mapping[str, Any]:
    if _OURS not in root or "state" not in root[_OURS]:
        return {}
    if (version := root[_OURS].attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"it has format version {version}. Upgrade cornu to read it.")
    return dict(json.loads(root[_OURS]["state"][()]))


@contextlib.contextmanager
def _restored_on_failure(variables: list[Variable]) -> Iterator[None]:
    before = [variable.numpy() for variable in variables]
    try:
        yield
    except BaseException:
        assign_all(variables, before, "The model")
        raise


def _loads_itself(layer: Layer) -> bool:
    return type(layer).load_own_variables not in (
        Layer.load_own_variables,
        LowRank.load_own_variables,
    )


def _mismatch(layer: Layer, store: Store) -> str | None:
    if _loads_itself(layer):
        return None  # only the layer knows what it stored
    ours, theirs = [variable.shape for variable in layer._stored_weights()], store.shapes()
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
    if ours == theirs or type(optimizer).load_own_variables is not Optimizer.load_own_variables:
        optimizer.load_own_variables(store)
    elif any(shape != () for shape in theirs) or not optimizer._start_over(
        [store[str(at)] for at in range(len(theirs))]
    ):
        warnings.warn(
            f"Optimizer '{optimizer.name}' keeps its state: it has {len(ours)} variables, and the "
            f"{len(theirs)} in {name} do not fit. To resume training, give it the same settings, "
            "and `build` it for the same variables before loading.",
            stacklevel=4,
        )
