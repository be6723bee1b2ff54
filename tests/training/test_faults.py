"""Whatever goes wrong, the model holds the weights of a whole step; and it serves many threads."""

import itertools
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.callbacks import LambdaCallback
from cornu.common.state import local
from tests.data.sources import BATCHES, X, Y, classifier
from tests.helpers import assert_close, floats

SPARSE = "sparse_categorical_crossentropy"


class TwoUpdates(cornu.Sequential):
    fails = False

    def train_step(self, data):
        super().train_step(data)
        if self.fails:
            raise KeyError("between the updates")
        return super().train_step(data)


def network(kind=cornu.Sequential, constraint=None, first=(), **options):
    stack = [
        *first,
        layers.Dense(8, use_bias=False),
        layers.BatchNormalization(),
        layers.Dropout(0.2, seed=1),
        layers.Dense(2, "softmax", kernel_constraint=constraint),
    ]
    model = kind([cornu.Input((3,)), *stack])
    model.set_weights([abs(floats(*w.shape, seed=at)) / 2 for at, w in enumerate(model.weights)])
    model.compile(cornu.optimizers.AdamW(0.01, 0.5), SPARSE, **options)
    return model


def state(model):
    return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]


class Signaller(cornu.callbacks.Callback):
    def __init__(self, delay, number):
        self.number, self.steps_since = number, 0
        self.timer = threading.Timer(delay, os.kill, (os.getpid(), number))

    def on_train_begin(self, logs=None):
        self.timer.start()

    def on_train_batch_end(self, batch, logs=None):
        # Python drops an exception that is raised inside a finalizer or the garbage collector.
        self.steps_since += self.timer.finished.is_set()
        if self.steps_since > 20:
            signal.raise_signal(self.number)


def raise_timeout(*_):
    raise TimeoutError


@pytest.mark.parametrize(
    ("number", "error"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGUSR1, TimeoutError)],
    ids=["ctrl-c", "handler"],
)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (cornu.Sequential, {}),
        (cornu.Sequential, {"jit_compile": True}),
        (cornu.Sequential, {"run_eagerly": True}),
        (TwoUpdates, {"run_eagerly": True}),
    ],
    ids=["default", "compiled", "eager", "own step"],
)
@pytest.mark.one_in(4)
def test_a_signal_at_any_moment_leaves_a_whole_step(training_engine, kind, options, number, error):
    model, twin = network(kind, **options), network(kind, **options)
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGUSR1: raise_timeout}
    before = signal.signal(number, handlers[number])
    try:
        model.fit(X, Y, shuffle=False, verbose=0)
        for delay in np.random.default_rng(0).uniform(0, 0.02, 12):
            with pytest.raises(error):
                model.fit(
                    itertools.repeat((X, Y)),
                    steps_per_epoch=10**5,
                    verbose=0,
                    callbacks=[Signaller(delay, number)],
                )
            assert signal.getsignal(number) is handlers[number]
            while int(twin.optimizer.iterations) < int(model.optimizer.iterations):
                twin.train_on_batch(X, Y)
            assert_close(state(model), state(twin), 0)
    finally:
        signal.signal(number, before)


def test_a_second_ctrl_c_gets_out_of_a_step_that_hangs():
    class Hanging(cornu.Model):
        def train_step(self, data):
            for _ in range(2):
                signal.raise_signal(signal.SIGINT)
                reached.append(True)

    reached = []
    (model := Hanging()).compile()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, verbose=0)
    assert reached == [True]


@pytest.mark.parametrize("place", ["constraint", "own step"])
def test_an_exception_in_the_middle_of_a_step_undoes_it(training_engine, place):
    def constraint(weight):
        if model.fails and place == "constraint":
            raise KeyError("in the update")
        return weight

    model = network(
        TwoUpdates if place == "own step" else cornu.Sequential, constraint, run_eagerly=True
    )
    model.fails = False
    model.fit(X, Y, verbose=0)
    before, model.fails = state(model), True
    with pytest.raises(KeyError):
        model.fit(X, Y, verbose=0)
    assert_close(state(model), before, 0)
    model.fails = False
    assert np.isfinite(model.train_on_batch(X, Y))


class Picky(cornu.Layer):
    """Fails while the compiled program runs, on inputs above 100."""

    def call(self, x):
        if local.engine.abstract or local.engine.name != "jax":
            return x + ops.take(np.zeros(1, "float32"), ops.cast(ops.max(x) > 100, "int32"))
        import jax

        def check(values):
            return np.zeros(1, "float32")[int(values.max() > 100)]

        return x + jax.pure_callback(check, jax.ShapeDtypeStruct((), "float32"), x)


