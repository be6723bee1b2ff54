"""Segmentation with a Sequence, a Dice loss, IoU with void pixels, and mixed precision."""

import os

os.environ["KERAS_BACKEND"] = "torch"
import keras
import numpy as np
from keras import layers, ops


class Tiles(keras.utils.Sequence):
    def __init__(self, count):
        self.x, self.y = np.random.rand(count, 8, 8, 3), np.random.randint(3, size=(count, 8, 8))

    def __len__(self):
        return len(self.x) // 4

    def __getitem__(self, at):
        return self.x[at * 4 :][:4], self.y[at * 4 :][:4]


@keras.saving.register_keras_serializable()
def dice(y_true, y_pred):
    y_true = ops.one_hot(ops.cast(y_true, "int32"), 3)
    return 1 - 2 * ops.sum(y_true * y_pred) / (ops.sum(y_true) + ops.sum(y_pred))


keras.mixed_precision.set_global_policy("mixed_bfloat16")
inputs = keras.Input((None, None, 3))
skip = layers.SeparableConv2D(4, 3, padding="same", activation="relu")(inputs)
x = layers.UpSampling2D(2, interpolation="bilinear")(
    layers.BatchNormalization()(layers.MaxPooling2D()(skip))
)
model = keras.Model(
    inputs,
    layers.Conv2D(3, 1, activation="softmax", dtype="float32")(layers.concatenate([x, skip])),
)
model.compile("adam", dice, metrics=[keras.metrics.MeanIoU(3, name="iou", sparse_y_pred=False)])
history = model.fit(Tiles(8), validation_data=Tiles(4), epochs=2)
model.save("unet.keras")
print(
    "RESULT",
    sorted(history.history),
    keras.models.load_model("unet.keras").predict(np.ones((1, 4, 6, 3))).shape,
)
