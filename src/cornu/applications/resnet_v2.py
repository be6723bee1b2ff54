"""ResNet with the activation ahead of each block."""

from __future__ import annotations

from cornu import layers
from cornu.applications.assembly import Application, Network, application
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.applications.resnet import STYLE, blocks, stem
from cornu.common.types import Config, Tensor

__all__ = ["ResNet50V2", "ResNet101V2", "ResNet152V2", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("tf")


def _resnet(depth: int) -> Application:
    def body(x: Tensor, asked: Config) -> Tensor:
        x = stem(x, is_active=False)
        for name, width, is_first, is_last in blocks(depth):
            strides = 2 if is_last and width < 512 else 1
            y = STYLE.active(x, f"{name}_preact_bn", f"{name}_preact_relu")
            if is_first:
                x = layers.Conv2D(4 * width, 1, name=f"{name}_0_conv")(y)
            elif strides > 1:
                x = layers.MaxPooling2D(1, strides)(x)
            y = STYLE.conv(y, width, 1, 1, f"{name}_1_conv", padding="valid")
            y = STYLE.active(y, f"{name}_1_bn", f"{name}_1_relu")
            y = layers.ZeroPadding2D(1, name=f"{name}_2_pad")(y)
            y = STYLE.conv(y, width, 3, strides, f"{name}_2_conv", padding="valid")
            y = STYLE.active(y, f"{name}_2_bn", f"{name}_2_relu")
            y = layers.Conv2D(4 * width, 1, name=f"{name}_3_conv")(y)
            x = layers.Add(name=f"{name}_out")([x, y])
        return STYLE.active(x, "post_bn", "post_relu")

    return application(Network(f"ResNet{depth}V2", body), f"resnet{depth}v2", "He et al. (2016)")


ResNet50V2, ResNet101V2, ResNet152V2 = map(_resnet, (50, 101, 152))
