"""Loops inside TensorFlow graphs."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cornu.engines.base import ScanBody, Tensors
from cornu.types import Tensor


def like(values: Tensors, start: Tensors) -> Tensors:
    """Restore static sizes that a loop body lost: TensorFlow insists that they stay."""
    return [tf.ensure_shape(value, x.shape) for value, x in zip(values, start, strict=True)]


def scan(
    body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool
) -> tuple[Tensors, Tensors]:
    """Run `body` in a `tf.while_loop`."""
    start = [tf.convert_to_tensor(x) for x in carry]
    # The outputs' dtypes are needed before the loop starts. This trace is thrown away.
    specs = [
        [tf.TensorSpec(x.shape[cut:], x.dtype) for x in part]
        for cut, part in enumerate((start, xs))
    ]
    probe = tf.function(lambda *args: body(*args)[1], autograph=False)
    examples = probe.get_concrete_function(*specs).structured_outputs
    sources = [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in xs]
    sinks = [tf.TensorArray(y.dtype, length, element_shape=y.shape) for y in examples]

    def turn(count: Tensor, carry: Tensors, sinks: list[Any]) -> tuple[Tensor, Tensors, list[Any]]:
        at = length - 1 - count if reverse else count
        carry, ys = body(carry, [source.read(at) for source in sources])
        return (
            count + 1,
            like(carry, start),
            [s.write(at, y) for s, y in zip(sinks, ys, strict=True)],
        )

    _, carry, sinks = tf.while_loop(
        lambda count, *_: count < length, turn, (0, start, sinks), maximum_iterations=length
    )
    known = length if isinstance(length, int) else None
    pairs = zip(sinks, examples, strict=True)
    return carry, [tf.ensure_shape(sink.stack(), [known, *y.shape]) for sink, y in pairs]
