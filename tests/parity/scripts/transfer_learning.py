"""Fine-tuning a network from `applications`, and Grad-CAM."""

import os

import numpy as np
import tensorflow as tf

for name in ("rose", "tulip"):
    os.makedirs(f"flowers/{name}")
    for i in range(6):
        tf.keras.utils.save_img(f"flowers/{name}/{i}.png", np.random.rand(40, 40, 3))
data = tf.keras.utils.image_dataset_from_directory("flowers", image_size=(32, 32), batch_size=4)
batches = tf.data.experimental.cardinality(data)
test, train = (
    data.take(batches // 3),
    data.skip(batches // 3).prefetch(buffer_size=tf.data.AUTOTUNE),
)
augment = tf.keras.Sequential(
    [tf.keras.layers.RandomFlip("horizontal"), tf.keras.layers.RandomRotation(0.2)]
)
base = tf.keras.applications.MobileNet(
    input_shape=(32, 32, 3), alpha=0.25, include_top=False, weights=None
)
base.trainable = False
inputs = tf.keras.Input(shape=(32, 32, 3))
x = base(tf.keras.applications.mobilenet.preprocess_input(augment(inputs)), training=False)
model = tf.keras.Model(
    inputs, tf.keras.layers.Dense(1)(tf.keras.layers.GlobalAveragePooling2D()(x))
)
model.compile(
    "adam",
    tf.keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[tf.keras.metrics.BinaryAccuracy(threshold=0, name="accuracy")],
)
history = model.fit(train, epochs=1, validation_data=test)
base.trainable = True
for layer in base.layers[:-6]:
    layer.trainable = False
model.compile(tf.keras.optimizers.RMSprop(1e-5), model.loss, metrics=["accuracy"])
model.fit(train, epochs=2, initial_epoch=len(history.epoch))
images, labels = test.as_numpy_iterator().next()
probe = tf.keras.models.Model(base.inputs, [base.get_layer("conv_pw_5").output, base.output])
with tf.GradientTape() as tape:
    maps, top = probe(images[:1])
    score = top[..., 0]
heat = maps[0] @ tf.reduce_mean(tape.gradient(score, maps), axis=(0, 1, 2))[..., tf.newaxis]
print(
    "RESULT",
    len(model.trainable_variables),
    heat.shape,
    model.predict_on_batch(images).flatten().shape,
)
