"""The three ways to write a model, and their files in both directions."""

import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cornu
from cornu import Input, Model, Sequential, layers, ops, tree
from cornu.common.errors import ShapeError
from tests.helpers import assert_close, floats

X, Y = floats(2, 3), floats(2, 3, seed=1)
TOKENS = np.array([[1, 2, 3, 0], [3, 0, 0, 0]], "int32")


def declared(lib):
    dense = lib.layers.Dense
    return lib.Sequential([lib.Input((3,)), dense(4, "relu"), lib.Sequential([dense(2)])]), X


def deferred(lib):
    return lib.Sequential([lib.layers.Embedding(4, 3, mask_zero=True), lib.layers.LSTM(2)]), TOKENS


def structured(lib):
    a, b, c = (lib.Input((3,), name=name) for name in "abc")
    shared = lib.layers.Dense(2)
    outputs = {"z": [shared(c), shared(a)], "y": lib.layers.Dense(1)(b)}
    return lib.Model({"pair": [b, a], "one": c}, outputs), {"pair": [X, Y], "one": X + Y}


def nested(lib, shares=False):
    a, b, x = (lib.Input((3,)) for _ in range(3))
    shared = lib.layers.Dense(3)
    inner = lib.Model([a, b], [shared(a) + b, lib.layers.BatchNormalization()(b)])
    first = inner([x, (shared if shares else lib.layers.Dense(3))(x)])
    return lib.Model(x, inner(first[::-1], training=False)), X


def with_operators(lib):
    x = lib.Input((3,))
    h = 1 - lib.layers.Dense(4)(x * 2 + X[0]) / 3
    left, right = lib.ops.split(h, 2, axis=-1)
    return lib.Model(x, lib.ops.mean(-left * right**2, axis=1, keepdims=True) + h[:, 1:]), X


def masked(lib):
    kinds, tokens = lib.layers, lib.Input((None,), dtype="int32")
    x = kinds.Embedding(4, 3, mask_zero=True)(tokens)
    h = kinds.Dense(3)(x)  # Keras' attention takes the mask off the tensor that it is given
    x = kinds.Add()([x, kinds.MultiHeadAttention(2, 2)(h, h)])
    x = kinds.Concatenate()([x, kinds.Dense(2)(x)])
    return lib.Model(
        tokens, [kinds.GlobalAveragePooling1D()(x), lib.Sequential([kinds.LSTM(2)])(x)]
    ), TOKENS


def subclassed(lib):
    class Mine(lib.Model):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.z, self.a = lib.layers.Dense(units), [lib.layers.Dense(3), lib.layers.Dense(4)]

        def call(self, x):
            return self.z(self.a[1](self.a[0](x)))

    if lib is not cornu:  # Keras writes no automatic config for a model
        Mine.get_config = lambda self: {"units": 2}
    return Mine(2), X


def subclassed_graph(lib):
    class Mine(lib.Model):
        def __init__(self, units, **kwargs):
            x, head = lib.Input((3,)), lib.layers.Dense(units)
            super().__init__(inputs=x, outputs=head(lib.layers.Dense(4)(x)), **kwargs)
            self.head, self.units = head, units

        def get_config(self):
            return {"units": self.units}

    return Mine(2), X


MODELS = [
    declared,
    deferred,
    structured,
    nested,
    with_operators,
    masked,
    subclassed,
    subclassed_graph,
]


def ready(make, lib):
    model, data = make(lib)
    model(data)
    model.set_weights(
        [floats(*w.shape, low=0.1, high=0.9, seed=i) for i, w in enumerate(model.weights)]
    )
    return model, data


def check_files(ours, theirs, data, keras, folder):
    expected = theirs(data)
    for model, twin, reader in ((ours, theirs, keras), (theirs, ours, cornu)):
        model.save(folder / "model.keras")
        custom = {"Mine": type(twin)}
        assert_close(reader.saving.load_model(folder / "model.keras", custom)(data), expected)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.one_in(2)
def test_models_equal_keras(keras, make, engine):
    (ours, data), (theirs, _) = ready(make, cornu), ready(make, keras)
    assert [type(x).__name__ for x in ours.layers] == [type(x).__name__ for x in theirs.layers]
    tree.assert_same_structure(ours(data), theirs(data))
    assert_close(ours(data), theirs(data))


@pytest.mark.parametrize("make", MODELS)
def test_files_open_in_both_directions(keras, make, tmp_path):
    (ours, data), (theirs, _) = ready(make, cornu), ready(make, keras)
    check_files(ours, theirs, data, keras, tmp_path)


@pytest.mark.parametrize("make", MODELS)
def test_copies_are_equal_and_independent(make):
    model, data = ready(make, cornu)
    expected, twins = model(data), [copy.deepcopy(model)]
    if type(model).__name__ != "Mine":  # pickle cannot name a local class
        twins.append(pickle.loads(pickle.dumps(model)))
    twins.append(cornu.models.model_from_json(model.to_json(), {"Mine": type(model)}))
    twins[-1].set_weights(model.get_weights())
    model.set_weights([0 * w for w in model.get_weights()])
    for twin in twins:
        assert_close(twin(data), expected)


