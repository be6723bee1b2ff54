"""Shape and dtype rules for every primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.types import Sizes
from cornu.engines.base import Array, Axes, Engine, ScanBody, Tensors
from cornu.ir import shape_rules_linalg
from cornu.ir.dims import Dim
from cornu.ir.tracer import Tracer, agree, as_size, broadcast, mismatch


def _same(x: Tracer, *args: Any) -> Tracer:
    return Tracer(x.sizes, x.dtype)


def _part(x: Tracer) -> Tracer:
    return Tracer(x.sizes, dtypes.PARTS.get(x.dtype, x.dtype))


def _test(*xs: Tracer) -> Tracer:
    return Tracer(broadcast(*(x.sizes for x in xs)), "bool")


def _arithmetic(*xs: Tracer) -> Tracer:
    return Tracer(broadcast(*(x.sizes for x in xs)), xs[-1].dtype)


def _reduce(x: Tracer, axes: Axes, keepdims: bool) -> Tracer:
    sizes = [1 if i in axes else s for i, s in enumerate(x.sizes) if keepdims or i not in axes]
    return Tracer(sizes, x.dtype)


def _position(x: Tracer, axis: int) -> Tracer:
    return Tracer(_reduce(x, (axis,), False).sizes, "int32")


def _sample(seed: Tracer, sizes: Sizes, dtype: str) -> Tracer:
    return Tracer(sizes, dtype)


def _windows(x: Tracer, window: Sizes, strides: Axes, padding: str) -> list[Any]:
    counts = [
        (size - (1 if padding == "same" else width)) // stride + 1
        for size, width, stride in zip(x.sizes[1:-1], window, strides, strict=True)
    ]
    return [x.sizes[0], *counts]


def _pool(x: Tracer, window: Axes, strides: Axes, padding: str) -> Tracer:
    return Tracer([*_windows(x, window, strides, padding), x.sizes[-1]], x.dtype)


def _slice_length(size: Any, part: slice) -> Any:
    bounds = (size, part.start, part.stop)
    if not any(isinstance(bound, (Dim, Tracer)) for bound in bounds):
        return len(range(*part.indices(size)))
    if isinstance(size, Dim) and isinstance(part.stop, int) and part.stop >= 0:
        return Dim()  # the stop may lie beyond the end

    def place(bound: Any, default: Any) -> Any:
        bound = default if bound is None else as_size(bound)
        return bound + size if isinstance(bound, int) and bound < 0 else bound

    length = (place(part.stop, size) - place(part.start, 0) - 1) // (part.step or 1) + 1
    return Dim() if isinstance(size, Dim) and isinstance(length, int) else length


_UNARY = (
    "arccos arccosh arcsin arcsinh arctan arctanh ceil copy cos cosh erf erfc erfinv exp expm1 "
    "floor i0 lgamma log log1p negative round rsqrt sigmoid sign sin sinh sqrt stop_gradient tan "
    "tanh"
)
_RULES: dict[Callable[..., Tracer], str] = {
    _part: "abs imag real",
    _same: f"{_UNARY} cholesky cumprod cumsum fft flip ifft",
    _test: "equal isinf isnan less less_equal logical_and logical_not logical_or not_equal",
    _arithmetic: "add arctan2 bitwise_and bitwise_or bitwise_xor divide floor_divide gammainc "
    "left_shift maximum minimum mod multiply power right_shift subtract where",
    _reduce: "all any max mean min prod sum",
    _position: "argmax argmin",
    _sample: "normal uniform",
    _pool: "average_pool max_pool",
}
_PRIMITIVES = {name: rule for rule, names in _RULES.items() for name in names.split()}
BROADCASTING = frozenset(f"{_RULES[_test]} {_RULES[_arithmetic]}".split())
ELEMENTWISE = BROADCASTING | {*_UNARY.split(), *_RULES[_part].split()}


class GraphEngine(Engine):
    """Stands in for the `concrete` engine while shapes are worked out."""

    name = "graph"
    abstract = True
    compiles = False
    tensor_class = Tracer

    def __init__(self, concrete: Engine) -> None:
        super().__init__()
        vars(self).update(_PRIMITIVES)
        self.adopt(shape_rules_linalg, " ".join(shape_rules_linalg.__all__))
        self.concrete, self.narrows_integers = concrete, concrete.narrows_integers
        self.types = {Tracer}
        self.use_dtypes({name: name for name in dtypes.ALL})
        self.scalars[Dim] = "int"

    def from_numpy(self, array: Array) -> Tracer:
        return Tracer(array.shape, dtypes.from_numpy(array.dtype))

    def to_numpy(self, x: Tracer) -> Array:
        return np.asarray(x)

    def supports(self, dtype: str) -> bool:
        return self.concrete.supports(dtype)

    def dtype(self, x: Tracer) -> str:
        return x.dtype

    def shape(self, x: Tracer) -> tuple[Any, ...]:
        return x.sizes

    def cast(self, x: Tracer, dtype: str) -> Tracer:
        return Tracer(x.sizes, dtype)

    def bitcast(self, x: Tracer, dtype: str) -> Tracer:
        last = [size * dtypes.bits(x.dtype) // dtypes.bits(dtype) for size in x.sizes[-1:]]
        return Tracer([*x.sizes[:-1], *last], dtype)

    def as_size(self, x: Tracer) -> Any:
        return as_size(x)

    def complex(self, real: Tracer, imaginary: Tracer) -> Tracer:
        return self.cast(_arithmetic(real, imaginary), dtypes.as_complex(real.dtype))

    def argsort(self, x: Tracer) -> Tracer:
        return self.cast(x, "int32")

    def nonzero(self, x: Tracer) -> Tracer:
        return Tracer([Dim()], "int32")

    def searchsorted(self, ordered: Tracer, values: Tracer, right: bool) -> Tracer:
        return self.cast(values, "int32")

    def segment(self, values: Tracer, ids: Tracer, count: Any, how: str, in_order: bool) -> Tracer:
        agree([values.sizes[0], ids.sizes[0]], "pair up the rows of", values.sizes, ids.sizes)
        return Tracer([count, *values.sizes[1:]], values.dtype)

    def gamma(self, seed: Tracer, alpha: Tracer) -> Tracer:
        return _same(alpha)

    def binomial(self, seed: Tracer, counts: Tracer, probabilities: Tracer) -> Tracer:
        return _same(probabilities)

    def full(self, sizes: Sizes, value: Any, dtype: str) -> Tracer:
        return Tracer(sizes, dtype)

    def arange(self, start: Any, stop: Any, step: Any, dtype: str) -> Tracer:
        bounds = (start, stop, step)
        if not any(isinstance(bound, (Dim, Tracer)) for bound in bounds):
            return Tracer([max(math.ceil((stop - start) / step), 0)], dtype)
        whole = all(isinstance(bound, (int, Dim)) for bound in bounds)
        return Tracer([stop - start if whole and step == 1 else Dim()], dtype)

    def broadcast_to(self, x: Tracer, sizes: Sizes) -> Tracer:
        target = Tracer(sizes, x.dtype)
        merged = broadcast(x.sizes, target.sizes)
        if len(merged) > len(sizes) or any(s == 1 != m for s, m in zip(sizes, merged, strict=True)):
            raise mismatch("broadcast between", x.sizes, sizes)
        return target

    def concatenate(self, xs: Tensors, axis: int) -> Tracer:
        shapes = [x.sizes for x in xs]
        agree([len(shape) for shape in shapes], "join", *shapes)
        columns = enumerate(zip(*shapes, strict=True))
        sizes = [sum(c) if i == axis else agree(c, "join", *shapes) for i, c in columns]
        return Tracer(sizes, xs[0].dtype)

    def stack(self, xs: Tensors, axis: int) -> Tracer:
        grown = [Tracer([*x.sizes[:axis], 1, *x.sizes[axis:]], x.dtype) for x in xs]
        return self.concatenate(grown, axis)

    def pad(self, x: Tracer, widths: Sequence[Sizes], value: Any) -> Tracer:
        pairs = zip(x.sizes, widths, strict=True)
        return Tracer([size + as_size(a) + as_size(b) for size, (a, b) in pairs], x.dtype)

    def reshape(self, x: Tracer, sizes: Sizes) -> Tracer:
        wanted: list[Any] = list(map(as_size, sizes))
        total: Any = math.prod(x.sizes)
        if wanted.count(-1) > 1 or (-1 in wanted and 0 in wanted):
            raise mismatch("reshape between", x.sizes, sizes)
        if -1 in wanted:
            wanted[wanted.index(-1)] = total // -math.prod(wanted)
        agree([total, math.prod(wanted)], "reshape between", x.sizes, sizes)
        return Tracer(wanted, x.dtype)

    def transpose(self, x: Tracer, axes: Axes) -> Tracer:
        return Tracer([x.sizes[axis] for axis in axes], x.dtype)

    def take(self, x: Tracer, indices: Tracer, axis: int) -> Tracer:
        return Tracer([*x.sizes[:axis], *indices.sizes, *x.sizes[axis + 1 :]], x.dtype)

    def take_along_axis(self, x: Tracer, indices: Tracer, axis: int) -> Tracer:
        return Tracer(broadcast(_reduce(x, (axis,), True).sizes, indices.sizes), x.dtype)

    def index(self, x: Tracer, key: tuple[Any, ...]) -> Tracer:
        remaining, sizes = iter(x.sizes), []
        for part in key:
            size = 1 if part is None else next(remaining)
            if part is None or isinstance(part, slice):
                sizes.append(size if part is None else _slice_length(size, part))
        return Tracer([*sizes, *remaining], x.dtype)

    def matmul(self, a: Tracer, b: Tracer) -> Tracer:
        agree([a.sizes[-1], b.sizes[-2]], "multiply matrices of", a.sizes, b.sizes)
        return Tracer([*broadcast(a.sizes[:-2], b.sizes[:-2]), a.sizes[-2], b.sizes[-1]], a.dtype)

    def einsum(self, equation: str, *xs: Tracer) -> Tracer:
        inputs, output = equation.split("->")
        shapes, doing = [x.sizes for x in xs], f"apply {equation!r} to"
        seen: dict[str, list[Any]] = {}
        dots = []
        for term, sizes in zip(inputs.split(","), shapes, strict=True):
            head, ellipsis, tail = term.partition("...")
            end = len(sizes) - len(tail)
            if end < len(head) or (end > len(head) and not ellipsis):
                raise mismatch(doing, *shapes)
            dots.append(sizes[len(head) : end])
            for letter, size in zip(head + tail, sizes[: len(head)] + sizes[end:], strict=True):
                seen.setdefault(letter, []).append(size)
        size_of = {
            k: agree([s for s in v if s != 1] or [1], doing, *shapes) for k, v in seen.items()
        }
        head, ellipsis, tail = output.partition("...")
        middle = broadcast(*dots) if ellipsis else []
        return Tracer([*map(size_of.get, head), *middle, *map(size_of.get, tail)], xs[0].dtype)

    def conv(
        self, x: Tracer, kernel: Tracer, strides: Axes, padding: str, dilation: Axes
    ) -> Tracer:
        reach = [(k - 1) * d + 1 for k, d in zip(kernel.sizes[:-2], dilation, strict=True)]
        return Tracer([*_windows(x, reach, strides, padding), kernel.sizes[-1]], x.dtype)

    def tracing(self) -> bool:
        return True

    def stages_loops(self) -> bool:
        return True

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        return fn(primals), [_same(x) for x in primals]

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        carry, ys = body(carry, [self.index(x, (0,)) for x in xs])
        return carry, [Tracer([length, *y.sizes], y.dtype) for y in ys]

    def while_loop(
        self, test: Callable[[Tensors], Any], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        test(carry)
        return body(carry)
