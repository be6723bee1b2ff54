"""Small models, the formats that they go in, and ways to damage the files."""

import json
import zipfile

import numpy as np

import cornu
from tests.helpers import floats

X, Y = floats(4, 3), floats(4, 3, seed=1)
WHOLE = ("m.keras", "folder", "m.h5")
FORMATS = (*WHOLE, "m.weights.h5", "m.weights.json", "m.safetensors")


def small(lib=cornu, units=5, optimizer="adam", **options):
    stack = [lib.layers.Dense(3, **options), lib.layers.BatchNormalization(**options)]
    stack += [lib.layers.Dense(units, **options), lib.layers.Dense(3, **options)]
    model = lib.Sequential([lib.Input((3,)), *stack])
    model.compile(optimizer, "mse", metrics=["mae"])
    return model


def stepped(model):
    """Give the optimizer some state, on any engine."""
    weights = model.trainable_weights
    model.optimizer.apply([floats(*v.shape) for v in weights], weights)
    return model


def state(model):
    return [np.array(v.numpy()) for v in (*model.weights, *model.optimizer.variables)]


def save(model, path, **options):
    if path.name.endswith(".json"):
        model.save_weights(path, max_shard_size=6000 / 2**30, **options)
    elif path.name.endswith((".weights.h5", ".safetensors")):
        model.save_weights(path, **options)
    else:
        model.save(path, zipped=bool(path.suffix), **options)
    return path


def snapshot(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def rewrite(path, member, change, packing=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members.get(member))
    with zipfile.ZipFile(path, "w", packing) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


def edit_config(path, change):
    def changed(text):
        change(config := json.loads(text))
        return json.dumps(config)

    rewrite(path, "config.json", changed)
