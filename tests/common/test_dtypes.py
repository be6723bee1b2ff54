import itertools

import numpy as np
import pytest

import cornu
from cornu import ops
from cornu.common import dtypes

KINDS = (*dtypes.ALL, int, float, complex)


@pytest.mark.parametrize("first", KINDS)
def test_promotion_is_jax_own(first):
    import jax.numpy as jnp

    from cornu.engines.jax._compat import enable_x64

    for second in KINDS:
        # 64 bits come out only where they went in, as in JAX's two modes.
        with enable_x64(first in dtypes.NARROW or second in dtypes.NARROW):
            expected = jnp.result_type(*[k(1) if callable(k) else k for k in (first, second)]).name
        if "uint64" in (first, second) or "int64" in (first, second):
            is_weak = not {first, second} & dtypes.INEXACT and expected in dtypes.INEXACT
            expected = dtypes.NARROW[expected] if is_weak else expected  # weak results get floatx
        assert dtypes.result_type(first, second) == expected, second


def test_promotion_ignores_order():
    for kinds in itertools.combinations(KINDS, 3):
        assert len({dtypes.result_type(*order) for order in itertools.permutations(kinds)}) == 1


def test_weak_floats_follow_floatx():
    cornu.config.set_floatx("float16")
    assert dtypes.result_type("int32", float) == dtypes.result_type() == "float16"


@pytest.mark.parametrize("name", ["bool", "uint8", "int32", "bfloat16", "float32", "complex64"])
def test_every_engines_dtypes_are_named(engine, name):
    assert dtypes.standardize_dtype(ops.zeros(1, name).dtype) == name
    assert dtypes.from_numpy(dtypes.to_numpy(name)) == name


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(None, "float32"), (float, "float32"), (int, "int32"), (bool, "bool"), (np.int8, "int8")],
)
def test_standardize(dtype, name):
    assert dtypes.standardize_dtype(dtype) == name
    assert dtypes.is_float_dtype(dtype) == name.startswith("float")
    assert dtypes.is_int_dtype(dtype) == name.startswith("int")


@pytest.mark.parametrize("dtype", ["float33", 3, np.dtype("M8[s]")])
def test_unknown_dtypes_are_refused(dtype):
    with pytest.raises(ValueError, match="float32"):
        dtypes.standardize_dtype(dtype)


@pytest.mark.parametrize("dtype", ["string", str, np.dtype("U3"), np.dtype(object)])
def test_text_has_a_name_but_no_tensors(dtype):
    assert dtypes.standardize_dtype(dtype) == "string"
    for make in (ops.zeros, lambda *args: cornu.Variable("zeros", *args)):
        with pytest.raises(ValueError, match="numbers only"):
            make((2,), dtype)
