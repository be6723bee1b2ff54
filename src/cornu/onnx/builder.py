"""Makes ONNX nodes, without repeats, and knows how to compute unknown sizes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from cornu.common import dtypes
from cornu.common.types import Config, Sizes
from cornu.engines.base import Array, Axes
from cornu.ir.dims import Dim
from cornu.ir.tracer import Tracer

_TRUTHS = frozenset(
    "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor".split()
)
_POSITIONS = frozenset({"ArgMax", "ArgMin", "NonZero", "Shape"})
SMALL = 1024  # constants of up to this many bytes are told apart by their values


class MissingOperatorError(Exception):
    """The target has no such operation. The message says which."""


def element_type(dtype: str) -> int:
    """Give ONNX's number for a dtype."""
    if dtype == "string":
        return int(onnx.TensorProto.STRING)
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype)))


def _operator(kind: str, swapped: bool = False) -> Callable[[Any, Any], Value]:
    return lambda x, y: x.builder.op(kind, *((y, x) if swapped else (x, y)))


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. Only the arguments of a rule are sure to have their `sizes`."""

    builder: Builder
    name: str
    dtype: str
    sizes: Any = None
    array: Array | None = None  # of a constant
    transpose_of: tuple[Value, Axes] | None = None  # it is the transpose of that value

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __neg__(self) -> Value:
        return self.builder.op("Neg", self)

    def __invert__(self) -> Value:
        return self.builder.op("Not", self)

    def sized(self, sizes: Sizes) -> Value:
        """Give the same tensor, with these sizes noted."""
        return dataclasses.replace(self, sizes=tuple(sizes))

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.sizes)


class Call(NamedTuple):
    """A node. An attribute may be a `Body`."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: Config
    path: str = ""  # of the layer


class Body(NamedTuple):
    """A graph, or a subgraph."""

    inputs: list[Value]
    calls: list[Call]
    outputs: list[Value]


