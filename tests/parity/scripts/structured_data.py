"""A table of text, categories and numbers through lookup layers in tf.data."""

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import layers

frame = pd.DataFrame(
    {
        "age": np.random.randint(20, 80, 24),
        "kind": np.arange(24) % 4,
        "thal": ["fixed", "normal", "reversible"] * 8,
        "target": np.arange(24) % 2,
    }
)
labels = frame.pop("target")
data = tf.data.Dataset.from_tensor_slices(
    ({k: v.tolist() for k, v in frame.items()}, labels)
).batch(8)


def encoded(layer, name, dtype):
    layer.adapt(data.map(lambda x, y: tf.expand_dims(x[name], -1)))
    inputs[name] = keras.Input(shape=(1,), name=name, dtype=dtype)
    return layer(inputs[name])


inputs = {}
features = [
    encoded(layers.Normalization(), "age", "float32"),
    encoded(layers.IntegerLookup(output_mode="multi_hot"), "kind", "int64"),
    encoded(layers.StringLookup(output_mode="multi_hot"), "thal", "string"),
]
model = keras.Model(
    inputs,
    layers.Dense(1, activation="sigmoid")(
        layers.concatenate([keras.ops.cast(x, "float32") for x in features])
    ),
)
model.compile(
    "adam", "binary_crossentropy", metrics=["accuracy", keras.metrics.Precision(name="precision")]
)
history = model.fit(data, epochs=2, validation_data=data)
sample = {
    name: tf.convert_to_tensor([value])
    for name, value in {"age": 60, "kind": 1, "thal": "fixed"}.items()
}
print("RESULT", sorted(history.history), model.predict(sample).shape, model.count_params())
