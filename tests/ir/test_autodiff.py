"""Gradients on NumPy, where the contracts do not reach."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import layers, ops, tree
from tests.helpers import (
    assert_close,
    finite_differences,
    floats,
    weighted_sum,
)


def squared(vectors):
    return vectors * vectors  # their signs are arbitrary


def symmetric(x):
    return x + ops.swapaxes(x, -1, -2)


CASES = {
    "eigh": (lambda x: (lambda w, v: (w, squared(v)))(*ops.eigh(symmetric(x))), (2, 3, 3)),
    "eig": (lambda x: ops.sort(ops.real(ops.eig(symmetric(x))[0])), (3, 3)),
    "tall svd": (lambda x: list(map(squared, ops.svd(x, full_matrices=False))), (4, 2)),
    "wide svd": (lambda x: list(map(squared, ops.svd(x, full_matrices=False))), (2, 2, 4)),
    "tall qr": (ops.qr, (4, 2)),
    "wide qr": (ops.qr, (2, 4)),
    "lu": (lambda x: ops.lu_factor(x)[0], (2, 4, 4)),
    "singular det": (lambda x: ops.det(x * np.array([1.0, 1.0, 0.0]) + x[:, :1] * 0), (3, 3)),
    "diagonal einsum": (lambda x: ops.einsum("iij,...k->k...", x, x), (2, 2, 3)),
    "groups": (
        lambda x: ops.conv(x, x[0, :2, :2, None, :] * np.ones((2, 1)), 2, "same"),
        (1, 5, 4, 4),
    ),
    "pools": (
        lambda x: [pool(x, 3, 2, "same") for pool in (ops.max_pool, ops.average_pool)],
        (1, 5, 2),
    ),
    "special": (lambda x: ops.lgamma(x * x + 1) * ops.i0(x), (3,)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("order", [1, 2])
def test_against_finite_differences(name, order):
    fn, shape = CASES[name]
    scalar = lambda x: weighted_sum(ops.sin(tree.flatten(fn(x))[0])) + weighted_sum(fn(x))  # noqa: E731
    if order == 2 and name not in ("eig", "singular det"):
        first, scalar = ops.grad(scalar), lambda x: weighted_sum(first(x))
    x = floats(*shape).astype("float64")
    assert_close(ops.grad(scalar)(x), finite_differences(lambda xs: scalar(xs[0]), [x]))


@given(st.lists(st.sampled_from([0.0, 0.0, 2.0, -1.5]), min_size=1, max_size=5))
def test_products_with_zeros(values):
    def scalar(x):
        return weighted_sum(
            [ops.cumprod(x), ops.prod(x), ops.segment_prod(x, np.arange(len(x)) % 2, 2)]
        )

    x = np.array(values)
    assert_close(ops.grad(scalar)(x), finite_differences(lambda xs: scalar(xs[0]), [x]))


@pytest.mark.parametrize(
    "leak", [np.asarray, np.sin, np.sum, ops.convert_to_numpy, lambda x: float(x[0, 0])]
)
@pytest.mark.parametrize("source", ["input", "weight"])
def test_a_gradient_is_never_dropped(leak, source):
    class Leaky(layers.Dense):
        def call(self, x):
            return x + ops.sum(leak(x if source == "input" else self.kernel))

    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(3), Leaky(3, name="mine")])
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match=r"Layer 'mine'.*stop_gradient"):
        model.train_on_batch(floats(2, 3), floats(2, 3))


def test_what_outlives_the_gradient_is_a_plain_array():
    kept = []
    grad = ops.grad(
        lambda x: kept.append(x * 2) or np.float32(3) * x + np.sin(ops.stop_gradient(x))
    )(floats(2))
    assert type(grad) is np.ndarray and grad.flags.writeable
    assert_close(
        [grad, np.asarray(kept[0]), kept[0] + 1],
        [np.full(2, 3.0), floats(2) * 2, floats(2) * 2 + 1],
    )
