import functools
import json

import numpy as np
import pytest

import cornu
from cornu import ops
from cornu.optimizers import schedules
from tests.helpers import assert_close

ROWS = [
    ("ExponentialDecay", (0.5, 4, 0.7)),
    ("ExponentialDecay", (0.5, 3, 0.7, True)),
    ("InverseTimeDecay", (0.5, 4, 0.7)),
    ("InverseTimeDecay", (0.5, 3, 0.7, True)),
    ("PiecewiseConstantDecay", ([3, 10], [1.0, 0.5, 0.1])),
    ("PolynomialDecay", (0.5, 12)),
    ("PolynomialDecay", (0.5, 6, 0.1, 0.5, True)),
    ("CosineDecay", (0.5, 12)),
    ("CosineDecay", (0.1, 9, 0.2, "warm", 0.5, 4)),
    ("CosineDecay", (0.1, 9, 0.2, "cold", None, 4)),
    ("CosineDecayRestarts", (0.5, 3)),
    ("CosineDecayRestarts", (0.5, 6, 1.0, 0.5, 0.1)),
    ("CosineDecayRestarts", (0.5, 5, 1.5, 0.8)),
]


@functools.cache
def keras_learning_rates(keras, row):
    name, args = ROWS[row]
    schedule = getattr(keras.optimizers.schedules, name)(*args)
    return [np.array(schedule(step)) for step in range(20)]


@pytest.mark.parametrize(("name", "args"), ROWS)
def test_learning_rates_and_configs_equal_keras(engine, keras, name, args):
    other = keras.optimizers.schedules
    ours, theirs = getattr(schedules, name)(*args), getattr(other, name)(*args)
    assert ours.get_config() == theirs.get_config()
    expected = keras_learning_rates(keras, ROWS.index((name, args)))
    loaded = schedules.deserialize(json.loads(json.dumps(other.serialize(theirs))))
    assert_close([loaded(step) for step in range(20)], expected)
    assert_close(ours(ops.arange(20)), np.array(expected))
    assert other.deserialize(schedules.serialize(ours)).get_config() == ours.get_config()


def test_a_schedule_drives_a_compiled_step(training_engine):
    optimizer = cornu.optimizers.SGD(schedules.PiecewiseConstantDecay([1], [1.0, 0.25]))
    weight = cornu.Variable(0.0)
    step = cornu.jit(lambda: optimizer.apply([-1.0], [weight]))
    for _ in range(4):
        step()
    assert float(weight) == 2.5


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("CosineDecay", (0.1, 0), "decay_steps"),
        ("CosineDecayRestarts", (0.1, 5, 0), "t_mul"),
        ("PiecewiseConstantDecay", ([1, 2], [1.0, 0.5]), "one fewer"),
        ("PiecewiseConstantDecay", ([2, 1], [1.0, 0.5, 0.1]), "rise"),
    ],
)
def test_bad_arguments(name, args, words):
    with pytest.raises(ValueError, match=words):
        getattr(schedules, name)(*args)
