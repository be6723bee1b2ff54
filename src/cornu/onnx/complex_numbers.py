"""Complex tensors as pairs of real ones, as far as Fourier transforms and spectra need them."""

from __future__ import annotations

from typing import Any, NamedTuple

from cornu.common import dtypes
from cornu.common.types import Sizes
from cornu.ir.tracer import Tracer
from cornu.onnx.builder import Builder, Value
from cornu.onnx.elementwise import Rule
from cornu.onnx.manipulation import MOVES, flip, pad


class Pair(NamedTuple):
    """A complex tensor."""

    real: Value
    imag: Value

    def sized(self, sizes: Sizes) -> Pair:
        """See `Value.sized`."""
        return Pair(self.real.sized(sizes), self.imag.sized(sizes))


def _zeros(b: Builder, x: Value) -> Value:
    return b.expand(b.constant(0, x.dtype), x.sizes)


def _by_part(rule: Rule) -> Rule:
    """Apply what is linear to each part."""

    def apply(b: Builder, y: Tracer, *args: Any) -> Pair:
        def part(x: Any, at: int) -> Any:
            return (
                x[at]
                if isinstance(x, Pair)
                else [part(z, at) for z in x]
                if isinstance(x, list)
                else x
            )

        return Pair(*(rule(b, y, *(part(x, at) for x in args)) for at in (0, 1)))

    return apply


def _transform(b: Builder, x: Pair, inverse: bool) -> Pair:
    """ONNX wants a batch axis in front, and the two parts on a last axis."""
    sizes = x.real.sizes
    both = b.reshape(b.Concat(*(b.grow(part, -1) for part in x), axis=-1), [-1, sizes[-1], 2])
    where = {"axis": 1} if b.opset < 20 else {}  # later it is an input, whose default suits
    both = b.DFT(both, inverse=int(inverse), **where)
    return Pair(*(b.reshape(b.span(both, 2, at, at + 1), sizes) for at in (0, 1)))


def _rfft(b: Builder, y: Tracer, x: Value) -> Pair:
    return Pair(
        *(b.span(part, -1, 0, y.sizes[-1]) for part in _transform(b, Pair(x, _zeros(b, x)), False))
    )


def _irfft(b: Builder, y: Tracer, x: Pair, length: Any) -> Value:
    real, imag = (flip(b, b.span(part, -1, 1, (y.sizes[-1] + 1) // 2), [-1]) for part in x)
    whole = Pair(b.Concat(x.real, real, axis=-1), b.Concat(x.imag, -imag, axis=-1))
    return _transform(b, whole.sized(y.sizes), True).real


def _cast(b: Builder, y: Tracer, x: Any, dtype: str) -> Any:
    x = x if isinstance(x, Pair) else Pair(x, _zeros(b, x))
    if dtype == "bool":
        return b.cast(x.real, dtype) | b.cast(x.imag, dtype)
    parts = Pair(*(b.cast(part, dtypes.PARTS.get(dtype, dtype)) for part in x))
    return parts if dtype in dtypes.COMPLEXES else parts.real


def _pad(b: Builder, y: Tracer, x: Pair, widths: Any, value: Any) -> Pair:
    return Pair(pad(b, x.real, widths, value.real), pad(b, x.imag, widths, value.imag))


RULES: dict[str, Rule] = {
    **{name: _by_part(rule) for name, rule in MOVES.items() if "." not in name},
    "abs": lambda b, y, x: b.Sqrt(x.real * x.real + x.imag * x.imag),
    "add": _by_part(lambda b, y, x, other: x + other),
    "cast": _cast,
    "complex": lambda b, y, *parts: Pair(*(b.expand(part, y.sizes) for part in parts)),
    "fft": lambda b, y, x: _transform(b, x, False),
    "ifft": lambda b, y, x: _transform(b, x, True),
    "imag": lambda b, y, x: x.imag,
    "irfft": _irfft,
    "multiply": lambda b, y, p, q: Pair(
        p.real * q.real - p.imag * q.imag, p.real * q.imag + p.imag * q.real
    ),
    "negative": _by_part(lambda b, y, x: -x),
    "pad": _pad,
    "real": lambda b, y, x: x.real,
    "rfft": _rfft,
    "subtract": _by_part(lambda b, y, x, other: x - other),
    "sum": _by_part(lambda b, y, x, axes, keepdims: b.reduce("Sum", x, axes, keepdims)),
    "where": _by_part(lambda b, y, *args: b.Where(*args)),
}
