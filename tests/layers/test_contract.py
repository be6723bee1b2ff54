"""What every layer promises. Eager values are always checked; the rest by sample unless `slow`."""

import copy
import functools
import inspect
import json
import pickle
import re
import types

import numpy as np
import pytest

import cornu
from cornu import ops, tree
from cornu.core.masks import get_mask
from cornu.serialization import rebuild
from cornu.serialization.builtins import NOT_IN_KERAS
from tests.export.runtimes import exported, run_onnx
from tests.helpers import (
    COMPILING_ENGINES,
    ENGINES,
    TRAINING_ENGINES,
    assert_close,
    floats,
    recorded,
    weighted_sum,
)
from tests.layers.contract import all_rows, arrays, custom_objects
from tests.layers.preprocessing.tables import CATEGORICAL, IMAGE_LAYERS
from tests.sampling import sampled

ROWS = all_rows()
NOT_CALLED = {
    "Layer",
    "InputLayer",
    "PositionEmbedding",
    "RotaryEmbedding",
    "Wrapper",
}  # see test_base.py, test_behaviour.py, test_positions.py and the models' tests
# The first is tried in `preprocessing/`, and the other has only one value.
UNTRIED = {"CategoryEncoding": ["sparse"], "Resizing": ["fill_mode"]}
# See tests/quantizers.
UNTRIED |= {name: ["quantization_config"] for name in ("Dense", "EinsumDense", "Embedding")}


def matrix(engines, one_in):
    """Run a check for each row and engine: one case in `one_in` by default, the rest if `slow`."""

    def decorate(test):
        cases = [
            sampled(row, engine, name=f"{row.id}-{engine}", one_in=one_in, salt=test.__name__)
            for row in ROWS
            for engine in engines
        ]
        return pytest.mark.parametrize(("row", "engine"), cases, indirect=["engine"])(test)

    return decorate


@functools.cache
def oracle(keras, row):
    """Call Keras' layer twice, so that state which the first call leaves is seen too."""
    layer = row.ready(keras)
    first, second = row.run(keras, layer), row.run(keras, layer)
    return types.SimpleNamespace(
        outputs=arrays(first + second),
        first=arrays(first),
        mask=arrays([getattr(first[0], "_keras_mask", None)])[0],
        weights=layer.get_weights(),
        labels=labels(layer),
        loss=sum(arrays(layer.losses)),
    )


def labels(layer):
    return [(re.sub(r"^.*?/|_\d+", "", w.path), tuple(w.shape), w.trainable) for w in layer.weights]


def test_every_public_layer_is_covered():
    public = [getattr(cornu.layers, name) for name in cornu.layers.__all__]
    names = {x.__name__ for x in public if isinstance(x, type) and issubclass(x, cornu.Layer)}
    assert names == {row.name for row in ROWS} | NOT_CALLED | CATEGORICAL | {*IMAGE_LAYERS}


@pytest.mark.parametrize("name", sorted({row.name for row in ROWS}))
def test_every_argument_gets_another_value_than_its_default(name):
    signature = inspect.signature(getattr(cornu.layers, name).__init__)
    untried = {n: p.default for n, p in signature.parameters.items() if p.default is not p.empty}
    for row in (row for row in ROWS if row.name == name):
        for key, value in signature.bind(None, *row.args, **row.kwargs).arguments.items():
            if key in untried and repr(value) != repr(untried[key]):
                del untried[key]
    # test_mixed_precision sets the dtype. For the last, which Keras refuses, see test_behaviour.py.
    untried.pop("lazy_updates", None)  # which Keras lacks; see test_row_gradients.py
    assert untried.keys() <= {"name", "dtype", "synchronized", *UNTRIED.get(name, ())}


