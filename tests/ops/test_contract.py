"""What every op promises. Eager values are always checked; the rest by sample unless `slow`."""

import functools
import importlib
import inspect
import operator
import warnings

import numpy as np
import pytest

import cornu
from cornu import ops, tree
from cornu.common import dtypes
from cornu.common.state import local
from cornu.core.conversion import shapes_differ
from cornu.ir.recorder import UnsupportedOpError
from cornu.transforms.compilation import Compiled
from cornu.transforms.recorded import Recorded
from tests.export.runtimes import Calling, exported, run_onnx
from tests.helpers import (
    COMPILING_ENGINES,
    ENGINES,
    TRAINING_ENGINES,
    assert_close,
    finite_differences,
    weighted_sum,
)
from tests.ops.contract import OPEN_SIZES, all_invalid, all_kinks, all_rows, function
from tests.sampling import sampled

ROWS = all_rows()
WITH_TENSORS = [row for row in ROWS if row.arrays]
# Ops that do not map tensors to tensors, and where they are tested instead.
DEDICATED = {
    "cond": "test_control_flow.test_cond",
    "scan": "test_control_flow.test_scan",
    "while_loop": "test_control_flow.test_while_loop",
    "fori_loop": "test_mapping.test_fori_loop",
    "switch": "test_mapping.test_switch",
    "map": "test_mapping.test_maps",
    "vectorized_map": "test_mapping.test_maps",
    "vectorize": "test_mapping.test_vectorize",
    "associative_scan": "test_mapping.test_associative_scan",
    "custom_gradient": "test_gradients.test_custom_gradient",
    "jvp": "test_gradients.test_jvp",
    "elastic_transform": "test_image.test_elastic_transform",
    "grad": "test_gradients.test_grad_takes_argnums_and_structures",
    "convert_to_numpy": "test_tensors.test_conversions_share_no_memory",
    "dtype": "test_tensors.test_questions_about_tensors",
    "is_tensor": "test_tensors.test_questions_about_tensors",
    "ndim": "test_tensors.test_questions_about_tensors",
    "shape": "test_tensors.test_questions_about_tensors",
}
# `test_sparse.py` tries these, which not every engine has.
ELSEWHERE = {"sparse", "ragged"}
OWN = {"linear_cross_entropy"}  # which Keras does not have
NAMESPACES = ["ops", "ops.numpy", "ops.nn", "ops.linalg", "ops.image", "random", "backend"]
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2}


def matrix(rows, engines, one_in):
    """Run a check for each row and engine: one case in `one_in` by default, the rest if `slow`."""

    def decorate(test):
        cases = [
            sampled(row, engine, name=f"{row.id}-{engine}", one_in=one_in, salt=test.__name__)
            for row in rows
            for engine in engines
        ]
        return pytest.mark.parametrize(("row", "engine"), cases, indirect=["engine"])(test)

    return decorate


def tensors(row):
    return [ops.convert_to_tensor(x) for x in row.arrays]


def check(row, result):
    outputs, expected = tree.flatten(result), row.expected()
    assert all(ops.is_tensor(y) for y in outputs)
    assert [ops.dtype(y) for y in outputs] == [y.dtype.name for y in expected]
    assert [tuple(y.shape) for y in outputs] == [y.shape for y in expected]
    tolerance = TOLERANCES.get(expected[0].dtype.name, 1e-5)
    assert_close(row.settled(outputs), row.settled(expected), tolerance)


def test_every_public_op_is_covered():
    public = {*ops.__all__, *ops.image.__all__} - {"image", "linalg", "nn", "numpy"}
    assert public == {row.name for row in ROWS} | DEDICATED.keys()
    for place in DEDICATED.values():
        module, test = place.split(".")
        assert hasattr(importlib.import_module(f"tests.ops.{module}"), test)


@pytest.mark.parametrize("name", sorted({row.name for row in ROWS}))
def test_every_argument_gets_another_value_than_its_default(name):
    signature = inspect.signature(function(name))
    untried = {n: p.default for n, p in signature.parameters.items() if p.default is not p.empty}
    for row in (row for row in ROWS if row.name == name):
        for key, value in signature.bind(*row.args, **row.kwargs).arguments.items():
            if key in untried and repr(value) != repr(untried[key]):
                del untried[key]
    assert untried.keys() - ELSEWHERE == ({"fill_mode"} if name == "resize" else set())  # one value


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_names_and_parameters_are_those_of_keras(keras, namespace):
    def parameters(fn):
        found = inspect.signature(fn).parameters.values()
        return [p.name for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]

    ours, theirs = map(operator.attrgetter(namespace), (cornu, keras))
    assert set(ours.__all__) - OWN == {name for name in vars(theirs) if name[0] != "_"}
    for name in set(ours.__all__) - OWN:
        if callable(mine := getattr(ours, name)):
            assert parameters(mine) == parameters(getattr(theirs, name)), name


