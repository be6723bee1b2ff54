"""The wrapper around every public op: it unwraps variables, promotes dtypes and notices symbols.

An op's annotations say which arguments are tensors. `TensorLike` ones are converted and, where
the decorator asks, promoted together; `Selector` ones are only converted. The body then sees
tensors of the active engine and nothing else.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from cornu import tree
from cornu.common import dtypes
from cornu.common.errors import ArgumentError
from cornu.common.registry import OPS, register
from cornu.common.state import local
from cornu.common.types import Axis, Config, Tensor
from cornu.core.conversion import to_tensor
from cornu.core.devices import fetched
from cornu.core.symbolic import KerasTensor, symbols_in
from cornu.ops import sparse
from cornu.ops.diagnosis import explain_error
from cornu.ops.nodes import MANY, ONE, ROLES, SELECTOR, operation_class
from cornu.ops.saved_names import saved_module

F = TypeVar("F", bound=Callable[..., Any])
Roles = list[tuple[int, str, int]]  # the position, name and role of each tensor parameter

# What takes complex numbers. Elsewhere the engines would disagree, so they are refused.
_COMPLEX_OPS = frozenset(
    "absolute add allclose angle append arange array array_split average broadcast_to "
    "cast cdist cholesky cholesky_inverse column_stack concatenate conj convert_to_tensor "
    "copy correlate cos cosh count_nonzero cross cumprod cumsum det diag diagflat "
    "diagonal diff divide divide_no_nan dot dsplit dstack eig eigh einsum empty_like "
    "equal exp expand_dims expm1 flip fliplr flipud float_power full full_like get_item "
    "hsplit hstack imag inner inv isclose isfinite isinf isnan isreal kron log log10 "
    "log1p log2 logdet lstsq lu_factor matmul matrix_power matrix_rank mean meshgrid "
    "moveaxis multi_hot multiply negative nonzero norm not_equal one_hot ones_like outer "
    "pad pinv polar power prod qr ravel real rearrange reciprocal repeat reshape roll "
    "rot90 rsqrt scatter select sign sin sinh size slice slice_update slogdet solve "
    "solve_triangular split sqrt square squeeze stack std stop_gradient subtract sum svd "
    "swapaxes take take_along_axis tan tanh tensordot tile trace transpose trapezoid tril "
    "triu unravel_index unstack var vdot view view_as_complex view_as_real vsplit vstack "
    "where zeros_like".split()
)


def register_op(fn: F) -> F:
    """Make `fn`, as it is, a public op under its own name, which `saved_names.py` has to list."""
    vars(fn)["keras_module"] = saved_module(fn.__name__)
    return register(OPS, fn.__name__, fn)


def op(fn: F) -> F:
    """Make `fn` a public op whose tensor arguments keep their dtypes."""
    return _wrap(fn, "real", promotes=False)


def promoted_op(fn: F) -> F:
    """Make `fn` a public op whose `TensorLike` arguments are brought to one dtype."""
    return _wrap(fn, "real")


def numeric_op(fn: F) -> F:
    """Like `promoted_op`, and booleans become int32."""
    return _wrap(fn, "numeric")


def integer_op(fn: F) -> F:
    """Like `promoted_op`, and floats are refused."""
    return _wrap(fn, "integer")


def float_op(fn: F) -> F:
    """Like `promoted_op`, and integers and booleans become floats."""
    return _wrap(fn, "float")


def wide_op(fn: F) -> F:
    """Like `float_op`, and half precision is computed in float32 and rounded once, at the end."""
    return _wrap(fn, "wide")


def raw_op(fn: F) -> F:
    """Make `fn` a public op that gets its arguments as they are, unless some are symbolic."""

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, kwargs)):
            return operation_class(fn.__name__).record(args, kwargs)
        return fn(*args, **kwargs)

    return cast(F, register_op(wrapper))


class _SymbolicError(Exception):
    """An argument is symbolic."""


class _SparseError(Exception):
    """An argument is sparse."""


def _wrap(fn: F, kind: str, promotes: bool = True) -> F:
    code, name = inspect.unwrap(fn).__code__, fn.__name__
    names = code.co_varnames[: code.co_argcount]
    roles = [(i, n, ROLES[a]) for i, n in enumerate(names) if (a := fn.__annotations__[n]) in ROLES]
    variadic = bool(code.co_flags & inspect.CO_VARARGS)  # then the rest are tensors too
    is_real = name not in _COMPLEX_OPS
    takes_all = kind == "real" and not is_real

    def general(*args: Any, **kwargs: Any) -> Any:
        values, ready = list(args), dict(kwargs)
        more = [(i, "", ONE) for i in range(len(names), len(args))] if variadic else []
        try:
            places = _convert(values, ready, roles + more, promotes)
        except _SymbolicError:
            return operation_class(name).record(args, kwargs)
        except _SparseError:
            return sparse.apply(name, args, kwargs)
        dtype = _promote(name, places, kind, promotes, is_real)
        try:
            result = fn(*values, **ready)
        except Exception as error:
            return _handle_error(error, fn, values, ready)
        if kind == "wide" and dtype in dtypes.HALVES:
            return tree.map_structure(lambda y: _downcast(y, dtype), result)
        return result

    # The common calls, with tensors that are fine as they are, skip all of that.
    def unary(*args: Any, **kwargs: Any) -> Any:
        engine = local.engine
        if (
            args
            and type(x := args[0]) in engine.types
            and (takes_all or x.dtype in engine.kinds[kind])
        ):
            try:
                return fn(*args, **kwargs)
            except Exception as error:
                return _handle_error(error, fn, args, kwargs)
        return general(*args, **kwargs)

    def binary(*args: Any, **kwargs: Any) -> Any:
        engine = local.engine
        if len(args) == 2 and not kwargs and type(a := args[0]) in engine.types:
            b, dtype = args[1], a.dtype
            if type(b) in engine.types:
                fits = b.dtype is dtype or b.dtype == dtype
            elif fits := (type(b) in (float, int) and dtype in engine.floats) or (
                type(b) is int and 0 <= b < 128 and dtype in engine.kinds["numeric"]  # fits any
            ):
                b = engine.scalar(b, engine.dtype(a))
            if fits and (takes_all or dtype in engine.kinds[kind]):
                try:
                    return fn(a, b)
                except Exception as error:
                    return _handle_error(error, fn, (a, b), kwargs)
        return general(*args, **kwargs)

    def several(*args: Any, **kwargs: Any) -> Any:
        engine, dtype = local.engine, None
        for position, key, role in roles:
            if position >= len(args):
                if key in kwargs:
                    return general(*args, **kwargs)
                continue
            given = args[position]
            for x in given if role == MANY and type(given) in (list, tuple) else (given,):
                if type(x) not in engine.types or (role == MANY and x is given):
                    return general(*args, **kwargs)
                if role != SELECTOR and (own := x.dtype) is not dtype:
                    if dtype is not None or own not in engine.kinds[kind]:
                        return general(*args, **kwargs)
                    dtype = own
        try:
            return fn(*args, **kwargs)
        except Exception as error:
            return _handle_error(error, fn, args, kwargs)

    leading = [(i, role) for i, _, role in roles]
    if variadic:
        wrapper = general
    elif leading == [(0, ONE)]:
        wrapper = unary
    else:
        is_pair = leading == [(0, ONE), (1, ONE)] and promotes and len(names) == 2
        wrapper = binary if is_pair else several
    return cast(F, register_op(functools.wraps(fn)(wrapper)))


def _handle_error(
    error: Exception, fn: Callable[..., Any], args: Sequence[Any], kwargs: Config
) -> Any:
    if symbols_in((args, kwargs)):  # in an argument that usually holds plain numbers
        return operation_class(fn.__name__).record(tuple(args), kwargs)
    if local.engine.needs_fetching and (moved := fetched(given := (args, kwargs))) is not given:
        try:
            return fn(*moved[0], **moved[1])
        except Exception as again:
            error = again
    better = explain_error(error, fn, args, kwargs)
    if better is None:
        raise error
    raise better from error


def _convert(args: list[Any], kwargs: Config, roles: Roles, weak: bool) -> list[tuple[Any, Any]]:
    """Make the tensor arguments tensors, or leave Python's numbers as they are if `weak`.

    Returns:
        A container and a key for each `TensorLike`.
    """
    engine = local.engine
    places: list[tuple[Any, Any]] = []
    for position, name, role in roles:
        holder, key = cast(Any, (args, position) if position < len(args) else (kwargs, name))
        if holder is kwargs and name not in kwargs:
            continue
        x = holder[key]
        if role == MANY and not isinstance(x, KerasTensor):
            holder[key] = items = list(x)
            places += [(items, i) for i in range(len(items))]
        elif role == SELECTOR and x is not None:
            holder[key] = x if type(x) in engine.types else _tensor(x)
        elif x is not None:
            places.append((holder, key))
    for holder, key in places:
        kind = type(x := holder[key])
        if kind not in engine.types and not (weak and kind in engine.scalars):
            holder[key] = _tensor(x)
    return places


def _promote(name: str, places: list[Any], kind: str, promotes: bool, is_real: bool) -> str:
    """Bring the tensors to the dtype that the op computes in, and give that of its result."""
    if not places:
        return ""
    engine = local.engine
    found = [
        engine.scalars.get(type(x := holder[key])) or engine.dtype(x) for holder, key in places
    ]
    dtype = dtypes.promote(found)
    if (is_real and dtype in dtypes.COMPLEXES) or (kind == "integer" and dtype in dtypes.INEXACT):
        raise TypeError(
            f"`ops.{name}` takes {'integers' if kind == 'integer' else 'real numbers'}, not "
            f"{dtype}. Use `ops.{'real' if dtype in dtypes.COMPLEXES else 'cast'}` first."
        )
    if not promotes:
        return dtype
    if kind in ("float", "wide"):
        dtype = dtypes.inexact(dtype)
    elif kind == "numeric" and dtype == "bool":
        dtype = "int32"
    work = "float32" if kind == "wide" and dtype in dtypes.HALVES else dtype
    for (holder, key), own in zip(places, found, strict=True):
        if own != work or own == "bool":
            holder[key] = to_tensor(holder[key], work)
    return dtype


def _downcast(y: Tensor, half: str) -> Tensor:
    return local.engine.cast(y, half) if local.engine.dtype(y) == "float32" else y


def _tensor(x: Any) -> Tensor:
    if isinstance(x, KerasTensor) or (isinstance(x, (list, tuple)) and symbols_in(x)):
        raise _SymbolicError
    if local.engine.is_sparse(x):
        raise _SparseError
    return to_tensor(x)


def one_axis(axis: Any, rank: int) -> int:
    """Return `axis` counted from the front."""
    if axis is None or isinstance(axis, (tuple, list)):
        if axis is None or len(axis) != 1:
            raise ArgumentError(f"This takes a single axis, not {axis}.")
        (axis,) = axis
    if not -rank <= axis < rank:
        raise ValueError(f"Axis {axis} is out of range for a tensor with {rank} axes.")
    return int(axis % rank)


def many_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    """Return one axis, several, or all for None, counted from the front."""
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int and -rank <= axis < rank:
        return (axis % rank,)
    if type(axis) is not tuple and not isinstance(axis, Sequence):
        return (one_axis(axis, rank),)
    axes = tuple([i if type(i) is int and 0 <= i < rank else one_axis(i, rank) for i in axis])
    if len(set(axes)) != len(axes):
        raise ValueError(f"The axes {axis} name one axis twice.")
    return axes
