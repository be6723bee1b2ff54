import numpy as np
import pytest

import cornu
from cornu import initializers, ops
from tests.helpers import assert_close

MATRIX, WINDOW = (120, 300), (3, 4, 30, 100)
ROWS = [
    *[
        (name, {}, MATRIX)
        for name in ("Zeros", "Ones", "GlorotUniform", "HeNormal", "LecunUniform")
    ],
    *[(name, {}, WINDOW) for name in ("GlorotNormal", "HeUniform", "LecunNormal")],
    ("Constant", {"value": 0.3}, MATRIX),
    ("RandomUniform", {"minval": -1, "maxval": 3}, MATRIX),
    ("RandomNormal", {"mean": 1, "stddev": 2}, MATRIX),
    ("TruncatedNormal", {"mean": 1, "stddev": 2}, MATRIX),
    ("Orthogonal", {"gain": 2}, MATRIX),
    (
        "VarianceScaling",
        {"scale": 3, "mode": "fan_out", "distribution": "untruncated_normal"},
        WINDOW,
    ),
    ("GlorotUniform", {}, (36000,)),
    ("HeUniform", {"input_axes": [0, 1], "output_axes": [2, 3]}, WINDOW),
    ("HeUniform", {"input_axes": [1], "output_axes": [3]}, WINDOW),
]
QUANTILES = [0.01, 0.2, 0.5, 0.8, 0.99]


def assert_alike(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    moments = [[x.mean(), x.std(), *np.quantile(x, QUANTILES)] for x in (ours, theirs)]
    np.testing.assert_allclose(*moments, rtol=1e-6, atol=0.08 * theirs.std())
    np.testing.assert_allclose(ours.std(), theirs.std(), rtol=0.02, atol=1e-6)


@pytest.mark.parametrize(("name", "options", "shape"), ROWS)
def test_distributions_and_configs_equal_keras(keras, name, options, shape):
    keras.utils.set_random_seed(0)
    ours, theirs = (getattr(lib.initializers, name)(**options) for lib in (cornu, keras))
    assert_alike(ours(shape), theirs(shape))
    assert_alike(initializers.deserialize(keras.initializers.serialize(theirs))(shape), ours(shape))
    assert keras.initializers.get(initializers.serialize(ours)).get_config() == theirs.get_config()


@pytest.mark.parametrize(
    "make",
    [
        lambda kinds: kinds.EinsumDense("abc,cde->abde", (None, 10, 30)),
        lambda kinds: kinds.EinsumDense("abc,bcd->abd", (4, 100), kernel_initializer="he_normal"),
    ],
)
def test_einsum_kernels_have_keras_fans(keras, make):
    keras.utils.set_random_seed(0)
    ours, theirs = make(cornu.layers), make(keras.layers)
    for layer in (ours, theirs):
        layer.build((None, 4, 120))
    assert_alike(ours.kernel.numpy(), theirs.kernel.numpy())


@pytest.mark.parametrize("name", ["GlorotUniform", "HeNormal", "RandomNormal", "Orthogonal"])
def test_a_seed_means_the_same_on_every_engine(engine, name):
    kind = getattr(initializers, name)
    values = kind(seed=3)((4, 5))
    with cornu.use_backend("numpy"):
        expected, other = kind(seed=3)((4, 5)), kind(seed=4)((4, 5))
    assert_close(values, expected, 0)
    assert not np.allclose(expected, other)
    assert ops.dtype(kind(seed=3)((4, 5), "float16")) == "float16"


def test_only_a_generator_gives_new_values_on_each_call():
    fixed, moving = initializers.HeNormal(), initializers.HeNormal(cornu.random.SeedGenerator(1))
    assert_close(fixed((3, 3)), fixed((3, 3)), 0)
    assert not np.allclose(moving((3, 3)), moving((3, 3)))
    assert not np.allclose(fixed((3, 3)), fixed.clone()((3, 3)))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 2, 3)])
def test_orthogonal(shape):
    matrix = initializers.Orthogonal(gain=2)(shape).reshape(-1, shape[-1])
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.full(3, 2.0))


@pytest.mark.parametrize("name", ["zero", "one", "uniform", "normal", "he_normal", "GlorotUniform"])
def test_names_mean_what_they_do_in_keras(keras, name):
    assert type(initializers.get(name)).__name__ == type(keras.initializers.get(name)).__name__


@pytest.mark.parametrize(
    ("name", "args", "shape"),
    [
        ("Identity", (2.0,), (3, 4)),
        ("STFT", (), (8, 1, 5)),
        ("STFT", ("imag", "hamming", "spectrum", True), (6, 1, 5)),
        ("STFT", ("imag", None, None), (6, 1, 4)),
        ("STFT", ("real", [1.0, 2.0, 4.0], None), (3, 1, 3)),
    ],
)
def test_fixed_patterns_equal_keras(engine, keras, name, args, shape):
    ours, theirs = getattr(initializers, name)(*args), getattr(keras.initializers, name)(*args)
    twins = ours, initializers.get(keras.initializers.serialize(theirs))
    np.testing.assert_allclose(
        [ops.convert_to_numpy(t(shape)) for t in twins], [theirs(shape)] * 2, atol=1e-5
    )
