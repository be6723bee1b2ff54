"""Tensor parallelism: the processes along one axis of a mesh share each product.

A `Sharded` is a weight or an activation of which each has a part. Products, attention, reshaping
and elementwise ops keep it so, which leaves a transformer's block its two all-reduces. Any other
function of torch's gets the whole tensor. A plain tensor is the same in all those processes, and so
is its gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from cornu.common.errors import BackendError
from cornu.common.types import Tensor
from cornu.engines.attention import Attention
from cornu.engines.torch import _compat
from cornu.engines.torch.collectives import moved, redistribute

_WHOLE, _TERMS = (Replicate(),), (Partial(),)
_METADATA = frozenset(
    "shape ndim dtype device layout requires_grad size dim numel element_size is_cpu is_cuda "
    "is_sparse is_nested is_floating_point is_complex __len__ __hash__".split()
)
_UNARY = frozenset(
    "abs clone contiguous cos detach elu erf exp gelu hardsigmoid leaky_relu neg relu relu6 "
    "sigmoid silu sin softplus square tanh to".split()
)
_VIEWS = frozenset(
    "__getitem__ broadcast_to chunk expand narrow permute reshape split squeeze transpose unbind "
    "unsqueeze view".split()
)
_BY_DTENSOR = _VIEWS | frozenset(
    "add cat div maximum minimum mul stack sub where __add__ __radd__ __sub__ __mul__ __rmul__ "
    "__truediv__".split()
)


class Sharded(torch.Tensor):  # type: ignore[misc]
    """Has the whole tensor's shape, and holds this process's `part` of it along `axis`."""

    part: Tensor
    axis: int
    mesh: Any  # with one axis
    whole: Tensor | None = None  # once it has been gathered
    version: object  # of `whole`, which takes over if it is changed in place
    is_view = False

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name, kwargs = func.__self__.__name__ if name == "__get__" else name, kwargs or {}
        if name in _METADATA:
            with _compat.disable_subclass_dispatch():
                return func(*args, **kwargs)
        result = NotImplemented
        if not (kwargs.get("inplace") or "out" in kwargs):
            result = _keeping_shards(name, func, args, kwargs)
        if result is not NotImplemented:
            for y in _compat.tree_leaves(result) if name in _VIEWS else ():
                y.is_view = True
            return result
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if writes and type(args[0]) is Sharded and args[0].is_view:
            raise BackendError(
                f"`{name}` would change a view of a tensor that ModelParallel has sharded, but not "
                "that tensor. Compute a new one, or `clone` it first."
            )
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = _compat.tree_map_only(Sharded, gathered, (args, kwargs or {}))
        return func(*args, **kwargs)


class _Wrap(torch.autograd.Function):  # type: ignore[misc]
    """A user's `autograd.Function` takes the wrapper itself, so that needs a gradient too."""

    @staticmethod
    def forward(context: Any, part: Tensor, axis: int, mesh: Any) -> Tensor:
        context.arguments = mesh, (_WHOLE, (Shard(axis),)), ((Shard(axis),), _WHOLE)
        shape = [n * mesh.size() if at == axis else n for at, n in enumerate(part.shape)]
        return _compat.wrapper_subclass(Sharded, shape, dtype=part.dtype, device=part.device)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return redistribute(grad, *context.arguments), None, None


def sharded(part: Tensor, axis: int, mesh: Any) -> Tensor:
    """Make the tensor whose equal parts along `axis` the processes of `mesh` have."""
    x = _Wrap.apply(part, axis, mesh)
    x.part, x.axis, x.mesh = part, axis, mesh
    return x


class _Unwrap(torch.autograd.Function):  # type: ignore[misc]
    """Gathers what a user's `autograd.Function` has returned, whose part has no gradient."""

    @staticmethod
    def forward(context: Any, x: Any) -> Tensor:
        return moved(x.part, x.mesh, ((Shard(x.axis),), _WHOLE)).detach()

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor:
        return grad


