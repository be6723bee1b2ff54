"""Half precision gives what float64 gives, wherever that is in its range."""

import functools
import inspect
import re

import numpy as np
import pytest

import cornu
from cornu import activations, constraints, layers, ops, regularizers
from cornu.common import dtypes
from tests.helpers import ENGINES, TRAINING_ENGINES, assert_close, floats, weighted_sum
from tests.layers.contract import all_rows, arrays
from tests.layers.preprocessing.tables import IMAGE_LAYERS
from tests.sampling import sampled

POLICIES = ("mixed_float16", "float16", "mixed_bfloat16", "bfloat16")
TOLERANCES = {"float16": 0.01, "bfloat16": 0.05}  # as a share of the largest value
# These multiply by kernels in half precision, so their inputs and those products have to fit it.
MULTIPLYING = re.compile(
    "Dense|Conv|RNN|LSTM|GRU|Bidirectional|Head|Query|Time|Spectral|Reversible"
)
REDUCING = re.compile("Norm|Pooling|Softmax|Activity|Contrast")
ACTIVATIONS = sorted(set(activations.__all__) - {"get", "serialize", "deserialize", "threshold"})
# How to change values from -1 to 1. Only "beyond" is fed in float32.
SIZES = {
    "tiny": lambda x: x * 1e-2,
    "large": lambda x: x * 1e3,
    "extreme": lambda x: x * 6e4,
    "offset": lambda x: x * 1e4 + 5e4,
    "beyond": lambda x: x * 8e4,
    "long": lambda x: x + 2,
}


def half_of(policy):
    return policy.removeprefix("mixed_")


def rounded(x, half):
    return x.astype(dtypes.to_numpy(half)).astype("float32")


def assert_near(actual, expected, half, dtype=None):
    """Compare the values that `dtype` can hold, by default `half`."""
    actual, expected = (np.asarray(ops.convert_to_numpy(x), "float64") for x in (actual, expected))
    fits = np.abs(expected) < 0.95 * dtypes.limits(dtype or half)[1]
    slack = TOLERANCES[half] * np.abs(expected[fits]).max(initial=0) + 1e-7
    np.testing.assert_allclose(actual[fits], expected[fits], rtol=0, atol=slack, equal_nan=False)


def sizes_for(row):
    if not any(x.dtype == "float32" and (x % 1).any() for x in row.arrays):
        return []  # it takes indices
    if MULTIPLYING.search(row.name) or row.name == "Lambda":
        return ["large"]
    is_long = REDUCING.search(row.name) and not row.fixed and 7 in row.arrays[0].shape
    return [size for size in SIZES if is_long or size != "long"]


def inputs_for(row, size, half):
    def changed(x):
        if x.dtype == "float32":
            x = SIZES[size](x / np.abs(x).max())
            x = x if size == "beyond" else rounded(x, half)
        if size == "long":  # 70,000 steps, which float16 cannot count
            x = np.concatenate([x[:2]] * 10_000, x.shape.index(7))
        return x

    return list(map(changed, row.arrays))


def called(row, policy, size, half):
    """Give a layer after one call, and its outputs. Its weights fit `half`."""
    layer = row.ready(cornu, row.layer(cornu, dtype=policy))
    layer.set_weights([rounded(w, half) for w in layer.get_weights()])
    dtype = "float32" if size == "beyond" else half_of(policy)
    tensors = [
        ops.convert_to_tensor(x, dtype if x.dtype == "float32" else None)
        for x in inputs_for(row, size, half)
    ]
    return layer, row.run(cornu, layer, tensors)


@functools.cache
def oracle(row, size, half):
    with cornu.use_backend("numpy"):
        layer, outputs = called(row, "float64", size, half)
        return arrays(outputs), arrays(layer.losses), layer.get_weights()


def matrix(engines, one_in, policies=POLICIES):
    cases = [
        sampled(row, policy, engine, name=f"{row.id}-{policy}-{engine}", one_in=one_in)
        for row in all_rows()
        for policy in policies
        for engine in engines
        if sizes_for(row)
    ]
    return pytest.mark.parametrize(("row", "policy", "engine"), cases, indirect=["engine"])


@matrix(ENGINES, one_in=100)
@pytest.mark.one_in(2)
def test_every_layer(row, policy, engine):
    half = half_of(policy)
    for size in sizes_for(row):
        outputs, losses, weights = oracle(row, size, half)
        layer, found = called(row, policy, size, half)
        assert {ops.dtype(y) for y in found} == {half}, size
        if MULTIPLYING.search(row.name):  # a saturated gate turns on the last digit
            assert all(np.isfinite(x).all() for x in arrays(found + layer.losses))
            continue
        for actual, expected in zip(found, outputs, strict=True):
            assert_near(actual, expected, half)
        if size != "beyond":  # where the penalised outputs do not fit
            assert_near(sum(arrays(layer.losses)), sum(losses), half, "float32")
        for actual, expected in zip(layer.get_weights(), weights, strict=True):
            assert_near(actual, expected, half, "float32")


