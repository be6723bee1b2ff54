import numpy as np
import pytest
from scipy import stats

import cornu
from cornu import ops, random
from cornu.random.seeds import set_random_seed
from tests.helpers import ENGINES, assert_close

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
COUNT, UNLIKELY = 20_000, 1e-4
DRAWS = {
    "uniform": lambda seed, shape=(8,): random.uniform(shape, -1.0, 3.0, seed=seed),
    "normal": lambda seed, shape=(8,): random.normal(shape, 1.0, 2.0, seed=seed),
    "truncated_normal": lambda seed, shape=(8,): random.truncated_normal(shape, 1, 2, seed=seed),
    "randint": lambda seed, shape=(8,): random.randint(shape, -3, 2**20, seed=seed),
    "gamma": lambda seed, shape=(8,): random.gamma(shape, 2.5, seed=seed),
    "small gamma": lambda seed, shape=(8,): random.gamma(shape, 0.3, seed=seed),
    "beta": lambda seed, shape=(8,): random.beta(shape, 0.5, 3.0, seed=seed),
    "binomial": lambda seed, shape=(16,): random.binomial(shape, 40, 0.3, seed=seed),
    "categorical": lambda seed, shape=(16,): random.categorical([[0.0, 1, 0]], shape[0], seed=seed),
    "shuffle": lambda seed, shape=(16,): random.shuffle(ops.arange(shape[0]), seed=seed),
    "dropout": lambda seed, shape=(64,): random.dropout(ops.ones(shape), 0.5, seed=seed),
}
LAWS = {
    "uniform": stats.uniform(-1, 4),
    "normal": stats.norm(1, 2),
    "truncated_normal": stats.truncnorm(-2, 2, 1, 2),
    "gamma": stats.gamma(2.5),
    "small gamma": stats.gamma(0.3),
    "beta": stats.beta(0.5, 3),
}
host = ops.convert_to_numpy


@pytest.fixture(params=["native", "portable"])
def source(request):
    if request.param == "portable":
        cornu.config.enable_portable_random()


@pytest.mark.parametrize("name", LAWS)
def test_distribution(engine, source, name):
    values = host(DRAWS[name](1, (COUNT,)))
    low, high = LAWS[name].support()
    assert values.dtype == "float32"
    assert low <= values.min() < values.max() <= high
    assert stats.kstest(values, LAWS[name].cdf).pvalue > UNLIKELY


def test_draws_are_independent(engine, source):
    seeds = random.SeedGenerator(1)
    draws = [host(random.uniform((COUNT,), seed=seed)) for seed in (seeds, seeds, 2)]
    draws.append(np.roll(draws[0], 1))
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 4 / np.sqrt(COUNT)


@pytest.mark.parametrize(
    ("low", "high"), [(-3, 5), (0, 2**30), (0, 3 * 2**29), (-(2**31), 2**31), (-(2**30), 2**30)]
)
def test_randint_is_even(engine, low, high):
    values = host(random.randint((COUNT,), low, high, seed=1))
    assert values.dtype == "int32"
    assert low <= int(values.min()) < int(values.max()) < high
    offsets = values.astype("int64") - low
    for bins in (offsets * 8 // (high - low), offsets % 8):
        assert stats.chisquare(np.bincount(bins, minlength=8)).pvalue > UNLIKELY


@pytest.mark.parametrize("backend", ["torch", "tensorflow", "numpy"])
def test_randint_fills_64_bits(backend):
    cornu.set_backend(backend)
    values = host(random.randint((COUNT,), 0, 3 * 2**61, "int64", seed=1))
    for bins in (values // (3 * 2**58), values % 8):
        assert stats.chisquare(np.bincount(bins, minlength=8)).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_stays_below_maxval(engine, dtype):
    values = random.uniform((COUNT,), dtype=dtype, seed=1)
    assert ops.dtype(values) == ops.dtype(random.normal((), dtype=dtype)) == dtype
    assert 0.99 < host(values).astype(float).max() < 1


def test_parameters_may_be_tensors(engine):
    centres = np.float32([0, 100])
    for values in (
        random.normal((COUNT, 2), cornu.Variable(centres), [1.0, 2.0], seed=1),
        random.uniform((COUNT, 2), centres - 1, ops.array(centres + 1), seed=1),
        random.uniform((COUNT, 2), [-101.0, 99.0], 101.0, seed=1),
        random.randint((COUNT, 2), [-1, 99], np.int32([2, 102]), "int8", seed=1),
    ):
        np.testing.assert_allclose(host(values).mean(0, float), centres, atol=1.5)


@pytest.mark.parametrize("name", DRAWS)
def test_seeds(engine, name):
    def draw(seed):
        return host(DRAWS[name](seed)).tolist()

    seeds, again = random.SeedGenerator(5), random.SeedGenerator(5)
    sequence = [draw(seeds), draw(seeds)]
    assert sequence == [draw(again), draw(again)]
    assert sequence[0] != sequence[1]
    assert draw(5) == draw(np.int64(5)) == draw(np.int32([5, 0])) != draw(6)
    set_random_seed(3)
    unseeded = [draw(None), draw(None)]
    set_random_seed(3)
    assert unseeded[0] == draw(None) != unseeded[1]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "dropout" else pytest.mark.slow) for n in DRAWS]
)
def test_compiled_draws_equal_eager_ones(training_engine, source, name):
    cornu.common.settings.settings.inductor = False  # seconds for each case
    seeds, again = random.SeedGenerator(5), random.SeedGenerator(5)
    compiled = cornu.jit(lambda: DRAWS[name](seeds))
    for _ in range(2):
        assert_close(compiled(), DRAWS[name](again))


