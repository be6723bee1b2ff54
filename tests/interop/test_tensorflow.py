"""Layers as TensorFlow modules."""

import numpy as np
import tensorflow as tf

import cornu
from cornu import layers

X = np.ones((2, 3), "float32")


def model():
    return cornu.Sequential([cornu.Input((3,)), layers.Dense(2)])


def test_a_checkpoint_holds_the_current_weights_after_a_switch(tmp_path):
    saved, restored = model(), model()
    writer, reader = (tf.train.Checkpoint(model=m.as_trackable()) for m in (saved, restored))
    cornu.set_backend("jax")
    saved.set_weights([np.ones((3, 2)), np.ones(2)])
    restored(X)
    reader.read(writer.write(str(tmp_path / "checkpoint"))).assert_consumed()
    np.testing.assert_array_equal(restored(X), np.full((2, 2), 4))


def test_it_shares_storage_and_exports_a_saved_model(tmp_path):
    ours = model()
    module = ours.as_trackable()
    ours(X)
    module.trainable_variables[1].assign([7.0, 7.0])
    expected = ours(X)
    assert ours.get_weights()[1].tolist() == [7, 7]
    module.serve = tf.function(module.__call__, input_signature=[tf.TensorSpec((None, 3))])
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(loaded.serve(X), expected, rtol=1e-6)
