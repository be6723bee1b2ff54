"""An embedding index out of range raises, names its layer, and changes no weight."""

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.state import local
from tests.ops.test_dtypes import explicit_x64  # noqa: F401

GOOD, BAD, Y = np.int32([[0], [2]]), np.int32([[1], [3]]), np.ones((2, 1), "float32")
NAMED = r"'[\w/]*words' got the index 3.*`input_dim` is 3"
MODES = [{}, {"jit_compile": True}, {"run_eagerly": True}]


def network(look_up=None, **options):
    cornu.utils.set_random_seed(0)
    stack = [look_up or layers.Embedding(3, 2, name="words"), layers.Flatten()]
    stack += [layers.BatchNormalization(), layers.Dense(1)]
    model = cornu.Sequential([cornu.Input((1,), dtype="int32"), *stack])
    model.compile("adam", "mse", **options)
    model.optimizer.build(model.trainable_variables)
    return model


def state(model):
    return [v.numpy().tolist() for v in model.weights + model.optimizer.variables]


@pytest.mark.parametrize("options", MODES, ids=str)
@pytest.mark.one_in(2)
def test_a_step_with_a_stray_index_changes_nothing(training_engine, options):
    model, twin = network(**options), network(**options)
    before = state(model)
    for use in (model.fit, model.evaluate, model.train_on_batch):
        with pytest.raises(IndexError, match=NAMED):
            use(BAD, Y)
    assert state(model) == before
    assert model.train_on_batch(GOOD, Y) == twin.train_on_batch(GOOD, Y)
    assert state(model) == state(twin) != before


@pytest.mark.parametrize("dtype", ["int32", "int8", "float32"])
@pytest.mark.parametrize("compiled", [False, True])
def test_calls_refuse_what_is_outside_the_table(engine, dtype, compiled):
    table = np.float32([[1], [2], [3]])
    layer = layers.Embedding(3, 1, weights=table, name="words")
    call = cornu.jit(layer) if compiled else layer
    assert ops.convert_to_numpy(call(np.array([2, 0], dtype))).tolist() == [[3], [1]]
    for stray in (3, -1, -4, 100, *([np.nan, np.inf] if dtype == "float32" else [])):
        with pytest.raises(IndexError, match="'words' got the index"):
            call(np.array([1, stray], dtype))


@pytest.mark.parametrize(
    ("dtype", "stray"),
    [("uint32", 2**32 - 1), ("uint64", 2**32 + 1), ("uint64", 2**63 + 1), ("int64", 2**32 + 1)],
)
@pytest.mark.filterwarnings("ignore:.*runs uncompiled.*uint64")
@pytest.mark.usefixtures("explicit_x64")
def test_a_wide_index_does_not_wrap_around(engine, dtype, stray):
    layer = layers.Embedding(3, 1, weights=np.float32([[1], [2], [3]]), name="words")
    for call in (layer, cornu.jit(layer)):
        found = call(ops.convert_to_tensor(np.array([2, 0], dtype), dtype))
        assert ops.convert_to_numpy(found).tolist() == [[3], [1]]
        with pytest.raises(IndexError, match=rf"'words' got the index ({stray}|\d+ or beyond),"):
            call(ops.convert_to_tensor(np.array([1, stray], dtype), dtype))


def test_the_error_says_which_steps_of_a_group_were_skipped(large_engine):
    model = network(steps_per_execution=3, jit_compile=True)
    x, y = np.concatenate([GOOD, BAD, GOOD]), np.concatenate([Y] * 3)
    with pytest.raises(IndexError, match=NAMED) as caught:
        model.fit(x, y, batch_size=2, shuffle=False, verbose=0)
    said = "so were all of the 3" if local.engine.threads_state else "so were the later ones"
    assert said in str(caught.value)
    assert int(model.optimizer.iterations) == (0 if local.engine.threads_state else 1)


