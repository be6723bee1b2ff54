"""Every optimizer and option follows Keras' trajectory, with the same state in the same order."""

import functools
import json

import numpy as np
import pytest

import cornu
from cornu import ops, optimizers
from cornu.errors import ShapeError
from tests.helpers import TRAINING_ENGINES, assert_close, floats, sampled

SHAPES = {"kernel": (3, 2), "bias": (2,)}
GRADS = [[floats(*s, seed=i) * 0.5 ** (i % 4) for s in SHAPES.values()] for i in range(7)]
EMA = {"use_ema": True, "ema_momentum": 0.7}
SUMS = {"gradient_accumulation_steps": 3}


def halving(lib):
    class Halving(lib.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 / (1 + lib.ops.cast(step, "float32"))

    return Halving()


def signum(lib):
    class Signum(lib.optimizers.Optimizer):
        def __init__(self, learning_rate, **kwargs):
            super().__init__(learning_rate=learning_rate, **kwargs)

        def build(self, variables):
            super().build(variables)
            self.means = []
            for variable in variables:
                self.means.append(self.add_variable_from_reference(variable, name="mean"))

        def update_step(self, gradient, variable, learning_rate):
            mean = self.means[self._get_variable_index(variable)]
            self.assign_add(mean, (-mean + gradient) * 0.3)
            self.assign_sub(variable, lib.ops.sign(mean) * learning_rate)

    return Signum


ROWS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.8}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"clipnorm": 0.5}),
    ("SGD", {"clipvalue": 0.5}),
    ("SGD", {"global_clipnorm": 0.5}),
    ("SGD", {"loss_scale_factor": 8.0, "clipnorm": 0.1}),
    ("SGD", {"learning_rate": halving, "weight_decay": 0.3}),
    ("SGD", {"learning_rate": lambda lib: lambda: 0.2}),
    ("SGD", {"constrained": True}),
    ("SGD", {"ema_overwrite_frequency": 3, **EMA}),
    ("SGD", SUMS),
    ("SGD", {"clipnorm": 0.2, "weight_decay": 0.3, **SUMS}),
    ("SGD", {"learning_rate": halving, **SUMS}),
    ("SGD", {**EMA, **SUMS}),
    ("SGD", {"ema_overwrite_frequency": 2, **EMA, **SUMS}),
    ("RMSprop", {}),
    ("RMSprop", {"rho": 0.7, "momentum": 0.5, "epsilon": 0.01}),
    ("RMSprop", {"centered": True}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adam", {}),
    ("Adam", {"beta_1": 0.5, "beta_2": 0.6, "epsilon": 0.01, "amsgrad": True, **EMA}),
    ("Adam", {"learning_rate": halving}),
    ("Adam", SUMS),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "spared": "by_name"}),
    ("AdamW", {"weight_decay": 0.3, "spared": "by_list", "amsgrad": True}),
    ("Signum", {"weight_decay": 0.1, **EMA}),
    ("Signum", SUMS),
]
NAMES = [f"{at}-{'-'.join([name, *options])}" for at, (name, options) in enumerate(ROWS)]


def set_up(lib, name, options):
    options = {"learning_rate": 0.1} | {k: v(lib) if callable(v) else v for k, v in options.items()}
    variables = [lib.Variable(floats(*shape, seed=50), name=n) for n, shape in SHAPES.items()]
    if options.pop("constrained", False):
        variables[0].constraint = lambda w: lib.ops.clip(w, -0.5, 0.5)
    spared = options.pop("spared", None)
    optimizer = (signum(lib) if name == "Signum" else getattr(lib.optimizers, name))(**options)
    if spared:
        which = {"by_name": {"var_names": ["^bi"]}, "by_list": {"var_list": variables[:1]}}
        optimizer.exclude_from_weight_decay(**which[spared])
    return optimizer, variables


def trajectory(lib, row, wrap=lambda fn: fn):
    optimizer, variables = set_up(lib, *ROWS[row])
    step, seen = wrap(lambda grads: optimizer.apply(grads, variables)), []
    for grads in GRADS:
        step([lib.ops.convert_to_tensor(grad) for grad in grads])
        seen.append([v.numpy() for v in (*variables, *optimizer.variables)])
    optimizer.finalize_variable_values(variables)
    return seen, [v.numpy() for v in variables], int(optimizer.iterations)


expected = functools.cache(trajectory)


@pytest.mark.parametrize("row", range(len(ROWS)), ids=NAMES)
def test_eager(engine, keras, row):
    assert_close(trajectory(cornu, row), expected(keras, row))