class Builder:
    """`b.Exp(x)` makes such a node. Numbers among its inputs take the dtype of the tensors.

    Args:
        opset: The version of ONNX's operators.
        unsupported: Those that the runtime does not have.
        find: Gives the value of a recorded tensor.
    """

    has_quantized_operators = True  # runtimes do better with those than with casts of the codes
    quantizes_inputs = False  # those of products with int8 weights, as the user has asked

    def __init__(
        self, opset: int, unsupported: frozenset[str], find: Callable[[Tracer], Value]
    ) -> None:
        self.opset, self._unsupported, self._find = opset, unsupported, find
        self.calls: list[Call] = []
        self.path = ""  # of the layer whose nodes are being made
        self.arrays: dict[str, Array] = {}
        self._constants: dict[Any, Value] = {}
        self._made: ChainMap[Any, list[Value]] = ChainMap()
        self._serial = itertools.count()

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return functools.partial(self.op, kind)

    def has(self, kind: str) -> bool:
        """Tell whether the target has an operator."""
        try:
            return bool(onnx.defs.get_schema(kind, self.opset)) and kind not in self._unsupported
        except onnx.defs.SchemaError:
            return False

    @property
    def has_int4(self) -> bool:
        """Whether a constant may have four bits for each value."""
        return self.opset >= 21

    def require(self, opset: int, what: str) -> None:
        """Refuse to go on below a version."""
        if self.opset < opset:
            raise MissingOperatorError(f"{what} needs opset_version={opset} or later")

    def fresh(self, dtype: str, sizes: Any = None, stem: str = "value") -> Value:
        """Make a value that no node gives yet."""
        return Value(self, f"{stem}:{next(self._serial)}", dtype, sizes)

    def constant(self, value: Any, dtype: str | None = None, stem: str = "constant") -> Value:
        """Make a constant."""
        array = np.asarray(value, dtype and dtypes.to_numpy(dtype))
        key = (array.dtype, array.shape, array.tobytes()) if array.nbytes <= SMALL else id(array)
        if key not in self._constants:
            made = self.fresh(dtypes.from_numpy(array.dtype), array.shape, stem)
            self._constants[key] = dataclasses.replace(made, array=array)
            self.arrays[made.name] = array
        return self._constants[key]

    def op(self, kind: str, *inputs: Any, dtype: str | None = None, **attributes: Any) -> Value:
        """Make a node with one output, by default of the dtype that its kind suggests."""
        tensors = [x for x in inputs[kind == "Where" :] if isinstance(x, Value)]
        own = dtype if kind == "Where" and not tensors else tensors[0].dtype
        given = [x if x is None or isinstance(x, Value) else self.constant(x, own) for x in inputs]
        usual = "bool" if kind in _TRUTHS else "int64" if kind in _POSITIONS else own
        return self.node(kind, given, [dtype or str(usual)], **attributes)[0]

    def node(
        self, kind: str, inputs: Sequence[Any], kinds: Sequence[str], **attributes: Any
    ) -> list[Value]:
        """Make a node with outputs of these dtypes, unless there is the same one already."""
        if "domain" not in attributes and not self.has(kind):
            if kind not in self._unsupported and onnx.defs.has(kind):
                self.require(
                    next(n for n in itertools.count(self.opset) if onnx.defs.has(kind, n)), kind
                )
            raise MissingOperatorError(f"it has no {kind}")
        names = ["" if x is None else x.name for x in inputs]
        is_unique = kind.startswith("Random") or kind in ("Identity", "If", "Loop")
        key = next(self._serial) if is_unique else (kind, *names, len(kinds), repr(attributes))
        if key not in self._made:
            self._made[key] = outputs = [self.fresh(dtype, None, kind) for dtype in kinds]
            self.calls.append(Call(kind, names, [y.name for y in outputs], attributes, self.path))
        return self._made[key]

    def body(self, inputs: list[Value], make: Callable[[], list[Value]]) -> Body:
        """Make a subgraph."""
        outer, self.calls, self._made = self.calls, [], self._made.new_child()
        try:
            return Body(inputs, self.calls, [self.op("Identity", y).sized(y.sizes) for y in make()])
        finally:
            self.calls, self._made = outer, self._made.parents

    def cast(self, x: Value, dtype: str) -> Value:
        """Convert. Integers wrap around, which not every runtime's Cast makes them do."""
        if x.dtype == dtype:
            return x
        if x.array is not None:
            with np.errstate(all="ignore"):
                return self.constant(x.array.astype(dtypes.to_numpy(dtype)))
        y = x
        if {x.dtype, dtype} <= dtypes.INTEGERS and dtypes.bits(dtype) < 32:
            span = 2 ** dtypes.bits(dtype)
            half = span // 2 * dtype.startswith("int")
            y = self.mod(self.cast(x, "int32") + half, self.constant(span, "int32")) - half
        return dataclasses.replace(
            self.op("Cast", y, dtype=dtype, to=element_type(dtype)), sizes=x.sizes
        )

    def is_nan(self, x: Value) -> Value:
        """Test for NaN."""
        return ~self.op("Equal", x, x)

    def divide(self, x: Value, y: Value) -> Value:
        """Divide integers, rounding up or down."""
        return x / y

    def _overshoots(self, rest: Value, y: Value) -> Value:
        return ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))

    def floor_divide(self, x: Value, y: Value) -> Value:
        """Divide, rounding down."""
        if x.dtype in dtypes.FLOATS:
            whole = self.op("Round", (x - self.mod(x, y)) / y)
            return self.op("Where", self.op("Equal", y, 0), x / y, whole)
        quotient = self.divide(x, y)
        return quotient - self.cast(self._overshoots(x - quotient * y, y), x.dtype)

    def mod(self, x: Value, y: Value) -> Value:
        """Give the remainder, signed as `y`."""
        if x.dtype not in dtypes.FLOATS:
            return x - self.floor_divide(x, y) * y
        is_less = self.op("Abs", x) < self.op("Abs", y)  # a runtime may stumble over infinity
        rest = self.op("Where", is_less, x, self.op("Mod", x, y, fmod=1))
        return self.op("Where", self._overshoots(rest, y), rest + y, rest)

    def pad(self, x: Value, widths: Value, value: Value) -> Value:
        """Pad with a scalar."""
        return self.op("Pad", x, widths, value)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Transpose. Two in a row become one, or none."""
        sizes = x.sizes and tuple(x.sizes[at] for at in order)
        if x.transpose_of is not None:
            x, first = x.transpose_of
            order = [first[at] for at in order]
        if list(order) == sorted(order):
            return dataclasses.replace(x, sizes=sizes)
        if x.array is not None:
            return self.constant(x.array.transpose(order))
        return dataclasses.replace(
            self.op("Transpose", x, perm=list(order)), sizes=sizes, transpose_of=(x, tuple(order))
        )

    def reshape(self, x: Value, sizes: Sizes) -> Value:
        """Reshape, if possible to a constant target, which runtimes optimise far better."""
        if x.array is not None and all(isinstance(n, int) for n in sizes):
            return self.constant(x.array.reshape(sizes))
        if x.sizes == tuple(sizes):
            return x
        if 0 in [n for n in sizes if isinstance(n, int)]:
            return self.expand(x, sizes)
        old = x.sizes or ()
        target = [
            0 if isinstance(n, Dim) and old[at : at + 1] == (n,) else n
            for at, n in enumerate(sizes)
        ]
        if sum(not isinstance(n, int) or n == -1 for n in target) == 1:
            target = [n if isinstance(n, int) else -1 for n in target]
        return self.op("Reshape", x, self.ints(target)).sized(sizes)

    def expand(self, x: Value, sizes: Sizes) -> Value:
        """Broadcast."""
        if 0 in [n for n in sizes if isinstance(n, int)]:  # some runtimes' Expand refuses that
            if all(isinstance(n, int) for n in sizes):
                return self.constant(np.zeros(sizes), x.dtype)
            zeros = self.op("ConstantOfShape", self.ints(sizes), dtype="float32")
            return self.cast(zeros, x.dtype).sized(sizes)
        return x if x.sizes == tuple(sizes) else self.op("Expand", x, self.ints(sizes)).sized(sizes)

    def reduce(self, kind: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
        """Apply "Sum", "Max" or the like along at least one axis."""
        if not self.reduces_exactly(kind, x.dtype):
            for axis in axes:
                x = self._accumulated(kind, x, axis)
            return x if keepdims else self.drop(x, *axes)
        if kind == "Sum" or self.opset >= 18:
            return self.op(f"Reduce{kind}", x, self.ints(axes), keepdims=int(keepdims))
        return self.op(f"Reduce{kind}", x, axes=list(axes), keepdims=int(keepdims))

    def reduces_exactly(self, kind: str, dtype: str) -> bool:
        """Tell whether the runtime reduces that dtype as it is, and not by way of floats."""
        return dtype != "int64" or kind not in ("Sum", "Prod") or self.opset < 18

    def _accumulated(self, kind: str, x: Value, axis: int) -> Value:
        """Reduce one axis to size 1 with operators that are exact for integers."""
        if kind in ("Sum", "Prod"):  # the axis may be empty
            start = self.op("Pad", x, self.ints([1, 0]), int(kind == "Prod"), self.ints([axis]))
        if kind == "Sum":
            return self.span(self.op("CumSum", start, self.constant(axis, "int64")), axis, -1)
        start = self.span(start if kind == "Prod" else x, axis, 0, 1)
        zeros = self.op("Expand", self.constant(0, "int32"), self.op("Shape", x))
        how = "mul" if kind == "Prod" else kind.lower()
        return self.op("ScatterElements", start, zeros, x, axis=axis, reduction=how)

    def span(self, x: Value, axis: int, start: Any, stop: Any = 2**63 - 1, step: int = 1) -> Value:
        """Slice one axis."""
        return self.op("Slice", x, *(self.ints([n]) for n in (start, stop, axis, step)))

    def grow(self, x: Value, *axes: int) -> Value:
        """Add axes of size 1."""
        return self.op("Unsqueeze", x, self.ints(axes))

    def drop(self, x: Value, *axes: int) -> Value:
        """Remove axes of size 1."""
        return self.op("Squeeze", x, self.ints(axes))

    def positions(self, count: Any) -> Value:
        """Count from zero, in int64."""
        if isinstance(count, int):
            return self.constant(np.arange(count, dtype="int64"))
        return self.op("Range", 0, self.scalar(count, "int64"), 1)

    def scalar(self, x: Any, dtype: str) -> Value:
        """Make a number, a size or a tensor without axes into one of this dtype."""
        if isinstance(x, Dim):
            x = self.op("Gather", self._size(x), self.constant(0, "int64"))
        return (
            self.cast(x, dtype)
            if isinstance(x, Value)
            else self.constant(np.array(x).astype(dtypes.to_numpy(dtype)))
        )

    def ints(self, sizes: Iterable[Any]) -> Value:
        """Make a vector of int64 from numbers, sizes and tensors of one value."""
        sizes = list(sizes)
        if not any(isinstance(n, (Dim, Value)) for n in sizes):
            return self.constant(np.array(sizes, "int64"))
        parts = list(map(self._size, sizes))
        return self.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def _size(self, size: Any) -> Value:
        if isinstance(size, Value):
            return self.reshape(self.cast(size, "int64"), [1])
        if not isinstance(size, Dim):
            return self.ints([size])
        terms = []
        for symbols, factor in size.terms.items():
            factors = [
                *map(self._symbol, symbols),
                *[self.ints([factor])] * (factor != 1 or not symbols),
            ]
            terms.append(functools.reduce(Value.__mul__, factors))
        return functools.reduce(Value.__add__, terms)

    def _symbol(self, symbol: Any) -> Value:
        kind, *parts = symbol.origin
        if kind == "quotient":
            a, b = map(self._size, parts)
            return (a - self.op("Mod", a, b)) / b
        if kind == "value":
            return self._size(self._find(parts[0]))
        return self.op("Gather", self.op("Shape", self._find(parts[0])), self.ints(parts[1:]))
