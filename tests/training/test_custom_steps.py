"""Every way of writing a training step or loop gives the weights that `fit` gives."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import cornu
from cornu import layers, ops
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
RNG = np.random.default_rng(0)
X, Y = (RNG.normal(size=(16, n)).astype("float32") for n in (3, 1))
BATCHES = [(X[i : i + 8], Y[i : i + 8]) for i in (0, 8, 0, 8)]
MSE = cornu.losses.MeanSquaredError()


def network(cls=cornu.Model, **options):
    cornu.utils.set_random_seed(0)
    inputs = cornu.Input((3,))
    hidden = layers.BatchNormalization()(layers.Dense(4, "tanh")(inputs))
    model = cls(inputs, layers.Dense(1)(hidden))
    model.compile(cornu.optimizers.SGD(0.1, momentum=0.5), "mse", metrics=["mae"], **options)
    return model


def fit(model):
    return model.fit(X, Y, 8, epochs=2, shuffle=False, verbose=0).history


def assert_trained_as_by_fit(model, history=None):
    with cornu.use_backend("torch"):
        reference = network()
        expected = fit(reference)
    for a, b in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)
    for name in expected if history else ():
        np.testing.assert_allclose(history[name], expected[name], atol=1e-5)


def report(model, loss, y, y_pred):
    for metric in model.metrics:
        metric.update_state(*([loss] if metric.name == "loss" else [y, y_pred]))
    return {metric.name: metric.result() for metric in model.metrics}


class Portable(cornu.Model):
    runs = 0

    def train_step(self, data):
        self.runs += 1
        x, y = data

        def objective():
            y_pred = self(x, training=True)
            return self.compute_loss(y=y, y_pred=y_pred), y_pred

        variables = self.trainable_variables
        (loss, y_pred), grads = cornu.value_and_grad(objective, variables, has_aux=True)()
        self.optimizer.apply(grads, variables)
        return report(self, loss, y, y_pred)


class WithTape(cornu.Model):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        grads = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply_gradients(zip(grads, self.trainable_variables, strict=True))
        return report(self, loss, y, y_pred)


class WithBackward(cornu.Model):
    def train_step(self, data):
        x, y = data
        self.zero_grad()
        y_pred = self(x, training=True)
        loss = self.compute_loss(y=y, y_pred=y_pred)
        loss.backward()
        with torch.no_grad():
            self.optimizer.apply(
                [v.value.grad for v in self.trainable_weights], self.trainable_weights
            )
        return report(self, loss, y, y_pred)


def pure_step(model, weights, others, slots, x, y):
    def objective(weights):
        y_pred, updated = model.stateless_call(weights, others, x, training=True)
        return MSE(y, y_pred), (y_pred, updated)

    (loss, (y_pred, others)), grads = jax.value_and_grad(objective, has_aux=True)(weights)
    weights, slots = model.optimizer.stateless_apply(slots, grads, weights)
    return weights, others, slots, loss, y_pred


class WithState(cornu.Model):
    def train_step(self, state, data):
        *values, tallies = state
        *values, loss, y_pred = pure_step(self, *values, *data)
        logs, updated = {}, []
        for metric in self.metrics:
            own = tallies[len(updated) :][: len(metric.variables)]
            own = metric.stateless_update_state(
                own, *([loss] if metric.name == "loss" else [data[1], y_pred])
            )
            logs[metric.name] = metric.stateless_result(own)
            updated += own
        return logs, (*values, updated)


class WithStateAndSuper(cornu.Model):
    def train_step(self, state, data):
        return super().train_step(state, data)

    def test_step(self, state, data):
        return super().test_step(state, data)

    def predict_step(self, state, data):
        return super().predict_step(state, data)


def test_one_custom_step_runs_compiled_on_every_engine(large_engine):
    model = network(Portable, jit_compile=True)
    assert_trained_as_by_fit(model, fit(model))
    traced = model.runs
    fit(model)
    assert model.runs == traced


@pytest.mark.slow
@pytest.mark.parametrize("cls", [Portable, WithBackward])
def test_a_custom_step_runs_through_inductor(cls):
    cornu.set_backend("torch")
    model = network(cls, jit_compile=True)
    assert_trained_as_by_fit(model, fit(model))


@pytest.mark.parametrize(
    ("backend", "cls"),
    [
        ("tensorflow", WithTape),
        ("torch", WithBackward),
        ("jax", WithState),
        ("jax", WithStateAndSuper),
    ],
)
@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}, {"jit_compile": True}], ids=str)
@pytest.mark.one_in(2)
def test_each_engines_own_convention(backend, cls, options):
    cornu.set_backend(backend)
    model = network(cls, **options)
    assert_trained_as_by_fit(model, fit(model))
    errors = model.predict(X, verbose=0) - Y
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(
        [np.mean(errors**2), np.mean(abs(errors))], 1e-5
    )


def test_a_hand_written_loop_on_any_engine(training_engine):
    model = network()

    @cornu.jit
    def step(x, y):
        variables = model.trainable_variables
        _, grads = cornu.value_and_grad(lambda: MSE(y, model(x, training=True)), variables)()
        model.optimizer.apply(grads, variables)

    for batch in BATCHES:
        step(*batch)
    assert_trained_as_by_fit(model)


def test_a_hand_written_jax_loop():
    cornu.set_backend("jax")
    model = network()
    model.optimizer.build(model.trainable_variables)
    groups = [model.trainable_variables, model.non_trainable_variables, model.optimizer.variables]
    step, state = jax.jit(lambda state, batch: pure_step(model, *state, *batch)[:3]), groups
    for batch in BATCHES:
        state = step(state, batch)
    for variable, value in zip(*map(cornu.tree.flatten, (groups, state)), strict=True):
        variable.assign(value)
    assert_trained_as_by_fit(model)


def test_a_hand_written_tensorflow_loop_survives_a_switch():
    model = network()
    cornu.set_backend("tensorflow")

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = MSE(y, model(x, training=True))
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for batch in BATCHES[:2]:
        step(*batch)
        with cornu.use_backend("jax"):
            model(X)
    cornu.set_backend("jax")
    model(X)
    cornu.set_backend("tensorflow")
    with pytest.raises(tf.errors.OpError):  # the weights are away, and the graph says so
        step(*BATCHES[2])
    model(X)
    for batch in BATCHES[2:]:
        step(*batch)
    assert_trained_as_by_fit(model)


def test_a_hand_written_torch_loop_survives_a_switch():
    cornu.set_backend("torch")
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    for x, y in BATCHES:
        model.zero_grad()
        MSE(y, model(x, training=True)).backward()
        optimizer.step()
        with cornu.use_backend("jax"):
            model(X)
    assert_trained_as_by_fit(model)


class Half(cornu.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.tools = layers.Dense(1), {"optimizer": cornu.optimizers.Adam(0.1)}

    def call(self, x):
        return self.dense(x)


class TwoOptimizers(cornu.Model):
    """Nothing is built until the first step."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.halves = [Half(), Half()]

    def compile(self, second):
        super().compile()
        self.second = second

    def train_step(self, data):
        x, y = data
        for half, optimizer in zip(
            self.halves, (self.halves[0].tools["optimizer"], self.second), strict=True
        ):
            variables = half.trainable_variables
            loss, grads = cornu.value_and_grad(lambda h: MSE(y, h(x)), variables)(half)
            optimizer.apply(grads, variables)
        return {"loss": loss}


