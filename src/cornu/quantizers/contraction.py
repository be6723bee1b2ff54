"""Describes a kernel's einsum: which axes are contracted, and where the others end up."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cornu import ops
from cornu.common.types import Tensor
from cornu.engines.base import Array
from cornu.engines.quantized_matrix import QuantizedMatrix
from cornu.ops import composites
from cornu.quantizers.matmul import quantized_matmul


class ContractionSpec:
    """A product of inputs with a kernel.

    Args:
        equation: As for `EinsumDense`.
        shape: The kernel's.
        spare: The number of axes that "..." stands for in stored scales.
        group_axis: Of the kernel as a matrix, the axis that is summed.
        pack_axis: Of that matrix, the axis along which codes share bytes.
    """

    def __init__(
        self,
        equation: str,
        shape: Sequence[int],
        spare: int = 0,
        group_axis: int = 0,
        pack_axis: int = 1,
    ) -> None:
        self.equation, self.shape = equation, tuple(shape)
        self.group_axis, self.pack_axis = group_axis, pack_axis
        source, kernel, target = equation.replace(".", "").replace("->", ",").split(",")
        size, trails = dict(zip(kernel, shape, strict=True)), equation.endswith("...")
        axis = {k: i if trails else i - len(source) for i, k in enumerate(source)}
        self.summed = tuple(i for i, k in enumerate(kernel) if k not in target)
        self.summed_inputs = tuple(axis[k] for k in source if k not in target)
        width = math.prod(shape[i] for i in self.summed)
        self.matrix = self.shape if group_axis else (width, math.prod(shape) // width)
        # Most equations are a matrix product of the input's last axes, which is much faster.
        count = len(self.summed)
        kept = source[: len(source) - count]
        is_plain = (source, target) == (kept + kernel[:count], kept + kernel[count:])
        is_flipped = len(kernel) == 2 and (source, target) == (kept + kernel[1], kept + kernel[0])
        self.is_flipped = is_flipped and count == 1 and not trails
        self.is_matrix = self.is_flipped or (is_plain and count > 0 and not trails)
        self.ends_outputs = kernel[-1] == target[-1] and kernel[-1] not in source and not trails

        self._free = [i for i, k in enumerate(kernel) if k in target]
        self._order = sorted(self._free, key=lambda i: target.index(kernel[i]))
        self.per_output = (*(size.get(k, 1) for k in target), *[1] * (spare * trails))
        self.scale_shape = (*[1] * (spare * (not trails)), *self.per_output)
        self._shared = [size[k] if k in source and k in target else 1 for k in kernel]
        # Calibration sees a matrix with a row for each of the inputs' features.
        # Those that the outputs keep come first, and split it into `slices` that never meet.
        self._rows = [i for i in (*self._free, *self.summed) if kernel[i] in source]
        self.slices = math.prod(self._shared)
        self._rows_first = [*self._rows, *(i for i in range(len(shape)) if i not in self._rows)]
        self._features = [axis[kernel[i]] for i in self._rows]
        rows = math.prod(shape[i] for i in self._rows)
        self.by_input = (rows, math.prod(shape) // rows)

    def multiply(self, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
        """Compute the product, plus `bias`. If `kernel` is int8, `x` has to hold such values."""
        is_integer = ops.dtype(kernel) == "int8"
        if not self.is_matrix:
            y = ops.einsum(self.equation, x, ops.cast(kernel, ops.dtype(x)))
            return y if bias is None else ops.add(y, bias)
        count, flat = len(self.summed), None
        kernel = ops.transpose(kernel) if self.is_flipped else kernel
        leading, new = ops.shape(x)[:-count], tuple(kernel.shape)[count:]
        width = math.prod(tuple(kernel.shape)[:count])
        if bias is not None and tuple(bias.shape) == new:
            flat, bias = ops.reshape(bias, (-1,)), None
        rows, matrix = ops.reshape(x, (math.prod(leading), width)), ops.reshape(kernel, (width, -1))
        y = (
            composites.integer_linear(rows, matrix)
            if is_integer
            else composites.linear(rows, matrix, flat)
        )
        y = ops.reshape(y, (*leading, *new))
        return y if bias is None else ops.add(y, bias)

    def multiply_quantized(self, x: Tensor, matrix: QuantizedMatrix) -> Tensor:
        """Compute a product that `is_matrix`, with a kernel that is given as that matrix."""
        leading = ops.shape(x)[: -len(self.summed)]
        rows = ops.reshape(x, (math.prod(leading), self.by_input[0]))
        new = [self.shape[i] for i in self._free]
        return ops.reshape(quantized_matmul(rows, *matrix), (*leading, *new))

    def input_scale_for_outputs(self, scale: Tensor) -> Tensor:
        """Arrange what has the input's shape, with ones where that is summed, like the outputs."""
        if not self.is_matrix:
            return ops.einsum(self.equation, scale, ops.ones(self._shared, ops.dtype(scale)))
        return ops.reshape(scale, (*ops.shape(scale)[: -len(self.summed)], *[1] * len(self._free)))

    @property
    def per_column(self) -> tuple[int, ...]:
        """The kernel's shape, with ones where that is summed."""
        return tuple(1 if i in self.summed else n for i, n in enumerate(self.shape))

    def stored_scale(self, scale: Array) -> Array:
        """Turn what broadcasts to `per_column` into `scale_shape`."""
        spread = np.broadcast_to(scale, self.per_column)
        return spread.transpose(*self._order, *self.summed).reshape(self.scale_shape)

    def kernel_scale(self, stored: Tensor) -> Tensor:
        """Undo `stored_scale`."""
        ordered = ops.reshape(stored, [self.shape[i] for i in self._order])
        back = [self._order.index(i) for i in self._free]
        return ops.reshape(ops.transpose(ordered, back), self.per_column)

    def to_rows(self, kernel: Array) -> Array:
        """Arrange a kernel as the matrix `by_input`."""
        return kernel.transpose(self._rows_first).reshape(self.by_input)

    def from_rows(self, matrix: Tensor) -> Tensor:
        """Undo `to_rows`."""
        arranged = ops.reshape(matrix, [self.shape[i] for i in self._rows_first])
        return ops.transpose(arranged, np.argsort(self._rows_first).tolist())

    def samples(self, x: Array) -> Array:
        """Arrange inputs as a matrix with a column for each row of `by_input`."""
        last = range(-len(self._features), 0)
        return np.moveaxis(x, self._features, last).reshape(-1, self.by_input[0])