@matrix(ROWS, ENGINES, one_in=1)
def test_value(row, engine):
    check(row, row.run(*tensors(row)))


def _as_list(x, convert):
    # A list says nothing of narrow dtypes, or of the axes behind an empty one.
    plain = x.ndim and x.size and x.dtype.name in ("float32", "int32", "bool")
    return convert(x) if plain else x


FORMS = {
    "array": lambda x: x,
    "variable": cornu.Variable,
    "list": lambda x: _as_list(x, np.ndarray.tolist),
    "variables in a list": lambda x: _as_list(x, lambda x: [cornu.Variable(part) for part in x]),
}


@matrix(WITH_TENSORS, ENGINES, one_in=40)
def test_other_inputs(row, engine):
    for convert in FORMS.values():
        check(row, row.run(*map(convert, row.arrays)))
    args, kwargs = row.filled(map(cornu.Variable, row.arrays))
    signature = inspect.signature(function(row.name))
    if all(p.kind is not p.VAR_POSITIONAL for p in signature.parameters.values()):
        check(row, function(row.name)(**signature.bind_partial(*args).arguments, **kwargs))


def _is_plain_float(row):
    kinds = {x.dtype.name for x in row.arrays} & dtypes.INEXACT
    usual = all(x.size and np.isfinite(x).all() for x in row.arrays)
    return kinds == {"float32"} and usual and row.smooth and not (row.dtype or row.settle)


SMOOTH = [row for row in ROWS if _is_plain_float(row)]


def _of_floats(row, fn):
    """Give the row's float arrays, and `fn` of the op's result as a function of those."""

    def function(values):
        fill = iter(values)
        return fn(row.run(*[next(fill) if x.dtype.kind == "f" else x for x in row.arrays]))

    return [x for x in row.arrays if x.dtype.kind == "f"], function


@functools.cache
def _expected_gradients(position):
    primals, function = _of_floats(SMOOTH[position], weighted_sum)
    with cornu.use_backend("numpy"):
        return finite_differences(function, primals)


@matrix(SMOOTH, TRAINING_ENGINES, one_in=40)
def test_gradient(row, engine):
    primals, function = _of_floats(row, weighted_sum)
    position = [other.id for other in SMOOTH].index(row.id)
    assert_close(ops.grad(function)(primals), _expected_gradients(position), 1e-4)


@matrix(SMOOTH, ENGINES, one_in=60)
@pytest.mark.parametrize("half", TOLERANCES)
def test_half_precision(row, engine, half):
    primals, function = _of_floats(row, tree.flatten)
    rounded = [x.astype(dtypes.to_numpy(half)) for x in primals]
    with cornu.use_backend("numpy"):
        wide = function([x.astype("float32") for x in rounded])
    outputs = function([ops.convert_to_tensor(x) for x in rounded])
    kind = "float32" if row.stays_wide else half
    assert [ops.dtype(y) for y in outputs] == [y.dtype.name.replace("float32", kind) for y in wide]
    assert_close(outputs, wide, TOLERANCES[half])


def _symbolic(row, shapes):
    symbols = [cornu.KerasTensor(s, x.dtype) for s, x in zip(shapes, row.arrays, strict=True)]
    return [(y.shape, y.dtype) for y in tree.flatten(row.run(*symbols))]


@matrix(WITH_TENSORS, ["numpy"], one_in=1)
def test_symbolic(row, engine, monkeypatch):
    monkeypatch.delattr("cornu.core.shape_inference._on_engine")  # the shape rules alone must do
    specs = [(y.shape, y.dtype.name) for y in row.expected()]
    found = _symbolic(row, [x.shape for x in row.arrays])
    if row.by_value:
        assert [dtype for _, dtype in found] == [dtype for _, dtype in specs]
        assert any(None in shape for shape, _ in found)
        assert not any(shapes_differ(a, b) for (a, _), (b, _) in zip(found, specs, strict=True))
        return
    assert found == specs
    # An output size has to be unknown if, and only if, it follows the unknown input sizes.
    grown = tree.flatten(row.run(*[np.resize(x, row.open_shape(x, 13)) for x in row.arrays]))
    found = _symbolic(row, [row.open_shape(x) for x in row.arrays])
    for (shape, dtype), (known, name), other in zip(found, specs, grown, strict=True):
        assert dtype == name
        for size, a, b in zip(shape, known, other.shape, strict=True):
            assert size == (a if a == b else None) or (row.vague and size is None)


