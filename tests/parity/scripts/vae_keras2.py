"""A VAE with a Lambda layer, the backend's functions and add_loss in a layer."""

import numpy as np
from tensorflow.keras import backend as K
from tensorflow.keras.layers import Dense, Input, Lambda, Layer
from tensorflow.keras.losses import mse
from tensorflow.keras.models import Model


def sampling(args):
    mean, log_var = args
    noise = K.random_normal(shape=(K.shape(mean)[0], K.int_shape(mean)[1]))
    return mean + K.exp(0.5 * log_var) * noise


class Objective(Layer):
    def call(self, inputs):
        x, decoded, mean, log_var = inputs
        kl = -0.5 * K.sum(1 + log_var - K.square(mean) - K.exp(log_var), axis=-1)
        self.add_loss(K.mean(mse(x, decoded) * 6 + kl))
        return decoded


x = Input(shape=(6,))
h = Dense(4, activation="relu")(x)
mean, log_var = Dense(2)(h), Dense(2)(h)
z = Lambda(sampling, output_shape=(2,), name="z")([mean, log_var])
vae = Model(x, Objective()([x, Dense(6, activation="sigmoid")(z), mean, log_var]))
vae.compile(optimizer="rmsprop")
data = np.random.rand(30, 6)
history = vae.fit(data, epochs=2, batch_size=8, validation_data=(data, None))
first, second = vae.predict(data), vae.predict(data)
print("RESULT", sorted(history.history), first.shape, np.allclose(first, second))
