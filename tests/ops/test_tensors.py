import numpy as np
import pytest

import cornu
from cornu import ops
from cornu.common.errors import ShapeError
from tests.helpers import ENGINES, assert_close, floats

X = floats(2, 3)


def test_questions_about_tensors(engine):
    tensor = ops.convert_to_tensor(X)
    for x in (tensor, X, X.tolist(), cornu.Variable(X), cornu.KerasTensor((2, 3))):
        assert (ops.shape(x), ops.ndim(x), ops.dtype(x)) == ((2, 3), 2, "float32")
    assert (ops.shape(1), ops.ndim(1), ops.dtype(1)) == ((), 0, "int32")
    assert ops.is_tensor(tensor)
    assert not any(map(ops.is_tensor, ([1.0], 1.0, None, cornu.KerasTensor((2,)))))
    assert ops.is_tensor(X) == (engine in ("numpy", "openvino"))


def test_conversions_share_no_memory(engine):
    source = X.copy()
    tensor, variable = ops.array(source), cornu.Variable(X)
    snapshots = [ops.array(variable), ops.copy(variable), ops.convert_to_numpy(variable)]
    source += 1
    ops.convert_to_numpy(tensor)[:] = 0
    variable.assign(source)
    assert_close([tensor, *snapshots], [X] * 4, 0)


@pytest.mark.parametrize("source", ENGINES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool"])
def test_tensors_of_other_engines_are_taken(engine, source, dtype):
    with cornu.use_backend(source):
        foreign = ops.cast([1, 0], dtype)
    joined = ops.concatenate([foreign, foreign])
    assert ops.is_tensor(joined)
    assert ops.dtype(joined) == dtype
    assert_close(joined, np.array([1, 0, 1, 0]))


def test_64_bits_have_to_be_asked_for(large_engine):
    assert ops.dtype(ops.convert_to_tensor(np.ones(2))) == "float32"
    assert ops.dtype(ops.convert_to_tensor(np.arange(2))) == "int32"
    with pytest.raises(ValueError, match="do not fit int32"):
        ops.convert_to_tensor(np.array([2**40]))
    if large_engine == "jax":
        with pytest.warns(UserWarning, match="float32 instead of float64"):
            ops.zeros(2, "float64")
    else:
        assert ops.convert_to_numpy(ops.cast(np.array(1 + 1e-12), "float64")) == 1 + 1e-12


def test_floatx_is_the_default(engine):
    cornu.config.set_floatx("float16")
    results = ops.zeros(2), ops.convert_to_tensor([0.5]), ops.divide([1], 2), ops.arange(2.0)
    assert {ops.dtype(y) for y in results} == {"float16"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_added_up_in_32_bits(engine, dtype):
    ones = ops.ones((2**17,), dtype)
    results = ops.mean(ones), ops.sum(ones[:4096]), ops.cumsum(ones[:4096])[-1]
    assert_close(results, (1.0, 4096.0, 4096.0))


def test_sizes_may_be_variables(engine):
    assert ops.zeros((cornu.Variable(2), 1)).shape == ops.zeros(cornu.Variable([2, 1])).shape
    assert tuple(ops.reshape(X, cornu.Variable([3, 2])).shape) == (3, 2)


MISTAKES = {
    "text": (lambda: ops.add(["a"], 1), TypeError, "numbers only"),
    "dtype": (lambda: ops.zeros(2, "float33"), ValueError, "float32"),
    "None size": (lambda: ops.reshape(X, (None, 3)), TypeError, "ops.shape"),
    "axis": (lambda: ops.sum(X, 2), ValueError, "out of range"),
    "axis twice": (lambda: ops.sum(X, (1, -1)), ValueError, "twice"),
    "empty max": (lambda: ops.max(X[:0], 0), ShapeError, "initial"),
    "squeeze": (lambda: ops.squeeze(X, 0), ShapeError, "not 1"),
    "split": (lambda: ops.split(X, 2, 1), ShapeError, "equal parts"),
    "index": (lambda: ops.get_item(X, 2), IndexError, "out of range"),
    "mask index": (lambda: ops.get_item(np.ones(3), np.ones(2, bool)), IndexError, "mask"),
    "float index": (lambda: ops.get_item(X, X), IndexError, "integers"),
    "matmul": (lambda: ops.matmul(X, 2.0), ShapeError, "scalars"),
    "einsum": (lambda: ops.einsum("ab,bc", X), ValueError, "operands"),
    "window": (lambda: ops.max_pool(X[None], 3), ShapeError, "does not fit"),
    "kernel": (lambda: ops.conv(X[None], floats(1, 2, 2)), ShapeError, "does not suit"),
    "labels": (lambda: ops.categorical_crossentropy([0, 1], X), ShapeError, "sparse"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise_alike(engine, name):
    fn, error, words = MISTAKES[name]
    with pytest.raises(error, match=words):
        fn()


def test_sizes_may_be_tensors(engine):
    two = ops.array(2)
    assert tuple(ops.one_hot([1], two).shape) == (1, 2)
    assert tuple(ops.tile([1], [two]).shape) == (2,)
    assert tuple(ops.pad([1], [(two, 0)], "edge").shape) == (3,)


def test_indices_out_of_range(engine):
    for pick in (ops.take, ops.take_along_axis):
        if engine == "jax":
            assert np.isnan(pick(np.ones((1, 2), "float32"), [[9]], 1)).all()
        else:
            with pytest.raises(IndexError, match="out of range"):
                pick(np.ones((1, 2), "float32"), [[9]], 1)


PAIRS = """add subtract multiply divide floor_divide mod fmod power maximum minimum fmax fmin
    gcd lcm bitwise_and bitwise_or bitwise_xor left_shift right_shift equal less greater_equal
    heaviside copysign hypot divide_no_nan float_power kron outer inner dot""".split()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_a_small_integer_counts_as_a_tensor_of_the_others_dtype(engine, dtype):
    x, three = ops.array([1, 4, 5], dtype), ops.array(3, dtype)
    for name in PAIRS:
        found, expected = getattr(ops, name)(x, 3), getattr(ops, name)(x, three)
        assert ops.is_tensor(found), name
        assert ops.dtype(found) == ops.dtype(expected), name
        assert_close(found, expected, 0)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_checks_on_constants_do_not_keep_jax_from_compiling():
    cornu.set_backend("jax")
    counts, half = ops.convert_to_tensor([1, 2]), ops.convert_to_tensor(0.5)
    negative = -counts

    def checked(x, power):
        draws = cornu.random.binomial((2,), counts, half, seed=0)
        return ops.power(x, power), ops.shape(draws)[0]

    powers, size = cornu.jit(checked)(counts, 2)
    assert (powers.tolist(), size) == ([1, 4], 2)
    with pytest.raises(ValueError, match="no negative powers"):
        cornu.jit(lambda x: checked(x, negative))(counts)
