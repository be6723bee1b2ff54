"""Metric learning with a shared tower, TensorFlow's ops in layers, and compiled_loss."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


def distance(pair):
    squares = tf.math.reduce_sum(tf.math.square(pair[0] - pair[1]), axis=1, keepdims=True)
    return tf.math.sqrt(tf.math.maximum(squares, keras.backend.epsilon()))


class Contrastive(keras.losses.Loss):
    def __init__(self, margin=1.0):
        super().__init__(reduction=keras.losses.Reduction.SUM_OVER_BATCH_SIZE)
        self.margin = margin

    def call(self, y_true, y_pred):
        return y_true * tf.square(y_pred) + (1 - y_true) * tf.square(
            tf.maximum(self.margin - y_pred, 0)
        )


class Siamese(keras.Model):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compiled_loss(y, y_pred, regularization_losses=self.losses)
        grads, _ = tf.clip_by_global_norm(tape.gradient(loss, self.trainable_variables), 1.0)
        self.optimizer.apply_gradients(zip(grads, self.trainable_variables))
        self.compiled_metrics.update_state(y, y_pred)
        return {m.name: m.result() for m in self.metrics}


tower = keras.Sequential(
    [
        layers.Dense(4, kernel_constraint=keras.constraints.MaxNorm(2)),
        layers.Lambda(lambda x: tf.math.l2_normalize(x, axis=1)),
    ]
)
left, right = layers.Input((5,)), layers.Input((5,))
model = Siamese(
    [left, right], layers.Lambda(distance, output_shape=(1,))([tower(left), tower(right)])
)
model.compile("rmsprop", Contrastive(), metrics=["mae"])
schedule = keras.callbacks.LearningRateScheduler(lambda epoch, lr: lr * float(tf.math.exp(-0.1)))
history = model.fit(
    [np.random.rand(16, 5), np.random.rand(16, 5)],
    (np.arange(16) % 2.0)[:, None],
    batch_size=8,
    epochs=2,
    callbacks=[schedule],
)
tf.saved_model.save(tower, "tower")
print(
    "RESULT", sorted(history.history), "serving_default" in tf.saved_model.load("tower").signatures
)
