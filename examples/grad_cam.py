"""Grad-CAM (Selvaraju et al., 2017): where in an image a convnet finds the class that it names.

Each image holds a digit in one half and nothing in the other. Run it on any backend:

    CORNU_BACKEND=torch python examples/grad_cam.py
"""

import numpy as np

import cornu
from cornu import layers, ops


def grad_cam(model, layer_name, images):
    """Give a heat map from 0 to 1 for each image, in the size of the layer's output."""

    def best_scores():
        return ops.sum(ops.max(model(images), axis=-1))

    with model.capture(layer_name) as seen:
        _, grads = cornu.value_and_grad(best_scores, seen)()
    importance = ops.mean(grads[layer_name], axis=(1, 2), keepdims=True)
    heat = ops.relu(ops.sum(seen[layer_name] * importance, axis=-1))
    return ops.convert_to_numpy(ops.divide_no_nan(heat, ops.max(heat, (1, 2), keepdims=True)))


def side_by_side(digits, seed=0):
    """Give images of 8 by 24, and whether each has its digit on the left."""
    is_left = np.random.default_rng(seed).random(len(digits)) < 0.5
    images = np.pad(digits / 16, [(0, 0), (0, 0), (0, 16)])
    return np.where(is_left[:, None, None], images, np.roll(images, 16, 2))[..., None], is_left


def train(epochs=8, verbose=2):
    cornu.utils.set_random_seed(0)
    features = [
        layers.Conv2D(16, 3, padding="same", activation="relu"),
        layers.Conv2D(32, 5, padding="same", activation="relu", name="last_conv"),
    ]
    # The layer is inside a nested model, as in a pretrained backbone.
    model = cornu.Sequential(
        [cornu.Sequential(features), layers.GlobalMaxPooling2D(), layers.Dense(10)]
    )
    model.compile(
        cornu.optimizers.Adam(0.01),
        cornu.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    digits, labels = cornu.datasets.digits.load_data()[0]
    model.fit(side_by_side(digits)[0], labels, epochs=epochs, verbose=verbose)
    return model


def as_text(picture):
    return ["".join(" .:+#"[round(4 * value)] for value in row) for row in picture]


if __name__ == "__main__":
    images, _ = side_by_side(cornu.datasets.digits.load_data()[1][0][:3])
    for image, heat in zip(images, grad_cam(train(), "last_conv", images), strict=True):
        print(*map("|{}|  |{}|".format, as_text(image[..., 0]), as_text(heat)), "", sep="\n")