@pytest.mark.parametrize(
    "namespace", ["layers", "initializers", "activations", "regularizers", "constraints"]
)
def test_parameters_have_keras_names_positions_and_defaults(keras, namespace):
    def parameters(lib, name):
        found = getattr(getattr(lib, namespace), name)
        return inspect.signature(found.__init__ if isinstance(found, type) else found).parameters

    own = {*NOT_IN_KERAS, "GenerationCache", "legacy_hard_sigmoid"}
    for name in set(getattr(cornu, namespace).__all__) - own:
        mine, other = parameters(cornu, name), parameters(keras, name)
        positional = [n for n, p in mine.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert positional == list(other)[: len(positional)], name
        assert all(mine[n].default == other[n].default for n in mine.keys() & other.keys()), name


@matrix(ENGINES, one_in=1)
def test_values(keras, row, engine):
    layer, expected = row.ready(cornu), oracle(keras, row)
    assert labels(layer) == expected.labels
    first, second = row.run(cornu, layer), row.run(cornu, layer)
    assert all(ops.is_tensor(y) and ops.dtype(y) == "float32" for y in first)
    assert_close(first + second, expected.outputs)
    assert_close(layer.get_weights(), expected.weights)
    assert_close(sum(arrays(layer.losses)), expected.loss)
    mask, *others = arrays(map(get_mask, first))
    np.testing.assert_array_equal(mask, expected.mask, strict=True)
    assert all(mask is None for mask in others)


def is_float(x):
    return x.dtype == "float32"


@functools.cache
def oracle_gradients(keras, row):
    import jax

    layer = row.ready(keras)

    def loss(weights, inputs):
        tensors = [new if is_float(x) else x for new, x in zip(inputs, row.arrays, strict=True)]
        with keras.StatelessScope(list(zip(layer.trainable_variables, weights, strict=True))):
            outputs = row.run(keras, layer, tensors)
        return sum((y * floats(*y.shape, seed=100 + i)).sum() for i, y in enumerate(outputs))

    weights = [v.value for v in layer.trainable_variables]
    return jax.grad(loss, (0, 1))(weights, [x.astype("float32") for x in row.arrays])


@matrix(TRAINING_ENGINES, one_in=60)
def test_gradients(keras, row, engine):
    layer, inputs = row.ready(cornu), [cornu.Variable(x, dtype="float32") for x in row.arrays]

    def loss():
        pairs = zip(inputs, row.arrays, strict=True)
        return weighted_sum(row.run(cornu, layer, [v if is_float(x) else x for v, x in pairs]))

    _, gradients = cornu.value_and_grad(loss, (layer.trainable_variables, inputs))()
    assert_close(gradients, oracle_gradients(keras, row), 1e-4)


@matrix(["numpy"], one_in=1)
def test_symbolic_outputs(keras, row, engine):
    expected, layer = oracle(keras, row), row.layer(cornu)
    sizes = (lambda s: None, lambda s: s, lambda s: s + 6)
    unknown, known, larger = (row.model(cornu, layer, size).outputs for size in sizes)
    assert [(y.shape, y.dtype) for y in known] == [(y.shape, y.dtype.name) for y in expected.first]
    for y, a, b in zip(unknown, known, larger, strict=True):
        assert y.shape == tuple(
            m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)
        )
    assert (get_mask(unknown[0]) is None) == (expected.mask is None)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@matrix(COMPILING_ENGINES, one_in=25)
def test_compiled(keras, row, engine):
    layer, expected = row.ready(cornu), oracle(keras, row)
    compiled = cornu.jit(lambda tensors: row.run(cornu, layer, tensors))
    assert_close(compiled(row.arrays) + compiled(row.arrays), expected.outputs)
    assert_close(layer.get_weights(), expected.weights)


@matrix(["torch"], one_in=8)
def test_recorded(keras, row, engine):
    layer, expected = row.ready(cornu), oracle(keras, row)
    compiled = recorded(lambda tensors: row.run(cornu, layer, tensors))
    assert_close(compiled(row.arrays) + compiled(row.arrays), expected.outputs)
    assert_close(layer.get_weights(), expected.weights)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@matrix(["tensorflow", "openvino"], one_in=25)
def test_compiled_for_open_sizes(row, engine):
    layer, twin = row.ready(cornu), row.ready(cornu)
    compiled = cornu.jit(lambda tensors: row.run(cornu, layer, tensors))
    for cut in (0, 1, 2):  # from the second on, the graph does not know the sizes
        smaller = functools.partial(int.__add__, -cut)
        given = [x[tuple(map(slice, row.open_shape(x, smaller)))] for x in row.arrays]
        assert_close(compiled(given), row.run(cornu, twin, list(map(ops.convert_to_tensor, given))))
    assert compiled.trace_count <= 2


