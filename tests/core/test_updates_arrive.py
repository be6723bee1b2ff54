"""Whatever is done to a model, on whichever engines, every update arrives or raises."""

import contextlib
import tempfile
import threading
import time

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import cornu
from cornu import layers, ops
from cornu.core import locking

TRAINERS = ("jax", "torch", "tensorflow", "numpy")
ENGINES = (*TRAINERS, "openvino")
X = np.ones((1, 1), "float32")
FAR = X * 1e4  # as a target under "mae", each step of SGD(1) adds exactly 1 to each weight


def line(**options):
    model = cornu.Sequential([cornu.Input((1,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(cornu.optimizers.SGD(1.0), "mae", **options)
    return model


def on(name):
    return contextlib.nullcontext() if name is None else cornu.use_backend(name)


def number(x):
    return ops.convert_to_numpy(x).item()


class Machine(RuleBasedStateMachine):
    """The oracle is `self.expected`: a kernel and a bias, as plain numbers."""

    model = graph = None  # shared by the runs, which would otherwise spend their time compiling

    def __init__(self):
        super().__init__()
        cornu.set_backend("numpy")
        self.model.set_weights([np.zeros((1, 1)), np.zeros(1)])
        self.expected, self.handles = np.zeros(2), {}
        self.kernel = self.model.weights[0]

    @rule(name=st.sampled_from(ENGINES))
    def switch(self, name):
        cornu.set_backend(name)

    @rule(name=st.sampled_from((None, *ENGINES)), how=st.sampled_from(("call", "predict", "op")))
    def read(self, name, how):
        with on(name):
            if how == "op":
                assert number(ops.add(*self.model.weights)) == self.expected.sum()
            else:
                use = self.model if how == "call" else self.model.predict_on_batch
                assert number(use(X)) == self.expected.sum()

    @rule(name=st.sampled_from((None, *ENGINES)), value=st.integers(-9, 9), adds=st.booleans())
    def assign(self, name, value, adds):
        with on(name):
            (self.kernel.assign_add if adds else self.kernel.assign)([[float(value)]])
        self.expected[0] = value + self.expected[0] * adds

    @rule(name=st.sampled_from(TRAINERS), fits=st.booleans())
    def train(self, name, fits):
        with on(name):
            self.model.fit(X, FAR, verbose=0) if fits else self.model.train_on_batch(X, FAR)
        self.expected += 1

    @rule(between=st.sampled_from(ENGINES), moves=st.booleans())
    def torch_optim(self, between, moves):
        if "optimizer" not in self.handles:
            self.handles["optimizer"] = torch.optim.SGD(self.model.parameters(), 1.0)
        self.handles["optimizer"].zero_grad()
        with on("torch"):
            (-self.model(X)).sum().backward()
        with on(between):
            self.kernel.assign_add(0.0) if moves else self.model(X)
        self.handles["optimizer"].step()
        self.expected += 1

    @rule(raw=st.booleans())
    def tf_function(self, raw):
        if raw not in self.graph:
            with on("tensorflow"):
                target = self.kernel.value if raw else self.kernel
                add = tf.function(lambda: target.assign(target + 1.0), autograph=False)
                self.graph[raw] = add.get_concrete_function()
        with contextlib.suppress(tf.errors.OpError):
            self.graph[raw]()
            self.expected[0] += 1

    @rule()
    def numpy_in_place(self):
        with contextlib.suppress(ValueError), on("numpy"):  # unless it is read-only
            self.handles.setdefault("array", self.kernel.value)
            array = self.handles["array"]
            array += 1
            self.expected[0] += 1

    @rule(name=st.sampled_from(ENGINES), loader=st.sampled_from(ENGINES))
    def save_and_load(self, name, loader):
        with tempfile.TemporaryDirectory() as folder:
            with on(name):
                self.model.save_weights(f"{folder}/w.weights.h5")
                self.kernel.assign_add(5.0)
            with on(loader):
                self.model.load_weights(f"{folder}/w.weights.h5")

    @invariant()
    def weights_are_as_expected(self):
        assert [w.item() for w in self.model.get_weights()] == self.expected.tolist()


class WithReaders(Machine):
    """The same, while a thread on each engine calls the model."""

    def __init__(self):
        super().__init__()
        self.readers = Readers(ENGINES, lambda: self.model(X))
        self.readers.__enter__()

    def teardown(self):
        self.readers.__exit__()


class Readers:
    """Threads that call `read` again and again, each on its engine."""

    def __init__(self, names, read):
        self.results, self._errors, self._done = [], [], threading.Event()
        self._threads = [threading.Thread(target=self._work, args=(n, read)) for n in names]

    def _work(self, name, read):
        try:
            with on(name):
                while not self._done.wait(0.0005):
                    self.results.append(read())
        except Exception as error:
            self._errors.append(error)

    def wait_for(self, count):
        while len(self.results) < count and not self._errors:
            time.sleep(0.01)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]


@pytest.mark.parametrize(
    ("machine", "runs"),
    [
        (Machine, 12),
        pytest.param(Machine, 150, marks=pytest.mark.slow),
        pytest.param(WithReaders, 40, marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_uses_agrees_with_plain_numbers(machine, runs):
    shared = type("Shared", (machine,), {"model": line(), "graph": {}})
    shared.model.optimizer.build(shared.model.weights)
    run_state_machine_as_test(
        shared, settings=hypothesis.settings(max_examples=runs, stateful_step_count=25)
    )


class Difference(cornu.Model):
    """Its weights always move together, so only half a step gives anything but zero."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (self.add_weight((), "zeros") for _ in range(2))
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.calls.assign_add(1.0)
            return self.second + self.first * x
        first = ops.copy(self.first)
        time.sleep(0.001)
        return x * ops.abs(self.second - first) + ops.abs(self.calls - first)


@pytest.mark.parametrize("reader", ENGINES)
@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.one_in(4)
def test_other_threads_see_whole_steps_and_lose_none(training_engine, reader, eagerly):
    model = Difference()
    model.compile(cornu.optimizers.SGD(1.0), "mae", run_eagerly=eagerly)
    model(X)

    def read():
        return number(model(X)), np.ptp(model.get_weights())

    def start(logs):
        stack.enter_context(readers)
        readers.wait_for(1)

    readers = Readers([reader], read)
    with contextlib.ExitStack() as stack:
        starter = cornu.callbacks.LambdaCallback(on_train_begin=start)
        model.fit(X.repeat(60, 0), FAR.repeat(60, 0), batch_size=1, verbose=0, callbacks=[starter])
    assert model.get_weights() == [60, 60, 60]
    assert set(readers.results) == {(0, 0)}


@pytest.mark.one_in(2)
def test_a_file_saved_while_another_thread_trains_has_a_whole_step(training_engine, tmp_path):
    model, paths = line(), (tmp_path / f"{n}.keras" for n in range(10**6))
    model.optimizer.build(model.weights)

    def save():
        model.save(path := next(paths))
        return path

    with Readers([None], save) as savers:
        while len(savers.results) < 8:
            model.fit(X.repeat(20, 0), FAR.repeat(20, 0), batch_size=1, verbose=0)
    for loaded in map(cornu.models.load_model, savers.results[:8]):
        assert [w.item() for w in loaded.get_weights()] == [int(loaded.optimizer.iterations)] * 2


def test_a_generator_may_call_the_model_that_it_feeds(training_engine):
    model = line()

    def batches():
        for _ in range(60):
            yield X, FAR + number(model(X))

    model.fit(batches(), steps_per_epoch=60, verbose=0)
    assert number(model(X)) == 120


def test_additions_from_threads_on_all_engines_count():
    total = cornu.Variable(0.0)
    with Readers(ENGINES, lambda: total.assign_add(1.0)) as adders:
        adders.wait_for(100)
    assert float(total) == len(adders.results)


def test_a_step_may_wait_for_a_thread_that_reads_the_model(training_engine):
    class Asking(cornu.Model):
        def train_step(self, data):
            logs = super().train_step(data)
            helper = threading.Thread(target=lambda: seen.append(self.get_weights()[0].item()))
            helper.start()
            helper.join(30)
            return logs

    seen, inputs = [], cornu.Input((1,))
    model = Asking(inputs, layers.Dense(1, kernel_initializer="zeros")(inputs))
    model.compile(cornu.optimizers.SGD(1.0), "mae", run_eagerly=True)
    model.fit(X, FAR, epochs=2, verbose=0)
    assert seen == [0, 1]  # the steps that were whole by then


def test_a_graphs_callback_may_read_what_the_graph_writes():
    cornu.set_backend("tensorflow")
    total = cornu.Variable(0.0)
    peek = lambda _: total.numpy()  # noqa: E731

    @cornu.jit
    def step():
        total.assign_add(1.0)
        return tf.numpy_function(peek, [total + 0], tf.float32)  # the read waits for the write

    assert [float(step()), float(step())] == [1, 2]


@pytest.mark.parametrize("reader", ENGINES)
def test_reading_moves_nothing(training_engine, reader):
    stack = [layers.Embedding(3, 2), layers.Conv1D(2, 1), layers.BatchNormalization()]
    stack += [layers.LSTM(2, return_sequences=True), layers.LayerNormalization(), layers.Dense(1)]
    model, x = cornu.Sequential([cornu.Input((2,), dtype="int32"), *stack]), np.array([[0, 2]])
    storage, expected = [v._storage[1] for v in model.variables], ops.convert_to_numpy(model(x))
    with on(reader):
        np.testing.assert_allclose(ops.convert_to_numpy(model(x)), expected, atol=1e-6)
    assert all(v._storage[1] is x for v, x in zip(model.variables, storage, strict=True))


def test_compiled_code_reads_without_moving_and_follows_native_writes(compiling_engine):
    cornu.set_backend("numpy" if compiling_engine == "torch" else "torch")
    v = cornu.Variable(np.ones(2, "float32"), trainable=False)
    handle, double = v.value, cornu.jit(lambda: v * 2)
    for expected in (2, 4):
        with on(compiling_engine):
            assert ops.convert_to_numpy(double()).tolist() == [expected] * 2
        assert v._storage[1] is handle
        handle += 1


def test_a_replica_goes_with_its_scope_or_its_value():
    cornu.set_backend("jax")
    v = cornu.Variable(np.ones(4, "float32"))

    def look():
        with on("numpy"):
            replica = v.value
            assert v.value is replica and not replica.flags.writeable
        return replica

    first, second, third = look(), look(), look()
    assert first is not second and second is third  # who comes back keeps it
    v.assign_add(1.0)
    assert not v._replicas and look().tolist() == [2] * 4


@pytest.mark.parametrize("other", ["jax", "numpy"])
def test_gradients_of_torchs_backward_reach_a_variable_wherever_it_is(other):
    cornu.set_backend(other)
    v = cornu.Variable(3.0)
    for _ in range(2):
        with on("torch"):
            ops.square(v).backward()
        v.assign_add(0.0)  # which takes it back
    with on("torch"):
        assert float(v.value.grad) == 12


def test_a_tape_follows_variables_of_another_engine():
    v = cornu.Variable(3.0)
    with on("tensorflow"), tf.GradientTape() as tape:
        y = ops.square(v)
    assert float(tape.gradient(y, v)) == 6


@pytest.mark.parametrize("xla", [False, True])
def test_a_graph_fails_while_its_variable_is_away_and_works_when_it_is_back(xla):
    cornu.set_backend("tensorflow")
    v = cornu.Variable([1.0, 2.0])
    handle = v.value
    uses = [lambda: tf.reduce_sum(handle), lambda: handle.assign([5.0, 6.0])[0], lambda: v[1]]
    graphs = [tf.function(use, autograph=False, jit_compile=xla) for use in uses]
    assert [float(graph()) for graph in graphs] == [3, 5, 6]
    with on("numpy"):
        v.assign([3.0, 4.0])
    for graph in graphs:
        with pytest.raises(tf.errors.OpError):
            graph()
    ops.copy(v)
    assert [float(graph()) for graph in graphs] == [7, 5, 6]


def test_a_jax_array_that_was_read_outlives_training():
    cornu.set_backend("jax")
    model, held = line(), []
    keep = cornu.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: held.append(model.weights[0].value)
    )
    model.fit(X, FAR, epochs=3, verbose=0, callbacks=[keep])
    assert list(map(number, held)) == [1, 2, 3]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_reader_that_waited_leaves_what_native_code_got_meanwhile(compiling_engine, compiled):
    cornu.set_backend(compiling_engine)
    v, seen = cornu.Variable(np.zeros(2, "float32")), []
    read = cornu.jit(lambda: v * 2) if compiled else lambda: v * 2
    read()
    with on("jax" if compiling_engine == "torch" else "torch"):
        v.assign([1.0, 1.0])
    cornu.set_backend(compiling_engine)  # so that the next use moves it
    reader = threading.Thread(target=lambda: seen.append(ops.convert_to_numpy(read()).tolist()))
    with locking.VariableLock(writes={v}), on("numpy"):
        reader.start()
        while reader.is_alive() and not locking._blocked:
            time.sleep(0.001)
        v.assign([2.0, 2.0])
        handle = v.value
    reader.join()
    handle += 1
    assert seen == [[4, 4]] and v.numpy().tolist() == [3, 3]


@pytest.mark.parametrize("traced", [False, True])
def test_native_code_does_not_get_storage_that_a_reader_is_moving(monkeypatch, traced):
    import tensorflow as tf

    def write():
        v.value.assign_add([1.0, 1.0])

    cornu.set_backend("tensorflow")
    v, is_copied = cornu.Variable(np.zeros(2, "float32")), threading.Event()
    cornu.set_backend("numpy")
    is_written, place = threading.Event(), v._place_on

    def place_late(engine):
        is_copied.set()
        while not (is_written.is_set() or locking._blocked or engine.name != "numpy"):
            time.sleep(0.001)
        return place(engine)

    monkeypatch.setattr(v, "_place_on", place_late)
    (reader := threading.Thread(target=ops.copy, args=(v,))).start()
    is_copied.wait()
    with on("tensorflow"):
        (tf.function(write, autograph=False) if traced else write)()
    is_written.set()
    reader.join()
    assert v.numpy().tolist() == [1, 1]
