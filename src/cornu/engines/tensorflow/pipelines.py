"""`tf.data`: what layers need in order to run inside it, and datasets for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from cornu import tree
from cornu.common import dtypes
from cornu.common.types import Sizes, Tensor
from cornu.engines.base import Array, Tensors
from cornu.engines.tensorflow import _compat


def call_host(fn: Callable[..., Array], xs: Tensors, sizes: Sizes, dtype: str) -> Tensor:
    """See `Engine.call_host`."""

    def call(*given: Any) -> Array:
        result = fn(
            *[np.array(x, object) if isinstance(x, bytes) else np.asarray(x) for x in given]
        )
        if dtype == "string":
            return np.char.encode(result, "utf-8")
        return np.asarray(result, dtypes.to_numpy(dtype))

    return tf.ensure_shape(tf.numpy_function(call, xs, tf.as_dtype(dtype)), sizes)


def as_dataset(elements: Any, specs: Any) -> Any:
    """See `Engine.as_dataset`."""
    signature = tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), specs)
    dataset = tf.data.Dataset.from_generator(elements.as_numpy_iterator, output_signature=signature)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(elements)))
    _compat.set_batch_size(dataset, elements._batch_size)  # `split_dataset` looks for it
    return dataset
