"""Small causal models, and the plainest way to generate from them."""

import numpy as np

import cornu
from cornu import layers, ops

WORDS, WIDTH = 13, 8


def model_of(*blocks, length=None, mask_zero=False, activation=None):
    x = tokens = cornu.Input((length,), dtype="int32")
    x = layers.Embedding(WORDS, WIDTH, cornu.initializers.RandomNormal(0, 1), mask_zero=mask_zero)(
        x
    )
    for block in blocks:
        x = block(x)
    return cornu.Model(tokens, layers.Dense(WORDS, activation)(x))


def attending(layer):
    return lambda x: layers.LayerNormalization()(
        layers.Add()([x, layer(x, x, use_causal_mask=True)])
    )


def placed(x):
    return layers.Add()(
        [x, layers.PositionEmbedding(200, cornu.initializers.RandomNormal(0, 1))(x)]
    )


class LlamaAttention(cornu.Layer):
    """It reads sizes from `.shape`, as code from torch does."""

    def __init__(self):
        super().__init__()
        self.project, self.rotary = layers.Dense(4 * WIDTH), layers.RotaryEmbedding(50)

    def build(self, shape):
        self.project.build(shape)
        self.rotary.build(shape)

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        batch, length, _ = x.shape
        heads = ops.reshape(self.project(x), (batch, length, 16, 2))
        q, k, v = self.rotary(heads[:, :, :4]), self.rotary(heads[:, :, 4:6]), heads[:, :, 6:8]
        y = ops.dot_product_attention(q, k, v, is_causal=True)
        return x + ops.reshape(y, (batch, length, WIDTH))


class SelfAttention(layers.MultiHeadAttention):
    def build(self, shape):
        super().build(shape, shape)

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        return x + super().call(x, x, use_causal_mask=True)


class RunningMean(cornu.Layer):
    def call(self, x):
        return ops.cumsum(x, 1) / ops.cumsum(ops.ones_like(x), 1)


class CachedMean(RunningMean):
    def cached_call(self, cache, x):
        total = cache.variable((x.shape[0], 1, WIDTH))
        sums = total + ops.cumsum(ops.where(cache.mask[..., None], x, 0), 1)
        total.assign(sums[:, -1:])
        return sums / ops.cast(cache.positions[..., None] + 1, "float32")


class Tied(cornu.Model):
    def __init__(self):
        super().__init__()
        self.embedding = layers.ReversibleEmbedding(WORDS, WIDTH, logit_soft_cap=3.0)
        self.block = LlamaAttention()

    def call(self, tokens):
        return self.embedding(self.block(self.block(self.embedding(tokens) * 20)), reverse=True)


def sequences(kind, *args, **options):
    return kind(*args, return_sequences=True, **options)


def quantized():
    (model := model_of(attending(layers.MultiHeadAttention(2, 4)))).quantize("int8")
    return model


CAUSAL = {
    "gpt": lambda: model_of(placed, attending(layers.MultiHeadAttention(2, 4, dropout=0.5))),
    "fixed length": lambda: model_of(placed, attending(layers.MultiHeadAttention(2, 4)), length=90),
    "window": lambda: model_of(attending(layers.GroupedQueryAttention(4, 4, 2, sliding_window=3))),
    "masked": lambda: model_of(
        attending(layers.MultiHeadAttention(2, 4, use_gate=True)),
        sequences(layers.LSTM, WIDTH),
        sequences(layers.GRU, WIDTH, zero_output_for_mask=True),
        mask_zero=True,
    ),
    "subclassed attention": lambda: model_of(SelfAttention(2, 4)),
    "tied, with a shared block": Tied,
    "convolutions": lambda: model_of(
        layers.Conv1D(WIDTH, 3, padding="causal", activation="tanh"),
        layers.Conv1D(WIDTH, 2, padding="causal", dilation_rate=4, groups=2),
        layers.Conv1D(WIDTH, 1, padding="causal"),
        layers.Conv1D(WIDTH, 1),
    ),
    "recurrent": lambda: model_of(
        sequences(layers.SimpleRNN, WIDTH),
        sequences(layers.RNN, [layers.LSTMCell(5), layers.GRUCell(WIDTH)]),
        activation="softmax",
    ),
    "by position": lambda: model_of(
        layers.TimeDistributed(layers.Dense(WIDTH, "gelu")),
        layers.BatchNormalization(),
        layers.RMSNormalization(),
        layers.Lambda(lambda x: ops.flip(ops.sort(ops.cumsum(x, -1)), -1) * ops.softmax(x)),
        layers.EinsumDense("...a,ab->...b", WIDTH),
        layers.Dropout(0.5),
    ),
    "hook": lambda: model_of(CachedMean()),
    "int8": quantized,
}


def next_scores(model, text):
    length = (model.input_shape[1] if model._graph else None) or len(text)
    tokens = np.int32([text + [0] * (length - len(text))])
    return ops.convert_to_numpy(model(tokens))[0, len(text) - 1]


def greedy(model, prompt, count):
    text = list(prompt)
    with cornu.use_backend("numpy"):
        for _ in range(count):
            text.append(int(next_scores(model, text).argmax()))
    return text[len(prompt) :]
