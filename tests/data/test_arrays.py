"""Batches cover their data once in each pass, with inputs and targets together."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cornu.data.arrays import Arrays
from cornu.data.feed import Feed


def epoch(feed):
    with feed.epoch() as batches:
        return list(batches)


@given(st.integers(1, 30), st.integers(1, 35), st.sampled_from([True, False, "batch"]))
def test_each_pass_has_each_sample_once(count, size, shuffle):
    rows = np.arange(count)
    feed = Feed(Arrays({"a": rows}, -rows, None, size, shuffle), None, "steps")
    for _ in range(2):
        taken = epoch(feed)
        assert all(len(y) == size for _, y in taken[:-1])
        x, y = np.concatenate([(x["a"], y) for x, y in taken], axis=1)
        assert sorted(x) == list(rows) and list(x) == list(-y)
        assert shuffle or list(x) == list(rows)


@given(st.integers(1, 12), st.one_of(st.none(), st.integers(1, 9)), st.integers(0, 3), st.data())
def test_a_restored_feed_goes_on_as_the_first_does(count, steps, epochs, data):
    first, second = (
        Feed(Arrays(np.arange(count), None, None, 2, True), steps, "steps", True) for _ in "ab"
    )
    for _ in range(epochs):
        epoch(first)
    with first.epoch() as batches:
        for _ in range(data.draw(st.integers(1, first.steps))):
            next(batches)
        second.restore(first.state())
        rest = list(batches)
    assert list(map(list, rest + epoch(first))) == list(map(list, epoch(second) + epoch(second)))
