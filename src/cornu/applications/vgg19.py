"""The deeper VGG."""

from __future__ import annotations

from cornu.applications.imagenet_utils import decode_predictions, preparation
from cornu.applications.vgg16 import vgg

__all__ = ["VGG19", "decode_predictions", "preprocess_input"]

preprocess_input = preparation("caffe")
VGG19 = vgg("VGG19", 4)
