"""Text files, TextVectorization in tf.data, and a model that takes raw strings."""

import pathlib
import re
import string

import keras
import tensorflow as tf
from keras import layers

for name, words in (("pos", "Great<br />fun!"), ("neg", "Too long...")):
    pathlib.Path("reviews", name).mkdir(parents=True)
    for i in range(10):
        pathlib.Path("reviews", name, f"{i}.txt").write_text(f"{words} take {i}")
train, valid = keras.utils.text_dataset_from_directory(
    "reviews", batch_size=4, validation_split=0.2, subset="both", seed=1
)
for texts, labels in train.take(1):
    print(texts.numpy()[0].decode(), train.class_names[labels[0]])


def standardize(text):
    text = tf.strings.regex_replace(tf.strings.lower(text), "<br />", " ")
    return tf.strings.regex_replace(text, f"[{re.escape(string.punctuation)}]", "")


vectorize = layers.TextVectorization(
    standardize=standardize, max_tokens=30, output_sequence_length=5
)
vectorize.adapt(train.map(lambda x, y: x))
numbers = (
    train.map(lambda x, y: (vectorize(tf.expand_dims(x, -1)), y)).cache().prefetch(tf.data.AUTOTUNE)
)
inputs = keras.Input(shape=(None,), dtype="int64")
x = layers.Conv1D(4, 2, activation="relu")(layers.Embedding(30, 4)(inputs))
model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(layers.GlobalMaxPooling1D()(x)))
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
model.fit(numbers, epochs=2)
raw = keras.Input(shape=(1,), dtype="string")
whole = keras.Model(raw, model(vectorize(raw)))
whole.compile("adam", "binary_crossentropy", metrics=["accuracy"])
print(
    "RESULT",
    len(whole.evaluate(valid)),
    whole(tf.constant([["Great fun"]])).shape,
    int(tf.data.experimental.cardinality(train)),
    vectorize.get_vocabulary()[2] == "take",
)
