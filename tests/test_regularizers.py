"""Regularizers, and constraints, which have the same form."""

import pytest

import cornu
from tests.helpers import assert_close, floats

ROWS = [
    ("regularizers", "L1", {}),
    ("regularizers", "L1", {"l1": 0.5}),
    ("regularizers", "L2", {"l2": 0.5}),
    ("regularizers", "L1L2", {}),
    ("regularizers", "L1L2", {"l1": 0.5, "l2": 0.25}),
    ("regularizers", "OrthogonalRegularizer", {}),
    ("regularizers", "OrthogonalRegularizer", {"factor": 0.5, "mode": "columns"}),
    ("constraints", "NonNeg", {}),
    ("constraints", "UnitNorm", {"axis": 1}),
    ("constraints", "MinMaxNorm", {}),
    ("constraints", "MinMaxNorm", {"min_value": 2, "max_value": 2.5, "rate": 0.6, "axis": [1]}),
    ("constraints", "MaxNorm", {}),
    ("constraints", "MaxNorm", {"max_value": 3, "axis": [0, 2]}),
]


@pytest.mark.parametrize(("package", "name", "options"), ROWS)
def test_values_and_configs_equal_keras(keras, engine, package, name, options):
    mine, other, x = getattr(cornu, package), getattr(keras, package), floats(3, 4, 2)
    x = x[..., 0] if name.startswith("Orthogonal") else x
    ours, theirs = getattr(mine, name)(**options), getattr(other, name)(**options)
    twins = ours, mine.deserialize(other.serialize(theirs)), other.get(mine.serialize(ours))
    assert_close([twin(x) for twin in twins], [theirs(x)] * 3)


@pytest.mark.parametrize("factor", [-1, float("nan"), float("inf")])
def test_bad_factors_are_refused(factor):
    with pytest.raises(ValueError, match="`l2` must be a finite number"):
        cornu.regularizers.L2(factor)