def test_predict_names_the_layer_whose_index_is_wrong(engine):
    inputs = cornu.Input((1,), dtype="int32")
    parts = [layers.Embedding(9, 1)(inputs), layers.Embedding(3, 1, name="words")(inputs)]
    with pytest.raises(IndexError, match=NAMED):
        cornu.Model(inputs, parts).predict(BAD, verbose=0)


PLACES = {
    "cond": lambda look, x: ops.cond(ops.sum(x) > 0, lambda: look(x), lambda: look(x * 0)),
    "scan": lambda look, x: ops.scan(lambda c, row: (c, look(row)), 0, x)[1],
    "vectorized_map": ops.vectorized_map,
    "remat": lambda look, x: cornu.remat(look)(x),
}


class Around(cornu.Layer):
    def __init__(self, place):
        super().__init__()
        self.place, self.words = place, layers.Embedding(3, 2, name="words")
        self.words.build()

    def call(self, x):
        return self.place(self.words, x)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.one_in(2)
def test_a_stray_index_is_found_inside_control_flow(large_engine, place):
    model = network(Around(PLACES[place]), jit_compile=True)
    before = state(model)
    with pytest.raises(IndexError, match=NAMED):
        model.train_on_batch(BAD, Y)
    assert state(model) == before
    assert np.isfinite(model.train_on_batch(GOOD, Y)) and state(model) != before


def test_a_branch_that_is_not_taken_is_not_held_against_a_call(compiling_engine):
    look = layers.Embedding(3, 1, weights=np.float32([[1], [2], [3]]))
    safe = cornu.jit(lambda x: ops.cond(ops.max(x) < 3, lambda: look(x), lambda: look(x - 1)))
    assert ops.convert_to_numpy(safe(BAD)).ravel().tolist() == [1, 3]


@pytest.mark.native_jax
def test_a_users_own_jax_gradient_and_loop_go_through():
    import jax

    class Own(cornu.Sequential):
        def train_step(self, data):
            def loss(values):
                y, _ = self.stateless_call(values, [], data[0])
                return y.sum()

            variables = self.trainable_variables
            self.optimizer.apply(jax.grad(loss)([v.value for v in variables]), variables)
            return {"looped": jax.lax.map(self.layers[0], data[0]).sum()}

    cornu.set_backend("jax")
    model = Own([cornu.Input((1,), dtype="int32"), layers.Embedding(3, 1, "zeros", name="words")])
    model.compile(cornu.optimizers.SGD(1.0))
    with pytest.raises(IndexError, match=NAMED):
        model.fit(BAD, Y, verbose=0)
    model.fit(GOOD, Y, verbose=0)
    assert model.get_weights()[0].ravel().tolist() == [-1, 0, -1]


def test_compiled_steps_are_read_only_once_they_are_far_behind(monkeypatch):
    cornu.set_backend("jax")
    model, steps, read_at = network(), [], []
    model.fit(GOOD, Y, verbose=0)
    to_numpy = local.engine.to_numpy
    monkeypatch.setattr(
        local.engine, "to_numpy", lambda x: (read_at.append(len(steps)), to_numpy(x))[1]
    )
    counter = cornu.callbacks.LambdaCallback(on_train_batch_begin=lambda *_: steps.append(1))
    with pytest.raises(IndexError, match=NAMED + ".*skipped"):
        model.fit(((BAD if n == 1 else GOOD, Y) for n in range(99)), verbose=0, callbacks=[counter])
    assert min(filter(None, read_at)) == 33 and len(steps) == 34
    assert all(np.isfinite(w).all() for w in model.get_weights())


def test_an_eager_step_on_a_device_asks_only_before_its_update(large_engine, monkeypatch):
    class Later(cornu.Layer):
        def call(self, x):
            reached.append(1)
            return x

    reached = []
    model = network(cornu.Sequential([layers.Embedding(3, 2, name="words"), Later()]), **MODES[2])
    model.train_on_batch(GOOD, Y)
    before, count = state(model), len(reached)
    monkeypatch.setattr(local.engine, "is_on_host", lambda x: False)
    with pytest.raises(IndexError, match=NAMED):
        model.train_on_batch(BAD, Y)
    assert len(reached) > count and state(model) == before
