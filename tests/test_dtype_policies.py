import pytest

import cornu
from cornu import layers, ops
from tests.helpers import floats


@pytest.mark.parametrize("name", ["float32", "bfloat16", "mixed_float16", "mixed_bfloat16"])
def test_dtypes_equal_keras(keras, name):
    ours, theirs = cornu.DTypePolicy(name), keras.DTypePolicy(name)
    for part in ("name", "compute_dtype", "variable_dtype"):
        assert getattr(ours, part) == getattr(theirs, part)
    assert cornu.dtype_policies.get(keras.dtype_policies.serialize(theirs)) == ours


def test_new_layers_take_the_global_policy(engine):
    cornu.dtype_policies.set_dtype_policy("mixed_float16")
    mixed, plain = layers.Dense(2), layers.Dense(2, dtype="float32")
    y = mixed(floats(2, 3))
    assert [ops.dtype(x) for x in (y, mixed.kernel, plain(y))] == ["float16", "float32", "float32"]
