"""Compiled functions follow the attributes that they read, and only those."""

import copy
import dataclasses
import gc
import warnings
import weakref

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.attributes import Watched
from tests.ops.test_dtypes import explicit_x64  # noqa: F401

X = np.full((2, 1), -2.0, "float32")


@dataclasses.dataclass
class Options:
    factor: float = 1.0


def custom(call, **attributes):
    """Make a layer of a class of its own, with a list of the times that its `call` ran."""
    ran = []
    layer = type("Custom", (cornu.Layer,), {"call": lambda s, x: (ran.append(1), call(s, x))[1]})()
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer, ran


def compiled(*stack, optimizer="sgd", loss="mae", **options):
    model = cornu.Sequential([cornu.Input((1,)), *stack])
    model.compile(optimizer, loss, jit_compile=True, **options)
    return model


def answer(model):
    return model.predict_on_batch(X)[0].item()


def test_the_axes_of_a_built_in_layer_are_followed(compiling_engine):
    x = np.float32([[[1, 2], [3, 4]]])
    layer = layers.Dot([1, 1])
    product = cornu.jit(lambda x: layer([x, x]))
    np.testing.assert_allclose(ops.convert_to_numpy(product(x))[0], x[0].T @ x[0])
    layer.axes[:] = [2, 2]
    np.testing.assert_allclose(ops.convert_to_numpy(product(x))[0], x[0] @ x[0].T)


def test_the_next_prediction_follows_a_built_in_layers_attribute(engine):
    model = compiled(layers.Dense(1, kernel_initializer="ones"))
    assert answer(model) == -2
    model.layers[0].activation = cornu.activations.relu
    assert answer(model) == 0


def test_the_next_step_follows_a_rate_that_a_callback_sets(training_engine):
    model = compiled(layers.Dropout(0.0), layers.Dense(1, kernel_initializer="ones"))
    model.optimizer.learning_rate = 0.0
    rates, x = [0.0, 0.5, 0.0], np.ones((64, 1), "float32")
    change = cornu.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: setattr(model.layers[0], "rate", rates[epoch])
    )
    history = model.fit(x, x, 64, epochs=3, verbose=0, callbacks=[change]).history
    assert history["loss"] == [0, 1, 0]  # with dropout each output is 0 or 2


