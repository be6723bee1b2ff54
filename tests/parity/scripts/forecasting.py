"""TimeseriesGenerator, and a stateful LSTM that is reset by hand."""

import numpy as np
from tensorflow.keras.layers import LSTM, Dense, Input, RepeatVector, TimeDistributed
from tensorflow.keras.models import Sequential
from tensorflow.keras.preprocessing.sequence import TimeseriesGenerator

series = np.sin(np.arange(60) / 5).reshape(-1, 1)
windows = TimeseriesGenerator(series, series, length=5, batch_size=8)
model = Sequential([LSTM(4, activation="relu", input_shape=(5, 1), implementation=2), Dense(1)])
model.compile(optimizer="adam", loss="mse")
model.fit(windows, epochs=2, verbose=0)
batch, forecast = series[-5:].reshape(1, 5, 1), []
for _ in range(3):
    forecast.append(model.predict(batch, verbose=0)[0])
    batch = np.append(batch[:, 1:], [[forecast[-1]]], axis=1)
stateful = Sequential(
    [
        Input(batch_shape=(1, 1, 1)),
        LSTM(3, stateful=True),
        RepeatVector(1),
        TimeDistributed(Dense(1)),
    ]
)
stateful.compile("adam", "mean_squared_error")
for _ in range(2):
    stateful.fit(series[:9, None], series[1:10, None], batch_size=1, shuffle=False, verbose=0)
    stateful.layers[0].reset_states()
print(
    "RESULT",
    np.shape(forecast),
    model.predict(windows).shape,
    stateful.predict(series[:4, None], batch_size=1).shape,
)