def _is_foreign(x: Any) -> bool:
    return x.requires_grad and not x.part.requires_grad


def gathered(x: Any) -> Any:
    """Give the plain tensor for a `Sharded`, and anything else as it is."""
    if type(x) is not Sharded:
        return x
    if x.whole is None or (_is_foreign(x) and not x.whole.requires_grad):
        moves = ((Shard(x.axis),), _WHOLE), (_WHOLE, (Shard(x.axis),))
        with torch.enable_grad():  # a later use may want it
            x.whole = _Unwrap.apply(x) if _is_foreign(x) else redistribute(x.part, x.mesh, *moves)
        x.version = _compat.tensor_version(x.whole)
    return x.whole


def _axis(x: Any) -> int | None:
    if type(x) is not Sharded or _is_foreign(x):
        return None
    return x.axis if x.whole is None or _compat.tensor_version(x.whole) == x.version else None


def _part(x: Tensor | None, axis: int | None, mesh: Any) -> Tensor | None:
    """Give this process's part along `axis`; with None, all, for a use that is each one's own."""
    if x is None or (axis is not None and _axis(x) == axis):
        return None if x is None else x.part
    if axis is None:
        return redistribute(gathered(x), mesh, (_WHOLE, _WHOLE), (_TERMS, _WHOLE))
    parts = (Shard(axis),)
    return redistribute(gathered(x), mesh, (_WHOLE, parts), (parts, _WHOLE))


def _summed(term: Tensor, mesh: Any) -> Tensor:
    return redistribute(term, mesh, (_TERMS, _WHOLE), (_WHOLE, _WHOLE))


def _keeping_shards(name: str, func: Any, args: Any, kwargs: Any) -> Any:
    leaves = _compat.tree_leaves((args, kwargs))
    x = next((leaf for leaf in leaves if _axis(leaf) is not None), None)
    if x is None:
        return NotImplemented
    tensors = sum(isinstance(leaf, torch.Tensor) for leaf in leaves)
    if name in _UNARY and tensors == 1 and args and args[0] is x:
        return sharded(func(x.part, *args[1:], **kwargs), x.axis, x.mesh)
    if name in ("reshape", "view"):
        return _reshape(x, leaves[1:]) if tensors == 1 else NotImplemented
    if name in ("matmul", "__matmul__") and len(args) == 2 and args[1].ndim == 2:
        return _linear(lambda a, b, bias: a @ b, args[0], args[1], None)
    if name == "embedding" and args[0] is x and len(leaves) == 2:
        return _embedding(*args)
    if name in _BY_DTENSOR and not (name == "__getitem__" and tensors > 1):
        result = _by_dtensor(func, args, kwargs, x.mesh)
        # A view that is not sharded has to be one of the gathered tensor.
        if name not in _VIEWS or all(type(y) is Sharded for y in _compat.tree_leaves(result)):
            return result
    return NotImplemented


def _by_dtensor(func: Any, args: Any, kwargs: Any, mesh: Any) -> Any:
    def enter(x: Tensor) -> Tensor:
        if _axis(x) is None:
            return DTensor.from_local(gathered(x), mesh, _WHOLE, run_check=False)
        return DTensor.from_local(x.part, mesh, (Shard(x.axis),), run_check=False)

    def leave(y: Any) -> Tensor:
        (placement,) = y.placements
        if type(placement) is Shard and not y.shape[placement.dim] % mesh.size():
            return sharded(_compat.once_arrived(y.to_local()), placement.dim, mesh)
        return y.full_tensor().clone()

    args, kwargs = _compat.tree_map_only(torch.Tensor, enter, (args, kwargs))
    try:
        result = func(*args, **kwargs)
    except (RuntimeError, NotImplementedError):  # a real mistake comes up again on whole tensors
        return NotImplemented
    return _compat.tree_map_only(DTensor, leave, result)


