"""cornu's FarmHash against TensorFlow's."""

import numpy as np

from cornu.layers.preprocessing.fingerprint import fingerprint64


def test_every_length():
    import tensorflow as tf

    random = np.random.default_rng(0)
    values = [random.bytes(size) for size in range(270) for _ in range(3)] + [b"\xff" * 999]
    wanted = tf.fingerprint(tf.constant(values)[:, None]).numpy().view("<u8")[:, 0]
    assert list(map(fingerprint64, values)) == wanted.tolist()
