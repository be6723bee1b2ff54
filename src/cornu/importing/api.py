"""`from_torch` and `from_onnx`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cornu.common.lazy import optional
from cornu.importing.model import ImportedModel


def from_torch(
    module: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> ImportedModel:
    """Turn a `torch.nn.Module` into a cornu model, which runs and trains on any engine.

    The module is traced with `torch.export`, once as after `eval()` and once as after `train()`;
    the model's `training` chooses between the two. The weights are copied, and the module is left
    as it was. The model is then compared with the module on the example.

    Args:
        module: The source.
        args: An example of its positional arguments, as a tuple. Their tensors, and then those of
            `kwargs`, become the model's inputs. Other values are fixed.
        kwargs: An example of its keyword arguments.
        dynamic_shapes: Which axes may have other sizes, as `torch.export.export` takes that. By
            default, all for which the module allows it. An axis of size 1 in the example is fixed,
            apart from the batch.

    Returns:
        A model that takes one tensor, a list, or a dict by the names of `forward`'s arguments. It
        gives what the module gives, with lists for tuples and plain dicts for other mappings.

    Raises:
        NotImplementedError: If operators have no rule. See `register_import_rule`.
        ValueError: If the module cannot be traced, or the model gives other outputs.

    Example:
        >>> import torch
        >>> module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU())
        >>> model = cornu.from_torch(module, (torch.ones(2, 3),))
        >>> model.predict(np.ones((5, 3)), verbose=0).shape
        (5, 8)
    """
    optional("torch", "torch", "`from_torch`")
    from cornu.importing import torch_reader

    return torch_reader.read(module, args, dict(kwargs or {}), dynamic_shapes)


def from_onnx(source: Any) -> ImportedModel:
    """Turn an ONNX model of opset 11 or later into a cornu model, which trains on any engine.

    Initializers of floats become trainable variables, unless they are scalars or serve as settings
    or statistics. Under `training`, `Dropout` and `BatchNormalization` nodes work as in training.
    The file is not trusted: nothing in it is run as code, and its data has to lie in its folder.

    Args:
        source: The path of an `.onnx` file, or an `onnx.ModelProto`.

    Returns:
        A model that takes the graph's inputs as one tensor, a list, or a dict by name. It gives
        the graph's output, or a list of them.

    Raises:
        NotImplementedError: If operators have no rule. See `register_import_rule`.
        ValueError: If the file is damaged, or beyond the limits of safe mode.

    Example:
        >>> import onnx.parser
        >>> text = '<opset_import: ["": 21]> g (float[N] x) => (float[N] y) {y = Add(x, x)}'
        >>> model = cornu.from_onnx(onnx.parser.parse_model(text))
        >>> model.predict(np.ones(2), verbose=0).tolist()
        [2.0, 2.0]
    """
    optional("onnx", "onnx", "`from_onnx`")
    from cornu.importing import onnx_reader

    return onnx_reader.read(source)