def _reshape(x: Any, sizes: list[Any]) -> Any:
    """The parts stay parts if a new axis begins where the sharded one does."""
    if any(isinstance(n, torch.dtype) for n in sizes):
        return NotImplemented
    known = math.prod(n for n in sizes if n != -1)
    sizes = [x.numel() // known if n == -1 and known else n for n in sizes]
    before, count = math.prod(x.shape[: x.axis]), x.mesh.size()
    for axis, size in enumerate(sizes):
        if math.prod(sizes[:axis]) == before and not size % count:
            own = [*sizes[:axis], size // count, *sizes[axis + 1 :]]
            return sharded(x.part.reshape(own), axis, x.mesh)
    return NotImplemented


def _embedding(table: Any, ids: Tensor) -> Tensor:
    ids, mesh, rows = gathered(ids), table.mesh, table.part.shape[0]
    if table.axis == 1:
        return sharded(torch.embedding(table.part, ids), ids.ndim, mesh)
    is_own = ids // rows == mesh.get_local_rank()
    is_valid = (ids >= 0) & (ids < table.shape[0])  # the others still raise, in every process
    found = torch.embedding(table.part, torch.where(is_valid, ids % rows, rows))
    return _summed(torch.where(is_own[..., None], found, 0), mesh)


def _linear(plain: Callable[..., Any], x: Any, kernel: Any, bias: Tensor | None) -> Any:
    if _axis(kernel) == 1:  # column-parallel
        mesh = kernel.mesh
        y = plain(_part(x, None, mesh), kernel.part, _part(bias, 0, mesh))
        return sharded(y, y.ndim - 1, mesh)
    if _axis(kernel) == 0 or _axis(x) == x.ndim - 1:  # row-parallel
        mesh = (x if _axis(kernel) is None else kernel).mesh
        y = _summed(plain(_part(x, x.ndim - 1, mesh), _part(kernel, 0, mesh), None), mesh)
        return y if bias is None else y + gathered(bias)
    return plain(gathered(x), gathered(kernel), gathered(bias))


def _conv(plain: Callable[..., Any], x: Any, kernel: Any, *rest: Any) -> Any:
    *options, bias = rest
    if _axis(kernel) != kernel.ndim - 1 or x.shape[-1] != kernel.shape[-2]:
        return plain(gathered(x), gathered(kernel), *options, gathered(bias))
    mesh = kernel.mesh
    y = plain(_part(x, None, mesh), kernel.part, *options, _part(bias, 0, mesh))
    return sharded(y, y.ndim - 1, mesh)


def _attention(attend: Callable[..., Any], *args: Any) -> Any:
    call = Attention(*args)
    mesh = next((x.mesh for x in call[:3] if _axis(x) == 2), None)
    if mesh is None or call.key.shape[2] % mesh.size():
        return attend(*map(gathered, args))
    query, key, value = (_part(x, 2, mesh) for x in call[:3])
    mask, bias = (
        _part(x, None if x is None or x.shape[1] == 1 else 1, mesh) for x in (call.mask, call.bias)
    )
    seed = None if call.seed is None else call.seed + 104729 * mesh.get_local_rank()
    own = call._replace(query=query, key=key, value=value, mask=mask, bias=bias, seed=seed)
    return sharded(attend(*own), 2, mesh)


def add_kernels(kernels: dict[str, Any], composites: dict[str, Any]) -> None:
    """Let three of an engine's kernels take `Sharded` tensors too."""

    def either(rule: Any, kernel: Any, composite: Any, *args: Any) -> Any:
        def plain(*args: Any) -> Any:
            return composite(*args) if (y := kernel(*args)) is NotImplemented else y

        return rule(plain, *args) if Sharded in map(type, args) else kernel(*args)

    for name, rule in {"linear": _linear, "conv_bias": _conv, "attention": _attention}.items():
        if getattr(kernels[name], "args", ())[:1] != (rule,):
            kernels[name] = functools.partial(either, rule, kernels[name], composites[name])
