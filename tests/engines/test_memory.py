import numpy as np
import pytest

import cornu
from cornu.common import dtypes
from cornu.engines.memory import aligned_copy
from tests.helpers import assert_close, floats


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 2), (50, 41)])
def test_a_copy_is_equal_and_apart(shape, dtype):
    array = (
        np.array(np.random.default_rng(0).integers(0, 2, shape)).astype(dtypes.to_numpy(dtype)).T
    )
    copy = aligned_copy(array)
    np.testing.assert_array_equal(copy, array, strict=True)
    assert copy.flags.c_contiguous
    assert not np.shares_memory(copy, array)


def test_torchs_weights_begin_at_a_cache_line():
    with cornu.use_backend("torch"):
        variables = [cornu.Variable(floats(20, width)) for width in range(20, 30)]
        assert {variable.value.data_ptr() % 64 for variable in variables} == {0}


def odd_views():
    """Give views that NumPy calls contiguous, since the odd stride is of an axis of size 1."""
    records = np.zeros(1, [("x", "float32", (3, 1)), ("flag", "uint8")])
    records["x"] = floats(1, 3, 1)
    brain = floats(2, 3, 1).astype(dtypes.to_numpy("bfloat16"))
    return {
        "channels reversed": floats(2, 3, 1)[..., ::-1],
        "batch reversed": floats(1, 3, 1)[::-1],
        "bfloat16": brain[..., ::-1],
        "a record's field": records["x"],
    }


@pytest.mark.parametrize("kind", odd_views())
def test_torch_takes_any_strides(kind):
    cornu.set_backend("torch")
    x = odd_views()[kind]
    plain, model = x.astype("float32"), cornu.Sequential([cornu.layers.Dense(1)])
    model.compile(cornu.optimizers.SGD(0.0), "mse")
    (variable := cornu.Variable(x)).assign(x)
    ways = [
        *(cornu.ops.convert_to_tensor, cornu.Variable, cornu.jit(cornu.ops.abs), variable.__add__),
        *(model, model.predict_on_batch, lambda x: model.train_on_batch(x, x, x[:, :, 0])),
        lambda x: model.predict(x, verbose=0),
        lambda x: model.predict(iter([x]), verbose=0),
        lambda x: model.evaluate(x, x, verbose=0),
        lambda x: model.fit(x, x, shuffle=False, verbose=0).history["loss"],
    ]
    for way in ways:
        assert_close(way(x), way(plain), 1e-2 if kind == "bfloat16" else 0)
