"""Gradients where finite differences say nothing: one answer on every engine."""

import numpy as np
import pytest

import cornu
from cornu import ops
from tests.helpers import assert_close, floats

INF = np.inf
SELU = 1.0507009873554805
EDGES = {
    "relu": (ops.relu, [-1, 0, 1], [0, 0, 1]),
    "leaky_relu": (ops.leaky_relu, [-1, 0, 1], [0.2, 1, 1]),
    "absolute": (ops.absolute, [-1, 0, 1], [-1, 0, 1]),
    "sign": (ops.sign, [-1, 0, 1], [0, 0, 0]),
    "floor": (ops.floor, [0, 0.5], [0, 0]),
    "softplus": (ops.softplus, [-1e4, -100, 0, 100, 1e4], [0, 0, 0.5, 1, 1]),
    "sigmoid": (ops.sigmoid, [-1e4, -100, 0, 100, 1e4], [0, 0, 0.25, 0, 0]),
    "silu": (ops.silu, [-100, 0, 100], [0, 0.5, 1]),
    "tanh": (ops.tanh, [-100, 0, 100], [0, 1, 0]),
    "elu": (ops.elu, [-100, 0, 100], [0, 1, 1]),
    "selu": (ops.selu, [-100, 100], [0, SELU]),
    "gelu": (ops.gelu, [-1e4, -100, 0, 100, 1e4], [0, 0, 0.5, 1, 1]),
    "exact gelu": (lambda x: ops.gelu(x, False), [-100, 0, 100], [0, 0.5, 1]),
    "softsign": (ops.softsign, [0], [1]),
    "clip": (lambda x: ops.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "maximum left": (lambda x: ops.maximum(x, 0), [-INF, -1, 0, 1, INF], [0, 0, 0.5, 1, 1]),
    "maximum right": (lambda x: ops.maximum(0, x), [-1, 0, 1], [0, 0.5, 1]),
    "minimum left": (lambda x: ops.minimum(x, 0), [-1, 0, 1], [1, 0.5, 0]),
    "minimum right": (lambda x: ops.minimum(0, x), [-1, 0, 1], [1, 0.5, 0]),
    "max": (ops.max, [2, 1, 2], [0.5, 0, 0.5]),
    "min": (ops.min, [1, 1, 2], [0.5, 0.5, 0]),
    "max_pool": (lambda x: ops.max_pool(x[None, :, None], 2), [1, 1, 0, 0], [1, 0, 1, 0]),
    "std": (ops.std, [3, 3], [0, 0]),
    "layer_normalization": (ops.layer_normalization, [0, 0], [0, 0]),
    "power base": (lambda x: ops.power(x, 2), [-3, 0], [-6, 0]),
    "power exponent": (lambda x: ops.power(0.0, x), [2], [0]),
    "divide_no_nan": (lambda x: ops.divide_no_nan(x, x * x), [0, 1], [0, -1]),
    "logsumexp": (ops.logsumexp, [-INF, 1000, 1000], [0, 0.5, 0.5]),
    "softmax": (lambda x: ops.softmax(x)[1], [-INF, 1000, 1000], [0, 0.25, -0.25]),
    "log_softmax": (lambda x: ops.log_softmax(x)[0], [-1000, 1000], [1, -1]),
    "binary logits": (
        lambda x: ops.binary_crossentropy([1, 1, 1], x, True),
        [-100, 0, 100],
        [-1, -0.5, 0],
    ),
    "binary probabilities": (lambda x: ops.binary_crossentropy([1, 0], x), [0, 1], [0, 0]),
    "sparse logits": (
        lambda x: ops.sparse_categorical_crossentropy([0], x[None], True),
        [-1000, 1000],
        [-1, 1],
    ),
    "stop_gradient": (lambda x: x * ops.stop_gradient(x), [3], [3]),
    "cast": (lambda x: ops.cast(x, "float16") * 2, [3], [2]),
}


@pytest.mark.parametrize("name", EDGES)
def test_edges(training_engine, name):
    fn, points, gradients = EDGES[name]
    assert_close(ops.grad(fn)(np.float32(points)), np.float32(gradients))


def test_grad_takes_argnums_and_structures(training_engine):
    def fn(a, pair, scale):
        return a * pair["x"] * scale

    a, pair = np.float32([1, 2]), {"x": np.float32([3, 4]), "unused": 1.0}
    by_pair, by_a = ops.grad(fn, argnums=(1, 0))(a, pair, scale=2)
    assert_close(by_a, np.float32([6, 8]))
    assert_close(by_pair, {"x": np.float32([2, 4]), "unused": 0.0})


def test_grad_nests(training_engine):
    assert_close(ops.grad(ops.grad(lambda x: x**3))(cornu.Variable(2.0)), 12.0)


def _keyword(x, y):
    return x * y, lambda *args, upstream=None: (upstream * args[1] * 10, None)


def _positional(x, y):
    return x * y, lambda upstream: (upstream * y * 10, None)


def _spelled_out(x, y):
    return x * y, lambda x, y, upstream: [upstream * y * 10, None]


@pytest.mark.parametrize("fn", [_keyword, _positional, _spelled_out])
@pytest.mark.parametrize("run", [cornu.jit, lambda fn: fn], ids=["jit", "eager"])
def test_custom_gradient(training_engine, fn, run):
    x, y, product = floats(3), floats(3, seed=1), ops.custom_gradient(fn)
    assert_close(product(x, y), x * y)
    gradients = run(ops.grad(lambda x, y: 2 * product(x, y), (0, 1)))(x, y)
    assert_close(gradients, (20 * y, 0 * y))


def test_custom_gradients_nest_and_take_variables(training_engine):
    w, scale = cornu.Variable(3.0), cornu.Variable(2.0)

    @ops.custom_gradient
    def cube(x, count):
        return (ops.multiply(scale, x**3), count + 1), lambda up, _: (up * 5 * x * x, None)

    _, gradients = cornu.value_and_grad(lambda: cube(w, ops.array(1))[0], [w, scale])()
    assert_close(gradients, (45.0, 27.0))
    assert_close(ops.grad(ops.grad(lambda x: cube(x, ops.array(1))[0]))(3.0), 30.0)


def test_a_custom_gradient_runs_forward_anywhere(engine):
    product = ops.custom_gradient(_positional)
    assert_close(product(floats(3), floats(3)), floats(3) ** 2)
    assert product(cornu.KerasTensor((None, 3)), 2.0).shape == (None, 3)


@pytest.mark.parametrize("run", [cornu.jit, lambda fn: fn], ids=["jit", "eager"])
def test_jvp(training_engine, run):
    x, y, dx, dy = (floats(3, seed=seed) for seed in range(4))
    calls = cornu.Variable(0)

    def fn(x, rest):
        calls.assign_add(1)
        return {"a": ops.sin(x) * rest[0], "b": ops.sum(x * x)}, ops.argmax(x)

    value, gradient, aux = run(lambda *xs: ops.jvp(fn, *xs, has_aux=True))((x, [y]), (dx, [dy]))
    assert_close((value, aux, calls), ({"a": np.sin(x) * y, "b": x @ x}, x.argmax(), 1))
    assert_close(gradient, {"a": np.cos(x) * y * dx + np.sin(x) * dy, "b": 2 * x @ dx})
    with pytest.raises(ValueError, match="shapes of `primals`"):
        ops.jvp(ops.sin, (x,), (dx[:2],))


def test_complex_gradients_point_uphill(training_engine):
    z, factor, step = np.complex64([1 + 2j, -3j]), 2 - 1j, np.complex64([1j, 1 + 1j])

    @ops.custom_gradient
    def scaled(z):
        return z * factor, lambda upstream: upstream * factor.conjugate()

    for fn in (lambda z: z * factor, scaled, cornu.remat(lambda z: z * factor)):
        gradients = ops.grad(lambda z, fn=fn: ops.square(ops.abs(fn(z))))(z)
        assert_close(gradients, 2 * abs(factor) ** 2 * z)
    assert_close(ops.jvp(lambda z: z * z, (z,), (step,))[1], 2 * z * step)