@matrix(["numpy"], one_in=1)
def test_config(keras, row, engine):
    layer = row.layer(cornu)
    config = json.dumps(cornu.layers.serialize(layer))
    twin = cornu.layers.deserialize(json.loads(config), custom_objects(cornu))
    assert json.dumps(cornu.layers.serialize(twin)) == config
    assert_close(row.run(cornu, row.ready(cornu, twin)), oracle(keras, row).first)
    assert_close(sum(arrays(twin.losses)), oracle(keras, row).loss)


@matrix(["numpy"], one_in=1)
@pytest.mark.one_in(4)
def test_copies(keras, row, engine):
    if any(type(layer).__module__.startswith("tests") for layer in row.layer(cornu)._all_layers()):
        copies = [copy.deepcopy]  # its class is local to a function
    else:
        copies = [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))]
    for make in copies:
        twin = make(layer := row.ready(cornu))
        assert not set(twin.variables) & set(layer.variables)
        assert_close(row.run(cornu, twin), oracle(keras, row).first)
    assert_close(row.run(cornu, row.ready(cornu, rebuild(layer))), oracle(keras, row).first)


@matrix(ENGINES, one_in=40)
def test_stateless_call(keras, row, engine):
    model = row.model(cornu, row.ready(cornu))
    state = [
        [v.numpy() for v in vs] for vs in (model.trainable_variables, model.non_trainable_variables)
    ]
    outputs, _ = model.stateless_call(*state, row.arrays)
    assert_close(outputs, oracle(keras, row).first)
    assert_close([model.trainable_variables, model.non_trainable_variables], state, 0)


@pytest.mark.parametrize(
    "row",
    [row for row in ROWS if len(row.arrays) == 1 and not row.inputs[1]],
    ids=lambda row: row.id,
)
@pytest.mark.one_in(2)
def test_compute_output_shape(keras, row):
    shapes = row.layer(cornu).compute_output_shape(row.arrays[0].shape)
    found = []
    tree.map_shape_structure(found.append, shapes)
    assert found == [y.shape for y in oracle(keras, row).first]


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@matrix(ENGINES, one_in=30)
def test_mixed_precision(keras, row, engine, half):
    layer = row.ready(cornu, row.layer(cornu, dtype=f"mixed_{half}"))
    outputs = row.run(cornu, layer)
    assert {w.dtype for w in layer.weights} <= {"float32"}
    assert {ops.dtype(y) for y in outputs} == {half}
    assert {y.dtype for y in row.model(cornu, layer).outputs} == {half}
    assert_close(outputs, oracle(keras, row).first, 0.1)


@pytest.mark.parametrize("writes", [True, False], ids=["to_keras", "from_keras"])
@matrix(["numpy"], one_in=8)
def test_files(keras, row, engine, writes, tmp_path):
    writer, reader = (cornu, keras) if writes else (keras, cornu)
    row.model(writer, row.ready(writer)).save(tmp_path / "model.keras")
    model = reader.saving.load_model(tmp_path / "model.keras", custom_objects(reader))
    expected, mask = oracle(keras, row).first, row.inputs[1].get("mask")
    is_recurrent = row.name in ("GRU", "LSTM", "SimpleRNN") and row.kwargs.get("return_sequences")
    if not writes and is_recurrent and mask is not None:
        # At masked first steps a file gives zeros, as Keras does on TensorFlow and torch. The
        # oracle runs on JAX, where Keras repeats the initial state instead.
        steps = mask[:, ::-1] if row.kwargs.get("go_backwards") else mask
        sequences, *states = cornu.tree.flatten(expected)
        expected = [np.asarray(sequences) * np.logical_or.accumulate(steps, 1)[..., None], *states]
    assert_close(model(row.arrays), expected)


@pytest.mark.filterwarnings("ignore:.*starts from their present values")
@matrix(["numpy"], one_in=1)
def test_onnx(row, engine, tmp_path):
    path = exported(row.model(cornu, row.ready(cornu)), tmp_path)
    for cut in (0, 2):
        smaller = functools.partial(int.__add__, -cut)
        given = [x[tuple(map(slice, row.open_shape(x, smaller)))] for x in row.arrays]
        assert_close(run_onnx(path, given), row.run(cornu, row.ready(cornu), given), 1e-4)
