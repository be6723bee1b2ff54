import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cornu.random import SeedGenerator, host

LAWS = {
    host.uniform: stats.uniform(),
    host.normal: stats.norm(),
    host.truncated_normal: stats.truncnorm(-2, 2),
}
KEY, END = (3, 0), 2 * host.BLOCK + 50
WHOLE = {sampler: host.sample_range(sampler, KEY, 0, END) for sampler in LAWS}
PLACES = st.integers(0, END) | st.sampled_from([1, host.BLOCK - 1, host.BLOCK, host.BLOCK + 1])


@pytest.mark.parametrize("sampler", LAWS)
def test_distribution(sampler):
    values = WHOLE[sampler]
    assert values.dtype == "float32"
    assert stats.kstest(values, LAWS[sampler].cdf).pvalue > 1e-4
    other = host.sample_range(sampler, (3, 1), 0, host.BLOCK)
    blocks = [*values[: 2 * host.BLOCK].reshape(2, -1), other]
    assert np.abs(np.corrcoef(blocks) - np.eye(3)).max() < 4 / np.sqrt(host.BLOCK)


@pytest.mark.parametrize("sampler", LAWS)
@given(ends=st.tuples(PLACES, PLACES).map(sorted))
def test_any_range_can_be_made_alone(sampler, ends):
    part = host.sample_range(sampler, KEY, *ends)
    np.testing.assert_array_equal(part, WHOLE[sampler][slice(*ends)])


def test_host_seeds_are_the_same_on_every_engine(engine):
    seeds = SeedGenerator(-1)
    keys = [host.host_seed(seed) for seed in (-1, seeds, seeds)]
    assert keys == [(2**32 - 1, 0), (2**32 - 1, 0), (2**32 - 1, 1)]
