"""What `Layer` does around a user's `build` and `call`."""

import copy
import pickle

import numpy as np
import pytest

import cornu
from cornu import Layer, layers, ops
from cornu.common.errors import ShapeError
from cornu.core.masks import get_mask
from tests.helpers import assert_close, floats

X = floats(2, 3)
TOKENS = np.array([[1, 2, 0], [3, 0, 0]], "int32")


class Block(Layer):
    def __init__(self, units, rate=0.5, **kwargs):
        super().__init__(**kwargs)
        self.parts = [layers.Dense(units, name="dense"), layers.BatchNormalization(name="norm")]
        self.dropout = layers.Dropout(rate)

    def call(self, x):
        x = self.parts[1](self.parts[0](x))
        self.add_loss(ops.sum(x))
        return self.dropout(x)


class Outer(Layer):
    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, x):
        return self.inner(x)


class Spy(Layer):
    supports_masking = True

    def call(self, x, training=None, mask=None):
        vars(self)["seen"] = training, mask
        return x


def test_build_runs_once_at_the_first_call(engine):
    shapes = []

    class Lazy(Layer):
        def build(self, a_shape, b_shape):
            shapes.append((a_shape, b_shape))
            self.w = self.add_weight(b_shape[-1:], "ones")

        def call(self, a, b):
            return ops.multiply(b, self.w)

    layer = Lazy()
    assert not layer.built
    assert_close(
        [cornu.jit(layer)(floats(4), X) if engine != "numpy" else layer(floats(4), X)], [X]
    )
    layer(floats(4), b=X)
    assert (shapes, layer.built, layer.count_params()) == ([((4,), (2, 3))], True, 3)


def test_a_failed_build_leaves_no_extra_weights():
    class Picky(Layer):
        def build(self, shape):
            self.w = self.add_weight(shape[-1:])
            assert len(shape) == 2

        def call(self, x):
            return x

    layer = Picky()
    with pytest.raises(AssertionError):
        layer(floats(4))
    layer(X)
    assert [w.shape for w in layer.weights] == [(3,)]


@pytest.mark.parametrize("first", [X, cornu.Input((3,))], ids=["eager", "symbolic"])
def test_paths_follow_the_nesting(first):
    layer = Outer(Block(2, name="block"), name="outer")
    layer(first)
    paths = [w.path for w in layer.trainable_weights]
    assert paths == [
        f"outer/block/{p}" for p in ("dense/kernel", "dense/bias", "norm/gamma", "norm/beta")
    ]


def test_variables_come_in_keras_order(keras):
    def listed(lib):
        class Mixed(lib.layers.Layer):
            def __init__(self):
                super().__init__()
                self.z = {"b": lib.layers.Dense(1), "a": lib.layers.BatchNormalization()}
                self.fixed = self.add_weight(shape=(5,), trainable=False)
                self.noise, self.seeds = lib.layers.Dropout(0.1), lib.random.SeedGenerator(1)
                self.free = self.add_weight(shape=(6,))

            def call(self, x):
                return self.z["b"](self.z["a"](x))

        layer = Mixed()
        layer(X)
        kinds = (
            "weights",
            "variables",
            "trainable_variables",
            "non_trainable_variables",
            "non_trainable_weights",
        )
        return [[tuple(v.shape) for v in getattr(layer, kind)] for kind in kinds]

    assert listed(cornu) == listed(keras)


CHANGES = {
    "append": (lambda s, new: s.items.append(new), "abn"),
    "extend": (lambda s, new: s.items.extend([[new]]), "abn"),
    "set item": (lambda s, new: s.items.__setitem__(0, new), "bn"),
    "set slice": (lambda s, new: s.items.__setitem__(slice(None), (new,)), "bn"),
    "pop": (lambda s, new: s.items.pop(), "b"),
    "nested": (lambda s, new: s.table["key"].insert(0, new), "abn"),
    "set key": (lambda s, new: s.table.update(key=new), "an"),
    "set default": (lambda s, new: s.table.setdefault("more", []).append(new), "abn"),
    "clear": (lambda s, new: s.table.clear(), "a"),
    "replace": (lambda s, new: setattr(s, "items", (new,)), "bn"),
    "delete": (lambda s, new: delattr(s, "table"), "a"),
    "still held": (lambda s, new: (setattr(s, "other", s.items[0]), s.items.clear()), "ab"),
    "twice": (lambda s, new: s.items.extend([new, new]), "abn"),
}


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_attributes_are_tracked(change, expected, copied):
    a, b, new = (layers.Embedding(1, 1, weights=[[0.0]], name=name) for name in "abn")
    holder = Layer()
    holder.items, holder.table = [a], {"key": [b]}
    holder = copy.deepcopy(holder) if copied else holder
    parent = Outer(holder)
    assert len(parent.weights) == 2
    change(holder, new)
    assert "".join(w.path[0] for w in parent.weights) == expected


