"""`torch.export`'s format, `.pt2`."""

from __future__ import annotations

import re
from typing import Any

from cornu import tree
from cornu.common.lazy import optional
from cornu.common.state import local, scoped
from cornu.common.types import Nest
from cornu.core.conversion import to_tensor
from cornu.core.switching import device, use_backend
from cornu.core.variable_scope import VariableScope
from cornu.export.signatures import Signature, distinct, example_shape
from cornu.export.tracing import (
    Check,
    check_file,
    inference,
    layer_error_context,
    warn_of_lost_state,
)
from cornu.io.atomic import FilePath, replacing
from cornu.ir.recorder import UnsupportedOpError


def _module(torch: Any, model: Any) -> Any:
    """Give a module that calls the model, with copies of its variables."""
    variables = model.variables
    names = distinct(re.sub(r"\W", "_", variable.path) + "_" for variable in variables)

    def forward(self: Any, *arguments: Nest) -> Nest:
        values = {id(v): getattr(self, name) for v, name in zip(variables, names, strict=True)}
        with VariableScope(values) as scope:
            outputs = tree.map_structure(
                to_tensor, inference(model)(*arguments), none_is_leaf=False
            )
        warn_of_lost_state(model, scope.written.values())
        return outputs

    module = type(type(model).__name__, (torch.nn.Module,), {"forward": forward})()
    for variable, name in zip(variables, names, strict=True):
        value = local.engine.from_numpy(variable._host())
        if variable.trainable:
            module.register_parameter(name, torch.nn.Parameter(value))
        else:
            module.register_buffer(name, value)
    return module


def to_torch(
    model: Any, filepath: FilePath, signature: Signature, check: Check, **options: Any
) -> None:
    """Write an `ExportedProgram` for the CPU. `options` go to `torch.export.export`."""
    torch = optional("torch", "torch", "Exporting to torch")
    from cornu.engines.torch import _compat  # which imports torch

    with replacing(filepath) as file, use_backend("torch"), device("cpu:0"):
        examples = [local.engine.full(example_shape(x.shape), 0, x.dtype) for x in signature.specs]
        sizes = torch.export.ShapesCollection()
        for example, spec in zip(examples, signature.specs, strict=True):
            sizes[example] = {
                at: torch.export.Dim.DYNAMIC for at, n in enumerate(spec.shape) if n is None
            }
        if (
            "dynamic_shapes" in options
        ):  # they come for each argument, and `forward` has `*arguments`
            given = options.pop("dynamic_shapes")
            sizes = given and (tuple(given.values() if isinstance(given, dict) else given),)
        arguments = tuple(signature.arguments(examples))
        try:
            with layer_error_context("torch.export"), torch.no_grad(), scoped(exporting=True):
                program = torch.export.export(
                    _module(torch, model), arguments, dynamic_shapes=sizes, **options
                )
        except _compat.dynamic_shape_errors() as error:
            raise UnsupportedOpError(
                f"torch.export cannot leave all sizes of '{model.name}' free. Fix some in "
                f"`input_signature`. It says: {error}"
            ) from error
        program.example_inputs = None
        torch.export.save(program, file)
        check_file(check, file)
