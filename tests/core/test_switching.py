"""Switching backends under live models."""

import gc
import itertools
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

import cornu
from cornu import layers, ops
from cornu.common.errors import BackendError
from cornu.config import backend
from tests.processes import ENGINES, run_python

ALL = (*ENGINES, "numpy")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 5)).astype("float32"), RNG.integers(0, 3, 40)


def classifier(dropout=0.0):
    cornu.utils.set_random_seed(1)
    hidden = [
        layers.Dense(8, "tanh", use_bias=False),
        layers.BatchNormalization(),
        layers.Dropout(dropout),
    ]
    model = cornu.Sequential([cornu.Input((5,)), *hidden, layers.Dense(3, "softmax")])
    model.compile(cornu.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def assert_same_state(a, b):
    for x, y in zip(*(m.variables + m.optimizer.variables for m in (a, b)), strict=True):
        np.testing.assert_allclose(x.numpy(), y.numpy(), atol=2e-5, err_msg=x.path)


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_four_epochs_on_changing_engines_equal_four_on_one(dropout):
    if dropout:
        cornu.config.enable_portable_random()
    cornu.set_backend("jax")
    steady = classifier(dropout)
    expected = steady.fit(X, Y, 8, epochs=4, verbose=0).history["loss"]
    moving, losses = classifier(dropout), []
    for name in ("jax", "tensorflow", "torch", "jax"):
        cornu.set_backend(name)
        losses += moving.fit(X, Y, 8, verbose=0).history["loss"]
    np.testing.assert_allclose(losses, expected, atol=1e-5)
    assert_same_state(moving, steady)


def test_a_callback_can_switch_between_batches():
    cornu.set_backend("torch")
    steady = classifier()
    expected = steady.fit(X, Y, 8, epochs=2, verbose=0).history
    turns = itertools.cycle(ENGINES)
    switch = cornu.callbacks.LambdaCallback(on_batch_end=lambda *_: cornu.set_backend(next(turns)))
    moving = classifier()
    history = moving.fit(X, Y, 8, epochs=2, verbose=0, callbacks=[switch]).history
    np.testing.assert_allclose(history["loss"], expected["loss"], atol=1e-5)
    assert history["acc"] == pytest.approx(expected["acc"])
    assert_same_state(moving, steady)


def test_one_seed_gives_the_same_weights_and_a_new_shared_order_each_epoch():
    class Recorder(cornu.Model):
        def train_step(self, data):
            return {"rows": data}

    def weights_and_order(name):
        cornu.set_backend(name)
        weights = classifier().get_weights()
        custom = layers.Dense(3, kernel_initializer=lambda s, dtype: cornu.random.normal(s))
        custom.build((None, 2))
        model = Recorder()
        model.compile()
        order = model.fit(np.arange(20), batch_size=20, epochs=2, verbose=0).history["rows"]
        return weights, custom.kernel.numpy(), np.array(order)

    weights, custom, order = weights_and_order("numpy")
    assert sorted(order[0]) == list(range(20)) and list(order[0]) != list(order[1])
    for other in map(weights_and_order, ENGINES):
        for a, b in zip(weights, other[0], strict=True):
            np.testing.assert_array_equal(a, b)
        np.testing.assert_allclose(other[1], custom, atol=1e-5)
        np.testing.assert_array_equal(other[2], order)


def test_metrics_and_seed_generators_follow():
    mean, seeds = cornu.metrics.Mean(), cornu.random.SeedGenerator(5)
    for turn, name in enumerate(ALL):
        cornu.set_backend(name)
        mean.update_state([float(turn)])
        assert ops.convert_to_numpy(seeds.next()).tolist() == [5, turn]
    assert float(mean.result()) == 1.5


@pytest.mark.parametrize("source", ALL)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "bool"])
def test_ops_take_tensors_of_other_engines(source, dtype, engine):
    with cornu.use_backend(source):
        x = ops.cast([1, 0], dtype)
    joined = ops.concatenate([x, x])
    assert ops.is_tensor(joined) and ops.dtype(joined) == dtype
    assert ops.convert_to_numpy(joined).astype(int).tolist() == [1, 0, 1, 0]


