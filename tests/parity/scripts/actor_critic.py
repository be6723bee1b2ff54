"""Actor-critic on a toy task, with one tape over each episode."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

inputs = layers.Input(shape=(4,))
common = layers.Dense(8, activation="relu")(inputs)
model = keras.Model(
    inputs=inputs, outputs=[layers.Dense(2, activation="softmax")(common), layers.Dense(1)(common)]
)
optimizer, huber = keras.optimizers.Adam(learning_rate=0.01), keras.losses.Huber()
for _ in range(3):
    log_probs, values = [], []
    with tf.GradientTape() as tape:
        for _ in range(4):
            probs, value = model(
                ops.expand_dims(ops.convert_to_tensor(np.random.rand(4).astype("float32")), 0)
            )
            values.append(value[0, 0])
            log_probs.append(ops.log(probs[0, np.random.choice(2, p=np.squeeze(probs))]))
        returns = np.random.rand(4).tolist()
        actor = [
            -log_prob * (ret - value) for log_prob, value, ret in zip(log_probs, values, returns)
        ]
        critic = [
            huber(ops.expand_dims(value, 0), ops.expand_dims(ret, 0))
            for value, ret in zip(values, returns)
        ]
        grads = tape.gradient(sum(actor) + sum(critic), model.trainable_variables)
        optimizer.apply_gradients(zip(grads, model.trainable_variables))
print("RESULT", int(optimizer.iterations.numpy()), [g.shape.as_list() for g in grads])
