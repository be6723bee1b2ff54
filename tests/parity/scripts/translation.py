"""An encoder and a decoder with states, and models for inference that share their layers."""

import keras
import numpy as np

source, shifted = keras.Input(shape=(None, 5)), keras.Input(shape=(None, 7))
_, h, c = keras.layers.LSTM(4, return_state=True)(source)
outputs, _, _ = keras.layers.LSTM(4, return_sequences=True, return_state=True)(
    shifted, initial_state=[h, c]
)
model = keras.Model([source, shifted], keras.layers.Dense(7, activation="softmax")(outputs))
model.compile(optimizer="rmsprop", loss="categorical_crossentropy", metrics=["accuracy"])
x, y = np.eye(5)[np.random.randint(5, size=(10, 3))], np.eye(7)[np.random.randint(7, size=(10, 4))]
model.fit([x, y], y, batch_size=4, epochs=1, validation_split=0.2)
model.save("s2s.keras")
model = keras.models.load_model("s2s.keras")
_, *states = model.layers[2].output
encoder = keras.Model(model.input[0], states)
given = [keras.Input(shape=(4,)), keras.Input(shape=(4,))]
outputs, *states = model.layers[3](model.input[1], initial_state=given)
decoder = keras.Model([model.input[1], *given], [model.layers[4](outputs), *states])
state, token = encoder.predict(x[:1], verbose=0), np.zeros((1, 1, 7))
for _ in range(3):
    token, *state = decoder.predict([token, *state], verbose=0)
print("RESULT", token.shape, [type(layer).__name__ for layer in decoder.layers])
