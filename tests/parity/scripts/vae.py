"""A VAE with its own train_step on TensorFlow."""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"
import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


class Sampling(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seed_generator = keras.random.SeedGenerator(1)

    def call(self, inputs):
        mean, log_var = inputs
        noise = keras.random.normal(
            shape=(ops.shape(mean)[0], ops.shape(mean)[1]), seed=self.seed_generator
        )
        return mean + ops.exp(0.5 * log_var) * noise


class VAE(keras.Model):
    def __init__(self, encoder, decoder, **kwargs):
        super().__init__(**kwargs)
        self.encoder, self.decoder = encoder, decoder
        self.total, self.kl = (
            keras.metrics.Mean(name="total_loss"),
            keras.metrics.Mean(name="kl_loss"),
        )

    @property
    def metrics(self):
        return [self.total, self.kl]

    def train_step(self, data):
        with tf.GradientTape() as tape:
            mean, log_var, z = self.encoder(data)
            error = ops.mean(
                ops.sum(keras.losses.binary_crossentropy(data, self.decoder(z)), axis=(1, 2))
            )
            kl = ops.mean(
                ops.sum(-0.5 * (1 + log_var - ops.square(mean) - ops.exp(log_var)), axis=1)
            )
            loss = error + kl
        self.optimizer.apply_gradients(
            zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        )
        self.total.update_state(loss)
        self.kl.update_state(kl)
        return {"loss": self.total.result(), "kl_loss": self.kl.result()}


inputs = keras.Input(shape=(8, 8, 1))
x = layers.Flatten()(layers.Conv2D(4, 3, activation="relu", strides=2, padding="same")(inputs))
mean, log_var = layers.Dense(2, name="mean")(x), layers.Dense(2, name="log_var")(x)
encoder = keras.Model(inputs, [mean, log_var, Sampling()([mean, log_var])], name="encoder")
encoder.summary()
decoder = keras.Sequential(
    [
        keras.Input((2,)),
        layers.Dense(32),
        layers.Reshape((4, 4, 2)),
        layers.Conv2DTranspose(1, 3, strides=2, padding="same", activation="sigmoid"),
    ]
)
vae = VAE(encoder, decoder)
vae.compile(optimizer=keras.optimizers.Adam())
history = vae.fit(np.random.rand(20, 8, 8, 1).astype("float32"), epochs=2, batch_size=8)
print("RESULT", sorted(history.history), vae.decoder.predict(np.array([[0.5, 1]]), verbose=0).shape)
