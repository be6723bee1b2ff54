"""TensorFlow's overrides for `ops.kernels`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

FUSED: dict[str, Callable[..., Any]] = {
    "relu": tf.nn.relu,
    "softmax": tf.nn.softmax,
    "log_softmax": tf.nn.log_softmax,
}