def test_lazily_built_optimizers_anywhere_keep_their_state_and_are_saved(training_engine, tmp_path):
    model = TwoOptimizers()
    model.compile(cornu.optimizers.SGD(0.1, momentum=0.9))
    fit(model)
    assert int(model.second.iterations) == int(model.halves[0].tools["optimizer"].iterations) == 4
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", {"TwoOptimizers": TwoOptimizers})
    np.testing.assert_allclose(fit(loaded)["loss"], fit(model)["loss"], rtol=1e-6)
    for a, b in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)
    assert ops.convert_to_numpy(loaded.second.iterations) == 8


def test_the_pure_forms_of_the_loss_give_what_fit_minimises():
    cornu.set_backend("jax")
    model, reference = network(), network()
    loss = reference.train_on_batch(X, Y)[0]
    groups = model.trainable_variables, model.non_trainable_variables, model.metrics_variables
    values = [[v.value for v in group] for group in groups]
    differentiated = jax.value_and_grad(model.compute_loss_and_updates, has_aux=True)
    (scaled, (unscaled, y_pred, moving, _)), grads = differentiated(*values, X, Y, None, True)
    alone, kept = model.stateless_compute_loss(*values, X, Y, y_pred)
    assert_close([scaled, unscaled, alone], [loss] * 3)
    assert_close(
        [v - 0.1 * g for v, g in zip(values[0], grads, strict=True)],
        [v.numpy() for v in reference.trainable_variables],
    )
    assert_close(moving, [v.numpy() for v in reference.non_trainable_variables])
    assert_close([list(kept), model.get_weights()], [values, network().get_weights()], 0)
