"""DenseNet: each block sees the channels of all before it."""

from __future__ import annotations

from cornu import layers
from cornu.applications.assembly import Application, Network, application
from cornu.applications.blocks import channels, joined
from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.applications.resnet import STYLE, stem
from cornu.common.types import Config, Tensor

__all__ = ["DenseNet121", "DenseNet169", "DenseNet201", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("torch")


def _step(x: Tensor, filters: int, kernel: int, norm: str, conv: str) -> Tensor:
    x = STYLE.active(x, f"{norm}_bn", f"{norm}_relu")
    return STYLE.conv(
        x, filters, kernel, 1, f"{conv}_conv", padding="same" if kernel > 1 else "valid"
    )


def _densenet(title: str, *depths: int) -> Application:
    def body(x: Tensor, asked: Config) -> Tensor:
        x = stem(x, dense=True)
        for stage, depth in enumerate(depths, 2):
            for name in (f"conv{stage}_block{at + 1}" for at in range(depth)):
                y = _step(x, 128, 1, f"{name}_0", f"{name}_1")
                x = joined([x, _step(y, 32, 3, f"{name}_1", f"{name}_2")], f"{name}_concat")
            if stage < 5:
                x = _step(x, channels(x) // 2, 1, f"pool{stage}", f"pool{stage}")
                x = layers.AveragePooling2D(2, 2, name=f"pool{stage}_pool")(x)
        return STYLE.active(x, "bn", "relu")

    return application(Network(title, body), title.lower(), "Huang et al. (2016)")


DenseNet121 = _densenet("DenseNet121", 6, 12, 24, 16)
DenseNet169 = _densenet("DenseNet169", 6, 12, 32, 32)
DenseNet201 = _densenet("DenseNet201", 6, 12, 48, 32)
