"""A conditional GAN of stacked models, with train_on_batch."""

import numpy as np
from keras.layers import Dense, Embedding, Flatten, Input, LeakyReLU, multiply
from keras.models import Model, Sequential
from keras.optimizers import Adam


def conditioned(size, body):
    x, label = Input(shape=(size,)), Input(shape=(1,), dtype="int32")
    return Model([x, label], body(multiply([x, Flatten()(Embedding(3, size)(label))])))


generator = conditioned(
    4, Sequential([Dense(8, input_dim=4), LeakyReLU(0.2), Dense(6, activation="tanh")])
)
critic = conditioned(
    6, Sequential([Dense(8, input_dim=6), LeakyReLU(0.2), Dense(1, activation="sigmoid")])
)
critic.compile(loss=["binary_crossentropy"], optimizer=Adam(0.0002, 0.5), metrics=["accuracy"])
noise, label = Input(shape=(4,)), Input(shape=(1,))
combined = Model([noise, label], critic([generator([noise, label]), label]))
combined.compile(loss=["binary_crossentropy"], optimizer=Adam(0.0002, 0.5))
for _ in range(3):
    z, labels = np.random.normal(0, 1, (8, 4)), np.random.randint(0, 3, 8).reshape(-1, 1)
    critic.trainable = True
    real = critic.train_on_batch([np.random.rand(8, 6), labels], np.ones((8, 1)))
    fake = critic.train_on_batch(
        [generator.predict([z, labels], verbose=0), labels], np.zeros((8, 1))
    )
    critic.trainable = False
    loss = combined.train_on_batch([z, labels], np.ones((8, 1)))
    print("%f, %.2f%%, %f" % (*(0.5 * np.add(real, fake)), loss))
print("RESULT", len(combined.trainable_weights), int(critic.optimizer.iterations))
