"""The primitives: the functions on tensors from which every op is composed.

An engine has to provide each one that is only declared here; `PRIMITIVES` lists them. Unless a
comment says otherwise, a primitive computes what NumPy's or SciPy's function of that name does.

Ops validate their arguments first, so a primitive need not. It is called with positional
arguments: tensors of its own engine that already have a common dtype, axes that are in range and
not negative, and dtypes as names such as "float32".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cornu.common.types import Sizes, Tensor
from cornu.engines.base.tensors import Array, Axes, TensorConversion, Tensors

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]
Reduction = Callable[[Tensor, Axes, bool], Tensor]  # (x, at least one axis, keepdims)
Pooling = Callable[[Tensor, Axes, Axes, str], Tensor]  # (channels-last x, window, strides, padding)


class Primitives(TensorConversion):
    """The functions that an engine computes with."""

    # Creation and casting.

    bitcast: Callable[[Tensor, str], Tensor]  # as `ndarray.view`, and not from or to booleans
    cast: Callable[[Tensor, str], Tensor]
    copy: Unary
    full: Callable[[Sizes, Any, str], Tensor]  # (shape, value, dtype)
    arange: Callable[[Any, Any, Any, str], Tensor]  # (start, stop, step, dtype)

    def number(self, value: Any, dtype: str) -> Tensor:
        """Make a scalar tensor from a Python number, or from a symbolic one in `scalars`."""
        return self.full((), value, dtype)

    def scalar(self, value: Any, dtype: str) -> Tensor:
        """Like `number`, for an operand beside a tensor, where a cheaper form may be enough."""
        return self.number(value, dtype)

    # Elementwise. Binary primitives broadcast.

    abs: Unary
    arccos: Unary
    arccosh: Unary
    arcsin: Unary
    arcsinh: Unary
    arctan: Unary
    arctanh: Unary
    ceil: Unary
    cos: Unary
    cosh: Unary
    erf: Unary
    erfc: Unary
    erfinv: Unary
    exp: Unary
    expm1: Unary
    floor: Unary
    i0: Unary
    imag: Unary
    isinf: Unary
    isnan: Unary
    lgamma: Unary
    log: Unary
    log1p: Unary
    logical_not: Unary
    negative: Unary
    real: Unary
    round: Unary  # halves go to the even neighbour
    rsqrt: Unary
    sigmoid: Unary
    sign: Unary
    sin: Unary
    sinh: Unary
    sqrt: Unary
    stop_gradient: Unary
    tan: Unary
    tanh: Unary
    add: Binary
    arctan2: Binary
    bitwise_and: Binary
    bitwise_or: Binary
    bitwise_xor: Binary
    complex: Binary
    divide: Binary
    equal: Binary
    floor_divide: Binary
    gammainc: Binary
    left_shift: Binary
    less: Binary
    less_equal: Binary
    logical_and: Binary
    logical_or: Binary
    maximum: Binary
    minimum: Binary
    mod: Binary
    multiply: Binary
    not_equal: Binary
    power: Binary
    right_shift: Binary
    subtract: Binary
    where: Callable[[Tensor, Tensor, Tensor], Tensor]

    # Reductions keep the dtype, but `argmax` and `argmin` give int32.

    all: Reduction
    any: Reduction
    max: Reduction
    mean: Reduction
    min: Reduction
    prod: Reduction
    sum: Reduction
    argmax: Callable[[Tensor, int], Tensor]
    argmin: Callable[[Tensor, int], Tensor]
    cumprod: Callable[[Tensor, int], Tensor]
    cumsum: Callable[[Tensor, int], Tensor]
    # (values, an id for each row, the number of ids, "sum", "prod", "max" or "min", ids are sorted)
    segment: Callable[[Tensor, Tensor, Any, str, bool], Tensor]

    # Ordering. Positions are int32, and NaN comes last.

    argsort: Unary  # along the last axis; stable
    nonzero: Unary  # of a vector of booleans
    searchsorted: Callable[[Tensor, Tensor, bool], Tensor]  # (sorted, vector, after equal ones)

    # Rearranging and indexing. Indices are in range and not negative.

    broadcast_to: Callable[[Tensor, Sizes], Tensor]
    concatenate: Callable[[Tensors, int], Tensor]
    flip: Callable[[Tensor, Axes], Tensor]
    pad: Callable[[Tensor, Sequence[Sizes], Any], Tensor]  # (x, (before, after) per axis, value)
    reshape: Callable[[Tensor, Sizes], Tensor]
    stack: Callable[[Tensors, int], Tensor]
    take: Callable[[Tensor, Tensor, int], Tensor]
    take_along_axis: Callable[[Tensor, Tensor, int], Tensor]
    transpose: Callable[[Tensor, Axes], Tensor]

    def check_indices(self, indices: Tensor, size: Any) -> None:
        """Raise an `IndexError` for indices out of range, if `take` would crash."""

    def index(self, x: Tensor, key: tuple[Any, ...]) -> Tensor:
        """Apply NumPy's basic indexing: ints, slices with positive steps, and None."""
        return x[key]

    def split(self, x: Tensor, count: int, axis: int) -> Tensors | None:
        """Split `x` into `count` equal parts, or give None to have cornu slice out each."""
        return None

    def unstack(self, x: Tensor) -> Tensors:
        """Split `x` along its first axis, which is dropped."""
        return [self.index(x, (i,)) for i in range(x.shape[0])]

    # Products, convolution and pooling. Images are channels-last; padding is "valid" or "same".

    matmul: Binary  # both of rank 2 or more
    einsum: Callable[..., Tensor]  # the equation has "->"
    conv: Callable[[Tensor, Tensor, Axes, str, Axes], Tensor]  # (x, kernel, strides, pad, dilation)
    max_pool: Pooling
    average_pool: Pooling  # padding does not count towards the average

    # Linear algebra on the last two axes, in 32 or 64 bits. Operands have the same batch axes.

    cholesky: Unary
    det: Unary
    eig: Callable[[Tensor], Sequence[Tensor]]  # complex values and vectors
    eigh: Callable[[Tensor], Sequence[Tensor]]
    lu: Callable[[Tensor], Sequence[Tensor]]  # both factors in one, and LAPACK's pivots from zero
    qr: Callable[[Tensor, bool], Sequence[Tensor]]  # (x, complete)
    singular_values: Unary
    slogdet: Callable[[Tensor], Sequence[Tensor]]
    solve: Binary
    solve_triangular: Callable[[Tensor, Tensor, bool], Tensor]  # (a, b, lower)
    svd: Callable[[Tensor, bool], Sequence[Tensor]]  # (x, full); as NumPy's

    # Fourier transforms along the last axis, in 32 or 64 bits.

    fft: Unary
    ifft: Unary
    rfft: Unary
    irfft: Callable[[Tensor, Any], Tensor]  # (length // 2 + 1 values, length)

    # Random sampling is stateless: the result is a function of the seed, a pair of int32.

    uniform: Callable[[Tensor, Sizes, str], Tensor]  # (seed, shape, dtype); in [0, 1)
    normal: Callable[[Tensor, Sizes, str], Tensor]  # (seed, shape, dtype); standard normal
    gamma: Binary  # (seed, one shape parameter for each sample)
    binomial: Callable[[Tensor, Tensor, Tensor], Tensor]  # (seed, counts, probs), all floats

    def map_seed(self, fn: Callable[[Any, Any], Any], seed: Tensor) -> Tensor:
        """Give `fn(seed, [0, 1])`, a new seed. `fn` uses operators, which work on arrays too."""
        return fn(self.fetch(seed), self.arange(0, 2, 1, "int32"))

    def native_seed(self, seed: Any) -> Tensor:
        """Convert a seed in the library's own form, such as a JAX key, to a pair of int32."""
        return self.cast(seed, "int32")

    def seed_native_generator(self, seed: int) -> None:
        """Seed the library's global random generator, which users' native code may use."""

    def native_generator_state(self) -> list[Array]:
        """Give the state of that generator for a backup, if it can be read."""
        return []

    def restore_native_generator(self, state: list[Array]) -> None:
        """Restore what `native_generator_state` gave."""


def same_padding(sizes: Sizes, window: Axes, strides: Axes, dilation: Axes | None = None) -> Any:
    """Give the (before, after) padding per axis that leaves `ceil(size / stride)` windows."""
    pads = []
    for axis, (size, width, stride) in enumerate(zip(sizes, window, strides, strict=True)):
        reach = (width - 1) * (dilation[axis] if dilation else 1) + 1
        total = reach - 1 if stride == 1 else max(reach - 1 - (size - 1) % stride, 0)
        pads.append((total // 2, total - total // 2))
    return pads


PRIMITIVES = frozenset(Primitives.__annotations__)
