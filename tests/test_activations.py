import numpy as np
import pytest

from cornu import activations
from tests.helpers import assert_close, floats

X = np.concatenate([floats(3, 4, low=-4, high=4), [[-60, 0, 1, 60]]], dtype="float32")
# The last is tested with the files of Keras 2, which alone has it.
NAMES = sorted(
    set(activations.__all__) - {"get", "serialize", "deserialize", "legacy_hard_sigmoid"}
)
PLAIN = [(name, {}) for name in NAMES if name != "threshold"]
OPTIONS = [
    ("relu", {"negative_slope": 0.1, "max_value": 2.0, "threshold": 1.0}),
    ("relu", {"threshold": 1.0}),
    ("relu", {"max_value": 2.0}),
    ("leaky_relu", {"negative_slope": 0.5}),
    ("elu", {"alpha": 2.0}),
    ("gelu", {"approximate": True}),
    ("softmax", {"axis": 0}),
    ("log_softmax", {"axis": 0}),
    ("celu", {"alpha": 2.0}),
    ("glu", {"axis": 0}),
    ("hard_shrink", {"threshold": 1.5}),
    ("soft_shrink", {"threshold": 1.5}),
    ("sparsemax", {"axis": 0}),
    ("squareplus", {"b": 2}),
    ("threshold", {"threshold": 1.0, "default_value": 7.0}),
]


@pytest.mark.parametrize(("name", "options"), PLAIN + OPTIONS)
def test_values_equal_keras(keras, engine, name, options):
    assert_close(activations.get(name)(X, **options), keras.activations.get(name)(X, **options))


@pytest.mark.parametrize("name", NAMES)
def test_names_equal_keras(keras, name):
    saved = activations.serialize(activations.get(name))
    assert saved == keras.activations.serialize(keras.activations.get(name))
    assert activations.deserialize(saved) is getattr(activations, name)
