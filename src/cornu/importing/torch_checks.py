"""Makes sure that a model from torch computes what its module does, and finds for which sizes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cornu import ops, tree
from cornu.common import dtypes
from cornu.common.state import local
from cornu.core.variable_scope import VariableScope
from cornu.engines.base import Array
from cornu.importing import symbolic_sizes
from cornu.importing.model import ImportedModel
from cornu.interop import torch_export
from cornu.interop.torch_export import Example, as_array, is_tensor

_TOLERANCE, _OF_HALVES = 1e-3, 0.05  # of an output's largest value


def _assumptions(sizes: Mapping[str, Any]) -> list[Any]:
    """List what tracing has assumed of the inputs' sizes, each as a formula and as text."""
    free = {name: n.node for name, n in sizes.items() if not isinstance(n, int)}
    names = {node.expr: name for name, node in reversed(free.items()) if node.expr.is_symbol}

    def formula(x: Any) -> Any:
        if isinstance(x, int) or x.is_Integer:
            return int(x)
        if x.is_number:
            return float(x)
        if x.is_symbol:
            return names[x]
        if type(x).__name__ not in symbolic_sizes.FUNCTIONS:
            raise NotImplementedError(f"cornu cannot check {x}. Fix sizes with `dynamic_shapes`.")
        return [type(x).__name__, *map(formula, x.args)]

    found = []
    for name, n in sizes.items():
        wanted = n if isinstance(n, int) else n.node.expr
        if names.get(wanted) != name and not getattr(wanted, "free_symbols", set()) - names.keys():
            found.append(
                [["Equality", name, formula(wanted)], f"{name} == {names.get(wanted, wanted)}"]
            )
    for shapes in {node.shape_env for node in free.values()}:
        for symbol, name in names.items():
            if (low := (limits := shapes.var_to_range[symbol]).lower) > 2:
                found.append([["GreaterThan", name, int(low)], f"{name} >= {low}"])
            if limits.upper < 2**62:
                found.append([["LessThan", name, int(limits.upper)], f"{name} <= {limits.upper}"])
        for guard in dict.fromkeys(shapes.simplify(guard.expr) for guard in shapes.guards):
            if guard.free_symbols and guard.free_symbols <= names.keys():
                text = functools.reduce(
                    lambda text, x: text.replace(str(x), names[x]),
                    sorted(guard.free_symbols, key=lambda x: -len(str(x))),
                    str(guard),
                )
                found.append([formula(guard), text])
    return found


def _input_shapes(exported: Any) -> dict[str, Any]:
    specs = exported.graph_signature.input_specs
    pairs = zip(specs, exported.graph.find_nodes(op="placeholder"), strict=True)
    given = {node.name: node.meta.get("val") for spec, node in pairs if spec.target is None}
    return {name: x.shape for name, x in given.items() if is_tensor(x)}


def _by_axis(names: Iterable[str], shapes: Iterable[Any]) -> dict[str, Any]:
    pairs = zip(names, shapes, strict=True)
    return {f"{name}.shape[{at}]": n for name, shape in pairs for at, n in enumerate(shape)}


def conditions(exported: Any, example: Example) -> list[Any]:
    """List the conditions on sizes. The example may have a smaller batch than was traced."""
    shapes = _input_shapes(exported)
    sizes = _by_axis(shapes, (x.shape for x in torch_export.leaves(example) if is_tensor(x)))
    found = _assumptions(_by_axis(shapes, shapes.values()))
    broken = [pair for pair in found if not symbolic_sizes.evaluate(pair[0], sizes)]
    # Tracing takes no size for 1. Where the example has that, comparing on it shows if it matters.
    for formula, text in broken:
        if formula[::2] != ["Unequality", 1]:
            raise ValueError(f"its graph holds only for {text}")
    return [pair for pair in found if pair not in broken]


def _gap(found: Array, wanted: Array, is_coarse: bool = False) -> str | None:
    """Say how two outputs differ, if they do."""
    if found.shape != wanted.shape:
        return f"in shape: {found.shape} against {wanted.shape}"
    is_float = dtypes.from_numpy(wanted.dtype) in dtypes.INEXACT
    share = _OF_HALVES if is_coarse or wanted.itemsize == 2 else _TOLERANCE
    a, b = (x.astype(complex if x.dtype.kind == "c" else float) for x in (found, wanted))
    allowed = is_float * (share * np.abs(b[np.isfinite(b)]).max(initial=0) + 1e-6)
    return None if np.allclose(a, b, 0, allowed, True) else f"by up to {np.abs(a - b).max():.3g}"


def sizes_that_cannot_be_one(module: Any, exported: Any, example: Example) -> list[Any]:
    """Give conditions for the axes where a size of 1 matters. Tracing takes it that none does."""
    shapes = {
        name: [None if isinstance(n, int) else n.node.expr for n in shape]
        for name, shape in _input_shapes(exported).items()
    }
    names = {
        size: f"{name}.shape[{axis}]"
        for name, shape in shapes.items()
        for axis, size in enumerate(shape)
        if size is not None and size.is_symbol
    }
    found = []
    for size, name in names.items():
        axes = [[at for at, n in enumerate(shape) if n == size] for shape in shapes.values()]
        small = torch_export.narrowed(example, axes)
        with contextlib.suppress(Exception):  # what fails gives no wrong value
            traced, wanted = (
                torch_export.run_exported(exported, small),
                torch_export.run(module, small),
            )
            if len(traced) != len(wanted) or any(map(_gap, traced, wanted)):
                found.append([["Unequality", name, 1], f"{name} != 1"])
    return found


def require_same(model: ImportedModel, module: Any, example: Example, wanted: list[Array]) -> None:
    """Compare the model's outputs on the example with the `wanted` ones, unless they are random."""
    inputs = [as_array(x) for x in torch_export.leaves(example) if is_tensor(x)]
    with VariableScope(), local.engine.no_gradients():
        outputs = tree.flatten(model(inputs if inputs[1:] else inputs[0], training=False))
    # A GPU may multiply float32 with the precision of a half.
    is_coarse = model.compute_dtype in dtypes.HALVES or local.engine.is_accelerated()
    order = tree.flatten(model._description.stored(False)["structure"])
    for at, y in zip(order, outputs, strict=True):
        gap = _gap(ops.convert_to_numpy(y), wanted[at], is_coarse)
        if gap and not _gap(torch_export.run(module, example, seed=1)[at], wanted[at]):
            raise ValueError(
                f"Output {at} of the imported {type(module).__name__} differs from the module's "
                f"on the example, {gap}. If you have registered rules, check those. Otherwise "
                "cornu or torch.export is at fault; `layers.TorchModuleWrapper` needs neither."
            )
