"""Layers that combine a list of tensors into one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Unpack

from cornu import ops
from cornu.core.conversion import static_shape
from cornu.errors import ShapeError
from cornu.layers.base import Layer
from cornu.layers.state import LayerOptions
from cornu.ops.dispatch import one_axis
from cornu.types import Shape, Tensor


class _Merge(Layer):
    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if not isinstance(inputs, (list, tuple)) or not inputs:
            raise ValueError(f"Layer '{self.name}' takes a list of tensors, as in `layer([a, b])`.")
        shapes = [static_shape(x) for x in inputs]
        if not self._fit(shapes):
            raise ShapeError(
                f"Layer '{self.name}' ({type(self).__name__}) cannot combine shapes "
                f"{' and '.join(map(str, shapes))}. Reshape or project them to match."
            )
        return self._merge(inputs)

    def _fit(self, shapes: list[Shape]) -> bool:
        raise NotImplementedError

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError


class Add(_Merge):
    """Add tensors up. One with fewer axes gets new ones after its batch axis.

    A step is masked where it is in all inputs.
    """

    _makes_masks = False

    def _fit(self, shapes: list[Shape]) -> bool:
        columns = itertools.zip_longest(*(shape[:0:-1] for shape in shapes))
        return all(
            len(set(sizes) - {None, 1}) <= 1 for sizes in (*columns, [s[0] for s in shapes if s])
        )

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        rank = max(len(x.shape) for x in inputs)

        def term(x: Tensor) -> Tensor:
            missing = rank - len(x.shape)
            return (
                ops.expand_dims(x, tuple(range(1, 1 + missing))) if missing and len(x.shape) else x
            )

        return functools.reduce(ops.add, map(term, inputs))

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        if mask is None or any(m is None for m in mask):
            return None
        return functools.reduce(ops.logical_or, mask)


class Concatenate(_Merge):
    """Join tensors along `axis`. Their other sizes must be equal."""

    _makes_masks = False

    def __init__(self, axis: int = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def _fit(self, shapes: list[Shape]) -> bool:
        if len({len(shape) for shape in shapes}) > 1:
            return False
        joined = one_axis(self.axis, len(shapes[0]))
        columns = enumerate(zip(*shapes, strict=True))
        return all(i == joined or len(set(sizes) - {None}) <= 1 for i, sizes in columns)

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.concatenate(inputs, self.axis)

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        if mask is None or all(m is None for m in mask):
            return None
        rank = max(len(m.shape) for m in mask if m is not None)
        masks = [
            ops.any(ops.ones_like(x, "bool"), tuple(range(rank, len(x.shape)))) if m is None else m
            for x, m in zip(inputs, mask, strict=True)
        ]
        joined = one_axis(self.axis, len(inputs[0].shape))
        return (
            ops.concatenate(masks, joined)
            if joined < rank
            else functools.reduce(ops.logical_or, masks)
        )


def add(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Call a new `Add` layer."""
    return Add(**kwargs)(inputs)


def concatenate(inputs: Sequence[Tensor], axis: int = -1, **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Call a new `Concatenate` layer."""
    return Concatenate(axis, **kwargs)(inputs)
