"""The models, written once for cornu and Keras, and their data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CLASSES = 10
VOCABULARY, WIDTH, HEADS, LENGTH, HIDDEN = 1000, 128, 4, 64, 512


def stack(keras):
    return keras.Sequential(
        [keras.Input((64,)), *(keras.layers.Dense(64, "relu") for _ in range(8))]
    )


def mlp(keras):
    dense = keras.layers.Dense
    return keras.Sequential(
        [keras.Input((784,)), dense(256, "relu"), dense(256, "relu"), dense(CLASSES)]
    )


def convnet(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(CLASSES),
        ]
    )


def transformer(keras):
    layers = keras.layers
    tokens = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(VOCABULARY, WIDTH)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(HIDDEN, "relu")(x)))
    return keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


def lstm(keras):
    return keras.Sequential(
        [keras.Input((64, 32)), keras.layers.LSTM(128), keras.layers.Dense(CLASSES)]
    )


class Workload(NamedTuple):
    model: Callable
    sample: tuple[int, ...]
    batch: int
    steps: int  # in a round
    first_products: int = 0  # multiply-adds per sample on the inputs, which need no gradient
    other_products: int = 0

    def data(self):
        rng, count = np.random.default_rng(0), self.batch * self.steps
        if self.model is transformer:
            x = rng.integers(0, VOCABULARY, (count, *self.sample), "int32")
        else:
            x = rng.standard_normal((count, *self.sample), "float32")
        return x, rng.integers(0, CLASSES, count, "int32")

    @property
    def flops(self):
        """In the matrix products of one training step."""
        return 2 * self.batch * (2 * self.first_products + 3 * self.other_products)


_BLOCK = LENGTH * (4 * WIDTH * WIDTH + 2 * LENGTH * WIDTH + 2 * WIDTH * HIDDEN)
TRAINING = {
    "mlp": Workload(mlp, (784,), 64, 150, 784 * 256, 256 * 256 + 256 * 10),
    "convnet": Workload(convnet, (28, 28, 1), 128, 6, 26 * 26 * 9 * 32, 11 * 11 * 288 * 64 + 16000),
    "transformer": Workload(transformer, (LENGTH,), 16, 8, 0, 2 * _BLOCK + WIDTH * 10),
    "lstm": Workload(lstm, (64, 32), 32, 12, 64 * 32 * 512, 64 * 128 * 512 + 1280),
}
WORKLOADS = {
    "eager": Workload(stack, (64,), 8, 200),
    **TRAINING,
    "predict": Workload(mlp, (784,), 1, 40),
}
