"""Windows of a series as a dataset, with a schedule, logs and weights in files."""

import os

os.environ["KERAS_BACKEND"] = "jax"
import keras
import numpy as np

data = np.random.rand(120, 3).astype("float32")
train = keras.preprocessing.timeseries_dataset_from_array(
    data[:80], data[8:, :1], sequence_length=4, sampling_rate=2, batch_size=16
)
for inputs, targets in train.take(1):
    shapes = inputs.numpy().shape, targets.numpy().shape
normalize = keras.layers.Normalization()
normalize.adapt(data)
x = keras.Input(shape=(inputs.shape[1], inputs.shape[2]))
h = keras.layers.Conv1D(4, 2, padding="causal", dilation_rate=2)(normalize(x))
model = keras.Model(x, keras.layers.Dense(1)(keras.layers.LSTM(4)(h)))
rate = keras.optimizers.schedules.CosineDecay(0.0, 10, warmup_target=0.01, warmup_steps=2)
model.compile(
    keras.optimizers.AdamW(rate, clipnorm=1.0),
    keras.losses.Huber(),
    metrics=[keras.metrics.RootMeanSquaredError("rmse")],
)
callbacks = [
    keras.callbacks.ModelCheckpoint("w.weights.h5", save_weights_only=True),
    keras.callbacks.CSVLogger("log.csv"),
    keras.callbacks.TensorBoard("logs"),
]
model.fit(train, epochs=2, validation_data=train, callbacks=callbacks)
model.load_weights("w.weights.h5")
with open("log.csv") as file:
    print("RESULT", shapes, file.readline().strip())
