"""Losses and metrics in half precision, against themselves in float64 on NumPy.

The contracts compare those formulas with Keras'.
"""

import ml_dtypes
import numpy as np
import pytest

import cornu
from cornu import losses, metrics, ops
from tests.helpers import ENGINES
from tests.losses.test_contract import ROWS as LOSS_ROWS
from tests.metrics.test_contract import ROWS as METRIC_ROWS
from tests.metrics.test_counting import ROWS as COUNTING_ROWS
from tests.sampling import sampled

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def is_scores(x):
    return x.dtype.kind == "f" and x.min() < 0


def scaled(factor):
    """Scale what is no probability or label."""
    return lambda x: (x * factor / np.abs(x).max()).astype("float32") if is_scores(x) else x


def with_outlier(x):
    """One value whose square is out of range, among many whose mean brings it back."""
    x = np.concatenate([x] * 64)
    if is_scores(x):
        x.flat[0] = 1000
    return x


def certain(x):
    """Probabilities of exactly 0 and 1."""
    return (
        x
        if is_scores(x) or x.dtype.kind != "f"
        else (x == x.max(-1, keepdims=True)) * x.dtype.type(1)
    )


VARIANTS = {
    "large": scaled(300),
    "extreme": scaled(60000),
    "tiny": scaled(1e-4),
    "outlier": with_outlier,
    "certain": certain,
    "long": lambda x: np.concatenate([x] * (70000 // len(x))),
}


def cases(rows, one_in):
    return pytest.mark.parametrize(
        ("backend", "row", "variant", "half"),
        [
            sampled(
                backend,
                row,
                variant,
                half,
                name=f"{backend}-{row[0]}{at}-{variant}-{half}",
                one_in=one_in,
            )
            for backend in ENGINES
            for at, row in enumerate(rows)
            for variant in VARIANTS
            for half in HALVES
            if variant != "long" or row[0] != "Circle"  # which compares all pairs
        ],
    )


def batch(row, variant, half):
    """Give the arguments in half precision, and the same values in float64."""
    arrays = [VARIANTS[variant](x) for x in row[2:]]
    narrow = [x.astype(HALVES[half]) if x.dtype.kind == "f" else x for x in arrays]
    return narrow, [
        x if x.dtype.kind == "i" or x.dtype.kind == "u" else x.astype("float64") for x in narrow
    ]


def assert_rounded(got, expected, dtype):
    """Allow one rounding to `dtype`, and the error of float32. Out of range, anything goes."""
    assert ops.dtype(got) == dtype
    got, info = ops.convert_to_numpy(got).astype("float64"), ml_dtypes.finfo(dtype)
    fits = np.abs(expected) < float(info.max) * 0.99
    np.testing.assert_allclose(
        got[fits], np.asarray(expected)[fits], max(float(info.eps), 2e-4), 2e-5
    )


@cases(LOSS_ROWS, one_in=100)
def test_losses(backend, row, variant, half):
    narrow, wide = batch(row, variant, half)
    make = getattr(losses, row[0])
    # A probability of 1 is clipped to `1 - epsilon`, which float32 rounds: so it does in Keras.
    if variant == "certain":
        wide = [x.astype("float32") if x.dtype.kind == "f" else x for x in wide]
    oracle = make(dtype="float32" if variant == "certain" else "float64", **row[1])
    expected, each = oracle(*wide), oracle.call(*wide)
    weights = np.full(each.shape[:1], 200, HALVES[half])
    cornu.set_backend(backend)
    assert_rounded(make(**row[1])(*narrow), expected, "float32")
    assert_rounded(make(dtype=half, **row[1])(*narrow), expected, half)
    weighted = make(dtype=half, reduction="mean_with_sample_weight", **row[1])
    assert_rounded(weighted(*narrow, weights), expected, half)
    assert_rounded(oracle.fn(*narrow, **row[1]), each, half)


@cases(METRIC_ROWS + COUNTING_ROWS, one_in=150)
def test_metrics(backend, row, variant, half):
    narrow, wide = batch(row, variant, half)
    make = getattr(metrics, row[0])
    expected = make(dtype="float64", **row[1])(*wide)
    cornu.set_backend(backend)
    assert_rounded(make(**row[1])(*narrow), expected, "float32")
    is_count = row[0].startswith(("True", "False"))
    assert_rounded(make(dtype=half, **row[1])(*narrow), expected, "float32" if is_count else half)


@pytest.mark.parametrize("half", HALVES)
def test_float32_inputs_are_not_narrowed_on_the_way(engine, half):
    y = np.array([[1e6], [2e6]], "float32")
    assert float(losses.MeanSquaredError(dtype=half)(y, y + 3)) == 9
    assert float(metrics.RootMeanSquaredError(dtype=half)(y, y + 1024)) == 1024


@pytest.mark.parametrize("half", HALVES)
def test_the_ops(engine, half):
    p, y = np.array([[1, 0]], HALVES[half]), np.array([[0, 1]], HALVES[half])
    for got in (
        ops.categorical_crossentropy(y, p),
        ops.sparse_categorical_crossentropy([1], p),
        ops.binary_crossentropy(y, p)[:, 1],
    ):
        assert_rounded(got, np.array([-np.log(1e-7)]), half)


def test_many_small_batches():
    mean = metrics.Mean(dtype="float16")
    for _ in range(700):
        mean.update_state(np.full(100, 3.0))
    assert float(mean.result()) == 3
