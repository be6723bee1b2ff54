"""Cloning, cutting, copying and changing models, and their state as a tree."""

import copy
import pickle

import numpy as np
import pytest

import cornu
from cornu import layers, ops, tree
from cornu.models import clone_model
from tests.helpers import assert_close, floats

X, Y = floats(6, 3), floats(6, 3, seed=1)


class Own(cornu.Model):
    def __init__(self, units=3, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(units, lambda x: x * 2)

    def call(self, x):
        return self.dense(x)


def branching(lib=cornu):
    a, b, shared = (
        lib.Input((3,), name="a"),
        lib.Input((3,), name="b"),
        lib.layers.Dense(3, name="shared"),
    )
    inner = lib.Sequential([lib.Input((3,)), lib.layers.Dense(3, name="deep")], name="inner")
    middle = lib.layers.Add(name="middle")([shared(a), shared(b) * 2])
    return lib.Model(
        {"a": a, "b": b}, [inner(middle), lib.layers.Dense(1, name="side")(middle)], name="net"
    )


def stack():
    return cornu.Sequential([cornu.Input((3,)), layers.Dense(3, ops.tanh), layers.Dropout(0.5)])


MODELS = [
    (branching, {"a": X, "b": Y}),
    (stack, X),
    (lambda: cornu.Sequential([layers.Dense(2)]), X),
    (Own, X),
]


@pytest.mark.parametrize(("make", "x"), MODELS)
def test_a_clone_has_the_structure_and_new_weights(engine, make, x):
    expected = (model := make())(x)
    (clone := clone_model(model))(x)
    assert [layer.name for layer in clone.layers] == [
        layer.name for layer in model.layers
    ] or make is Own
    assert not np.allclose(clone.get_weights()[0], model.get_weights()[0])
    clone.set_weights(model.get_weights())
    assert_close(clone(x), expected)


@pytest.mark.parametrize("recursive", [False, True])
def test_clone_and_call_functions(recursive):
    model, met = branching(), []

    def keep(layer):
        met.append(layer.name)
        return layer

    def doubling(layer, *args):
        return layer(*args) * 2 if layer.name in ("deep", "side") else layer(*args)

    inputs = [cornu.Input((3,)), layers.InputLayer((3,))]
    clone = clone_model(model, inputs, keep, doubling, recursive)
    assert sorted(met) == sorted(["shared", "middle", "side", "deep" if recursive else "inner"])
    assert clone.inputs[0] is inputs[0]
    first, second = model([X, Y])
    assert_close(clone([X, Y]), [first, second * 2])


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (Own, {"clone_function": id}, "subclass"),
        (stack, {"call_function": id}, "Sequential"),
        (branching, {"input_tensors": []}, "2 inputs"),
    ],
)
def test_bad_clones(make, options, words):
    with pytest.raises(ValueError, match=words):
        clone_model(make(), **options)


def test_a_model_cut_from_a_graph_shares_its_layers(engine, keras, tmp_path):
    model = branching()
    middle = model.get_layer("middle").output
    front, back = cornu.Model(model.input, middle), cornu.Model(middle, model.output)
    assert set(front.weights) | set(back.weights) == set(model.weights)
    assert_close(back(front([X, Y])), model([X, Y]))
    for whole, x in ((back, X), (model, {"a": X, "b": Y})):
        whole.save(tmp_path / "m.keras")
        assert_close(cornu.saving.load_model(tmp_path / "m.keras")(x), whole(x))
        assert_close(
            list(map(np.array, keras.saving.load_model(tmp_path / "m.keras")(x))), whole(x)
        )


def test_a_cut_through_one_of_a_layers_outputs():
    x = cornu.Input((4,))
    left, right = ops.split(x, 2, 1)
    model = cornu.Model([x, cornu.Input(tensor=right)], left + right)
    assert_close(model([floats(2, 4), floats(2, 2)]), floats(2, 4)[:, :2] + floats(2, 2))
    assert cornu.Model(x, left + right).output_shape == (None, 2)


def test_an_input_may_wrap_a_bare_symbol():
    symbol = cornu.KerasTensor((None, 3), "int32")
    assert cornu.Input(tensor=symbol, name="ids") is symbol
    assert cornu.Model(symbol, symbol + 1).layers[0].name == "ids"
    with pytest.raises(ValueError, match="does not have"):
        cornu.Input((4,), tensor=symbol)


