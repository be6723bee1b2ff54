"""Elementwise operators, reductions, products, random numbers, and arithmetic on sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from cornu import ops, random
from cornu.common import dtypes
from cornu.common.types import Tensor
from cornu.importing import indexing
from cornu.importing.rules import Namespace
from cornu.importing.values import cast, usable
from cornu.ops.sizes import max_size, min_size

rule, python = Namespace("aten"), Namespace("python")

_SAME = (
    "abs ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmax fmin fmod hypot isinf "
    "isnan lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor matmul "
    "maximum minimum reciprocal relu rsqrt sigmoid sign silu sin sinh sqrt tan tanh trunc where"
)
_RENAMED = {
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **dict.fromkeys(("bmm", "mm"), "matmul"),
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), "left_shift"),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), "right_shift"),
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "remainder": "mod",
}
for _name, _op in ({name: name for name in _SAME.split()} | _RENAMED).items():
    rule(_name, getattr(ops, _op))


def _bitwise(name: str) -> Callable[..., Tensor]:
    return lambda *xs: getattr(
        ops, f"{'logical' if ops.dtype(xs[0]) == 'bool' else 'bitwise'}_{name}"
    )(*xs)


for _name in ("and", "not", "or", "xor"):
    rule(f"bitwise_{_name}", _bitwise(_name))


def _times(x: Any, factor: Any) -> Any:
    return x if factor == 1 else ops.multiply(x, factor)


rule("add", lambda a, b, alpha=1: ops.add(a, _times(b, alpha)))
rule(
    "addmm",
    lambda c, a, b, beta, alpha: ops.add(
        _times(ops.matmul(a, b), alpha), _times(c, beta) if beta else 0
    ),
)
rule("einsum", lambda equation, xs, path: ops.einsum(equation.replace(" ", ""), *xs))
rule(
    "elu",
    lambda x, alpha, scale, inner: (
        ops.where(x > 0, x, ops.expm1(ops.minimum(x, 0) * inner) * alpha) * scale
    ),
)
rule("gelu", lambda x, approximate: ops.gelu(x, approximate == "tanh"))
rule("hardtanh", lambda x, low, high: ops.where(x <= low, low, ops.where(x >= high, high, x)))
rule("leaky_relu", lambda x, slope: ops.where(x > 0, x, x * slope))
rule("round", lambda x, decimals=0: ops.round(x, decimals))
rule(
    "softplus", lambda x, beta, limit: ops.where(x * beta > limit, x, ops.softplus(x * beta) / beta)
)
rule("sub", lambda a, b, alpha=1: ops.subtract(a, _times(b, alpha)))
rule("_softmax", lambda x, axis, half_to_float: ops.softmax(x, axis))
rule("_log_softmax", lambda x, axis, half_to_float: ops.log_softmax(x, axis))


@rule("pow")
def _power(x: Any, y: Any) -> Tensor:
    return ops.square(x) if isinstance(y, (int, float)) and y == 2 else ops.power(x, y)


@rule("div")
def _divide(a: Any, b: Any, *, dtype: str, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc":
        return (
            ops.trunc(ops.divide(a, b))
            if dtype in dtypes.FLOATS
            else indexing.divide_towards_zero(a, b)
        )
    return ops.floor_divide(a, b) if rounding_mode else ops.divide(a, b)


@rule("clamp")
def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    """At a bound itself, torch lets the whole gradient through."""
    x = x if low is None else ops.where(ops.less(x, low), low, x)
    return x if high is None else ops.where(ops.greater(x, high), high, x)


def _axes(x: Tensor, axes: Any) -> Any:
    return (
        None
        if axes in (None, []) or not x.shape
        else axes
        if isinstance(axes, int)
        else tuple(axes)
    )


def _widened(x: Tensor, dtype: str) -> Tensor:
    """Sums of booleans or of narrow integers are wider. Mixed precision keeps its halves."""
    return x if dtype == "float32" and ops.dtype(x) in dtypes.HALVES else cast(x, dtype)


def _reduction(reduce: Callable[..., Tensor], widens: bool) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: Any = None, keepdims: bool = False, *, dtype: str) -> Tensor:
        return reduce(_widened(x, dtype) if widens else x, _axes(x, axes), keepdims)

    return apply


for _name in ("mean", "prod", "sum"):
    rule(_name, _reduction(getattr(ops, _name), True))
for _name in ("all", "amax", "amin", "any", "argmax", "argmin", "max", "min"):
    rule(_name, _reduction(getattr(ops, _name), False))


def _with_position(find: Callable[..., Tensor]) -> Callable[..., Any]:
    def apply(x: Tensor, axis: int, keepdims: bool) -> tuple[Tensor, ...]:
        at = find(x, axis, True)
        pair = ops.take_along_axis(x, at, axis), at
        return pair if keepdims else tuple(ops.squeeze(y, axis) for y in pair)

    return apply


rule("max.dim", _with_position(ops.argmax))
rule("min.dim", _with_position(ops.argmin))
rule("max.other", ops.maximum)
rule("min.other", ops.minimum)
rule("cumprod", lambda x, axis, dtype: ops.cumprod(_widened(x, dtype), axis))
rule("cumsum", lambda x, axis, dtype: ops.cumsum(_widened(x, dtype), axis))
rule("topk", lambda x, k, axis, largest, is_sorted: indexing.top_k(x, k, axis, largest))


@rule("var")
def _variance(x: Tensor, axes: Any = None, *, correction: Any, keepdim: bool) -> Tensor:
    y = ops.var(x, _axes(x, axes), keepdim)
    count = ops.cast(ops.size(x) // ops.size(y), ops.dtype(y))
    return y * count / ops.maximum(count - (1 if correction is None else correction), 0)


@rule("var_mean")
def _moments(x: Tensor, axes: Any = None, **options: Any) -> tuple[Tensor, Tensor]:
    return _variance(x, axes, **options), ops.mean(x, _axes(x, axes), options["keepdim"])


@rule("linalg_vector_norm")
def _norm(x: Tensor, order: float, axes: Any, keepdims: bool) -> Tensor:
    where = _axes(x, axes), keepdims
    if order in (math.inf, -math.inf):
        return (ops.max if order > 0 else ops.min)(ops.abs(x), *where)
    if not order:
        return ops.sum(ops.cast(x != 0, ops.dtype(x)), *where)
    total = ops.sum(_power(ops.abs(x), order), *where)
    return ops.where(total == 0, 0, ops.where(total == 0, 1, total) ** (1 / order))


@rule("_cdist_forward")
def _distances(a: Tensor, b: Tensor, order: float, method: Any) -> Tensor:
    return _norm(a[..., None, :] - b[..., None, :, :], order, [-1], False)


@rule("sort")
def _sort(
    x: Tensor, axis: int = -1, descending: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    """It is always stable."""
    axis, descending = options.get("dim", axis), options.get("descending", descending)
    return indexing.top_k(x, ops.shape(x)[axis], axis, descending)


def _uniform(shape: Any, dtype: str, context: Any) -> Tensor:
    return random.uniform(shape, dtype=usable(dtype), seed=context.model.seed_generator)


def _normal(shape: Any, dtype: str, context: Any) -> Tensor:
    return random.normal(shape, dtype=usable(dtype), seed=context.model.seed_generator)


rule("rand", _uniform)
rule("randn", _normal)
rule("rand_like", lambda x, dtype, context: _uniform(ops.shape(x), dtype, context))
rule("randn_like", lambda x, dtype, context: _normal(ops.shape(x), dtype, context))
rule(
    "uniform",
    lambda x, low, high, dtype, context: (
        low + (high - low) * _uniform(ops.shape(x), dtype, context)
    ),
)


@rule("bernoulli")
def _bernoulli(x: Tensor, chance: Any = None, *, context: Any) -> Tensor:
    return _uniform(ops.shape(x), "float32", context) < (x if chance is None else chance)


@rule("native_dropout")
def _dropout(x: Tensor, rate: float, training: Any, *, context: Any) -> tuple[Tensor, Any]:
    if training is False or not rate:
        return x, None
    return (random.dropout(x, rate, seed=context.model.seed_generator) if rate < 1 else x * 0), None


for _name in "add and_ eq floordiv ge gt le lt mod mul ne neg or_ pow sub truediv".split():
    python(_name, getattr(operator, _name))
for _name, _fn in {
    "ceil": math.ceil,
    "floor": math.floor,
    "sym_float": float,
    "sym_int": int,
    "trunc": math.trunc,
    "sym_sqrt": math.sqrt,
    "sym_not": operator.not_,
}.items():
    python(_name, lambda x, _fn=_fn: _fn(x))
python("sym_max", max_size)
python("sym_min", min_size)
python("sym_sum", lambda sizes: sum(sizes))
python("cond", lambda pred, yes, no, xs: tuple(ops.cond(pred, lambda: yes(*xs), lambda: no(*xs))))
