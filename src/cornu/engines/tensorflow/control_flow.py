"""Loops inside TensorFlow graphs."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from cornu.common.types import Tensor
from cornu.engines.base import ScanBody, Tensors
from cornu.engines.tensorflow.modes import target


def like(values: Tensors, start: Tensors) -> Tensors:
    """Restore static sizes that a loop body lost: TensorFlow insists that they stay."""
    return [tf.ensure_shape(value, x.shape) for value, x in zip(values, start, strict=True)]


def _noted(x: Tensor, shape: Any) -> Tensor:
    """LiteRT has no op that checks a shape, either."""
    (x := tf.identity(x)).set_shape(shape)
    return x


def _scan_by_joining(
    body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool
) -> tuple[Tensors, Tensors]:
    def row(count: Any, carry: Tensors) -> tuple[Tensors, Tensors]:
        new, ys = body(carry, [tf.gather(x, length - 1 - count if reverse else count) for x in xs])
        return list(map(_noted, new, [x.shape for x in carry])), [tf.expand_dims(y, 0) for y in ys]

    def iteration(
        count: Tensor, carry: Tensors, stacks: Tensors
    ) -> tuple[Tensor, Tensors, Tensors]:
        carry, ys = row(count, carry)
        pairs = zip(stacks, ys, strict=True)
        return count + 1, carry, [tf.concat(pair[:: -1 if reverse else 1], 0) for pair in pairs]

    carry, stacks = row(0, [tf.convert_to_tensor(x) for x in carry])
    shapes = (
        tf.TensorShape([]),
        [x.shape for x in carry],
        [tf.TensorShape([None, *y.shape[1:]]) for y in stacks],
    )
    _, carry, stacks = tf.while_loop(
        lambda count, *_: count < length, iteration, (1, carry, stacks), shapes
    )
    known = length if isinstance(length, int) else None
    return carry, [_noted(y, [known, *y.shape[1:]]) for y in stacks]


def scan(
    body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool
) -> tuple[Tensors, Tensors]:
    """Run `body` in a `tf.while_loop`."""
    if target.is_litert:
        return _scan_by_joining(body, carry, xs, length, reverse)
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

    def iteration(
        count: Tensor, carry: Tensors, sinks: list[Any]
    ) -> tuple[Tensor, Tensors, list[Any]]:
        at = length - 1 - count if reverse else count
        carry, ys = body(carry, [source.read(at) for source in sources])
        return (
            count + 1,
            like(carry, start),
            [s.write(at, y) for s, y in zip(sinks, ys, strict=True)],
        )

    _, carry, sinks = tf.while_loop(
        lambda count, *_: count < length, iteration, (0, start, sinks), maximum_iterations=length
    )
    known = length if isinstance(length, int) else None
    pairs = zip(sinks, examples, strict=True)
    return carry, [tf.ensure_shape(sink.stack(), [known, *y.shape]) for sink, y in pairs]
