"""A small GPT with a warm-up schedule, a masked loss and a callback that samples."""

import os

os.environ["KERAS_BACKEND"] = "jax"
import keras
import numpy as np
from keras import layers, ops


class Block(layers.Layer):
    def __init__(self, width, heads, **kwargs):
        super().__init__(**kwargs)
        self.attention = layers.MultiHeadAttention(heads, width)
        self.ffn = keras.Sequential([layers.Dense(8, activation="gelu"), layers.Dense(width)])
        self.norms, self.dropout = (
            [layers.LayerNormalization(epsilon=1e-6) for _ in range(2)],
            layers.Dropout(0.1),
        )

    def call(self, x):
        batch, length = ops.shape(x)[0], ops.shape(x)[1]
        mask = ops.cast(ops.arange(length)[:, None] >= ops.arange(length), "bool")
        mask = ops.tile(ops.reshape(mask, [1, length, length]), [batch, 1, 1])
        x = self.norms[0](x + self.dropout(self.attention(x, x, attention_mask=mask)))
        return self.norms[1](x + self.ffn(x))


class Positions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = layers.Embedding(11, 4), layers.Embedding(6, 4)

    def call(self, x):
        return self.tokens(x) + self.places(ops.arange(0, ops.shape(x)[-1], 1))


class Warmup(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        step = ops.cast(step, "float32") + 1
        return 0.1 * ops.minimum(ops.rsqrt(step), step * 4**-1.5)


class Sample(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        logits, _ = self.model.predict(np.ones((1, 6)), verbose=0)
        values, indices = ops.top_k(logits[0][-1], k=3, sorted=True)
        odds = np.asarray(keras.activations.softmax(ops.expand_dims(values, 0))[0]).astype(
            "float32"
        )
        logs["sample"] = np.random.choice(np.asarray(indices), p=odds)


inputs = layers.Input(shape=(6,), dtype="int32")
x = Block(4, 2)(Positions()(inputs))
model = keras.Model(inputs=inputs, outputs=[layers.Dense(11)(x), x])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
model.compile(keras.optimizers.Adam(Warmup(), beta_2=0.98), loss=[loss, None])
tokens = np.random.randint(11, size=(12, 7))
history = model.fit(tokens[:, :-1], tokens[:, 1:], batch_size=4, epochs=2, callbacks=[Sample()])
print("RESULT", sorted(history.history), model.count_params())
