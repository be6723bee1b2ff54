"""Layers that combine a list of tensors into one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from cornu import ops
from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.types import Shape, Tensor
from cornu.core.conversion import shapes_differ, static_shape
from cornu.core.masks import get_mask
from cornu.layers.base.call_plan import as_input
from cornu.layers.base.layer import Layer
from cornu.layers.base.state import LayerOptions
from cornu.layers.core.masking import where_unmasked
from cornu.ops.dispatch import one_axis
from cornu.ops.sizes import flat


class _Merge(Layer):
    _count: int | None = None  # of the inputs, if that is fixed
    _rounds_last = True

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if not isinstance(inputs, (list, tuple)) or not inputs:
            raise ValueError(f"Layer '{self.name}' takes a list of tensors, as in `layer([a, b])`.")
        if self._count not in (None, len(inputs)):
            raise ValueError(f"Layer '{self.name}' takes {self._count} tensors, not {len(inputs)}.")
        shapes = [static_shape(x) for x in inputs]
        if not self._shapes_match(shapes):
            raise ShapeError(
                f"Layer '{self.name}' ({type(self).__name__}) cannot combine shapes "
                f"{' and '.join(map(str, shapes))}. Reshape or project them to match."
            )
        if not self._may_overflow(len(inputs)):
            return self._merge(inputs)
        dtype = dtypes.promote([ops.dtype(x) for x in inputs])
        if dtype not in dtypes.HALVES:
            return self._merge(inputs)
        return ops.cast(self._merge([as_input(x, "float32") for x in inputs]), dtype)

    def _may_overflow(self, count: int) -> bool:
        """Tell whether a partial result may be out of range, where the whole is not."""
        return False

    def _shapes_match(self, shapes: list[Shape]) -> bool:
        raise NotImplementedError

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError


def _align_rank(x: Tensor, rank: int) -> Tensor:
    missing = rank - len(x.shape)
    return ops.expand_dims(x, tuple(range(1, 1 + missing))) if missing and len(x.shape) else x


def _broadcastable_mask(x: Tensor, rank: int) -> Tensor | None:
    if (mask := get_mask(x)) is None:
        return None
    return _align_rank(ops.expand_dims(mask, tuple(range(len(mask.shape), len(x.shape)))), rank)


class _Elementwise(_Merge):
    """A tensor with fewer axes gets new ones after its batch axis.

    A step is masked where it is in all inputs.
    """

    _keeps_sparse = all

    _combine: Callable[[Tensor, Tensor], Tensor]
    _makes_masks = False

    def _shapes_match(self, shapes: list[Shape]) -> bool:
        columns = itertools.zip_longest(*(shape[:0:-1] for shape in shapes))
        return all(
            len(set(sizes) - {None, 1}) <= 1 for sizes in (*columns, [s[0] for s in shapes if s])
        )

    def _may_overflow(self, count: int) -> bool:
        return count > 2

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        rank = max(len(x.shape) for x in inputs)
        return functools.reduce(self._combine, [_align_rank(x, rank) for x in inputs])

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        masks = [m for m in mask or () if m is not None]
        if masks and self._keras_rules.merges_intersect:
            return functools.reduce(ops.logical_and, masks)
        return functools.reduce(ops.logical_or, masks) if len(masks) == len(inputs) else None


class Add(_Elementwise):
    """Add a list of tensors element by element, as in a residual connection.

    Axes of size 1 are broadcast, and a tensor with fewer axes gets new ones right after its batch
    axis.

    A step of the output is masked only if it is masked in every input.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Add()([a, b]).tolist()
        [[4.0, 6.0]]
    """

    _combine = staticmethod(ops.add)


class Subtract(_Elementwise):
    """Subtract the second of a list of two tensors from the first, element by element.

    Axes of size 1 are broadcast, and a tensor with fewer axes gets new ones right after its batch
    axis.

    A step of the output is masked only if it is masked in both inputs.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Subtract()([a, b]).tolist()
        [[-2.0, 2.0]]
    """

    _combine, _count = staticmethod(ops.subtract), 2


class Average(Add):
    """Average a list of tensors element by element.

    Axes of size 1 are broadcast, and a tensor with fewer axes gets new ones right after its batch
    axis.

    A step of the output is masked only if it is masked in every input.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Average()([a, b]).tolist()
        [[2.0, 3.0]]
    """

    def _may_overflow(self, count: int) -> bool:
        return True

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.divide(super()._merge(inputs), len(inputs))


class _MaskSkipping(_Elementwise):
    """Leaves an input out at its masked steps. Where all are masked, the first is kept."""

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        if self._keras_rules.merges_ignore:
            return super()._merge(inputs)
        rank = max(len(x.shape) for x in inputs)
        total, total_mask = _align_rank(inputs[0], rank), _broadcastable_mask(inputs[0], rank)
        for x, mask in ((_align_rank(x, rank), _broadcastable_mask(x, rank)) for x in inputs[1:]):
            new = self._combine(total, x)
            new = new if total_mask is None else ops.where(total_mask, new, x)
            total = new if mask is None else ops.where(mask, new, total)
            total_mask = (
                None if total_mask is None or mask is None else ops.logical_or(total_mask, mask)
            )
        return total


class Maximum(_MaskSkipping):
    """Take the element-wise maximum of a list of tensors.

    Axes of size 1 are broadcast, and a tensor with fewer axes gets new ones right after its batch
    axis.

    An input is left out at its masked steps. A step that is masked in every input stays masked.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Maximum()([a, b]).tolist()
        [[3.0, 4.0]]
    """

    _combine = staticmethod(ops.maximum)


class Minimum(_MaskSkipping):
    """Take the element-wise minimum of a list of tensors.

    Axes of size 1 are broadcast, and a tensor with fewer axes gets new ones right after its batch
    axis.

    An input is left out at its masked steps. A step that is masked in every input stays masked.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Minimum()([a, b]).tolist()
        [[1.0, 2.0]]
    """

    _combine = staticmethod(ops.minimum)


class Multiply(_MaskSkipping):
    """Multiply a list of tensors element by element, as in a gate.

    Axes of size 1 are broadcast, and a tensor with fewer axes gets new ones right after its batch
    axis.

    An input is left out at its masked steps. A step that is masked in every input stays masked, and
    is zero.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Multiply()([a, b]).tolist()
        [[3.0, 8.0]]
    """

    _keeps_sparse = any

    _combine = staticmethod(ops.multiply)

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        if self._keras_rules.merges_ignore:
            return super()._merge(inputs)
        mask = self.compute_mask(inputs, [get_mask(x) for x in inputs])
        return where_unmasked(super()._merge(inputs), mask, 0)


class Dot(_Merge):
    """Take the dot product of a list of two tensors, sample by sample.

    Use it to score how well two embeddings match. The output has no mask.

    Args:
        axes: The axis to sum over, or a pair with one axis for each tensor. It cannot be the batch
            axis.
        normalize: Whether to scale the vectors to length one first, which gives their cosine
            similarity.

    Shapes:
        The output has the batch axis, the other axes of the first tensor, and then those of the
        second. Two batches of vectors give `(batch, 1)`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Dot(axes=1)([a, b]).tolist()
        [[11.0]]
        >>> cornu.layers.Dot((1, 2))([cornu.Input((3, 5)), cornu.Input((10, 3))]).shape
        (None, 5, 10)
    """

    _count, _makes_masks = 2, False

    def __init__(
        self, axes: int | Sequence[int], normalize: bool = False, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.axes, self.normalize = axes, normalize
        if len(self._pair) != 2 or not all(isinstance(axis, int) and axis for axis in self._pair):
            raise ValueError(f"`axes` must be one axis or two, other than the batch's, not {axes}.")

    @property
    def _pair(self) -> list[int]:
        return [self.axes] * 2 if isinstance(self.axes, int) else list(self.axes)

    def _shapes_match(self, shapes: list[Shape]) -> bool:
        axes = [one_axis(axis, len(shape)) for axis, shape in zip(self._pair, shapes, strict=True)]
        sizes = [(shape[0], shape[axis]) for axis, shape in zip(axes, shapes, strict=True)]
        return 0 not in axes and not shapes_differ(*sizes)

    def _merge(self, inputs: Sequence[Tensor]) -> Tensor:
        a, b = (ops.moveaxis(x, axis, -1) for x, axis in zip(inputs, self._pair, strict=True))
        if self.normalize:
            a, b = ops.normalize(a), ops.normalize(b)
        kept = (*ops.shape(a)[1:-1], *ops.shape(b)[1:-1]) or (1,)
        products = ops.matmul(
            flat(a, 1, len(a.shape) - 1), ops.swapaxes(flat(b, 1, len(b.shape) - 1), 1, 2)
        )
        return ops.reshape(products, (ops.shape(a)[0], *kept))

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        return None


class Concatenate(_Merge):
    """Join a list of tensors along one axis.

    Sequences that are joined along their steps have their masks joined too. If they are joined
    along their features, a step is masked only if it is masked in every input.

    Args:
        axis: The axis to join along. The sizes of all other axes must be equal.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.Concatenate()([a, b]).tolist()
        [[1.0, 4.0, 3.0, 2.0]]
    """

    _keeps_sparse = all

    _makes_masks = _rounds_last = False

    def __init__(self, axis: int = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def _shapes_match(self, shapes: list[Shape]) -> bool:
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
        if joined < rank:
            return ops.concatenate(masks, joined)
        intersects = self._keras_rules.merges_intersect
        return functools.reduce(ops.logical_and if intersects else ops.logical_or, masks)


def add(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Add tensors element by element, with a new `Add` layer.

    Args:
        inputs: A list of tensors whose shapes broadcast.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.add([a, b]).tolist()
        [[4.0, 6.0]]
    """
    return Add(**kwargs)(inputs)


