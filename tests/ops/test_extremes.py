"""Integers with all their bits in use, NaN and infinity: NumPy's results on every engine."""

import warnings

import numpy as np
import pytest
import scipy.special

import cornu
from cornu import layers, ops
from cornu.transforms.compilation import Compiled
from tests.export.runtimes import Calling, exported, run_onnx, run_openvino
from tests.helpers import assert_close, floats
from tests.ops.test_dtypes import explicit_x64  # noqa: F401

NAN, INF = np.nan, np.inf
IDS = np.arange(6, dtype="int32") % 2


def large(dtype):
    """Give two matrices with the ends of the range, near neighbours, and small numbers."""
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, y = rng.integers(limits.min + 1, limits.max, (2, 6, 20), dtype, endpoint=True)
    middle = limits.max // 2
    x[0, :6] = limits.max, limits.max - 1, middle, middle + 1, middle + 2, limits.min
    y[0], y[1], y[2] = x[0, ::-1] | 1, x[1] ^ 1, rng.integers(1, 9, 20)
    return x, y


def on_integers(m, x, y):
    """`m` is NumPy or cornu.ops."""
    dtype = ops.dtype(x)
    counts = m.mod(y, 70)  # some are more than the dtype's width
    pairs = "less greater_equal equal maximum minimum floor_divide mod fmod fmax bitwise_xor"
    return [
        *[getattr(m, name)(x, y) for name in pairs.split()],
        *[getattr(m, name)(x, axis=1) for name in ("max", "min", "argmax", "argmin", "sort")],
        m.sign(x),
        m.bitwise_invert(x),
        m.clip(x, y[1], m.maximum(y[1], y[3])),
        m.left_shift(x, counts),
        m.right_shift(x, counts),
        m.searchsorted(m.sort(x[0]), y[0]),
        m.where(ops.cast(x, "float32") > 9, x, y),
        m.pad(x, 1, constant_values=int(np.iinfo(dtype).max)),
        m.sum(m.floor_divide(x, 32), axis=1),
        m.prod(m.add(m.mod(x[:, :3], 50), 77), axis=1),
        m.matmul(m.floor_divide(x, 64), m.mod(m.transpose(y), 3)),
        m.power(m.add(m.mod(x, 2), 2), m.add(m.mod(y, 3), 17)),
        ops.segment_max(x, IDS, 2) if m is ops else np.stack([x[::2].max(0), x[1::2].max(0)]),
    ]


def on_floats(m, x):
    """`x` has the shape (4, 4, 6, 3)."""
    if m is np:
        tiles = x.reshape(4, 2, 2, 3, 2, 3).max((2, 4))
        own = [np.maximum(x, 0), np.clip(x, 0, 6), np.clip(x / 6 + 0.5, 0, 1), tiles]
        own += [np.maximum(tiles, 0), tiles[:, None], x != 0, scipy.special.softmax(x[:2], -1)]
    else:
        own = [ops.relu(x), ops.relu6(x), ops.hard_sigmoid(x), ops.max_pool(x, 2)]
        own += [ops.max_pool(ops.relu(x), 2), ops.max_pool(x[:, None], (1, 2, 2))]
        own += [ops.cast(x, "bool"), ops.softmax(x[:2])]
    names = "argmax argmin max min".split()
    reduced = [getattr(m, name)(x, axis=axis) for name in names for axis in (None, 2, 3)]
    return [*own, *reduced, m.exp(x), m.greater(x, 0), m.maximum(x, x[0]), m.sort(x, axis=2)]


def holes():
    x = floats(4, 4, 6, 3)
    x[0, 0, 0, 0] = x[0, 3, 5, 2] = x[1, 2, 1, 1] = x[1, 2, 4, 1] = x[2, 0, 1, 1] = NAN
    x[2, 0, 1, 0] = x[2, 0, 0, 1] = x[2, 2, 2, 2] = INF
    x[2, 2, 3, 2] = x[3] = -INF
    x[3, 3, 5, 2] = np.finfo("float32").min
    return x


def expected(fn, *arrays):
    with cornu.use_backend("numpy"), np.errstate(all="ignore"):
        return fn(np, *arrays)


@pytest.mark.parametrize(
    "dtype",
    ["uint64", "int32", *[pytest.param(d, marks=pytest.mark.slow) for d in ("int64", "uint32")]],
)
def test_large_integers(engine, dtype, explicit_x64):  # noqa: F811
    arrays = large(dtype)
    tensors, wanted = (
        [ops.convert_to_tensor(x, dtype) for x in arrays],
        expected(on_integers, *arrays),
    )
    is_beyond = engine == "openvino" and dtype != "int32"
    is_beyond |= (engine, dtype) == ("torch", "uint32")  # Inductor lacks some of its promotions
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if is_beyond else "error", ".*runs uncompiled")
        assert_close(cornu.jit(lambda *xs: on_integers(ops, *xs))(*tensors), wanted)
    if engine != "jax":  # whose eager ops are the same kernels
        assert_close(on_integers(ops, *tensors), wanted)


@pytest.mark.parametrize("dtype", ["uint64", "int64", "uint32", "int32"])
def test_large_integers_in_onnx(dtype, tmp_path):
    arrays, model = large(dtype), Calling(lambda *xs: on_integers(ops, *xs))
    specs = [cornu.KerasTensor(x.shape, dtype) for x in arrays]
    path = exported(model, tmp_path, input_signature=[specs])
    assert_close(run_onnx(path, arrays), expected(on_integers, *arrays))


@pytest.mark.filterwarnings("error:.*runs uncompiled", "ignore::RuntimeWarning")
def test_nan_and_infinity(engine):
    compiled = cornu.jit(lambda x: on_floats(ops, x))
    for x in (floats(4, 4, 6, 3), holes()):
        assert_close(compiled(x), expected(on_floats, x))
    if engine != "jax":
        assert_close(on_floats(ops, ops.convert_to_tensor(x)), expected(on_floats, x))


def test_nan_and_infinity_under_tensorflows_xla():
    cornu.set_backend("tensorflow")
    compiled = Compiled(lambda x: on_floats(ops, x), optimize=True)
    assert_close(compiled(holes()), expected(on_floats, holes()))


def test_an_exported_openvino_model_has_the_same(tmp_path):
    for fn, arrays in ((on_floats, [holes()]), (on_integers, large("int32"))):
        model = Calling(lambda *xs, fn=fn: fn(ops, *xs))
        assert_close(run_openvino(model, tmp_path, arrays), expected(fn, *arrays))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", ["input", "weight", "logarithm"])
def test_fused_layers_do_not_hide_nan(engine, source):
    model = cornu.Sequential(
        [
            cornu.Input((4, 4, 1)),
            layers.Lambda(ops.log) if source == "logarithm" else layers.Identity(),
            layers.Conv2D(8, 1, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            last := layers.Dense(8, "relu6"),
        ]
    )
    x, wanted = floats(2, 4, 4, 1, low=1), np.zeros((2, 8), bool)
    assert np.isfinite(model.predict_on_batch(x)).all()
    if source == "weight":
        last.bias.assign([NAN] + [0] * 7)
        wanted[:, 0] = True
    else:
        x[1, 2, 3], wanted[1] = NAN if source == "input" else -1, True
    assert_close(np.isnan(model.predict_on_batch(x)), wanted)