def test_a_move_copies_so_that_no_engine_sees_anothers_updates():
    cornu.set_backend("jax")
    v = cornu.Variable(np.ones(1024, "float32"))
    held = v.value
    cornu.set_backend("torch")
    v.assign_add(1.0)
    assert float(held[0]) == 1 and v.numpy()[0] == 2


@pytest.mark.parametrize("samples", [0, 8])
def test_the_old_engines_copy_is_freed(samples):
    def in_a_thread_of_tf_data(x):
        backend()
        return x

    numbers = tf.data.Dataset.range(samples)
    list(numbers.map(lambda x: tf.numpy_function(in_a_thread_of_tf_data, [x], x.dtype), 2))
    cornu.set_backend("jax")
    v = cornu.Variable(np.ones(1000, "float32"))
    on_jax = weakref.ref(v.value)
    cornu.set_backend("torch")
    on_torch = weakref.ref(v.value)
    cornu.set_backend("tensorflow")
    on_tf = v.value
    cornu.set_backend("numpy")
    assert v.value.sum() == 1000
    assert on_jax() is None and on_torch() is None
    assert tf.raw_ops.ReadVariableOp(resource=on_tf.handle, dtype=tf.string).shape == (0,)


@pytest.mark.slow
def test_memory_is_flat_over_200_switches():
    code = """
        import itertools, numpy as np, cornu
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20
        model = cornu.Sequential([cornu.Input((1024,)), cornu.layers.Dense(2048)])
        model.compile("adam", "mse")  # 24 MiB of state
        turns, marks = itertools.cycle(["jax", "tensorflow", "torch"]), []
        for _ in range(221):
            cornu.set_backend(next(turns))
            model.train_on_batch(np.ones((2, 1024)), np.ones((2, 2048)))
            marks.append(resident())
        print(max(marks[-21:]) - max(marks[:21]))
    """
    # Without this, glibc keeps freed blocks, and the resident size says little.
    assert float(run_python(code, MALLOC_MMAP_THRESHOLD_="131072")) < 24


def test_use_backend_nests_and_is_per_thread():
    cornu.set_backend("jax")
    seen = []
    with cornu.use_backend("torch"):
        with pytest.raises(KeyError), cornu.use_backend("numpy"):
            assert backend() == "numpy"
            raise KeyError
        other = threading.Thread(target=lambda: seen.append(backend()))
        other.start()
        other.join()
        assert backend() == "torch" and isinstance(ops.ones(1), torch.Tensor)
    assert seen == ["jax"] and backend() == "jax"


def test_threads_share_one_model_on_different_engines():
    model = classifier()
    expected, results = model(X), []

    def work(name):
        with cornu.use_backend(name):
            results.extend(ops.convert_to_numpy(model(X)) for _ in range(30))

    threads = [threading.Thread(target=work, args=(name,)) for name in ALL]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(results, [expected] * 120, atol=1e-5)


def test_a_data_pipeline_reads_a_variable_without_taking_it():
    cornu.set_backend("jax")
    scale = cornu.Variable(3.0)
    storage = scale.value

    def prepare(x):
        with cornu.use_backend("tensorflow"):
            return ops.multiply(x, scale)

    assert [float(x) for x in tf.data.Dataset.from_tensor_slices([1.0, 2.0]).map(prepare)] == [3, 6]
    assert scale.value is storage


def test_an_unknown_backend_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"Did you mean 'torch'.*jax, torch, tensorflow, numpy"):
        cornu.config.set_backend("pytorch")
    assert backend() == "numpy"


def test_a_lossy_switch_is_refused():
    cornu.set_backend("torch")
    wide = cornu.Variable([2**40], dtype="int64", name="counter")
    with pytest.raises(BackendError, match=r"'counter' is int64.*JAX_ENABLE_X64"):
        cornu.set_backend("jax")
    with pytest.raises(BackendError, match="int64"), cornu.use_backend("jax"):
        pass
    assert backend() == "torch" and wide.numpy().tolist() == [2**40]
    del wide
    gc.collect()
    cornu.set_backend("jax")


def switch(*_):
    cornu.set_backend("numpy")


def enter(*_):
    with cornu.use_backend("numpy"):
        pass


@pytest.mark.parametrize("attempt", [switch, enter])
def test_a_switch_inside_a_transform_is_refused(large_engine, attempt):
    native = {"jax": jax.jit, "tensorflow": tf.function(autograph=False)}.get(
        large_engine, cornu.jit
    )
    for transformed in (cornu.jit(attempt), ops.grad(attempt), native(attempt)):
        with pytest.raises(BackendError, match="inside a traced"):
            transformed(ops.ones(()))
        assert backend() == large_engine


