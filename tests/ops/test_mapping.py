import numpy as np
import pytest

import cornu
from cornu import ops
from tests.helpers import assert_close, floats, weighted_sum

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
XS, YS = floats(6, 3), floats(6, 3, seed=1)
MAPS = pytest.mark.parametrize("mapper", [ops.map, ops.vectorized_map])


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return cornu.jit if request.param == "jit" else lambda fn: fn


def test_fori_loop(engine, run):
    def body(i, x):
        return ops.add(x * 2, i)

    assert_close(run(lambda x: ops.fori_loop(1, 4, body, x))(XS), XS * 8 + 11)
    assert_close(ops.fori_loop(ops.array(1), ops.array(4), body, XS), XS * 8 + 11)
    assert_close(ops.fori_loop(3, 3, body, XS), XS)


def test_switch(engine, run):
    choose = run(lambda i, x: ops.switch(i, [ops.add, ops.subtract, ops.multiply], x, YS))
    for index, expected in ((-4, XS + YS), (1, XS - YS), (2, XS * YS), (9, XS * YS)):
        assert_close(choose(np.array(index, "int32"), XS), expected)


@MAPS
def test_maps(engine, run, mapper):
    def one(pair):
        x, y = pair
        return {"dot": ops.dot(x, y), "top": ops.cond(x[0] > 0, lambda: x, lambda: y)}

    expected = {"dot": (XS * YS).sum(1), "top": np.where(XS[:, :1] > 0, XS, YS)}
    assert_close(run(lambda *xs: mapper(one, xs))(XS, YS), expected)
    assert mapper(lambda x: x[:2], cornu.KerasTensor((None, 3))).shape == (None, 2)


@MAPS
def test_mapped_functions_may_write_to_variables(engine, run, mapper):
    total = cornu.Variable(np.zeros(3, "float32"))
    assert_close(run(lambda xs: mapper(total.assign_add, xs))(XS), XS.cumsum(0))
    assert_close(total, XS.sum(0))


def test_gradients_for_each_example_and_through_a_map(training_engine):
    w = cornu.Variable(YS[0])
    gradient = cornu.value_and_grad(lambda x: ops.sum(ops.multiply(w, x) ** 2), w)
    each = 2 * YS[0] * XS**2
    assert_close(ops.vectorized_map(lambda x: gradient(x)[1], XS), each)

    def total():
        return ops.sum(ops.vectorized_map(lambda x: ops.multiply(w, x) ** 2, XS))

    assert_close(cornu.value_and_grad(total, w)()[1], each.sum(0))


def test_vectorize(engine, run):
    def fn(a, b, power):
        return ops.dot(a, b) ** power, a

    vectorized = ops.vectorize(fn, excluded={2}, signature="(n),(n)->(),(n)")
    expected = (XS @ YS[:2].T) ** 2, np.repeat(XS[:, None], 2, 1)
    assert_close(run(vectorized)(XS[:, None], YS[:2], 2), expected)
    assert_close(ops.vectorize(lambda a, b: a - b)(XS, b=YS[0]), XS - YS[0])
    with pytest.raises(ValueError, match="does not fit"):
        vectorized(XS, YS[:, :2], 2)


def _compose(first, second):
    """Chain two maps `x -> a * x + b`, which does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def _chained(a, b):
    totals = [(a[0], b[0])]
    for pair in zip(a[1:], b[1:], strict=True):
        totals.append(_compose(totals[-1], pair))
    return [np.stack(part) for part in zip(*totals, strict=True)]


@pytest.mark.parametrize("length", [1, 2, 5, 6])
def test_associative_scan(engine, length):
    a, b = XS[:length], YS[:length]
    assert_close(cornu.jit(ops.associative_scan)(_compose, (a, b)), _chained(a, b))
    found = cornu.jit(ops.associative_scan)(_compose, (a.T, b.T), reverse=True, axis=-1)
    assert_close(found, [y[::-1].T for y in _chained(a[::-1], b[::-1])])


@pytest.mark.parametrize("engine", ["tensorflow"], indirect=True)
def test_unknown_lengths(engine):
    import tensorflow as tf

    def fn(a, b):
        return ops.associative_scan(_compose, (a, b)), ops.vectorized_map(ops.sum, a)

    graph = tf.function(fn, input_signature=[tf.TensorSpec((None, 3))] * 2, autograph=False)
    assert_close(graph(XS, YS), (_chained(XS, YS), XS.sum(1)))


def test_associative_scan_gradient(training_engine):
    gradients = [
        cornu.jit(ops.grad(lambda x, fn=fn: weighted_sum(fn(x))))(XS)
        for fn in (lambda x: ops.associative_scan(ops.add, x), lambda x: ops.cumsum(x, 0))
    ]
    assert_close(*gradients)