def concatenate(inputs: Sequence[Tensor], axis: int = -1, **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Join tensors along one axis, with a new `Concatenate` layer.

    Args:
        inputs: A list of tensors whose shapes are equal apart from `axis`.
        axis: The axis to join along.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.concatenate([a, b]).tolist()
        [[1.0, 4.0, 3.0, 2.0]]
    """
    return Concatenate(axis, **kwargs)(inputs)


def subtract(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Subtract one tensor from another element by element, with a new `Subtract` layer.

    Args:
        inputs: A list of two tensors whose shapes broadcast.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.subtract([a, b]).tolist()
        [[-2.0, 2.0]]
    """
    return Subtract(**kwargs)(inputs)


def average(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Average tensors element by element, with a new `Average` layer.

    Args:
        inputs: A list of tensors whose shapes broadcast.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.average([a, b]).tolist()
        [[2.0, 3.0]]
    """
    return Average(**kwargs)(inputs)


def maximum(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Take the maximum of tensors element by element, with a new `Maximum` layer.

    Args:
        inputs: A list of tensors whose shapes broadcast.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.maximum([a, b]).tolist()
        [[3.0, 4.0]]
    """
    return Maximum(**kwargs)(inputs)


def minimum(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Take the minimum of tensors element by element, with a new `Minimum` layer.

    Args:
        inputs: A list of tensors whose shapes broadcast.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.minimum([a, b]).tolist()
        [[1.0, 2.0]]
    """
    return Minimum(**kwargs)(inputs)


def multiply(inputs: Sequence[Tensor], **kwargs: Unpack[LayerOptions]) -> Tensor:
    """Multiply tensors element by element, with a new `Multiply` layer.

    Args:
        inputs: A list of tensors whose shapes broadcast.
        **kwargs: Options for the layer, such as `name`.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.multiply([a, b]).tolist()
        [[3.0, 8.0]]
    """
    return Multiply(**kwargs)(inputs)


def dot(inputs: Sequence[Tensor], axes: int | Sequence[int] = -1, **kwargs: Any) -> Tensor:
    """Take the dot product of two tensors sample by sample, with a new `Dot` layer.

    Args:
        inputs: A list of two tensors.
        axes: The axis to sum over, or a pair with one axis for each tensor. It cannot be the batch
            axis.
        **kwargs: Options for the layer, such as `name`, or `normalize=True` for the cosine.

    Example:
        >>> a, b = np.array([[1.0, 4.0]]), np.array([[3.0, 2.0]])
        >>> cornu.layers.dot([a, b]).tolist()
        [[11.0]]
    """
    return Dot(axes, **kwargs)(inputs)
