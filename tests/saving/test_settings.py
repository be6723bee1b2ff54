"""Every setting that is made after construction survives a file and a backup."""

import warnings

import numpy as np
import pytest

import cornu
from cornu import callbacks, layers, ops, optimizers
from cornu.saving import load_model
from cornu.saving.reader import open_contents
from tests.helpers import assert_close
from tests.saving.files import WHOLE, X, Y, save, small, state


class Gate(layers.Layer):
    """Its config has `gain` as it was passed, and nothing of its sublayers."""

    is_negated = False

    def __init__(self, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        self.gain, self.bounds, self._shift = gain, (-9.0, 9.0), 0.0
        self.dense, self.dropout = layers.Dense(3, "tanh"), layers.Dropout(0.1, seed=1)

    def shift_by(self, shift):
        self._shift = shift

    def call(self, x):
        y = ops.clip(self.dropout(self.dense(x)) * self.gain + self._shift, *self.bounds)
        return -y if self.is_negated else y


class Power(cornu.losses.Loss):
    def __init__(self, exponent=2.0):
        super().__init__()
        self.exponent = exponent

    def call(self, y_true, y_pred):
        return ops.mean(ops.abs(y_true - y_pred) ** self.exponent, -1)


OWN = {"Gate": Gate, "Power": Power}


def network():
    cornu.utils.set_random_seed(0)
    limit = cornu.constraints.MaxNorm(0.5)
    first = layers.Dense(3, "relu", bias_initializer="ones", kernel_constraint=limit, name="first")
    model = cornu.Sequential([cornu.Input((3,)), first, Gate(name="gate")])
    model.compile(optimizers.AdamW(0.1, weight_decay=0.5), Power())
    model.optimizer.build(model.trainable_variables)
    return model


def setting(place, value):
    """Give a function that assigns to a place such as "gate.dense.activation"."""

    def change(model):
        start, *steps, name = place.split(".")
        obj = model if start == "model" else model.get_layer(start)
        for step in steps:
            obj = getattr(obj, step)
        setattr(obj, name, value)

    return change


VALUES = {
    "model.optimizer.weight_decay": 0.9,
    "model.optimizer.beta_1": 0.1,
    "model.optimizer.clipvalue": 0.01,
    "model.optimizer.learning_rate": optimizers.schedules.ExponentialDecay(0.3, 1, 0.5),
    "model.loss.exponent": 4.0,
    "first.activation": cornu.activations.sigmoid,
    "first.dtype_policy": "mixed_bfloat16",
    "first.trainable": False,
    "first.kernel.trainable": False,
    "first.kernel.constraint": None,
    "first.bias.constraint": cornu.constraints.MaxNorm(0.1),
    "first.bias.regularizer": cornu.regularizers.L2(9.0),
    "first.bias.overwrite_with_gradient": True,
    "gate.gain": 3.0,
    "gate.bounds": (-0.1, 0.2),
    "gate.is_negated": True,
    "gate.dropout.rate": 0.6,
    "gate.dense.activation": cornu.activations.softplus,
    "gate.dense.activity_regularizer": cornu.regularizers.L1(9.0),
}
CHANGES = {place: setting(place, value) for place, value in VALUES.items()} | {
    "a method": lambda model: model.layers[1].shift_by(0.5),
    "undecayed names": lambda model: model.optimizer.exclude_from_weight_decay(var_names=["bias"]),
    "undecayed weights": lambda model: model.optimizer.exclude_from_weight_decay(model.weights[:2]),
}


def trained(model, *hooks, epochs=2):
    model.fit(X, Y, epochs=epochs, shuffle=False, verbose=0, callbacks=list(hooks))
    return state(model)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_file_keeps_it(tmp_path, change, name):
    CHANGES[change](model := network())
    with warnings.catch_warnings(action="error"):
        loaded = load_model(
            save(load_model(save(model, tmp_path / name), OWN), tmp_path / name), OWN
        )
    assert_close(trained(loaded), expected := trained(model), 0)
    assert not all(map(np.array_equal, expected[:4], trained(network())))


def check_backup(folder, change):
    def changing(model):
        return callbacks.LambdaCallback(on_epoch_end=lambda at, _: at or CHANGES[change](model))

    expected = trained(model := network(), changing(model), epochs=4)
    crash = callbacks.LambdaCallback(on_epoch_begin=lambda at, _: 1 / (at - 2))
    with pytest.raises(ZeroDivisionError):
        model = network()
        trained(model, changing(model), crash, callbacks.BackupAndRestore(folder), epochs=4)
    model = network()
    with warnings.catch_warnings(action="error"):
        resumed = trained(model, changing(model), callbacks.BackupAndRestore(folder), epochs=4)
    assert_close(resumed, expected, 0)
    assert not all(map(np.array_equal, expected[:4], trained(network(), epochs=4)))


@pytest.mark.parametrize("change", CHANGES)
def test_a_backup_keeps_it(tmp_path, change):
    check_backup(tmp_path, change)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_a_backup_keeps_it_on_each_engine(large_engine, tmp_path, change):
    check_backup(tmp_path, change)


@pytest.mark.parametrize("change", ["gate.gain", "undecayed weights"])
@pytest.mark.slow
def test_an_orbax_checkpoint_keeps_it(tmp_path, change):
    CHANGES[change](model := network())
    trained(model, callbacks.OrbaxCheckpoint(tmp_path))
    assert_close(trained(load_model(tmp_path, OWN)), trained(model), 0)


def test_exclusions_inside_wrappers_on_every_engine(training_engine, tmp_path):
    inner = [optimizers.AdamW(0.1, weight_decay=1.0) for _ in range(2)]
    choice = optimizers.OptimizerMap(inner[0], {".*last.*": inner[1]})
    stack = [layers.Dense(1, bias_initializer="ones", name=name) for name in ("first", "last")]
    model = cornu.Sequential([cornu.Input((1,)), *stack])
    model.compile(optimizers.LossScaleOptimizer(optimizers.MultiOptimizer(choice)), "mse")
    inner[1].exclude_from_weight_decay([stack[1].bias])
    loaded = load_model(save(model, tmp_path / "m.keras"))
    loaded.optimizer.apply([np.zeros(v.shape, "float32") for v in loaded.weights], loaded.weights)
    assert_close([layer.bias for layer in loaded.layers], [np.array([0.9]), np.array([1.0])])


def test_the_settings_of_compile(tmp_path):
    model = small()
    model.run_eagerly, model.steps_per_execution, model.jit_compile = True, 3, False
    loaded = load_model(save(model, tmp_path / "m.keras"))
    assert (loaded.run_eagerly, loaded.steps_per_execution, loaded.jit_compile) == (True, 3, False)


@pytest.mark.parametrize("name", WHOLE)
def test_a_sublayer_in_the_place_of_another(tmp_path, name):
    model = cornu.Sequential([cornu.Input((3,)), gate := Gate()])
    gate.dense = layers.Dense(3, "sigmoid", use_bias=False)
    gate.dropout = Gate(2.0)
    gate.dropout.gain = 3.0
    expected = model(X)
    assert_close(load_model(save(model, tmp_path / name), OWN)(X), expected, 0)


@pytest.mark.parametrize("value", [lambda x: x, np.zeros(10**6), {1, 2}], ids=type)
def test_what_a_file_cannot_hold_is_named(tmp_path, value):
    (model := network()).layers[1].gain = value
    with pytest.warns(UserWarning, match="`gain` of 'gate' had been set to what a file cannot"):
        load_model(save(model, tmp_path / "m.keras"), OWN)


def test_only_settings_are_stored(tmp_path):
    """Not what constructors assign, which may be of this machine, nor what is hung on a model."""

    class Private(Gate):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.bounds = "a secret"

    (layer := Private()).notes = "a secret"
    layer.add_weight()
    with open_contents(save(cornu.Sequential([layer]), tmp_path / "m.keras")) as contents:
        assert b"secret" not in contents.arrays["cornu/state"].read().tobytes()


def test_keras_opens_such_a_file(keras, tmp_path):
    model = small()
    model.layers[0].activation = cornu.activations.sigmoid
    model.layers[0].bias.regularizer = cornu.regularizers.L2()
    model.optimizer.exclude_from_weight_decay(model.weights[:1], ["bias"])
    assert_close(keras.saving.load_model(save(model, tmp_path / "m.keras"))(X), model(X))


def test_a_file_sets_no_method_or_private_attribute(tmp_path):
    model = small()
    forged = {"layers/dense/": {name: [None, []] for name in ("call", "_members", "__class__")}}
    cornu.weights.changes.restore_attributes(model, {"attributes": forged})
    assert_close(load_model(save(model, tmp_path / "m.keras"))(X), model(X), 0)