def trained(model):
    model.compile(cornu.optimizers.Adam(name="adam"), "mse", metrics=["mae"])
    model.train_on_batch(X, Y)
    return model


def test_the_state_tree_has_keras_form(keras):
    def paths(lib):
        model = lib.Sequential(
            [
                lib.Input((3,)),
                lib.layers.Dense(3, name="d"),
                lib.layers.BatchNormalization(name="n"),
            ],
            name="s",
        )
        model.compile(
            lib.optimizers.Adam(name="adam"), "mse", metrics=[lib.metrics.MeanAbsoluteError()]
        )
        model.train_on_batch(X, Y)
        return {
            path: x.shape for path, x in tree.flatten_with_path(model.get_state_tree("numpy_array"))
        }

    cornu.set_backend("torch")
    assert paths(cornu) == paths(keras)


@pytest.mark.parametrize("value_format", ["backend_tensor", "numpy_array"])
def test_a_state_tree_takes_training_back(training_engine, value_format):
    model = trained(stack())
    state = model.get_state_tree(value_format)
    expected = model.train_on_batch(X, Y), model.get_weights()
    model.set_state_tree(state)
    assert_close((model.train_on_batch(X, Y), model.get_weights()), expected, 0)
    state["trainable_variables"]["stray"] = 0
    with pytest.raises(ValueError, match="trainable_variables/stray"):
        model.set_state_tree(state)
    assert_close(model.get_weights(), expected[1], 0)


def test_paths_survive_a_file(tmp_path):
    model = cornu.Sequential([branching().get_layer("inner"), layers.Dense(2)])
    model(X)
    model.save(tmp_path / "m.keras")
    assert [w.path for w in cornu.saving.load_model(tmp_path / "m.keras").weights] == [
        w.path for w in model.weights
    ]


def test_variables_with_one_path_are_told_apart():
    model = Own()
    model.pair = [cornu.Variable(float(value), name="twin") for value in (1, 2)]
    assert model.get_state_tree("numpy_array")["trainable_variables"] == {"twin": 1, "twin_1": 2}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_train_on_alike_and_apart(training_engine, duplicate, tmp_path):
    twin = duplicate(model := trained(stack()))
    assert_close(
        [twin.train_on_batch(X, Y), twin.weights], [model.train_on_batch(X, Y), model.weights], 0
    )
    twin.add(layers.Dense(1))
    assert (twin.output_shape, model.output_shape) == ((None, 1), (None, 3))
    graph = duplicate(model := branching())
    graph.save(tmp_path / "m.keras")
    assert_close(cornu.saving.load_model(tmp_path / "m.keras")([X, Y]), model([X, Y]))
    assert not duplicate(model.get_layer("side"))._inbound_nodes


def test_freezing_after_compiling_takes_effect(training_engine):
    model = trained(cornu.Sequential([layers.Dense(3), layers.Dense(3)]))
    for trainable in (False, True):
        model.layers[0].trainable, before = trainable, model.get_weights()
        model.train_on_batch(X, Y)
        changed = [
            not np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)
        ]
        assert changed == [trainable, trainable, True, True]


@pytest.mark.parametrize("change", ["unfreeze", "add_weight", "enable_lora"])
def test_weights_that_the_optimizer_has_not_met_are_named(training_engine, change):
    model = trained(
        cornu.Sequential([layers.Dense(3, trainable=False, name="low"), layers.Dense(3)])
    )
    low = model.layers[0]
    if change != "unfreeze":
        low = model.layers[1]
    {
        "unfreeze": lambda: setattr(low, "trainable", True),
        "add_weight": lambda: low.add_weight((1,)),
        "enable_lora": lambda: low.enable_lora(1),
    }[change]()
    before = model.get_weights()
    with pytest.raises(ValueError, match=rf"{low.name}/.*`compile` again"):
        model.train_on_batch(X, Y)
    assert_close(model.get_weights(), before, 0)


def test_weights_made_after_compiling_but_before_training_learn(training_engine):
    class Late(cornu.Model):
        def call(self, x):
            if not hasattr(self, "inside"):
                self.inside = self.add_weight((3,), "ones")
            return ops.add(ops.multiply(x, self.inside), self.outside)

    (model := Late()).compile("sgd", "mse")
    model.outside = model.add_weight((3,), "ones")
    model.train_on_batch(X, Y)
    assert [bool((w != 1).all()) for w in model.get_weights()] == [True, True]
