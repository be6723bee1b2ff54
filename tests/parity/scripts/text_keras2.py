"""Tokenizer, pretrained embeddings, and an attention layer written with the backend."""

import pickle

import numpy as np
from tensorflow.keras import backend as K
from tensorflow.keras import initializers
from tensorflow.keras.layers import (
    GRU,
    Bidirectional,
    Dense,
    Embedding,
    Input,
    Layer,
    SpatialDropout1D,
)
from tensorflow.keras.models import Model
from tensorflow.keras.preprocessing.sequence import pad_sequences
from tensorflow.keras.preprocessing.text import Tokenizer
from tensorflow.keras.utils import to_categorical

texts = ["a fine film", "what a dull, dull film", "fine acting", "dull"] * 8
tokenizer = Tokenizer(num_words=20, oov_token="<OOV>")
tokenizer.fit_on_texts(texts)
tokenizer = pickle.loads(pickle.dumps(tokenizer))
x = pad_sequences(tokenizer.texts_to_sequences(texts), maxlen=6, padding="post")


class Attention(Layer):
    def __init__(self, **kwargs):
        self.init = initializers.get("glorot_uniform")
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, input_shape):
        self.W = self.add_weight(name="W", shape=(input_shape[-1], 1), initializer=self.init)
        super().build(input_shape)

    def compute_mask(self, inputs, mask=None):
        return None

    def call(self, x, mask=None):
        a = K.exp(K.squeeze(K.tanh(K.dot(x, self.W)), -1))
        if mask is not None:
            a *= K.cast(mask, K.floatx())
        a /= K.cast(K.sum(a, axis=1, keepdims=True) + K.epsilon(), K.floatx())
        return K.sum(x * K.expand_dims(a), axis=1)


def recall(y_true, y_pred):
    y_true = K.cast(y_true, "float32")
    return K.sum(K.round(K.clip(y_true * y_pred, 0, 1))) / (K.sum(y_true) + K.epsilon())


inputs = Input(shape=(6,))
h = Embedding(
    20, 4, weights=[np.random.rand(20, 4)], input_length=6, trainable=False, mask_zero=True
)(inputs)
h = Bidirectional(GRU(3, return_sequences=True, recurrent_dropout=0.1))(SpatialDropout1D(0.1)(h))
model = Model(inputs, Dense(2, activation="softmax")(Attention()(h)))
model.compile("adam", "categorical_crossentropy", metrics=[recall])
history = model.fit(x, to_categorical([1, 0] * 16), epochs=2, batch_size=8, verbose=2)
print(
    "RESULT",
    x[1].tolist(),
    model.count_params(),
    sorted(history.history),
    K.get_value(model.optimizer.learning_rate),
)
