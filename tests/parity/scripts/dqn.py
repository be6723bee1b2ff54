"""Deep Q-learning with a cloned target network and soft updates."""

import numpy as np
import tensorflow as tf
from tensorflow import keras

inputs = keras.layers.Input(shape=[4])
hidden = keras.layers.Dense(8, activation="elu")(inputs)
value, raw = keras.layers.Dense(1)(hidden), keras.layers.Dense(2)(hidden)
model = keras.Model(
    inputs=[inputs], outputs=[value + raw - keras.ops.max(raw, axis=1, keepdims=True)]
)
target = keras.models.clone_model(model)
target.set_weights(model.get_weights())
optimizer, loss_fn = keras.optimizers.Nadam(learning_rate=1e-2, clipvalue=1.0), keras.losses.mse
for size in range(3, 8):
    states, actions = np.random.rand(size, 4), np.random.randint(2, size=size)
    wanted = (1 + 0.9 * target.predict(states, verbose=0).max(axis=1)).reshape(-1, 1)
    with tf.GradientTape() as tape:
        chosen = tf.reduce_sum(model(states) * tf.one_hot(actions, 2), axis=1, keepdims=True)
        loss = tf.reduce_mean(loss_fn(wanted, chosen))
    optimizer.apply_gradients(
        zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    )
    for old, new in zip(target.variables, model.variables):
        old.assign(new * 0.1 + old * 0.9)
    optimizer.learning_rate = optimizer.learning_rate * 0.9
model.save("dqn.keras")
print(
    "RESULT",
    round(float(optimizer.learning_rate.numpy()), 5),
    keras.models.load_model("dqn.keras").output_shape,
)
