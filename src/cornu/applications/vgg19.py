"""The deeper VGG."""

from __future__ import annotations

from cornu.applications.assembly import variant
from cornu.applications.imagenet_utils import decode_predictions, to_centred_bgr
from cornu.applications.vgg16 import vgg, vgg_network

__all__ = ["VGG19", "decode_predictions", "preprocess_input"]

preprocess_input = to_centred_bgr
VGG19 = variant(vgg, vgg_network("VGG19", 4), "vgg19")
