"""VGG: a plain stack of small convolutions."""

from __future__ import annotations

from cornu import layers
from cornu.applications.assembly import Application, Network, application, scores
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.common.types import Config, Tensor

__all__ = ["VGG16", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("caffe")


def _top(x: Tensor, asked: Config) -> Tensor:
    x = layers.Flatten(name="flatten")(x)
    for name in ("fc1", "fc2"):
        x = layers.Dense(4096, "relu", name=name)(x)
    return scores(x, asked)


def vgg(title: str, depth: int) -> Application:
    """Make the function for the network whose last three stages have this `depth`."""

    def body(x: Tensor, asked: Config) -> Tensor:
        for stage, width in enumerate((64, 128, 256, 512, 512), 1):
            for at in range(1, 1 + (depth if stage > 2 else 2)):
                name = f"block{stage}_conv{at}"
                x = layers.Conv2D(width, 3, padding="same", activation="relu", name=name)(x)
            x = layers.MaxPooling2D(2, 2, name=f"block{stage}_pool")(x)
        return x

    network = Network(title, body, _top, names_pools=False)
    return application(network, title.lower(), "Simonyan and Zisserman (2014)")


VGG16 = vgg("VGG16", 3)
