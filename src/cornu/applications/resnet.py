"""ResNet: bottlenecks beside shortcuts."""

from __future__ import annotations

from cornu import layers
from cornu.applications.assembly import Application, Network, application
from cornu.applications.blocks import Style, relu
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.common.types import Config, Tensor

__all__ = ["ResNet50", "ResNet101", "ResNet152", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("caffe")
STYLE = Style({"epsilon": 1.001e-5})
_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def stem(x: Tensor, is_active: bool = True, dense: bool = False) -> Tensor:
    """Shrink the image to a quarter. DenseNet does it too, with other names and no bias."""
    x = layers.ZeroPadding2D(3, name=None if dense else "conv1_pad")(x)
    x = layers.Conv2D(64, 7, 2, use_bias=not dense, name="conv1_conv")(x)
    x = STYLE.active(x, "conv1_bn", "conv1_relu") if is_active else x
    x = layers.ZeroPadding2D(1, name=None if dense else "pool1_pad")(x)
    return layers.MaxPooling2D(3, 2, name="pool1" if dense else "pool1_pool")(x)


def blocks(depth: int) -> list[tuple[str, int, bool, bool]]:
    """Give each block's name and width, and whether it is the first and the last of its stage."""
    return [
        (f"conv{stage + 2}_block{at + 1}", 64 << stage, at == 0, at == count - 1)
        for stage, count in enumerate(_DEPTHS[depth])
        for at in range(count)
    ]


def _resnet(depth: int) -> Application:
    def normed(x: Tensor, filters: int, kernel: int, strides: int, name: str) -> Tensor:
        padding = "same" if kernel > 1 else "valid"
        x = layers.Conv2D(filters, kernel, strides, padding, name=f"{name}_conv")(x)
        return STYLE.normed(x, f"{name}_bn")

    def body(x: Tensor, asked: Config) -> Tensor:
        x = stem(x)
        for name, width, is_first, _ in blocks(depth):
            strides = 2 if is_first and width > 64 else 1
            shortcut = normed(x, 4 * width, 1, strides, f"{name}_0") if is_first else x
            x = relu(f"{name}_1_relu")(normed(x, width, 1, strides, f"{name}_1"))
            x = relu(f"{name}_2_relu")(normed(x, width, 3, 1, f"{name}_2"))
            x = layers.Add(name=f"{name}_add")([shortcut, normed(x, 4 * width, 1, 1, f"{name}_3")])
            x = relu(f"{name}_out")(x)
        return x

    return application(Network(f"ResNet{depth}", body), f"resnet{depth}", "He et al. (2015)")


ResNet50, ResNet101, ResNet152 = map(_resnet, _DEPTHS)
