"""Holds an imported model against its module, in outputs and in gradients."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import cornu
from cornu import ops
from tests.helpers import floats


def leaves(outputs):
    """Flatten in an order that is the same for a `ModelOutput` and a plain dict."""
    if hasattr(outputs, "keys"):
        return [y for key in sorted(outputs.keys()) for y in leaves(outputs[key])]
    if isinstance(outputs, (list, tuple)):
        return [y for part in outputs for y in leaves(part)]
    return [] if outputs is None else [outputs]


def assert_near(found, wanted, tolerance, scale=None, name=""):
    """The tolerance is a share of the largest value."""
    wanted = wanted.detach().numpy()
    scale = scale or max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1)
    assert tuple(found.shape) == wanted.shape, name
    np.testing.assert_allclose(
        ops.convert_to_numpy(found), wanted, 0, tolerance * scale, err_msg=name
    )


def assert_same(model, module, args, kwargs=None, training=False, tolerance=1e-4):
    """Run both, and compare the gradients by all parameters, where the engine has gradients."""
    arrays = [x.numpy() for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    module.train(training).zero_grad()
    wanted = leaves(module(*args, **kwargs or {}))
    weights = {at: floats(*y.shape, seed=at) for at, y in enumerate(wanted) if y.requires_grad}

    def run():
        ys = leaves(model(arrays if arrays[1:] else arrays[0], training=training))
        return sum(ops.sum(ops.multiply(ys[at], w)) for at, w in weights.items()), ys

    variables = model.trainable_variables
    if cornu.config.backend() == "openvino" or not weights:
        found, grads = run()[1], []
    else:
        (_, found), grads = cornu.value_and_grad(run, variables, has_aux=True)()
        sum((wanted[at] * torch.tensor(w)).sum() for at, w in weights.items()).backward()
    for y, expected in zip(found, wanted, strict=True):
        assert_near(y, expected, tolerance)
    parameters = dict(module.named_parameters())
    assert {v.path for v in variables} == {k for k, x in parameters.items() if x.requires_grad}
    largest = max(
        (float(x.grad.abs().max()) for x in parameters.values() if x.grad is not None), default=1
    )
    for variable, grad in zip(variables, grads, strict=False):
        expected, axes = (
            parameters[variable.path],
            model._description.weights[variable.path].get("axes"),
        )
        expected = torch.zeros_like(expected) if expected.grad is None else expected.grad
        assert_near(
            grad, expected.permute(axes) if axes else expected, tolerance, largest, variable.path
        )