CHANGES = {
    "flag": (lambda s, x: x * 3 if s.on else x, {"on": False}, "layer.on = True"),
    "private": (lambda s, x: x * s._n, {"_n": 1}, "layer._n = 3"),
    "new": (lambda s, x: x * getattr(s, "n", 1), {}, "layer.n = 3"),
    "deleted": (lambda s, x: x * getattr(s, "n", 3), {"n": 1}, "del layer.n"),
    "class": (lambda s, x: x * getattr(s, "n", 1), {}, "type(layer).n = 3"),
    "array": (lambda s, x: ops.multiply(x, s.n), {"n": np.ones(1)}, "layer.n = np.full(1, 3.0)"),
    "in_array": (lambda s, x: ops.multiply(x, s.n), {"n": np.ones(1)}, "layer.n[0] = 3"),
    "list": (lambda s, x: x * sum(s.n), {"n": [1]}, "layer.n.append(2)"),
    "nested": (lambda s, x: x * s.n["a"][0], {"n": {"a": [1]}}, "layer.n['a'][0] = 3"),
    "record": (lambda s, x: x * s.n.factor, {"n": Options()}, "layer.n.factor = 3"),
    "method": (lambda s, x: x, {}, "layer.call = lambda x: x * 3"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_users_attribute_is_followed_however_it_changes(compiling_engine, case):
    call, attributes, change = CHANGES[case]
    layer, _ = custom(call, **copy.deepcopy(attributes))
    fn = cornu.jit(layer)
    assert float(fn(X)[0, 0]) == -2
    exec(change, {"layer": layer, "np": np})
    assert float(fn(X)[0, 0]) == -6


def test_settings_of_losses_penalties_weights_and_optimizers_are_followed(training_engine):
    dense = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = compiled(dense, optimizer=cornu.optimizers.SGD(0.0), loss=cornu.losses.Huber(4.0))
    assert model.train_on_batch(X, X * 0) == 2
    model.loss.delta = 1.0
    assert model.train_on_batch(X, X * 0) == 1.5
    dense.kernel.regularizer = cornu.regularizers.L2(1.0)
    assert model.train_on_batch(X, X * 0) == 2.5
    dense.kernel.regularizer.l2 = 2.0
    assert model.train_on_batch(X, X * 0) == 3.5
    model.optimizer.learning_rate, model.optimizer.clipvalue = 1.0, 0.25
    model.train_on_batch(X, X * 0)
    assert dense.get_weights()[0] == 0.75
    dense.kernel.constraint = lambda w: w * 0
    model.train_on_batch(X, X * 0)
    assert dense.get_weights()[0] == 0


def test_the_dtype_of_inputs_follows_a_change_of_autocast(training_engine, explicit_x64):  # noqa: F811
    model = cornu.Sequential([cornu.Input((1,), dtype="float64"), layers.Identity()])
    x = np.array([[1 + 2.0**-40]])
    assert model.predict_on_batch(x) == 1
    model.autocast = model.layers[0].autocast = False
    assert model.predict_on_batch(x) == x


def test_what_is_unread_equal_or_back_to_its_old_value_compiles_nothing(compiling_engine):
    layer, ran = custom(lambda s, x: x * s.n, n=1.5)
    model = compiled(layer)
    answer(model)
    layer.n = 3.0
    answer(model)
    count = len(ran)
    for n in (1.5, 3.0, 1.5):
        layer.n, layer.note, model.note = n + 0.0, object(), object()
        assert answer(model) == -2 * n
    assert len(ran) == count


def test_a_layer_that_writes_attributes_in_call_is_not_compiled_for_ever(compiling_engine):
    def call(self, x):
        self.calls, self.last = self.calls + 1, x
        self.shapes.append(x.shape)
        return self.last * self.n

    layer, _ = custom(call, calls=0, shapes=[], n=1)
    fn = cornu.jit(layer)
    for _ in range(3):
        fn(X), layer(X)
    assert fn.trace_count == 1
    layer.n = 2
    assert float(fn(X)[0, 0]) == -4


def test_an_attribute_that_build_or_the_first_call_makes_is_followed(compiling_engine):
    class Lazy(cornu.Layer):
        cached = None

        def build(self, input_shape):
            self.n = 1

        def call(self, x):
            if self.cached is None:
                self.cached = vars(self).get("source", 1)
            return x * self.n * self.cached

    fn = cornu.jit(layer := Lazy())
    assert float(fn(X)[0, 0]) == -2
    layer.n = 2
    assert float(fn(X)[0, 0]) == -4
    layer.cached, layer.source = None, 3
    assert float(fn(X)[0, 0]) == -12


def test_an_attribute_that_keeps_changing_is_named_once_and_old_programs_are_dropped():
    cornu.set_backend("jax")
    layer, _ = custom(lambda s, x: x * s.factor, factor=0)
    fn, programs = cornu.jit(layer), weakref.WeakSet()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(20):
            layer.factor = n
            assert float(fn(X)[0, 0]) == -2 * n
            programs.update(trace for cache in fn._caches.values() for trace in cache.traces)
    assert len(caught) == 1 and "`factor` of 'custom" in str(caught[0].message)
    gc.collect()
    assert len(programs) < 10


def test_reads_cost_nothing_once_a_trace_has_ended_or_failed():
    cornu.set_backend("jax")
    with pytest.raises(ZeroDivisionError):
        cornu.jit(lambda x: 1 // 0)(X)
    assert "__getattribute__" not in vars(Watched)
