"""Every op's result dtypes: the same on every engine and symbolically, and those of JAX."""

import importlib
import warnings

import numpy as np
import pytest

import cornu
from cornu import ops, tree
from cornu.common import dtypes
from cornu.core.shape_inference import is_ours
from tests.helpers import ENGINES, assert_close, skip_where_jax_is_narrow
from tests.ops.contract import all_rows
from tests.sampling import sampled

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 float16 bfloat16 complex64".split()
WIDE = ["int64", "float64"]
# The first row of each op with tensors; its first array sets which of them change their dtype.
ROWS = list({row.name: row for row in all_rows()[::-1] if row.arrays}.values())
# Where cornu follows Keras, and not JAX.
OWN_RULES = {"ceil", "floor", "einsum", "matmul", "histogram", "bincount", "full", "unravel_index"}
SHARED = {name for name in ops.numpy.__all__ if hasattr(np, name)} - OWN_RULES


def _arrays(row, dtype):
    """Give small positive values, so that no dtype overflows and no integer is divided by zero."""
    kind = row.arrays[0].dtype

    def changed(x):
        small = np.abs(np.nan_to_num(x.real.astype(float), posinf=1, neginf=1)).astype(int) % 3 + 1
        if x.shape[-2:] == (3, 3):  # factorisations need a positive definite matrix
            small = np.broadcast_to(np.eye(3) * 3, x.shape)
        if row.name == "perspective_transform" and x.shape == (4, 2):
            small = np.array([[1, 1], [3, 1], [1, 3], [3, 3]])  # no three in a line
        return small.astype(dtypes.to_numpy(dtype))

    return [changed(x) if x.dtype == kind else x for x in row.arrays]


def _outcome(row, tensors):
    try:
        return tree.flatten(row.run(*tensors))
    except (TypeError, ValueError) as error:
        if not is_ours(error):
            raise
        return type(error)


def _cases(names, one_in):
    return [
        sampled(row, name, engine, name=f"{row.name}-{name}-{engine}", one_in=one_in)
        for row in ROWS
        for name in names
        for engine in ENGINES
    ]


def _check(row, dtype):
    arrays = _arrays(row, dtype)
    found = _outcome(row, [ops.convert_to_tensor(x, x.dtype) for x in arrays])
    symbols = _outcome(row, [cornu.KerasTensor(x.shape, x.dtype) for x in arrays])
    with cornu.use_backend("numpy"), warnings.catch_warnings(action="ignore"):
        expected = _outcome(row, arrays)
    if isinstance(expected, type):
        assert found is expected
        return
    assert [ops.dtype(y) for y in found] == [y.dtype for y in symbols]
    if row.settle is None:  # with such values, even their settled form is not unique
        assert_close(found, expected, {"bfloat16": 6e-2, "float16": 1e-2}.get(dtype, 1e-4))


@pytest.mark.parametrize(("row", "dtype", "engine"), _cases(DTYPES, 50), indirect=["engine"])
def test_engines_agree(row, dtype, engine):
    _check(row, dtype)


@pytest.fixture
def explicit_x64(request):
    cornu.config.set_x64_mode("explicit_x64")
    skip_where_jax_is_narrow(request.node.name)
    yield
    cornu.config.set_x64_mode("off")


@pytest.mark.parametrize(("row", "dtype", "engine"), _cases(WIDE, 50), indirect=["engine"])
def test_engines_agree_in_64_bits(row, dtype, engine, explicit_x64):
    _check(row, dtype)


@pytest.mark.parametrize(
    "row", [sampled(r, name=r.name, one_in=3) for r in ROWS if r.name in SHARED and not r.by_value]
)
def test_dtypes_are_those_of_jax(row):
    jax = importlib.import_module("jax")
    for dtype in DTYPES[: -1 if row.name.endswith("space") else None]:  # JAX warns of complex ends
        arrays = _arrays(row, dtype)
        ours = _outcome(row, [cornu.KerasTensor(x.shape, x.dtype) for x in arrays])
        if isinstance(ours, type):
            continue
        try:
            theirs = jax.eval_shape(lambda *xs: row.run(*xs, namespace=jax.numpy), *arrays)
        except (TypeError, ValueError):
            continue
        assert [y.dtype for y in ours] == [y.dtype.name for y in tree.flatten(theirs)], dtype


def test_64_bits_are_honoured_on_request(engine, explicit_x64):
    x = cornu.Variable(1 + 2.0**-40, dtype="float64")
    assert float(cornu.jit(lambda y: ops.subtract(x, y))(ops.ones((), "float64"))) == 2.0**-40
    assert float(ops.log10(ops.array(3.0, "float64"))) == pytest.approx(np.log10(3), 1e-14)
    assert int(ops.add(ops.array(2**40, "int64"), 1)) == 2**40 + 1
    assert (ops.dtype(ops.ones(1)), ops.dtype(ops.arange(2))) == ("float32", "int32")
    assert cornu.config.x64_mode() == "explicit_x64"


@pytest.mark.parametrize("engine", ["jax"], indirect=True)
def test_64_bits_are_never_narrowed_in_silence(engine):
    for make in (
        lambda: ops.zeros(1, "float64"),
        lambda: ops.cast(1, "int64"),
        lambda: ops.eye(2, dtype="float64"),
        lambda: ops.linspace(0, 1, dtype="float64"),
        lambda: cornu.random.normal((), dtype="float64"),
    ):
        with pytest.warns(UserWarning, match="set_x64_mode"):
            assert ops.dtype(make()).endswith("32")
    with pytest.raises(ValueError, match="explicit_x64"):
        cornu.config.set_x64_mode("enable_x64")


def test_floatx_is_the_dtype_of_new_floats(engine):
    cornu.config.set_floatx("float16")
    made = ops.ones(1), ops.sqrt([1, 2]), ops.hanning(3), ops.linspace(0, 1), ops.median([1, 2])
    assert {ops.dtype(x) for x in made} == {"float16"}
