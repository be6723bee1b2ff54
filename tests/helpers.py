"""What many test files need: comparisons, test data and finite differences."""

import importlib.metadata
from importlib.metadata import version

import numpy as np
import pytest

from cornu import ops, tree
from cornu.transforms.compilation import Compiled

TRAINING_ENGINES = ("jax", "torch", "tensorflow", "numpy")
COMPILING_ENGINES = ("jax", "torch", "tensorflow", "openvino")
ENGINES = (*TRAINING_ENGINES, "openvino")


def floats(*shape, low=-2.0, high=2.0, seed=0):
    """Make float32 values that depend on nothing but the arguments."""
    values = np.random.default_rng([seed, *shape]).uniform(low, high, shape)
    return np.asarray(values, "float32")


def integers(*shape, low=0, high=4, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape), "int32")


def assert_close(actual, expected, tolerance=1e-5):
    """Compare nested tensors in shape and value. NaN equals NaN; integers must be exact."""
    for got, wanted in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        got, wanted = ops.convert_to_numpy(got), ops.convert_to_numpy(wanted)
        assert got.shape == wanted.shape
        if wanted.dtype.kind in "biu" and got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            wide = complex if "c" in (got.dtype.kind, wanted.dtype.kind) else float
            np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), *[tolerance] * 2)


def recorded(fn, optimize="auto"):
    """Run `fn` as generation does on torch and JAX, but with an error if it has no recording."""
    compiled = Compiled(fn, optimize)
    compiled._options["records"] = True
    return compiled


def finite_differences(fn, arrays, step=1e-6):
    """Give the gradients of the scalar `fn(arrays)`, which has to compute in float64."""
    arrays = [np.array(x, "float64") for x in arrays]
    grads = [np.zeros_like(x) for x in arrays]
    for x, grad in zip(arrays, grads, strict=True):
        for at in np.ndindex(x.shape):
            middle = x[at]
            x[at] = middle + step
            above = float(fn(arrays))
            x[at] = middle - step
            grad[at] = (above - float(fn(arrays))) / (2 * step)
            x[at] = middle
    return grads


def weighted_sum(outputs):
    """Reduce nested outputs to a scalar, unevenly: a plain sum hides misplaced gradients."""
    total = 0.0
    for seed, y in enumerate(tree.flatten(outputs)):
        if ops.dtype(y).startswith("complex"):
            y = ops.view_as_real(y)
        total = ops.add(total, ops.sum(ops.multiply(y, floats(*y.shape, seed=100 + seed))))
    return total


def skip_where_jax_is_narrow(case):
    """Before 0.8, jax has 64 bits for all arrays or for none."""
    if "jax" in case and importlib.metadata.version("jax").startswith("0.7."):
        pytest.skip("jax has explicit 64 bits from 0.8 on")


needs_new_dynamo = pytest.mark.skipif(
    tuple(map(int, version("torch").split(".")[:2])) < (2, 13),
    reason="`torch.compile` traces through cornu from torch 2.13 on",
)
