"""The arguments of the composite `quantized_matmul` that stand for its matrix."""

from __future__ import annotations

from typing import NamedTuple

from cornu.common.types import Tensor

FEW_ROWS = 8  # up to here, a product on the CPU takes as long as reading the matrix


class QuantizedMatrix(NamedTuple):
    """A matrix as files store it: `codes / scale`, or with `zero`, `(codes - zero) * scale`.

    In the first form, `scale` is a vector with a number for each output, or None. In the second,
    groups of inputs share their numbers, and `scale` and `zero` have a row for each group.
    """

    codes: Tensor
    shape: tuple[int, ...]  # of the codes, when they are unpacked
    transposed: bool = False  # the codes, `scale` and `zero` have a row for each output instead
    packed_axis: int | None = None  # along which two codes share a byte, the first in the low bits
    scale: Tensor | None = None
    zero: Tensor | None = None
    block: int = 0  # the number of inputs in a group
    groups: Tensor | None = None  # in place of `block`: the group of each input, as floats

    @property
    def outputs(self) -> int:
        """The number of columns of a product."""
        return self.shape[0 if self.transposed else 1]
