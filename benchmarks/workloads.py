"""The models, written once for cornu and Keras, and their data."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CLASSES, VOCABULARY = 10, 1000


class Size(NamedTuple):
    """Of a transformer."""

    width: int
    heads: int
    length: int
    hidden: int
    mixed: bool  # it computes in bfloat16

    @property
    def products(self):
        block = self.length * self.width * (4 * self.width + 2 * self.length + 2 * self.hidden)
        return 2 * block + self.width * CLASSES


SMALL, LARGE = Size(128, 4, 64, 512, False), Size(1024, 16, 512, 4096, True)


class Decoder(NamedTuple):
    """The size of a causal language model with the blocks of GPT-2."""

    blocks: int
    width: int
    heads: int
    length: int
    words: int
    mixed: bool  # it computes in bfloat16, and its embedding also gives the logits

    @property
    def products(self):
        """Attention counts half, for the causal mask."""
        return (
            self.length * self.width * (self.blocks * (12 * self.width + self.length) + self.words)
        )


DECODERS = {
    "lm": Decoder(4, 256, 4, 1024, 16384, False),
    "gpt2": Decoder(12, 768, 12, 1024, 50304, True),
}
STAGES = (3, 4, 6, 3)  # of ResNet-50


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


def transformer(keras, size=SMALL):
    layers, (width, heads, length, hidden, mixed) = keras.layers, size
    keras.mixed_precision.set_global_policy("mixed_bfloat16" if mixed else "float32")
    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(VOCABULARY, width)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(hidden, "relu")(x)))
    return keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


def large(keras):
    return transformer(keras, LARGE)


def decoder(keras, size):
    layers, (blocks, width, heads, length, words, mixed) = keras.layers, size
    keras.mixed_precision.set_global_policy("mixed_bfloat16" if mixed else "float32")

    class Positions(keras.Layer):
        def build(self, shape):
            self.table = self.add_weight(shape=shape[1:], initializer="uniform")

        def call(self, x):
            return x + self.table

    tokens = keras.Input((length,), dtype="int32")
    embedding = (layers.ReversibleEmbedding if mixed else layers.Embedding)(words, width)
    x = Positions()(embedding(tokens))
    for _ in range(blocks):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=True)
        y = layers.Dense(4 * width)(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(keras.ops.gelu(y, approximate=True))
    x = layers.LayerNormalization()(x)
    logits = embedding(x, reverse=True) if mixed else layers.Dense(words, use_bias=False)(x)
    return keras.Model(tokens, logits)


def resnet(keras):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    return keras.applications.ResNet50(weights=None, classifier_activation=None)


def lstm(keras):
    return keras.Sequential(
        [keras.Input((64, 32)), keras.layers.LSTM(128), keras.layers.Dense(CLASSES)]
    )


class Workload(NamedTuple):
    model: Callable
    sample: tuple[int, ...]
    batch: int
    steps: int  # in a round on a CPU
    first_products: int = 0  # multiply-adds per sample on the inputs, which need no gradient
    other_products: int = 0
    words: int = 0  # of a language model, which predicts each next token

    def data(self, steps):
        rng, count = np.random.default_rng(0), self.batch * steps
        if self.words:
            text = rng.integers(0, self.words, (count, self.sample[0] + 1), "int32")
            return text[:, :-1].copy(), text[:, 1:].copy()
        if self.model in (transformer, large):
            x = rng.integers(0, VOCABULARY, (count, *self.sample), "int32")
        else:
            x = rng.standard_normal((count, *self.sample), "float32")
        return x, rng.integers(0, CLASSES, count, "int32")

    @property
    def flops(self):
        """In the matrix products of one training step."""
        return 2 * self.batch * (2 * self.first_products + 3 * self.other_products)


def language_model(name, batch):
    size = DECODERS[name]
    model = functools.partial(decoder, size=size)
    return Workload(model, (size.length,), batch, 2, 0, size.products, size.words)


TRAINING = {
    "mlp": Workload(mlp, (784,), 64, 150, 784 * 256, 256 * 256 + 256 * 10),
    "convnet": Workload(convnet, (28, 28, 1), 128, 6, 26 * 26 * 9 * 32, 11 * 11 * 288 * 64 + 16000),
    "transformer": Workload(transformer, (SMALL.length,), 16, 8, 0, SMALL.products),
    "large": Workload(large, (LARGE.length,), 64, 2, 0, LARGE.products),
    "lm": language_model("lm", 2),
    "gpt2": language_model("gpt2", 8),
    "resnet": Workload(resnet, (224, 224, 3), 64, 2, 118_013_952, 3_739_959_296),
    "lstm": Workload(lstm, (64, 32), 32, 12, 64 * 32 * 512, 64 * 128 * 512 + 1280),
}
FOR_A_GPU = ("large", "gpt2", "resnet")  # they are too large for a CPU
WORKLOADS = {
    "eager": Workload(stack, (64,), 8, 200),
    **TRAINING,
    "predict": Workload(mlp, (784,), 1, 40),
}