@matrix(ROWS, COMPILING_ENGINES[:3], one_in=60)
def test_jit(row, engine):
    compiled = cornu.jit(lambda *xs: row.run(*xs))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if row.by_value else "error", ".*runs uncompiled")
        cornu.common.settings.settings.inductor = (
            False  # seconds for each row, and none of our code
        )
        check(row, compiled(*tensors(row)))
    assert compiled.trace_count == (not row.by_value or engine == "tensorflow")


def _is_beyond(row, target):
    """Tell whether the runtime may lack what a row needs. See docs/details/export.md."""
    kinds = {x.dtype.name for x in (*row.arrays, *row.expected())}
    return bool(kinds & dtypes.COMPLEXES) or row.name in LACKING[target]


_FACTORISING = (
    "cholesky cholesky_inverse eig eigh inv logdet lstsq lu_factor matrix_power matrix_rank norm "
    "perspective_transform pinv qr slogdet solve solve_triangular svd"
)
LACKING = {"onnx": {*_FACTORISING.split(), "gammainc", "ldexp", "nextafter", "view"}}
LACKING["openvino"] = LACKING["onnx"] | {"det"}


@matrix(WITH_TENSORS, ["torch"], one_in=4)
def test_recorded(row, engine):
    def run(*xs):
        return row.run(*xs)

    check(row, Recorded(run, run, "auto", tuple)(*tensors(row)))


@pytest.mark.parametrize("sizes", ["fixed", "open"])
@matrix(WITH_TENSORS, ["openvino"], one_in=12)
def test_compiled_by_openvino(row, engine, sizes):
    def open_axes(shape):
        return [
            at
            for at, n in enumerate(shape)
            if n in OPEN_SIZES and not row.fixed and sizes == "open"
        ]

    compiled = Compiled(lambda *xs: row.run(*xs), open_axes=open_axes)
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore" if _is_beyond(row, engine) else "error", ".*runs uncompiled"
        )
        result = compiled(*tensors(row))
    check(row, result)


@matrix(WITH_TENSORS, ["numpy"], one_in=6)
def test_onnx(row, engine, tmp_path):
    specs = [cornu.KerasTensor(row.open_shape(x), x.dtype) for x in row.arrays]
    try:
        path = exported(Calling(row.run), tmp_path, input_signature=[specs])
    except UnsupportedOpError:
        assert _is_beyond(row, "onnx")
        assert not list(tmp_path.iterdir())
    else:
        check(row, run_onnx(path, row.arrays))


@matrix(WITH_TENSORS, ["tensorflow"], one_in=12)
def test_unknown_sizes(row, engine):
    import tensorflow as tf

    specs = [tf.TensorSpec(row.open_shape(x), x.dtype) for x in row.arrays]
    check(row, tf.function(row.run, input_signature=specs, autograph=False)(*tensors(row)))


@matrix(ROWS, ["torch", "tensorflow", "numpy"], one_in=20)
def test_composites_without_overrides(row, engine, monkeypatch):
    monkeypatch.setattr(local.engine, "fused", {})
    check(row, row.run(*tensors(row)))


@matrix(all_invalid(), ENGINES, one_in=1)
def test_invalid_arguments(row, engine):
    with pytest.raises(row.oracle) as raised:
        row.run(*tensors(row))
    assert raised.type.__module__ in ("builtins", "cornu.common.errors")


@matrix(all_kinks(), TRAINING_ENGINES, one_in=3)
def test_kinks(row, engine):
    def gradients():
        first, *rest = tensors(row)
        return ops.convert_to_numpy(ops.grad(lambda x: tree.flatten(row.run(x, *rest))[0])(first))

    found = gradients()
    assert np.isfinite(found).all()
    if row.oracle is not None:
        assert_close(found, np.float32(row.oracle))
    elif engine != "torch":
        with cornu.use_backend("torch"):
            assert_close(found, gradients())