def test_a_failure_inside_a_compiled_program_changes_nothing(training_engine):
    model = network(first=[Picky(name="picky")], jit_compile=training_engine != "tensorflow")
    model.fit(X, Y, verbose=0)
    before = state(model)
    with pytest.raises(Exception, match=r"(?i)index") as caught:
        model.fit(X + 200, Y, verbose=0)
    assert_close(state(model), before, 0)
    assert np.isfinite(model.train_on_batch(X, Y))
    if training_engine != "jax":  # whose callbacks fail only when their result is read
        assert "picky" in caught.value.__notes__[-1]


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
@pytest.mark.parametrize("reads", [False, True], ids=["at the end", "when read"])
@pytest.mark.one_in(2)
def test_a_batch_with_a_stray_label_is_not_trained_on(large_engine, monkeypatch, on_device, reads):
    monkeypatch.setattr(local.engine, "is_on_host", lambda x: not on_device)
    batches = [BATCHES[0], (BATCHES[1][0], np.int32([0, 5, 1, 7])), BATCHES[0]]
    model, twin = network(), network()
    reader = LambdaCallback(on_train_batch_end=lambda _, logs: reads and logs["loss"])
    with pytest.raises(ValueError, match=r"label 5.*2 classes"):
        model.fit(
            (tuple(map(ops.convert_to_tensor, b)) for b in batches), verbose=0, callbacks=[reader]
        )
    # A compiled step's verdict comes at the next sync, and the good batches before that count.
    is_late = on_device and not reads and large_engine != "torch"
    twin.fit(iter(BATCHES[:1] * (1 + is_late)), verbose=0)
    assert_close(state(model), state(twin))
    assert model.fit(iter([tuple(map(ops.convert_to_tensor, BATCHES[0]))]), verbose=0).epoch == [0]


def test_an_ignored_label_on_the_device_is_no_stray(training_engine, monkeypatch):
    monkeypatch.setattr(local.engine, "is_on_host", lambda x: False)
    (model := classifier()).compile(
        "sgd", cornu.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    )
    batch = ops.convert_to_tensor(X), ops.convert_to_tensor(-Y)
    assert_close(model.evaluate(iter([batch]), verbose=0), model.test_on_batch(X, -Y))


@pytest.mark.parametrize("options", [{}, {"jit_compile": True}], ids=str)
def test_many_threads_predict_and_evaluate(training_engine, options):
    def work(model, at):
        x, y, yielding = (
            X * at,
            Y if at % 2 else 1 - Y,
            LambdaCallback(on_test_batch_end=lambda *_: time.sleep(0.001)),
        )
        return (
            model.evaluate(x, y, 2, verbose=0, callbacks=[yielding]),
            model.predict(x, 2, verbose=0),
            model.test_on_batch(x[:2], y[:2]),
        )

    model, twin = classifier(**options), classifier(**options)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [model] * 16, range(16)))
    assert_close(results, [work(twin, at) for at in range(16)])
    assert_close(model.weights, twin.weights, 0)


def test_evaluating_in_the_middle_of_an_epoch_leaves_its_metrics_alone(training_engine):
    model, options = classifier(), {"shuffle": False, "verbose": 0}
    meddler = LambdaCallback(on_train_batch_end=lambda *_: model.evaluate(X, 1 - Y, verbose=0))
    assert_close(
        model.fit(X, Y, 4, callbacks=[meddler], **options).history,
        classifier().fit(X, Y, 4, **options).history,
    )


class Faulty(cornu.Layer):
    def call(self, x, other=None):
        return self.helper(x)

    def helper(self, x):
        raise KeyError("mine")


@pytest.mark.parametrize("filters", [True, False])
def test_an_error_in_a_layer_shows_the_users_frames_and_where_it_is(training_engine, filters):
    class Outer(cornu.Model):
        def call(self, x):
            return self.inner(x, other=x[:, :2])

    model = Outer(name="outer")
    model.inner = Faulty(name="inner")
    model.compile("sgd", "mse")
    if not filters:
        cornu.config.disable_traceback_filtering()
    with pytest.raises(KeyError, match="mine") as caught:
        model.fit(X, X, verbose=0)
    notes = [note for note in caught.value.__notes__ if "JAX" not in note]
    assert notes == [
        "In layer 'outer/inner' (Faulty), called on x of shape (10, 3), other of shape (10, 2)."
    ]
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames if frame.filename == __file__][1:] == [
        "call",
        "call",
        "helper",
    ]
    assert (len(frames) <= 5) == filters == cornu.config.is_traceback_filtering_enabled()


def logarithm(x):
    return ops.log(x)


@pytest.mark.parametrize(
    ("between", "x", "words"),
    [
        (
            lambda x: layers.Lambda(logarithm, name="log")(x),
            X,
            r"'net/log' \(Lambda\).*NaN.*were finite",
        ),
        (lambda x: x / 0, X, r"'net/(true_)?divide.*infinity"),
        (lambda x: x, X * np.nan, r"'net/first'.*input held NaN"),
        (lambda x: ops.sqrt(x * 0), X, "gradient of 'first/kernel'"),
        (lambda x: x * 1e25, X, "The loss holds infinity"),
    ],
    ids=["layer", "op", "data", "gradient", "loss"],
)
@pytest.mark.one_in(3)
def test_the_nan_check_names_the_first_to_give_one(training_engine, between, x, words):
    inputs = cornu.Input((3,))
    model = cornu.Model(
        inputs, layers.Dense(3)(between(layers.Dense(3, name="first")(inputs))), name="net"
    )
    model.compile("sgd", "mse")
    before = model.get_weights()
    cornu.config.enable_nan_check()
    with pytest.raises(FloatingPointError, match=words):
        model.fit(x, X, verbose=0)
    assert_close(model.weights, before, 0)
    cornu.config.disable_nan_check()
    assert model.fit(x, X, verbose=0).epoch == [0]


def test_the_nan_check_passes_over_traced_loops(training_engine):
    cornu.config.enable_nan_check()
    model = cornu.Sequential([layers.SimpleRNN(3)])
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(floats(10, 4, 2), X))
