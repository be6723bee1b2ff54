import numpy as np
import pytest

import cornu
from cornu import ops
from tests.helpers import assert_close, floats

X = floats(2, 3)


class Scale(cornu.Operation):
    def __init__(self, factor, name=None):
        super().__init__(name)
        self.factor = factor

    def call(self, x):
        return ops.multiply(x, self.factor)


def test_a_function_runs_its_graph(engine):
    a, b = cornu.KerasTensor((None, 3)), cornu.KerasTensor((3,))
    fn = cornu.Function({"a": a, "b": b}, [Scale(2)(a + b), ops.sum(a, 0)], name="f")
    assert_close(fn({"a": X, "b": X[0]}), [2 * (X + X[0]), X.sum(0)])
    assert fn.compute_output_shape({"a": (9, 3), "b": (3,)}) == [(9, 3), (3,)]
    assert {type(x).__name__ for x in fn.operations} == {"Add", "Scale", "Sum"}
    again = cornu.Function([a, b], fn({"a": a * 2, "b": b})[1])
    assert_close(again([X, X[0]]), 2 * X.sum(0))
    with pytest.raises(ValueError, match=r"takes shape \(3,\)"):
        fn({"a": X, "b": X})


def test_a_function_may_start_in_the_middle_of_a_graph():
    middle = cornu.Input((3,)) * 100
    assert_close(cornu.Function(middle, middle + 1)(X), X + 1)
    with pytest.raises(ValueError, match="not among the inputs"):
        cornu.Function(middle, middle + cornu.KerasTensor((3,)))


def test_an_operation_has_a_config():
    assert Scale.from_config(Scale(3, name="s").get_config()).factor == 3


def test_device(engine):
    for name in ("cpu:0", "CPU", "/device:CPU:0"):
        with cornu.device(name):
            assert_close(ops.add(X, ops.ones(3)), X + 1)
    for name in ("gpu:99", "abacus:0", "cpu:x"):
        with pytest.raises(ValueError, match="no device"), cornu.device(name):
            pass


def test_backend_helpers():
    backend = cornu.backend
    cornu.layers.Dense(1), cornu.config.set_dtype_policy("float16")
    backend.clear_session()
    assert [backend.get_uid(prefix) for prefix in ("a", "dense", "a")] == [1, 1, 2]
    layer = cornu.layers.Dense(1)
    assert (layer.name, layer.compute_dtype) == ("dense", "float32")
    assert backend.is_keras_tensor(cornu.Input((1,)))
    assert not backend.is_keras_tensor(np.ones(1))
