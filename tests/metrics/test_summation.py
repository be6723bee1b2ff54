"""Counts stay exact beyond 2 ** 24, where adding one to a float32 changes nothing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import metrics, ops
from tests.helpers import assert_close, integers
from tests.metrics.test_counting import every_row, made

BIG = 2**24
ONES = np.ones((1, 1), "float32")
COUNTERS = {
    "Sum": (metrics.Sum, (ONES,), "total"),
    "Mean": (metrics.Mean, (ONES,), "count"),
    "Accuracy": (metrics.Accuracy, (ONES, ONES), "total"),
    "TruePositives": (metrics.TruePositives, (ONES, ONES), "true_positives"),
    "AUC": (metrics.AUC, (ONES, ONES), "true_positives"),
    "F1Score": (metrics.F1Score, (ONES, ONES), "true_positives"),
    "MeanIoU": (lambda: metrics.MeanIoU(2), (ONES, ONES), "total_cm"),
    "R2Score": (metrics.R2Score, (ONES, ONES), "count"),
}


def exactly(metric, name):
    parts = (getattr(metric, name + suffix).numpy() for suffix in ("", "_rounding_remainder"))
    return sum(part.astype("float64") for part in parts).max()


@pytest.mark.parametrize("name", COUNTERS)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.one_in(3)
def test_single_samples_still_count(engine, name, compiled):
    make, batch, total = COUNTERS[name]
    metric = make()
    metric.update_state(*batch, sample_weight=np.array([4.0 * BIG]))
    update = cornu.jit(metric.update_state) if compiled else metric.update_state
    for _ in range(17):
        update(*batch)
    assert exactly(metric, total) == 4 * BIG + 17
    assert getattr(metric, total).numpy().max() == 4 * BIG + 16


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in COUNTERS if name != "R2Score"])
@pytest.mark.parametrize("compiled", [False, True])
def test_one_batch_of_many_pixels(engine, name, compiled):
    make, batch, total = COUNTERS[name]
    metric, pixels = make(), np.ones((BIG + 4099, 1), "float32")
    update = cornu.jit(metric.update_state) if compiled else metric.update_state
    update(*[pixels] * len(batch))
    assert exactly(metric, total) == len(pixels)


@every_row
@pytest.mark.one_in(25)
def test_batches_of_several_blocks_and_open_sizes(engine, row):
    metric, expected = made(row), made(row)
    update = cornu.jit(metric.update_state)
    for count in (5000, 4096, 70):
        rows = integers(count, high=30)
        update(*[x[rows] for x in row[2:]])
        for part in np.array_split(rows, 5):
            expected.update_state(*[x[part] for x in row[2:]])
    assert_close(metric.result(), expected.result(), 1e-4)


@given(st.lists(st.lists(st.integers(0, BIG // 2), min_size=1, max_size=2), max_size=40))
def test_whole_numbers_add_up_exactly(batches):
    metric = metrics.Sum()
    for batch in batches:
        metric.update_state(batch)
    assert exactly(metric, "total") == sum(map(sum, batches))
    assert float(metric.result()) == np.float32(sum(map(sum, batches)))


def test_stateless_updates_are_exact_too(engine):
    metric = metrics.Sum()
    state = metric.stateless_update_state(metric.stateless_reset_state(), [BIG])
    for _ in range(4):
        state = metric.stateless_update_state(state, [1])
    assert float(metric.stateless_result(state)) == BIG + 4


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("size", [1, 5000])
def test_an_infinite_total_stays_so(engine, size):
    metric = metrics.Mean()
    for value in (1.0, np.inf, 1.0):
        metric.update_state(ops.full(size, value))
    assert float(metric.result()) == np.inf


def test_a_subclass_may_reset_only_the_variables_that_it_knows():
    metric = metrics.Sum()
    metric.update_state([BIG])
    metric.update_state([1])
    metric.total.assign(0)
    assert float(metric([2])) == 2


def test_integers_stay_integers(engine):
    total = metrics.Sum(dtype="int32")(np.full(5001, 5001))
    assert (int(total), ops.dtype(total)) == (5001**2, "int32")
