"""`value_and_grad` and `ops.grad`, against derivatives worked out by hand."""

import numpy as np
import pytest

import cornu
from cornu import Variable, layers, ops, value_and_grad
from cornu.common.errors import BackendError, ShapeError

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")


@pytest.fixture(params=["eager", "jit"])
def run(request, training_engine):
    wrap = cornu.jit if request.param == "jit" else lambda fn: fn
    return lambda fn, *args: cornu.tree.map_structure(
        lambda x: ops.convert_to_numpy(x).tolist() if ops.is_tensor(x) else x, wrap(fn)(*args)
    )


def test_gradients_are_plain_tensors_structured_like_the_variables(run):
    a, b, unused = Variable(2.0), Variable([1.0, 3.0], trainable=False), Variable([5.0])
    fn = value_and_grad(lambda x: ops.sum(a * b * x), {"a": a, "rest": (b, [unused, a])})
    assert run(fn, np.float32(2)) == (16, {"a": 8, "rest": ([4, 4], [[0], 8])})


def test_aux_values_and_writes_come_through(run):
    w, calls = Variable(3.0), Variable(0)

    def fn():
        calls.assign_add(1)
        return w * w, {"double": w * 2, "note": "text", "nothing": None}

    aux = {"double": 6, "note": "text", "nothing": None}
    assert run(value_and_grad(fn, w, has_aux=True)) == ((9, aux), 6)
    assert int(calls) == 1


def test_it_nests(run):
    w = Variable(2.0)
    slope = lambda: value_and_grad(lambda: w * (w * w), w)()[1]  # noqa: E731
    assert run(value_and_grad(slope, w)) == (12, 12)


def test_an_inner_gradient_treats_outer_results_as_constants(run):
    w = Variable(3.0)

    def outer():
        square = w * w
        return value_and_grad(lambda: w * square, w)()[1]  # w ** 2, not 3 * w ** 2

    assert run(value_and_grad(outer, w)) == (9, 6)


def test_a_gradient_penalty(run):
    critic = layers.Dense(1, kernel_initializer=cornu.initializers.Constant([[3.0], [4.0]]))
    critic.build((None, 2))

    def penalty(x):
        norms = ops.sqrt(ops.sum(ops.square(ops.grad(critic)(x)), -1))
        return ops.mean(ops.square(norms - 1))

    value, (kernel, bias) = run(value_and_grad(penalty, critic.weights), np.ones((3, 2)))
    np.testing.assert_allclose([value, *np.ravel(kernel), *bias], [16, 4.8, 6.4, 0], rtol=1e-6)


def test_an_embeddings_gradient_is_dense(run):
    table = Variable(np.zeros((3, 1)))
    fn = value_and_grad(lambda: ops.sum(ops.take(table, [2, 2, 0], axis=0)), table)
    assert run(fn)[1] == [[1], [0], [2]]


def test_ops_grad(run):
    x, y = np.array([1.0, 2.0]), Variable([3.0, 4.0])
    assert run(ops.grad(ops.multiply), x, y) == [3, 4]
    assert run(ops.grad(lambda x, p: x * p["y"], (1, 0)), x, {"y": y}) == ({"y": [1, 2]}, [3, 4])


def test_added_losses_do_not_outlive_the_gradient(training_engine):
    layer = layers.Dense(1, kernel_initializer="ones", activity_regularizer="l2")
    layer.build((None, 1))

    def fn():
        layer(np.full((1, 1), 3.0))
        return sum(layer.losses)

    value, grad = value_and_grad(fn, layer.kernel)()
    np.testing.assert_allclose([float(value), float(grad[0, 0])], [0.09, 0.18], rtol=1e-6)
    assert layer.losses == []


def test_bad_input(training_engine):
    w = Variable([1.0, 2.0])
    with pytest.raises(ShapeError, match=r"scalar.*\(2,\)"):
        value_and_grad(lambda: w * 2, w)()
    with pytest.raises(TypeError, match="has_aux"):
        value_and_grad(lambda: (ops.sum(w), 1), w)()
    for wrong in (w.value, Variable(1)):
        with pytest.raises(TypeError, match="float variables"):
            value_and_grad(lambda: 0.0, [wrong])
    with pytest.raises(TypeError, match="float arguments"):
        ops.grad(ops.square)(1)


def test_openvino_names_the_backends_with_gradients():
    cornu.set_backend("openvino")
    with pytest.raises(BackendError, match="set_backend"):
        ops.grad(ops.square)(1.0)