@matrix(TRAINING_ENGINES, one_in=100, policies=["mixed_float16"])
def test_gradients_stay_finite(row, policy, engine):
    size = "large" if sizes_for(row) == ["large"] else "extreme"
    layer, given = called(row, policy, size, "float16")[0], inputs_for(row, size, "float16")
    at = [x.dtype for x in given].index("float32")

    def loss(x):
        tensors = [x if i == at else ops.convert_to_tensor(y) for i, y in enumerate(given)]
        y = ops.cast(row.run(cornu, layer, tensors)[0], "float32")
        return weighted_sum(ops.where(ops.isfinite(y), y, 0)) * 1e-4

    grad = ops.grad(loss)(ops.convert_to_tensor(given[at]))
    assert np.isfinite(ops.convert_to_numpy(grad)).all()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", IMAGE_LAYERS)
@pytest.mark.one_in(40)
def test_image_layers(engine, name, policy):
    kind, options, half = getattr(layers, name), dict(IMAGE_LAYERS[name]), half_of(policy)
    known = inspect.signature(kind.__init__).parameters
    options |= {k: v for k, v in {"seed": 1, "value_range": (0, 6e4)}.items() if k in known}
    x = rounded(floats(4, 24, 28, 3, low=3e4, high=6e4), half)
    y = kind(**options, dtype=policy)(ops.convert_to_tensor(x, half), training=True)
    assert_near(y, kind(**options)(x, training=True), half)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.one_in(20)
def test_activations(training_engine, name, policy):
    half, sizes = half_of(policy), np.array([[0.01, 3, 12, 50, 300, 2000, 6e4]])
    x = rounded(np.concatenate([sizes, -sizes], 1), half)
    expected = layers.Activation(name, dtype="float64")(ops.convert_to_tensor(x, "float64"))
    layer, x = layers.Activation(name, dtype=policy), ops.convert_to_tensor(x, half)
    assert_near(layer(x), expected, half)
    grad = ops.grad(lambda x: weighted_sum(layer(x)) / 2)(x)  # up to 1, so `x` times it fits
    assert name == "exponential" or np.isfinite(ops.convert_to_numpy(grad)).all()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: layers.GroupNormalization(1), [-1, 1]),
        (layers.LayerNormalization, [-1, 1]),
        (layers.UnitNormalization, [0.687, 0.726]),
        (lambda: layers.Rescaling(1e-9), [7e-5, 7.4e-5]),
        (lambda: layers.TimeDistributed(layers.Rescaling(0.01, -700)), [0, 40]),
        (lambda: layers.Activation("softmax"), [0, 1]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.one_in(6)
def test_a_model_takes_inputs_beyond_float16(engine, make, expected, dtype):
    cornu.config.set_dtype_policy("mixed_float16")
    model = cornu.Sequential([cornu.Input((1, 2), dtype=dtype), make()])
    y = model.predict(np.array([[[70_000, 74_000]]], dtype), verbose=0)
    assert_near(y, np.array([[expected]]), "float16")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.one_in(4)
def test_an_adapted_variance_may_leave_float16(engine, policy):
    layer, x = layers.Normalization(dtype=policy), np.array([[1e5], [3e5]], "float32")
    layer.adapt(x)
    assert_near(layer(x), np.array([[-1], [1]]), half_of(policy))


def test_a_subclass_with_its_own_call_gets_half_precision():
    class Seeing(layers.LayerNormalization):
        def call(self, inputs):
            assert ops.dtype(inputs) == "float16"
            return super().call(inputs)

    assert ops.dtype(Seeing(dtype="mixed_float16")(floats(2, 3))) == "float16"


@pytest.mark.parametrize("flash_attention", [True, False])
@pytest.mark.parametrize("sign", [1, -1])
def test_attention_scores_may_leave_float16(engine, sign, flash_attention):
    query = np.full((1, 1, 1, 4), 400 * sign, "float16")
    key = np.array([300, 400, 500, 0], "float16").repeat(4).reshape(1, 4, 1, 4)
    value, mask = key / 100, np.array([[True, True, True, False]])
    y = ops.dot_product_attention(query, key, value, mask=mask, flash_attention=flash_attention)
    assert ops.dtype(y) == "float16"
    assert_close(y, np.full(query.shape, 4.0 + sign))


@pytest.mark.parametrize("half", TOLERANCES)
@pytest.mark.parametrize("axis", [0, -1, (0, 1)])
@pytest.mark.one_in(3)
def test_softmax_of_many_scores(engine, half, axis):
    x = ops.zeros((70_000, 1) if axis == 0 else (1, 70_000), half)
    assert_near(ops.log_softmax(x, axis), np.full(x.shape, -np.log(70_000)), half)
    assert_near(ops.softmax(x, axis), np.full(x.shape, 1 / 70_000), half)


@pytest.mark.parametrize("half", TOLERANCES)
@pytest.mark.parametrize("size", [0, 1e-4, 6e4])
@pytest.mark.parametrize(
    "fn",
    [
        regularizers.L1L2(1e-8, 1e-9),
        regularizers.OrthogonalRegularizer(),
        constraints.MaxNorm(),
        constraints.MinMaxNorm(0.5, 2, 0.9),
        constraints.UnitNorm(),
        constraints.NonNeg(),
    ],
    ids=lambda fn: type(fn).__name__,
)
@pytest.mark.one_in(8)
def test_regularizers_and_constraints(engine, fn, size, half):
    w = rounded(floats(600, 3, low=-1, high=1) * size, half)
    found = fn(ops.convert_to_tensor(w, half))
    assert ops.dtype(found) == (half if isinstance(fn, constraints.Constraint) else "float32")
    with cornu.use_backend("numpy"):
        assert_near(found, fn(w.astype("float64")), half)
