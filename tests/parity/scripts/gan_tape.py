"""A DCGAN with GradientTape in tf.function, and tf.train.Checkpoint."""

import tensorflow as tf
from tensorflow.keras import layers

generator = tf.keras.Sequential()
generator.add(layers.Dense(2 * 2 * 4, use_bias=False, input_shape=(5,)))
generator.add(layers.BatchNormalization())
generator.add(layers.LeakyReLU(alpha=0.2))
generator.add(layers.Reshape((2, 2, 4)))
assert generator.output_shape == (None, 2, 2, 4)
generator.add(layers.Conv2DTranspose(1, (3, 3), strides=(2, 2), padding="same", activation="tanh"))
critic = tf.keras.Sequential(
    [
        layers.Conv2D(2, 3, padding="same", input_shape=[4, 4, 1]),
        layers.Dropout(0.3),
        layers.Flatten(),
        layers.Dense(1),
    ]
)
entropy = tf.keras.losses.BinaryCrossentropy(from_logits=True)
g_optimizer, c_optimizer = tf.keras.optimizers.Adam(1e-4), tf.keras.optimizers.Adam(1e-4)
checkpoint = tf.train.Checkpoint(
    g_optimizer=g_optimizer, c_optimizer=c_optimizer, generator=generator, critic=critic
)
manager = tf.train.CheckpointManager(checkpoint, "checkpoints", max_to_keep=2)


@tf.function
def step(images):
    with tf.GradientTape() as g_tape, tf.GradientTape() as c_tape:
        fake = critic(generator(tf.random.normal([8, 5]), training=True), training=True)
        real = critic(images, training=True)
        g_loss = entropy(tf.ones_like(fake), fake)
        c_loss = entropy(tf.ones_like(real), real) + entropy(tf.zeros_like(fake), fake)
    g_optimizer.apply_gradients(
        zip(g_tape.gradient(g_loss, generator.trainable_variables), generator.trainable_variables)
    )
    c_optimizer.apply_gradients(
        zip(c_tape.gradient(c_loss, critic.trainable_variables), critic.trainable_variables)
    )


for _ in range(2):
    for batch in (
        tf.data.Dataset.from_tensor_slices(tf.random.normal([20, 4, 4, 1])).shuffle(20).batch(8)
    ):
        step(batch)
    manager.save()
checkpoint.restore(manager.checkpoints[0])
print(
    "RESULT",
    int(g_optimizer.iterations.numpy()),
    generator(tf.zeros([1, 5]), training=False).numpy().shape,
)