class OnJax(cornu.Layer):
    def call(self, x):
        return jnp.sin(x)


class OnTorch(cornu.Layer):
    def call(self, x):
        return torch.sin(x)


class OnTensorFlow(cornu.Layer):
    def call(self, x):
        return tf.sin(x)


@pytest.mark.parametrize(
    ("home", "kind"), list(zip(ENGINES, (OnJax, OnTorch, OnTensorFlow), strict=True))
)
def test_native_code_of_another_engine_is_named(home, kind, engine):
    cornu.set_backend(home)
    model = cornu.Sequential([cornu.Input((5,)), kind(name="wave")])
    np.testing.assert_allclose(model.predict(X, verbose=0), np.sin(X), atol=1e-6)
    cornu.set_backend(engine)
    if engine != home:
        for use in (model, model.predict_on_batch):
            with pytest.raises(BackendError, match=f"'wave'.*native {home} code.*is {engine}"):
                use(X)


def test_constants_that_a_layer_keeps_follow():
    class Shift(cornu.Layer):
        def __init__(self):
            super().__init__()
            self.offsets = ops.arange(5, dtype="float32")

        def call(self, x):
            return x + self.offsets

    cornu.set_backend("torch")
    model = cornu.Sequential([Shift()])
    for name in ("jax", "tensorflow", "numpy", "torch", "jax"):
        cornu.set_backend(name)
        np.testing.assert_allclose(model.predict_on_batch(X), X + np.arange(5), atol=1e-6)


SEQUENCE = """
    {first}
    import importlib, numpy as np, cornu
    dense = cornu.layers.Dense
    model = cornu.Sequential([cornu.Input((2,)), cornu.layers.Dropout(0.1), dense(1)], name="m")
    model.compile("sgd", "mse")
    def tour():
        for name in {order}:
            cornu.set_backend(name)
            model.fit(np.ones((4, 2)), np.ones(4), verbose=0)
    tour()
    assert cornu.layers.Dense is dense and model.name == "m"
    for name in [name for name in sys.modules if name.partition(".")[0] == "cornu"]:
        if name.startswith({reloaded}):
            importlib.reload(sys.modules[name])
    tour()
    print(int(model.optimizer.iterations))
"""
STATEFUL = (
    "cornu.common.settings",
    "cornu.common.state",
    "cornu.common.registry",
    "cornu.tree",
    "cornu.engines",
    "cornu.config",
    "cornu.core.tracking",
)


@pytest.mark.parametrize(
    "first",
    [
        "",
        pytest.param("import tensorflow, torch, jax", marks=pytest.mark.slow),
        pytest.param("import torch, jax, tensorflow", marks=pytest.mark.slow),
        pytest.param("import keras", marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_switches_and_reloads_works(first):
    order = ["jax", "tensorflow", "jax", "torch", "jax"]
    code = SEQUENCE.format(first=first, order=order, reloaded=STATEFUL)
    assert run_python(code, KERAS_BACKEND="jax") == "10"


def test_reloading_every_module_registers_nothing_twice():
    code = """
        import importlib, numpy as np, jax, cornu
        def work():
            for name in ("torch", "jax"):
                cornu.set_backend(name)
                model = cornu.Sequential([cornu.layers.Dropout(0.1), cornu.layers.Dense(1)])
                model.compile("sgd", "mse")
                model.fit(np.ones((4, 2)), np.ones(4), verbose=0)
            print(jax.jit(lambda v: v * 2)(cornu.Variable(2.0)))
        work()
        for name in [name for name in sys.modules if name.partition(".")[0] == "cornu"]:
            importlib.reload(sys.modules[name])  # finished modules come after those they import
        work()
    """
    assert run_python(code).split() == ["4.0", "4.0"]


def test_keras_and_cornu_share_a_process(keras, training_engine):
    theirs = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)])
    theirs.compile("sgd", "mse")
    ours = classifier()
    for model in (theirs, ours, theirs):
        assert np.isfinite(model.train_on_batch(X, Y)).all()
    assert keras.backend.backend() == "jax" and backend() == training_engine
