"""Traces a torch module for `from_torch`, with `torch.export`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from cornu.common.garbage import collecting_rarely
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.engines.torch import _compat
from cornu.importing import rules

Example = tuple[tuple[Any, ...], dict[str, Any]]
# These stay whole, since they are cornu's layers or have kernels, or would fix a length.
_KEPT = frozenset(
    """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d einsum
    grid_sampler_2d grid_sampler_3d group_norm gru layer_norm linear lstm matmul max_pool1d
    max_pool2d max_pool3d rms_norm rnn_relu rnn_tanh scaled_dot_product_attention
    silu softplus tril triu upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d roll""".split()
)


def as_array(x: Any) -> Array:
    """Give a tensor's values, perhaps in the same memory."""
    return np.asarray(registry.load("torch").to_numpy(x))


def as_torch(array: Array, dtype: str) -> Any:
    """Copy an array into a tensor on the CPU."""
    return (
        registry.load("torch").take_over(np.array(array, order="C")).cpu().to(getattr(torch, dtype))
    )


def is_tensor(x: Any) -> bool:
    """Tell whether `x` is a tensor of torch's."""
    return isinstance(x, torch.Tensor)


def leaves(value: Any) -> list[Any]:
    """Flatten as `torch.export` does."""
    return list(_compat.tree_leaves(value))


def operator_name(target: Any) -> str:
    """Give the name under which a node's function has its rule."""
    if hasattr(target, "overloadpacket"):
        return f"{target.namespace}::{target.__name__}".removesuffix(".default")
    return f"python::{getattr(target, '__name__', target)}"


@contextlib.contextmanager
def in_mode(module: Any, training: bool) -> Iterator[None]:
    """Switch a module, and afterwards give each part its own mode and its buffers back."""
    modes = {part: part.training for part in module.modules()}
    buffers = {x: x.clone() for x in module.buffers()}
    try:
        module.train(training)
        with torch.random.fork_rng([]):
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        with torch.no_grad():
            for x, value in buffers.items():
                x.copy_(value)


def run(module: Any, example: Example, seed: int = 0) -> list[Array]:
    """Give the tensors that the module returns in inference."""
    args, kwargs = _compat.tree_map_only(torch.Tensor, torch.clone, example)
    with in_mode(module, False), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        return [as_array(y).copy() for y in leaves(module(*args, **kwargs)) if is_tensor(y)]


def narrowed(example: Example, axes: list[list[int]]) -> Example:
    """Cut these axes of each tensor down to size 1."""
    each = iter(axes)

    def cut(x: Any) -> Any:
        own = next(each)
        return x[tuple(slice(1 if at in own else None) for at in range(x.ndim))]

    return _compat.tree_map_only(torch.Tensor, cut, example)  # type: ignore[no-any-return]


def run_exported(exported: Any, example: Example) -> list[Array]:
    """Like `run`, for the graph, and without its checks of sizes."""
    stored, given = exported.state_dict | exported.constants, iter(leaves(example))
    signature = exported.graph_signature
    inputs = [next(given) if x.target is None else stored[x.target] for x in signature.input_specs]
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        pairs = zip(signature.output_specs, exported.graph_module(*inputs), strict=True)
        return [
            as_array(y) for spec, y in pairs if spec.kind.name == "USER_OUTPUT" and is_tensor(y)
        ]


def variants(example: Example, frees_all: bool) -> Iterator[Example]:
    """Give examples to try in turn. torch would fix a batch of one row, so it is doubled first."""
    # One tensor in two places would become one input.
    args, kwargs = _compat.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), example)
    if frees_all and any(is_tensor(x) and x.shape[:1] == (1,) for x in leaves(example)):
        yield _compat.tree_map_only(
            torch.Tensor, lambda x: torch.cat([x, x]) if x.shape[:1] == (1,) else x, (args, kwargs)
        )
    yield args, kwargs


class _NoLayerDrop(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Answers `torch.rand([]) < 0`, on which models branch that could skip layers but do not."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn: Any = None

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_test = getattr(fn, "__name__", "") in ("lt", "__lt__") and args[0] is self._drawn
        if is_test and not is_tensor(args[1]) and args[1] <= 0:
            return False
        result = fn(*args, **kwargs or {})
        self._drawn = result if fn is torch.rand and not result.ndim else self._drawn
        return result


def _all_free(module: Any, example: Example) -> Any:
    shapes = torch.export.ShapesCollection()
    for x in filter(is_tensor, leaves(example)):
        shapes[x] = {axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size > 1}
    return shapes.dynamic_shapes(module, *example)


@collecting_rarely()
def export(module: Any, example: Example, dynamic_shapes: Any, training: bool) -> Any:
    """Give the `ExportedProgram`, in the core operators and those that have a rule of their own."""
    shapes = _all_free(module, example) if dynamic_shapes is None else dynamic_shapes
    table = torch.export.default_decompositions().materialize()
    for operator in list(table):
        name = operator_name(operator)
        rule = rules.find(name)
        if rule and (operator.overloadpacket.__name__ in _KEPT or not rules.is_built_in(rule)):
            del table[operator]
    with in_mode(module, training), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about torch's own insides
        with _NoLayerDrop() if training else contextlib.nullcontext():
            program = torch.export.export(module, *example, dynamic_shapes=shapes, strict=False)
        _compat.drop_input_guards(program)  # cornu has conditions of its own
        return program.run_decompositions(table)


def names_by_tensor(module: Any) -> Mapping[str, list[str]]:
    """For each name of a parameter or buffer, give all the names that this tensor has."""
    found: dict[int, list[str]] = {}
    for listing in (module.named_parameters, module.named_buffers):
        for name, x in listing(remove_duplicate=False):
            found.setdefault(id(x), []).append(name)
    return {name: names for names in found.values() for name in names}