@pytest.mark.parametrize("training", [None, False, True])
def test_training_and_masks_pass_through_layers_that_take_neither(engine, training):
    spy = Spy()
    y = Outer(Outer(spy))(layers.Embedding(4, 2, mask_zero=True)(TOKENS), training=training)
    assert spy.seen[0] is training
    assert_close([spy.seen[1], get_mask(y)], [TOKENS != 0] * 2)
    spy(X)
    assert spy.seen == (None, None)


def test_training_reaches_any_signature():
    class Variadic(Layer):
        def call(self, *inputs, training=False):
            return ops.add(inputs[0], inputs[1] * float(training))

    class Open(Layer):
        def call(self, x, **kwargs):
            return x * float(kwargs.get("training", False))

    assert_close([Variadic()(X, X), Variadic()(X, X, training=True)], [X, 2 * X])
    assert_close([Open()(X), Open()(X, training=True)], [0 * X, X])


@pytest.mark.filterwarnings("error")
def test_only_a_layer_that_drops_a_mask_warns():
    layers.Flatten()(layers.Embedding(4, 2)(TOKENS))
    with pytest.warns(UserWarning, match="'flat'.*does not support masking"):
        y = layers.Flatten(name="flat")(layers.Embedding(4, 2, mask_zero=True)(TOKENS))
    assert get_mask(y) is None


def test_losses_are_those_of_the_last_call(engine):
    layer = Outer(Block(2))
    layer(cornu.Input((3,)))
    assert layer.losses == []
    layer(2 * X)
    assert_close([ops.sum(layer(X))], layer.losses)


def test_frozen_weights_are_not_penalised():
    layer = layers.Dense(2, kernel_initializer="ones", kernel_regularizer=cornu.regularizers.L1(2))
    layer(X)
    assert_close(layer.losses, [12.0])
    layer.trainable = False
    assert layer.losses == []


def test_trainable_reaches_inner_layers_and_spares_statistics():
    layer = Outer(Block(2))
    layer(X)
    before = [w.path for w in layer.trainable_weights]
    layer.trainable = False
    assert not (layer.trainable_weights or layer.inner.parts[0].trainable)
    assert len(layer.non_trainable_weights) == 6
    layer.trainable = True
    assert [w.path for w in layer.trainable_weights] == before
    layer.inner.parts[0].trainable = False
    assert [w.path for w in layer.trainable_weights] == before[2:]


def test_users_layers_get_a_config():
    layer = Outer(Block(2, rate=0.25, dtype="mixed_float16"), name="outer", trainable=False)
    with cornu.saving.custom_object_scope({"Block": Block}):
        again = Outer.from_config(layer.get_config())
    assert again.get_config() == layer.get_config()
    assert (again.name, again.trainable, again.inner.dropout.rate) == ("outer", False, 0.25)
    assert again.inner is not layer.inner
    assert again.inner.compute_dtype == "float16"


def test_a_written_config_extends_the_base_one():
    class Scaled(layers.Dense):
        def __init__(self, units, factor, **kwargs):
            super().__init__(units, **kwargs)
            self.factor = factor

        def get_config(self):
            return {**super().get_config(), "factor": self.factor}

    again = Scaled.from_config(Scaled(2, 3.0, activation="relu").get_config())
    assert (again.units, again.factor, again.activation) == (2, 3.0, cornu.activations.relu)


@pytest.mark.parametrize("name", ["Dense", "BatchNormalization", "LayerNormalization"])
def test_a_subclass_reads_the_config_that_keras_wrote(keras, name):
    config = getattr(keras.layers, name)(1, name="it").get_config()
    assert type("Mine", (getattr(layers, name),), {}).from_config(config).name == "it"


def test_stateless_call_changes_nothing(engine):
    layer = Block(2, rate=0.0)
    layer(cornu.Input((3,)))
    before, doubled = layer.get_weights(), [2 * w.numpy() for w in layer.trainable_variables]
    fixed = [v.value for v in layer.non_trainable_variables]
    results = layer.stateless_call(doubled, fixed, X, training=True, return_losses=True)
    assert_close(layer.get_weights(), before, 0)
    for variable, value in zip(layer.trainable_variables, doubled, strict=True):
        variable.assign(value)
    assert_close(results, (layer(X, training=True), layer.non_trainable_variables, layer.losses))


