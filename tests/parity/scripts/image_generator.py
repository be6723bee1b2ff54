"""Folders of images through ImageDataGenerator."""

import os

import numpy as np
from tensorflow.keras import layers, models, optimizers
from tensorflow.keras.preprocessing import image
from tensorflow.keras.preprocessing.image import ImageDataGenerator

for name in ("cat", "dog"):
    os.makedirs(f"data/{name}")
    for i in range(10):
        image.save_img(f"data/{name}/{i}.jpg", np.random.rand(20, 24, 3))
datagen = ImageDataGenerator(
    rescale=1.0 / 255,
    rotation_range=20,
    width_shift_range=0.2,
    zoom_range=0.2,
    horizontal_flip=True,
    validation_split=0.2,
)
train = datagen.flow_from_directory(
    "data", target_size=(16, 16), batch_size=4, class_mode="binary", subset="training"
)
valid = datagen.flow_from_directory(
    "data",
    target_size=(16, 16),
    batch_size=4,
    class_mode="binary",
    subset="validation",
    shuffle=False,
)
model = models.Sequential(
    [
        layers.Conv2D(4, (3, 3), activation="relu", input_shape=train.image_shape),
        layers.MaxPooling2D((2, 2)),
        layers.Flatten(),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(loss="binary_crossentropy", optimizer=optimizers.RMSprop(1e-4), metrics=["acc"])
history = model.fit(
    train,
    steps_per_epoch=train.samples // train.batch_size,
    epochs=2,
    validation_data=valid,
    validation_steps=len(valid),
)
valid.reset()
x = np.expand_dims(image.img_to_array(image.load_img("data/cat/0.jpg", target_size=(16, 16))), 0)
maps = models.Model(model.inputs, [layer.output for layer in model.layers[:2]]).predict(x)
print(
    "RESULT",
    train.class_indices,
    len(model.predict(valid)),
    valid.classes.tolist(),
    [m.shape for m in maps],
    sorted(history.history),
)
