import numpy as np
import pytest

import cornu
from cornu import dtypes
from cornu.engines.memory import aligned_copy
from tests.helpers import floats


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