def test_a_layer_shared_with_a_nested_model_stays_one(keras, tmp_path):
    for lib in (cornu, keras):  # Keras writes such a file, but cannot open it
        model, data = ready(lambda lib: nested(lib, shares=True), lib)
        model.save(tmp_path / "model.keras")
        loaded = cornu.saving.load_model(tmp_path / "model.keras")
        assert len(loaded.weights) == len(model.weights)
        assert_close(loaded(data), model(data))


def test_masks_outlive_nested_models_and_residual_attention():
    tokens = Input((None,), dtype="int32")
    x = Sequential([layers.Embedding(4, 3, mask_zero=True)])(tokens)
    x = layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)])
    model = Model(tokens, layers.GlobalAveragePooling1D()(x))
    assert_close(model(TOKENS[:1]), model(TOKENS[:1, :3]))


PICKS = st.integers(0, 11)


@settings(max_examples=25)
@given(st.lists(st.tuples(PICKS, PICKS, PICKS), min_size=2, max_size=9), PICKS)
def test_random_graphs_have_keras_order(keras, tmp_path_factory, steps, extra):
    def make(lib):
        tensors = [lib.Input((3,), name=name) for name in "ab"]
        shared = [lib.layers.Dense(3, name=f"dense{i}") for i in range(4)]
        for at, (kind, *sources) in enumerate(steps):
            x, y = (tensors[-1 - source % len(tensors)] for source in sources)
            if kind < 8:
                tensors.append(shared[kind % 4](x))
            else:
                tensors.append(x - y if kind == 8 else lib.layers.Add(name=f"join{at}")([x, y]))
        last = lib.layers.Add(name="last")([tensors[extra % len(tensors)], *tensors[:2]])
        return lib.Model(tensors[:2], [tensors[-1], last]), [X, Y]

    (ours, data), (theirs, _) = ready(make, cornu), ready(make, keras)
    assert [x.name for x in ours.layers] == [x.name for x in theirs.layers]
    check_files(ours, theirs, data, keras, tmp_path_factory.mktemp("graph"))


def test_sequential_grows_and_shrinks():
    model = Sequential([Input((3,))], name="stack")
    model.add(layers.Dense(4, name="a"))
    expected = model(X)
    model.add(top := layers.Dense(2, name="b"))
    assert (model.output_shape, model.weights[-1].path) == ((None, 2), "stack/b/bias")
    assert model.pop() is top
    for bad in (layers.Conv2D(1, 1), layers.Dense(1, name="a"), Input((3,)), layers.Dense):
        with pytest.raises(ValueError):
            model.add(bad)
    assert (model.output_shape, len(model.layers), len(model.weights)) == ((None, 4), 1, 2)
    assert_close(model(X), expected)


def test_a_deferred_sequential_builds_from_a_shape_or_data():
    model = Sequential([layers.Dense(2)])
    assert not (model.built or model.weights)
    with pytest.raises(ShapeError):
        model(floats(3))
    model.build((None, 3))
    assert (model.input_shape, model.count_params()) == ((None, 3), 8)
    assert Sequential([layers.Dense(2, input_shape=(3,))]).output_shape == (None, 2)


def test_data_is_fitted_to_the_inputs():
    a, b = Input((1,), name="a"), Input((3,), dtype="int32", name="b")
    model = Model([a, b], [a * 2, b + 1])
    outputs = model({"b": np.ones((2, 3)), "a": np.ones(2)})
    assert [(y.shape, ops.dtype(y)) for y in outputs] == [((2, 1), "float32"), ((2, 3), "int32")]
    with pytest.raises(ShapeError, match=r"'b'.*\(None, 3\).*\(2, 4\)"):
        model([np.ones(2), np.ones((2, 4))])
    with pytest.raises(ValueError, match=r"nothing for the inputs \['b'\]"):
        model({"a": np.ones(2)})


def test_an_optional_input_may_be_left_out():
    class Either(cornu.Layer):
        def call(self, a, b=None):
            return a if b is None else b

    a, b = Input((3,), name="a"), Input((3,), name="b", optional=True)
    model = Model({"a": a, "b": b}, Either()(a, b))
    assert_close([model({"a": X}), model({"a": X, "b": Y})], [X, Y])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: Model(x, x + Input((3,), name="stray")), "stray.*not among the inputs"),
        (lambda x: Model(x, X), "must be symbolic"),
        (lambda x: Model([x, x], x + 1), "twice"),
        (lambda x: Model(x, layers.Dense(1, name="a")(layers.Dense(1, name="a")(x))), "own name"),
        (lambda x: Model(x, layers.Dense(1, name="head")(x)).get_layer("haed"), "mean 'head'"),
    ],
)
def test_bad_graphs_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make(Input((3,)))


@pytest.mark.parametrize("is_graph", [False, True])
def test_depth_needs_no_recursion(is_graph):
    stack = [layers.Activation("tanh") for _ in range(1100)]
    x = y = Input((3,))
    for layer in stack if is_graph else ():
        y = layer(y)
    model = Model(x, y) if is_graph else Sequential([x, *stack])
    again = cornu.layers.deserialize(json.loads(model.to_json()))
    assert_close(again(X), copy.deepcopy(model)(X))