@pytest.mark.parametrize(
    ("backend", "row"),
    [
        sampled(backend, row, name=f"{backend}-{name}", one_in=5)
        for row, name in enumerate(NAMES)
        for backend in TRAINING_ENGINES
    ],
)
@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_compiled(keras, backend, row):
    cornu.set_backend(backend)
    cornu.state.settings.inductor = False  # tracing is under test, and Inductor takes minutes
    assert_close(trajectory(cornu, row, cornu.jit), expected(keras, row))


@pytest.mark.parametrize("row", [2, 15, 21, 27], ids=NAMES.__getitem__)
def test_stateless_apply(engine, keras, row):
    optimizer, variables = set_up(cornu, *ROWS[row])
    optimizer.build(variables)
    before = [v.numpy() for v in (*variables, *optimizer.variables)]
    weights, state = before[:2], before[2:]
    for grads in GRADS:
        weights, state = optimizer.stateless_apply(state, grads, weights)
    assert_close([*weights, *state], expected(keras, row)[0][-1])
    assert_close([v.numpy() for v in (*variables, *optimizer.variables)], before, 0)


@pytest.mark.parametrize("row", [2, 15, 19, 21, 24], ids=NAMES.__getitem__)
def test_configs_open_on_both_sides(keras, row):
    ours, theirs = (set_up(lib, *ROWS[row])[0] for lib in (cornu, keras))
    config = theirs.get_config() | {"name": None}
    for source, made, target in ((cornu, ours, keras), (keras, theirs, cornu)):
        copy = target.optimizers.deserialize(
            json.loads(json.dumps(source.optimizers.serialize(made)))
        )
        assert copy.get_config() | {"name": None} == config


def test_gradients_may_be_variables(engine, keras):
    optimizer, variables = set_up(cornu, *ROWS[20])
    grads = [cornu.Variable(grad) for grad in GRADS[0]]
    assert int(optimizer.apply_gradients(zip(grads, variables, strict=True))) == 1
    assert_close(variables, expected(keras, 20)[0][0][:2])
    assert_close(grads, GRADS[0], 0)


def test_changed_settings_reach_a_compiled_step(training_engine):
    optimizer, weight = optimizers.SGD(1.0), cornu.Variable(0.0)
    step = cornu.jit(lambda grad: optimizer.apply([grad], [weight]))
    seen = []
    for name, value in (("learning_rate", 1.0), ("learning_rate", 2.0), ("clipvalue", 1.0)):
        setattr(optimizer, name, value)
        step(ops.convert_to_tensor(-3.0))
        seen.append(float(weight))
    assert seen == [3, 9, 11]


def test_the_moving_average_keeps_to_a_constraint(engine):
    optimizer, weight = optimizers.SGD(1.0, **EMA), cornu.Variable([0.0])
    weight.constraint = lambda w: ops.minimum(w, 0.5)
    optimizer.apply([[-1.0]], [weight])
    optimizer.finalize_variable_values([weight])
    assert weight.numpy().tolist() == [0.5]


def test_a_global_norm_beyond_float16(engine):
    weight = cornu.Variable([0.0, 0.0], dtype="float16")
    optimizers.SGD(1.0, global_clipnorm=5.0).apply([np.array([300, 400], "float16")], [weight])
    assert_close(weight, np.array([-3.0, -4.0]), 1e-2)


def test_a_missing_gradient_warns(engine):
    optimizer, variables = set_up(cornu, "Adam", {})
    with pytest.warns(UserWarning, match="bias"):
        optimizer.apply([GRADS[0][0], None], variables)
    assert_close(variables[1], floats(2, seed=50), 0)


@pytest.mark.parametrize(
    ("grads", "error", "words"),
    [
        (GRADS[0][::-1], ShapeError, "kernel"),
        (GRADS[0][:1], ValueError, "1 gradients for 2"),
        ([None, None], ValueError, "Every gradient is None"),
    ],
)
def test_bad_gradients_change_nothing(engine, grads, error, words):
    optimizer, variables = set_up(cornu, "AdamW", {})
    with pytest.raises(error, match=words):
        optimizer.apply(grads, variables)
    assert_close(variables, set_up(cornu, "SGD", {})[1], 0)
    assert int(optimizer.iterations) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": "fast"},
        {"clipnorm": 1, "clipvalue": 1},
        {"gradient_accumulation_steps": 1},
        {"ema_momentum": 2},
        {"beta_1": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        optimizers.Adam(**options)