def test_the_global_generator_moves_on_when_compiled(training_engine):
    compiled = cornu.jit(lambda: random.normal(()))
    assert float(compiled()) != float(compiled())


@pytest.mark.parametrize("name", DRAWS)
def test_portable_draws_are_the_same_everywhere(name):
    cornu.config.enable_portable_random()
    results = []
    for backend in ENGINES:
        cornu.set_backend(backend)
        seeds = random.SeedGenerator(2**31 + 5)
        results.append([host(DRAWS[name](seeds, (COUNT,))) for _ in range(2)])
    for result in results[1:]:  # each engine rounds `erfinv` in its own way
        if name.endswith(("binomial", "gamma", "beta")):  # which can tip a comparison in these
            assert np.isclose(result, results[0], 1e-4, 1e-4).mean() > 0.999
        else:
            assert_close(result, results[0], 1e-4 if "normal" in name else 0)


def test_generator_state_and_config(engine):
    seeds = random.SeedGenerator(7, name="mine")
    pairs = [host(seeds.next(ordered)).tolist() for ordered in (True, True, False, True)]
    assert pairs[:3] == [[7, 0], [7, 1], [7, 2]]
    assert pairs[3][0] != 7
    assert not seeds.state.trainable
    assert host(random.SeedGenerator.from_config(seeds.get_config()).next()).tolist() == [7, 0]


def test_dropout(engine, source):
    values = host(random.dropout(np.full(COUNT, 3, "float16"), 0.25, seed=1))
    assert values.dtype == "float16"
    assert set(values) == {0, 4}
    assert stats.binomtest(int((values == 0).sum()), COUNT, 0.25).pvalue > UNLIKELY


def test_dropout_noise_shape_and_ends(engine):
    x = np.ones((6, 5, 4), "float32")
    for noise_shape, shared in (((None, 1, None), 1), ((5, 4), 0)):
        values = host(random.dropout(x, 0.5, noise_shape, seed=1))
        assert set(values.flat) == {0, 2}
        assert np.ptp(values, shared).max() == 0
    assert_close([random.dropout(x, 0.0), random.dropout(x, 1.0)], [x, 0 * x])


def test_dropout_gradient_is_its_mask(training_engine):
    x = np.ones(32, "float32")
    gradients = ops.grad(lambda x: random.dropout(x, 0.5, seed=1))(x)
    assert_close(gradients, random.dropout(x, 0.5, seed=1))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: random.uniform((2,), dtype="int32"), "randint"),
        (lambda: random.randint((2,), 0, 3, "float32"), "integer dtype"),
        (lambda: random.randint((2,), 3, 3), "maxval"),
        (lambda: random.randint((2,), 0, 300, "int8"), "int8"),
        (lambda: random.normal((2,), seed=1.5), "seed must be"),
        (lambda: random.normal((2,), seed=np.int32([1, 2, 3])), "pair"),
        (lambda: random.SeedGenerator("1"), "seed must be"),
        (lambda: random.dropout([1.0], 1.5), "rate"),
        (lambda: random.dropout([1.0], 0.5, (1, 1)), "noise_shape"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


@pytest.mark.parametrize(("count", "chance"), [(6, 0.3), (1000, 0.9)])
def test_binomial_distribution(engine, source, count, chance):
    values, law = host(random.binomial((COUNT,), count, chance, seed=1)), stats.binom(count, chance)
    edges = np.unique(law.ppf([0.1, 0.3, 0.5, 0.7, 0.9]))
    seen = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    assert stats.chisquare(seen, np.diff([0, *law.cdf(edges), 1]) * COUNT).pvalue > UNLIKELY


def test_binomial_at_its_limits(engine, source):
    assert host(random.binomial((3,), [5, 5, 0], [0.0, 1.0, 0.5], seed=1)).tolist() == [0, 5, 0]


def test_categorical_distribution(engine, source):
    shares = np.float32([[0.5, 0, 0.2, 0.3, 0], [0, 0.1, 0.1, 0.1, 0.7]])
    with np.errstate(divide="ignore"):
        values = host(random.categorical(np.log(shares) + 50, COUNT, "int16", seed=1))
    assert (values.shape, values.dtype) == ((2, COUNT), "int16")
    for row, wanted in zip(values, shares.astype(float), strict=True):
        seen = np.bincount(row, minlength=5)
        assert not seen[wanted == 0].any()
        expected = wanted[wanted > 0] / wanted.sum() * COUNT
        assert stats.chisquare(seen[wanted > 0], expected).pvalue > UNLIKELY


def test_shuffle_is_even(engine, source):
    x = np.arange(2 * COUNT, dtype="int32").reshape(2, COUNT)
    first, second = host(random.shuffle(x, axis=-1, seed=1))
    assert (np.sort(first) == x[0]).all()
    assert (second == first + COUNT).all()
    moves = np.histogram2d(x[0], first, 5)[0]
    assert stats.chi2_contingency(moves).pvalue > UNLIKELY


def test_beta_with_tiny_parameters_stays_a_number(engine):
    values = host(random.beta((COUNT,), 1e-3, 3e-3, seed=1))
    assert abs(values.mean() - 0.25) < 0.02


def test_parameters_out_of_range_are_refused(engine):
    for draw in (
        lambda: random.gamma((2,), -1.0),
        lambda: random.gamma((2,), [1.0, 2.0, 3.0]),
        lambda: random.beta((2,), 1.0, 1.0, "int32"),
        lambda: random.binomial((2,), 3, 1.5),
        lambda: random.categorical([1.0, 2.0], 3),
        lambda: random.shuffle([1, 2], axis=1),
    ):
        with pytest.raises(ValueError, match=r"must|Cannot|needs|out of range"):
            draw()
