"""TensorFlow's own checkpoints, SavedModels and summaries, given cornu's objects as they are."""

import numpy as np
import pytest
import tensorflow as tf

import cornu
from tests.helpers import assert_close, floats

X = floats(4, 3)


@pytest.fixture(autouse=True)
def _on_tensorflow(_fresh_settings):
    cornu.set_backend("tensorflow")


def parts():
    return cornu.Sequential(
        [cornu.layers.Dense(2), cornu.layers.BatchNormalization()]
    ), cornu.optimizers.Adam(0.1)


def step(model, optimizer):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(X, training=True) ** 3)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


@pytest.mark.parametrize("run", [step, tf.function(step)], ids=["eager", "graph"])
def test_training_resumes_from_a_checkpoint_that_is_restored_before_building(run, tmp_path):
    first, second = parts(), parts()
    run(*first)
    path = tf.train.Checkpoint(model=first[0], optimizer=first[1]).save(tmp_path / "at")
    status = tf.train.Checkpoint(model=second[0], optimizer=second[1]).restore(path)
    run(*first), run(*second)
    status.assert_consumed()
    assert_close([x.variables for x in second], [x.variables for x in first])


@pytest.mark.parametrize("holder", ["root", "list", "module"])
def test_wherever_the_model_is_held(holder, tmp_path):
    def checkpoint(model):
        (module := tf.Module()).models = {"only": model}
        if holder == "root":
            return tf.train.Checkpoint(model)
        return tf.train.Checkpoint(held=module if holder == "module" else [model])

    first, second = parts()[0], parts()[0]
    first(X), second(X)
    checkpoint(second).restore(checkpoint(first).save(tmp_path / "at")).assert_consumed()
    assert_close(second(X), first(X))


def test_a_checkpoint_with_other_names_is_refused(tmp_path):
    path = tf.train.Checkpoint(model=tf.train.Checkpoint(_kernel=tf.Variable(1.0))).save(
        tmp_path / "at"
    )
    with pytest.raises(ValueError, match="Keras wrote it"):
        tf.train.Checkpoint(model=parts()[0]).restore(path)


def test_saved_model_save(tmp_path):
    (model := parts()[0])(X)
    tf.saved_model.save(model, tmp_path / "usual")
    own = tf.function(lambda x: model(x) * 2, input_signature=[tf.TensorSpec((None, 3))])
    tf.saved_model.save(model, tmp_path / "own", own)
    for name, factor in (("usual", 1), ("own", 2)):
        loaded = tf.saved_model.load(tmp_path / name)
        assert_close(
            loaded.signatures["serving_default"](tf.constant(X))["output_0"], model(X) * factor
        )


def test_own_summaries_go_to_the_run_of_tensorboard(tmp_path):
    class Noting(cornu.layers.Layer):
        def call(self, x, training=False):
            tf.summary.write("seen", tf.reduce_sum(x))
            return x

    model = cornu.Sequential([cornu.Input((3,)), Noting(), cornu.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    board = cornu.callbacks.TensorBoard(tmp_path, update_freq=2)
    model.fit(X, np.ones(4), batch_size=1, shuffle=False, callbacks=[board], verbose=0)
    files = (tmp_path / "train").iterdir()
    events = [e for file in files for e in tf.compat.v1.train.summary_iterator(str(file))]
    seen = {
        e.step: tf.make_ndarray(v.tensor)
        for e in events
        for v in e.summary.value
        if v.tag == "seen"
    }
    assert_close(seen, {0: X[0].sum(), 2: X[2].sum()})
