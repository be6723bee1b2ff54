"""The garbage collector gets its own settings back."""

import gc

import pytest

from cornu.common.garbage import collecting_rarely


def test_blocks_that_overlap_leave_the_thresholds_as_they_were():
    before, (first, second) = gc.get_threshold(), (collecting_rarely(), collecting_rarely())
    first.__enter__()
    assert gc.get_threshold()[0] > before[0]
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == before


def test_so_does_an_error():
    before = gc.get_threshold()
    with pytest.raises(KeyError), collecting_rarely():
        raise KeyError
    assert gc.get_threshold() == before