@pytest.mark.parametrize(
    ("make", "shapes", "expected"),
    [
        (lambda: Block(4), [(None, 3)], (None, 4)),
        (lambda: layers.Conv2D(2, 3), [(1, None, 8, 3)], (1, None, 6, 2)),
        (lambda: layers.Concatenate(), [[(None, 2), (None, 3)]], (None, 5)),
        (lambda: layers.Embedding(4, 2), [(None, 3)], (None, 3, 2)),
        (lambda: layers.MultiHeadAttention(2, 3), [(None, 4, 5), (None, 6, 7)], (None, 4, 5)),
        (lambda: layers.LSTM(2, return_state=True), [(None, None, 3)], ((None, 2),) * 3),
    ],
)
def test_compute_output_shape_builds_nothing(make, shapes, expected):
    layer = make()
    assert layer.compute_output_shape(*shapes) == expected
    assert layer.weights == []


def test_a_written_output_shape_is_used_instead_of_call():
    class Opaque(Layer):
        def call(self, x):
            return np.asarray(x)[:, :1]

        def compute_output_shape(self, shape):
            return (shape[0], 1)

    assert Opaque()(cornu.Input((3,))).shape == (None, 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_equal_and_independent(engine, clone):
    layer = Outer(Block(2))
    expected = layer(X)
    twin = clone(layer)
    layer.set_weights([0 * w for w in layer.get_weights()])
    assert_close(twin(X), expected)
    assert [w.path for w in twin.trainable_weights] == [w.path for w in layer.trainable_weights]


@pytest.mark.parametrize(
    ("make", "good", "bad"),
    [
        (lambda: layers.Dense(2, name="it"), (2, 3), (2, 4)),
        (lambda: layers.EinsumDense("ab,bc->ac", 2, name="it"), (2, 3), (2, 4)),
        (lambda: layers.Conv2D(2, 1, name="it"), (2, 3, 3, 1), (2, 3, 3)),
        (lambda: layers.LSTM(2, name="it"), (2, 3, 1), (2, 3, 2)),
        (lambda: layers.BatchNormalization(name="it"), (2, 3), (2, 4)),
        (lambda: layers.LayerNormalization(name="it"), (2, 3), (2, 4)),
    ],
)
@pytest.mark.parametrize("given", [np.ones, cornu.KerasTensor])
def test_a_wrong_shape_names_the_layer_and_both_shapes(make, good, bad, given):
    layer = make()
    layer(np.ones(good))
    with pytest.raises(ShapeError) as caught:
        layer(given(bad))
    assert all(part in str(caught.value) for part in ("'it'", str(good), str(bad)))


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer(X),
        lambda layer: layer(cornu.Input((3,))),
        lambda layer: layer.add_weight(),
        lambda layer: cornu.Sequential([layer]),
    ],
)
def test_a_forgotten_super_init_is_named(use):
    class Forgetful(Layer):
        def __init__(self):
            pass

    with pytest.raises(RuntimeError, match=r"Forgetful.__init__ must call `super\(\)"):
        use(Forgetful())


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: layers.Dense(2, unit=3), "no argument named unit"),
        (lambda: layers.Dense(0), "`units`"),
        (lambda: layers.Dense(2, "rleu"), "Did you mean 'relu'"),
        (lambda: layers.Dense(2, name="a/b"), "without '/'"),
        (lambda: layers.Dense(2)(cornu.Input((None,))), "known size"),
        (lambda: layers.Dropout(1.5), "`rate`"),
        (lambda: layers.Conv2D(3, 1, groups=2), "must divide"),
        (lambda: layers.EinsumDense("ab->a", 2), "needs an equation"),
        (lambda: layers.Add()(X), "list of tensors"),
        (lambda: layers.Add()([X, X.T]), r"\(2, 3\) and \(3, 2\)"),
        (lambda: layers.RNN(layers.Dense(2)), "state_size"),
        (lambda: layers.LSTM(2, stateful=True)(cornu.Input((3, 2))), "batch_size"),
        (lambda: cornu.Input(), "`shape`"),
        (lambda: cornu.Input(3), r"such as \(3,\)"),
    ],
)
def test_bad_arguments_are_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()
