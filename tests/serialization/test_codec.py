import json

import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.serialization import deserialize, serialize, sharing


def through_json(value, **options):
    return deserialize(json.loads(json.dumps(serialize(value))), **options)


@pytest.mark.parametrize(
    "value",
    [
        None,
        "a",
        [1, {"b": 2.5}],
        slice(1, None, 2),
        ...,
        b"ab",
        np.arange(3, dtype="int16"),
        cornu.activations.relu,
    ],
)
def test_values_come_back(value):
    assert repr(through_json(value)) == repr(value)


def double(x):
    return 2 * x


def test_users_functions_must_be_named_when_loading():
    layer = layers.Activation(double)
    assert through_json(layer, custom_objects={"double": double}).activation is double
    with pytest.raises(ValueError, match=r"Unknown function 'double'.*custom_objects"):
        through_json(layer)


def test_a_shared_object_stays_one():
    with sharing():
        config = serialize([layers.Dense(1)] * 2)
    with sharing():
        first, second = deserialize(json.loads(json.dumps(config)))
    assert first is second


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("collections", "Counter"),
        ("keras.layers", "serialize"),
        ("cornu.common.settings", "Settings"),
    ],
)
def test_only_listed_classes_are_made(module, name):
    with pytest.raises(ValueError, match="Unknown class"):
        deserialize({"module": module, "class_name": name, "config": {}})


@pytest.mark.parametrize(
    ("value", "message"), [(lambda x: x, "named function"), (object(), "get_config")]
)
def test_what_cannot_be_saved_is_refused(value, message):
    with pytest.raises(TypeError, match=message):
        serialize(value)


@pytest.mark.parametrize("package", ["activations", "losses", "metrics"])
def test_keras_finds_each_function(keras, package):
    ours, theirs = getattr(cornu, package), getattr(keras, package)
    names = {n for n in ours.__all__ if n.islower() and hasattr(theirs, n)}
    for name in names - {"get", "serialize", "deserialize"}:
        found = keras.saving.deserialize_keras_object(serialize(getattr(ours, name)))
        assert found is getattr(theirs, name)
        assert through_json(getattr(ours, name)) is getattr(ours, name)
