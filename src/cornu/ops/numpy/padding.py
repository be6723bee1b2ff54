"""Padding, with constants or with values made from the tensor itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cornu.common import dtypes, errors
from cornu.common.errors import ShapeError
from cornu.common.registry import OPS
from cornu.common.state import local
from cornu.common.types import Sizes, Tensor, TensorLike
from cornu.core.conversion import to_tensor
from cornu.ops.dispatch import op
from cornu.ops.fusable import fusable
from cornu.ops.numpy import elementwise as ew
from cornu.ops.numpy import reductions
from cornu.ops.numpy.statistics import median
from cornu.ops.sizes import along, is_known, max_size, positions
from cornu.ops.tensors import as_sizes, full

_STATISTICS = {
    "maximum": reductions.max,
    "mean": reductions.mean,
    "median": median,
    "minimum": reductions.min,
}
_BOUNDARY_MODES = {
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "wrap",
    "circular": "wrap",
}


def fold_indices(indices: Tensor, size: Any, mode: str) -> Tensor:
    """Bring positions beyond the ends of an axis inside it.

    Args:
        indices: Integers.
        size: That of the axis.
        mode: "nearest" or "constant" stops at the end, "wrap" starts over, "reflect" turns round
            after the last value, and "mirror" on it.
    """
    if mode in ("nearest", "constant"):
        return ew.clip(indices, 0, size - 1)
    if mode == "wrap":
        return ew.mod(indices, size)
    period = 2 * size if mode == "reflect" else max_size(2 * size - 2, 1)
    indices = ew.mod(indices, period)
    return ew.minimum(indices, ew.subtract(period - (mode == "reflect"), indices))


def _widths(pad_width: Any, rank: int) -> list[tuple[Any, Any]]:
    entries = as_sizes(pad_width)
    is_table = any(isinstance(e, (list, tuple)) or len(getattr(e, "shape", ())) for e in entries)
    rows = [as_sizes(row) for row in entries] if is_table else [entries]
    is_negative = any(isinstance(width, int) and width < 0 for row in rows for width in row)
    if is_negative or len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(
            f"`pad_width` must be one width, a pair (before, after), or a pair for each of the "
            f"{rank} axes, none negative. It is {pad_width!r}."
        )
    return [(row[0], row[-1]) for row in (rows * rank)[:rank]]


def _margin(x: Tensor, axis: int, width: Any, is_after: bool, mode: str) -> Tensor:
    engine, sizes = local.engine, list(local.engine.shape(x))
    size, sizes[axis], dtype = sizes[axis], width, engine.dtype(x)
    indices = ew.add(positions(width), size if is_after else -width)
    if mode in _BOUNDARY_MODES:
        return engine.take(x, fold_indices(indices, size, _BOUNDARY_MODES[mode]), axis)
    if mode in _STATISTICS:
        value = _STATISTICS[mode](x, axis, True)
        value = value if dtype in dtypes.INEXACT else OPS["round"](value)
        return engine.broadcast_to(to_tensor(value, dtype), sizes)
    steps = engine.flip(positions(width), (0,)) if is_after else positions(width)
    edge = engine.take(x, fold_indices(indices, size, "nearest"), axis)
    ramp = ew.divide(ew.multiply(edge, along(steps, axis, len(sizes))), width)
    return to_tensor(ramp if dtype in dtypes.INEXACT else ew.floor(ramp), dtype)


@fusable
def pad_by_mode(x: Tensor, widths: Sequence[Sizes], mode: str) -> Tensor:
    """Pad one axis after the other with values made from `x`."""
    for axis, (before, after) in enumerate(widths):
        if not (is_known(before, 0) and is_known(after, 0)):
            if x.shape[axis] == 0:
                raise ShapeError(f"Axis {axis} is empty, so it can only be padded with a constant.")
            parts = [_margin(x, axis, before, False, mode), x, _margin(x, axis, after, True, mode)]
            x = local.engine.concatenate(parts, axis)
    return x


@op
def pad(
    x: TensorLike, pad_width: Any, mode: str = "constant", constant_values: Any = None
) -> Tensor:
    """Pad `x` at the start and end of each axis.

    Args:
        pad_width: How many elements to add: one number, a pair `(before, after)`, or a pair for
            each axis.
        mode: What to add. After `a b c`, "edge" adds `c c`, "reflect" `b a`, "symmetric" `c b`, and
            "wrap" or "circular" `a b`. "constant" adds `constant_values`, and "empty" zeros.
            "linear_ramp" falls from the edge value to zero. "maximum", "minimum", "mean" and
            "median" add that statistic of the axis.
        constant_values: The scalar for "constant". None means zero.

    Example:
        >>> ops.pad([1, 2, 3], (1, 2)).tolist()
        [0, 1, 2, 3, 0, 0]
        >>> ops.pad([1, 2, 3], (1, 2), mode="reflect").tolist()
        [2, 1, 2, 3, 2, 1]
    """
    engine, widths = local.engine, _widths(pad_width, len(x.shape))
    errors.one_of(
        "mode", mode, ("constant", "empty", "linear_ramp", *_BOUNDARY_MODES, *_STATISTICS)
    )
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"`constant_values` goes with mode 'constant', not {mode!r}.")
    if not widths:
        return engine.copy(x)
    if mode not in ("constant", "empty"):
        return pad_by_mode(x, widths, mode)
    is_large = type(constant_values) is int and abs(constant_values) >= 2**31  # kernels may round
    if constant_values is None or (type(constant_values) in dtypes.PYTHON_SCALARS and not is_large):
        return engine.pad(x, widths, constant_values or 0)
    value = to_tensor(constant_values, engine.dtype(x))
    if len(value.shape):
        raise ShapeError(f"`constant_values` must be a scalar, not of shape {tuple(value.shape)}.")
    inside = engine.pad(full(engine.shape(x), True, "bool"), widths, False)
    return engine.where(inside, engine.pad(x, widths, 0), value)
