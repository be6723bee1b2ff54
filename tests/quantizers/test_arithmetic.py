"""The functions of `cornu.quantizers`, against Keras, ml_dtypes and arithmetic by hand."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import cornu
from cornu import dtype_policies, ops, quantizers
from cornu.quantizers import solvers
from tests.helpers import assert_close, floats, integers

X = floats(7, 5) * np.float32([1, 0, 1e-3, 50, 1]) + np.float32([0, 0, 0, 0, 3])
SMALL = integers(3, 7, 2, low=-1, high=2).astype("int8")
CALLS = [
    ("abs_max_quantize", X, 0),
    ("abs_max_quantize", X, (0, 1), (-8, 7)),
    ("abs_max_quantize_grouped_with_zero_point", X, 3),
    ("abs_max_quantize_grouped_with_zero_point", X, 128),
    ("fake_quant_with_min_max_vars", X, -1.0, 2.0, 3),
    ("fake_quant_with_min_max_vars", X, 0.5, 2.0, 4, True),
    ("fake_quant_with_min_max_vars", X, -1 - floats(5) ** 2, floats(5) ** 2, 8, False, 1),
    ("compute_float8_amax_history", X, floats(4)),
    ("compute_float8_scale", np.float32([3, 0, np.inf]), np.float32([5, 6, 7]), 448.0, 1),
    ("quantize_and_dequantize", X, np.float32(0.1), "float8_e4m3fn", "float32"),
    ("pack_int4", SMALL * 7, 1),
    ("pack_int4", (SMALL * 7 + 8).astype("uint8"), 0, "uint8"),
    ("pack_int2", SMALL - 1, -1),
    ("pack_ternary", SMALL, 1),
    ("unpack_int4", SMALL * 77, 13, 1),
    ("unpack_int2", (SMALL * 77).astype("uint8"), 11, 0, "uint8"),
    ("unpack_ternary", (SMALL * 77).astype("uint8"), 9, -1),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_functions_equal_keras(engine, keras, call):
    name, *args = call
    ours, theirs = (getattr(package, name)(*args) for package in (quantizers, keras.quantizers))
    assert_close(ours, cornu.tree.map_structure(np.asarray, theirs))


@given(
    arrays.arrays("int8", arrays.array_shapes(max_side=7), elements=st.integers(-8, 7)),
    st.sampled_from([("int4", -8, 7), ("int2", -2, 1), ("ternary", -1, 1)]),
    st.sampled_from([0, -1]),
)
def test_unpacking_undoes_packing(x, form, axis):
    x = x.clip(*form[1:])
    packed, shape, length = getattr(quantizers, f"pack_{form[0]}")(x, axis)
    assert shape == packed.shape
    np.testing.assert_array_equal(getattr(quantizers, f"unpack_{form[0]}")(packed, length, axis), x)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_rounds_as_the_real_dtype_does(engine, name):
    dtype = getattr(ml_dtypes, name)
    every = np.arange(256, dtype="uint8").view(dtype).astype("float32")
    every = np.unique(every[np.isfinite(every)])
    ties = (every[1:] + every[:-1]) / 2
    x = np.concatenate([every, ties, *(np.nextafter(ties, end) for end in every[[0, -1]])])
    rounded = quantizers.quantize_and_dequantize(x, 1.0, dtype, "float32")
    np.testing.assert_array_equal(ops.convert_to_numpy(rounded), x.astype(dtype).astype("float32"))


def test_fake_quantisation_sends_gradients_to_the_input_or_the_bound(training_engine):
    def total(args):
        return ops.sum(quantizers.fake_quant_with_min_max_vars(*args, 3) * ops.arange(1.0, 6.0))

    args = np.float32([-3, -0.5, 1, 5, 6]), np.float32(-1), np.float32(2)
    slopes = ops.grad(total)([ops.convert_to_tensor(x) for x in args])
    assert_close(slopes, [np.float32([0, 2, 3, 0, 0]), 1.0, 9.0])


def test_the_host_gives_arrays(large_engine):
    codes, scale = quantizers.AbsMaxQuantizer(axis=0)(ops.convert_to_tensor(X), to_numpy=True)
    assert (type(codes), codes.dtype, scale.shape) == (np.ndarray, np.int8, (1, 5))


def _fault(weights, found, x):
    rows = found["groups"]
    decoded = (found["codes"] - found["zero"][rows]) * found["scale"][rows]
    return np.square(x @ (decoded / np.reshape(found.get("stretch", 1), (-1, 1)) - weights)).mean()


def _seen(x):
    moments = solvers.InputStatistics(x.shape[1])
    moments.add(x)
    return moments


def test_gptq_is_the_best_correction_row_by_row():
    weights, x = floats(70, 6), floats(200, 70) @ floats(70, 70)
    config = quantizers.GPTQConfig(None, None, group_size=-1, hessian_damping=0)
    found = solvers.gptq(weights, _seen(x), config)
    scale, zero, x, done = found["scale"][0], found["zero"][0], x.astype(float), np.zeros((0, 6))
    for row in range(70):  # least squares for all that are left, then round the first of them
        best = np.linalg.lstsq(x[:, row:], x @ weights - x[:, :row] @ done)[0][0]
        assert_close(found["codes"][row], np.clip(np.rint(best / scale) + zero, 0, 15))
        done = np.vstack([done, (found["codes"][row] - zero) * scale])


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("gptq", {}),
        ("gptq", {"activation_order": True, "weight_bits": 3}),
        ("gptq", {"symmetric": True, "per_channel": False}),
        ("awq", {}),
        ("awq", {"apply_clip": False, "num_grid_points": 4}),
    ],
)
def test_calibration_beats_plain_rounding(mode, options):
    weights, x = floats(40, 30), floats(300, 20) @ floats(20, 40)
    x[:, ::13] *= 10  # a few inputs stand out, as in language models
    x[:, 3] = 0  # an input that is never on
    config = getattr(quantizers, f"{mode.upper()}Config")(None, None, group_size=16, **options)
    found, plain = (getattr(solvers, mode)(weights, seen, config) for seen in (_seen(x), None))
    assert _fault(weights, found, x) < 0.7 * _fault(weights, plain, x)
    assert (np.ptp(found["zero"]) == 0) == ("symmetric" in options)
    assert (np.ptp(found["scale"], 1).max() == 0) == ("per_channel" in options)
    assert (np.diff(found["groups"]).min() < 0) == ("activation_order" in options)


OBJECTS = [
    lambda k: k.quantizers.AbsMaxQuantizer(0, (-7, 7)),
    lambda k: k.quantizers.Int8QuantizationConfig(),
    lambda k: k.quantizers.Int8QuantizationConfig(k.quantizers.AbsMaxQuantizer(), None),
    lambda k: k.quantizers.Int4QuantizationConfig(block_size=None),
    lambda k: k.quantizers.Float8QuantizationConfig(),
    lambda k: k.quantizers.TernaryQuantizationConfig(),
    lambda k: k.quantizers.GPTQConfig(["text"], len, weight_bits=2),
    lambda k: k.quantizers.AWQConfig(["text"], len, group_size=-1),
    lambda k: k.dtype_policies.get("int8_from_mixed_bfloat16"),
    lambda k: k.dtype_policies.get("int4/32_from_float32"),
    lambda k: k.dtype_policies.get("gptq/3/-1_from_None"),
    lambda k: k.dtype_policies.get("awq/4/8_from_float16"),
    lambda k: k.dtype_policies.QuantizedFloat8DTypePolicy("float8", "float32", 16),
]


@pytest.mark.parametrize("make", OBJECTS)
def test_configs_are_those_of_keras(keras, make):
    written = cornu.saving.serialize_keras_object(make(cornu))
    assert written == json.loads(json.dumps(keras.saving.serialize_keras_object(make(keras))))
    read = cornu.saving.deserialize_keras_object(written)
    assert cornu.saving.serialize_keras_object(read) == written


def test_lookup_by_name():
    assert quantizers.get("abs_max_quantizer", axis=1).axis == (1,)
    policies = dtype_policies.DTypePolicyMap("int8_from_mixed_float16")
    assert (policies["any"].quantization_mode, policies.compute_dtype) == ("int8", "float16")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantizers.AbsMaxQuantizer(value_range=(-200, 200)), "value_range"),
        (lambda: quantizers.Int4QuantizationConfig(quantizers.AbsMaxQuantizer()), "-8 to 7"),
        (lambda: quantizers.Int4QuantizationConfig(block_size=0), "block_size"),
        (lambda: quantizers.GPTQConfig([], None, weight_bits=5), "weight_bits"),
        (lambda: quantizers.AWQConfig([], None, num_samples=0), "num_samples"),
        (lambda: quantizers.pack_int4(X), "Expected int8"),
        (lambda: quantizers.unpack_int4(SMALL, 7), "hold 6 values"),
        (lambda: dtype_policies.get("gptq/5/8_from_float32"), "gptq/4/128"),
        (lambda: cornu.config.set_dtype_policy("int8_from_float32"), "global policy"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
