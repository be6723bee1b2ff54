"""A training loop in JAX, on the stateless methods."""

import os

os.environ["KERAS_BACKEND"] = "jax"
import jax
import keras
import numpy as np

model = keras.Sequential(
    [
        keras.Input((4,)),
        keras.layers.Dense(8, activity_regularizer="l1"),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(3),
    ]
)
loss_fn, optimizer = (
    keras.losses.CategoricalCrossentropy(from_logits=True),
    keras.optimizers.Adam(1e-2),
)
accuracy = keras.metrics.CategoricalAccuracy()
optimizer.build(model.trainable_variables)


def objective(weights, others, totals, x, y):
    logits, others, losses = model.stateless_call(
        weights, others, x, training=True, return_losses=True
    )
    return loss_fn(y, logits) + sum(losses), (
        others,
        accuracy.stateless_update_state(totals, y, logits),
    )


@jax.jit
def step(state, x, y):
    weights, others, slots, totals = state
    (loss, (others, totals)), grads = jax.value_and_grad(objective, has_aux=True)(
        weights, others, totals, x, y
    )
    weights, slots = optimizer.stateless_apply(slots, grads, weights)
    return loss, (weights, others, slots, totals)


groups = (
    model.trainable_variables,
    model.non_trainable_variables,
    optimizer.variables,
    accuracy.variables,
)
state = tuple([v.value for v in group] for group in groups)
for _ in range(3):
    loss, state = step(state, np.random.rand(8, 4), keras.utils.to_categorical(np.arange(8) % 3))
for group, values in zip(groups, state):
    for variable, value in zip(group, values):
        variable.assign(value)
print(
    "RESULT",
    int(optimizer.iterations),
    0 <= float(accuracy.result()) <= 1,
    np.isfinite(float(loss)),
)
