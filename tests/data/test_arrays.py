"""Batches cover their data once in each pass, with inputs and targets together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornu.data.arrays import Arrays, Batches, weights_by_class


@given(st.integers(1, 30), st.integers(1, 35), st.sampled_from([True, False, "batch"]))
def test_each_pass_has_each_sample_once(count, size, shuffle):
    rows = np.arange(count)
    batches = Batches(Arrays({"a": rows}, -rows), size, shuffle=shuffle)
    for _ in range(2):
        taken = batches.next(batches.steps)
        assert all(len(y) == size for _, y in taken[:-1])
        x, y = np.concatenate([(x["a"], y) for x, y in taken], axis=1)
        assert sorted(x) == list(rows) and list(x) == list(-y)
        assert shuffle or list(x) == list(rows)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0, 1, 2], [1, 5, 1]),
        ([[0.0], [1.0]], [1, 5]),
        ([[1, 0], [0, 1]], [1, 5]),
        ([[0.9, 0.1], [0.2, 0.8]], [1, 5]),
        ([[[1], [2]]], [[5, 1]]),
        ([[1, 1], [0, 0]], [1, 1]),
    ],
)
def test_class_weights(y, expected):
    assert weights_by_class(np.array(y), {1: 5}).tolist() == expected
