"""Composites against NumPy, on shapes and arguments that nobody thought of."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from cornu import ops, use_backend
from cornu.common.state import local
from tests.helpers import assert_close

SHAPES = arrays.array_shapes(max_dims=3, max_side=5)
VALUES = arrays.arrays("float32", SHAPES, elements=st.sampled_from([-2, -0.0, 0, 1, 1.5, np.nan]))
NUMBERS = arrays.arrays("float32", SHAPES, elements=st.integers(-9, 9))


@pytest.fixture(autouse=True, scope="module")
def _composites_only():
    """NumPy's overrides are the oracle itself."""
    with pytest.MonkeyPatch.context() as patch, use_backend("numpy"):
        patch.setattr(local.engine, "fused", {})
        yield


@given(NUMBERS, st.data())
def test_indexing(x, data):
    basic = arrays.basic_indices(x.shape, allow_newaxis=True)
    key = data.draw(basic | arrays.integer_array_indices(x.shape, dtype=np.dtype("int32")))
    assert_close(ops.get_item(x, key), x[key])


@given(NUMBERS, st.integers(0, 12), st.sampled_from(["edge", "reflect", "symmetric", "wrap"]))
def test_padding(x, width, mode):
    assert_close(ops.pad(x, (width, 1), mode), np.pad(x, (width, 1), mode))


@given(VALUES, st.booleans())
def test_unique_values_give_the_tensor_back(x, is_sorted):
    values, inverse, counts = ops.unique(x, is_sorted, return_inverse=True, return_counts=True)
    assert_close((values[inverse], np.sort(values)), (x, np.unique(x)))
    assert_close(counts, np.bincount(inverse.ravel()))


@pytest.mark.filterwarnings("ignore:All-NaN")
@given(VALUES, st.sampled_from([0, 0.25, 0.5, 1]), st.sampled_from(["linear", "nearest"]))
def test_quantiles(x, q, method):
    assert_close(ops.nanquantile(x, q, 0, method), np.nanquantile(x, q, 0, method=method))


@given(NUMBERS, NUMBERS, st.sampled_from(["valid", "same", "full"]))
def test_correlation(a, b, mode):
    a, b = a.ravel(), b.ravel()
    assert_close(ops.correlate(a, b, mode), np.correlate(a, b, mode))


@given(NUMBERS, st.integers(-9, 9))
def test_rolls_and_diagonals(x, k):
    assert_close(ops.roll(x, k, -1), np.roll(x, k, -1))
    assert_close(ops.diagonal(x[None], k, 0, -1), np.diagonal(x[None], k, 0, -1))
    assert_close(ops.diag(ops.diagflat(x, k), k), x.ravel())
