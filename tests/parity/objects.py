"""Makes an object of each public class, in Keras or in cornu, and describes it in plain values."""

import inspect
import re

import numpy as np

from tests.layers.contract import all_rows

NAMESPACES = (
    "layers losses metrics optimizers optimizers.schedules callbacks initializers regularizers "
    "constraints dtype_policies"
).split()

# For the parameters that have no default.
REQUIRED = {
    "bin_boundaries": [0.0, 1.0],
    "boundaries": [2],
    "decay_rate": 0.5,
    "decay_steps": 4,
    "factor": 0.25,
    "filepath": "never_written.keras",
    "filename": "never_written.csv",
    "backup_dir": "never_written",
    "directory": "never_written",
    "first_decay_steps": 4,
    "fn": lambda lib: lib.losses.mean_squared_error,
    "height": 4,
    "height_factor": 0.25,
    "initial_learning_rate": 0.1,
    "inner_optimizer": lambda lib: lib.optimizers.SGD(),
    "input_dim": 5,
    "layer": lambda lib: lib.layers.Dense(2),
    "mode": "int8",
    "num_bins": 3,
    "num_classes": 3,
    "output_dim": 2,
    "precision": 0.5,
    "recall": 0.5,
    "scale": 0.5,
    "schedule": lambda lib: abs,
    "sensitivity": 0.5,
    "specificity": 0.5,
    "target_class_ids": [0],
    "value_range": (0, 255),
    "values": [1.0, 0.5],
    "width": 4,
    "width_factor": 0.25,
}
OPTIONS = {
    "layers.CategoryEncoding": {"num_tokens": 3},
    "layers.Discretization": {"bin_boundaries": [0.0, 1.0]},
    "layers.InputLayer": {"shape": (3,)},
    "layers.RandomPosterization": {"factor": 4},
    "dtype_policies.GPTQDTypePolicy": {"mode": "gptq/4/8"},
    "dtype_policies.AWQDTypePolicy": {"mode": "awq/4/8"},
    "dtype_policies.Int4DTypePolicy": {"mode": "int4/8"},
    "dtype_policies.QuantizedFloat8DTypePolicy": {"mode": "float8"},
}


def _sequential(lib):
    return lib.Sequential([lib.Input((3,)), lib.layers.Dense(2, name="d")], name="m")


def _functional(lib):
    x = lib.Input((3,), name="x")
    return lib.Model(x, lib.layers.Dense(2, name="d")(x) * 2, name="m")


def _trained(lib):
    (model := _functional(lib)).compile("sgd", "mse", metrics=["mae"])
    model.fit(np.zeros((2, 3)), np.zeros((2, 2)), verbose=0)
    return model


OTHERS = {
    "InputSpec": lambda lib: lib.InputSpec(ndim=2),
    "KerasTensor": lambda lib: lib.Input((3,), name="x"),
    "Layer": lambda lib: lib.layers.Layer(),
    "Model": lambda lib: lib.Model(),
    "Model functional": _functional,
    "Model trained": _trained,
    "Sequential": _sequential,
    "Sequential empty": lambda lib: lib.Sequential(),
    "SeedGenerator": lambda lib: lib.random.SeedGenerator(1),
    "Variable": lambda lib: lib.Variable(np.ones(2, "float32"), name="v"),
}


def find(lib, path):
    for name in path.split("."):
        lib = getattr(lib, name)
    return lib


def classes(lib):
    """List the public classes by their own names, without the aliases."""
    return [
        f"{space}.{name}"
        for space in NAMESPACES
        for name in getattr(find(lib, space), "__all__", dir(find(lib, space)))
        if getattr(cls := getattr(find(lib, space), name), "__name__", "") == name
        and isinstance(cls, type)
    ]


def row_of(path):
    return next((row for row in all_rows() if f"layers.{row.name}" == path), None)


def make(lib, path, **options):
    if path in OTHERS:
        return OTHERS[path](lib)
    if row := row_of(path):
        names = list(inspect.signature(find(lib, path).__init__).parameters)[1:]
        kwargs = dict(zip(names, row.args, strict=False)) | row.kwargs | options
        return row.but(args=(), kwargs=kwargs).layer(lib)
    parameters = inspect.signature(find(lib, path)).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    given = {name: REQUIRED[name] for name in needed} | OPTIONS.get(path, {})
    given = {name: x(lib) if callable(x) else x for name, x in given.items()}
    return find(lib, path)(**given | options)


def plain(value):
    """Give what both libraries should agree on. Names lose their numbers."""
    if isinstance(value, str):
        return re.sub(r"_\d+\b", "", value)
    if isinstance(value, (bool, type(None))):
        return value
    if isinstance(value, (int, float, np.number)):
        return float(f"{value:.6g}") if value == value else "nan"
    if isinstance(value, dict):
        if "class_name" in value:
            return value["class_name"]
        return {key: plain(x) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if hasattr(value, "shape") and hasattr(value, "dtype") and hasattr(value, "__array__"):
        return "tensor", list(value.shape)
    if inspect.isroutine(value) or "ufunc" in type(value).__name__:
        return "function"
    return type(value).__name__


def attributes(thing):
    """Give each public attribute that can be read, and the config's entries as "config.name"."""
    found = {}
    for name in (name for name in dir(thing) if not name.startswith("_")):
        try:
            found[name] = plain(getattr(thing, name))
        except Exception:  # such as `output`, before any call
            continue
    try:
        config = thing.get_config()
    except (AttributeError, NotImplementedError):
        config = {}
    return found | {f"config.{name}": plain(value) for name, value in config.items()}


def differences(theirs, ours):
    """Give the attributes of Keras' object that cornu's lacks, or has other values for."""
    theirs, ours = attributes(theirs), attributes(ours)
    return {k: (x, ours.get(k, "missing")) for k, x in theirs.items() if ours.get(k, ...) != x}
