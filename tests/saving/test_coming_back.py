"""Everything comes back: sharing however it arises, structures, flags, policies and state."""

import collections
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import layers
from cornu.saving import load_model
from cornu.saving.reader import open_contents
from tests.helpers import assert_close, floats
from tests.saving.files import (
    FORMATS,
    WHOLE,
    X,
    Y,
    save,
    small,
    state,
    stepped,
)


class Block(cornu.Model):
    """It takes its parts as arguments."""

    def __init__(self, parts, **kwargs):
        super().__init__(**kwargs)
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


class Private(layers.Layer):
    """It makes its part itself, so its config says nothing of that."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.held = {"one": (layers.Dense(3, "tanh"),)}

    def call(self, x):
        return self.held["one"][0](x)


OWN = {"Block": Block, "Private": Private}


@st.composite
def nested_models(draw):
    """Layers from (batch, 2, 3) to the same, each made of earlier ones."""
    pool = [layers.Dense(3, "tanh"), layers.Dense(3), layers.LayerNormalization()]

    def some():
        return [pool[-1], *draw(st.lists(st.sampled_from(pool), min_size=1, max_size=2))]

    def functional():
        x = y = cornu.Input((2, 3))
        for part in some():
            y = part(y) + x
        return cornu.Model(x, y)

    def private():
        (layer := Private()).held["one"] = (draw(st.sampled_from(pool[:1])),)
        return layer

    def tied():
        for layer in (new := layers.Dense(3), pool[1]):
            layer(floats(1, 2, 3))
        new.kernel = pool[1].kernel
        return new

    makers = [functional, private, tied, lambda: Block(some()), lambda: cornu.Sequential(some())]
    makers += [lambda: layers.TimeDistributed(draw(st.sampled_from(pool[:2])))]
    for _ in range(draw(st.integers(1, 5))):
        pool.append(draw(st.sampled_from(makers))())
    model = draw(st.sampled_from([functional, lambda: Block(some())]))()
    model(floats(4, 2, 3))
    for part in draw(st.lists(st.sampled_from([*pool, *model.weights]), max_size=2)):
        part.trainable = False
    return model


def outline(model):
    """Number layers and weights as they are met, which shows what is shared."""
    number = collections.defaultdict(lambda: len(number))
    return [
        (
            type(x).__name__,
            x.trainable,
            x.dtype_policy.name,
            sorted(
                number[id(y)] for y in x._of_kind("layer") if not isinstance(y, layers.InputLayer)
            ),
            [(number[id(v)], v.trainable, v.dtype) for v in x._own_weights()],
        )
        for x in model._all_layers()
    ]


@given(nested_models(), st.sampled_from(WHOLE[:2]))
def test_random_nested_models(tmp_path_factory, model, name):
    for at, weight in enumerate(model.weights):
        weight.assign(floats(*weight.shape, seed=at))
    with warnings.catch_warnings(action="error"):
        loaded = load_model(save(model, tmp_path_factory.mktemp("nested") / name), OWN)
    assert outline(loaded) == outline(model)
    assert_close(loaded(floats(4, 2, 3)), model(floats(4, 2, 3)), 0)


Pair = collections.namedtuple("Pair", "left right")
STRUCTURES = {
    "list": lambda a, b: [a, b],
    "tuple": lambda a, b: (a, b),
    "dict": lambda a, b: {"z": a, "y": b},
    "numbers": lambda a, b: {2: a, 1: (b,)},
    "ordered": lambda a, b: collections.OrderedDict(z=a, y=b),
    "named": Pair,
    "nested": lambda a, b: ({"z": [a]}, (b,)),
}


@pytest.mark.parametrize("kind", STRUCTURES)
def test_the_structure_of_inputs_and_outputs(tmp_path, kind):
    pack, a, b = STRUCTURES[kind], cornu.Input((3,)), cornu.Input((3,))
    model = cornu.Model(pack(a, b), pack(layers.Dense(2)(a), a - b))
    loaded = load_model(save(model, tmp_path / "m.keras"))
    for made in (loaded, cornu.models.model_from_json(model.to_json())):
        assert (repr(made.input_shape), repr(made.output_shape)) == (
            repr(model.input_shape),
            repr(model.output_shape),
        )
    assert repr(loaded(pack(X, Y))) == repr(model(pack(X, Y)))


def test_the_containers_of_a_users_config(tmp_path):
    class Keeps(layers.Identity):
        def __init__(self, value, **kwargs):
            super().__init__(**kwargs)
            self.value = value

    value = {"size": (2, [3, (4,)]), "table": {1: "a", None: (), 2.5: {True: (1,)}}}
    model = cornu.Sequential([cornu.Input((3,)), Keeps(value)])
    assert load_model(save(model, tmp_path / "m.keras"), {"Keeps": Keeps}).layers[0].value == value


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("saved_under", ["float32", "mixed_float16", "bfloat16"])
def test_policies_that_no_config_holds(tmp_path, name, saved_under):
    cornu.config.set_dtype_policy(saved_under)
    model = cornu.Sequential([cornu.Input((3,)), Private(), layers.Dense(2, autocast=False)])
    cornu.config.set_dtype_policy("float16")
    loaded = load_model(save(model, tmp_path / name), OWN)
    assert outline(loaded) == outline(model) and not loaded.layers[1].autocast
    assert_close(loaded(X), model(X), 0)


@pytest.mark.parametrize("name", FORMATS[:-1])
def test_lora_goes_on_from_its_factors(tmp_path, name):
    def make():
        model = cornu.Sequential([cornu.Input((3,)), Private()])
        model.layers[0].held["one"][0].enable_lora(2, 3)
        model.compile("adam", "mse")
        return model

    path = save(model := stepped(make()), tmp_path / name)
    if name in WHOLE:
        loaded = load_model(path, OWN)
    else:
        (loaded := make()).load_weights(path)
    assert_close(state(stepped(loaded)), state(stepped(model)), 0)


def test_a_stateful_layer_carries_on(tmp_path):
    model = cornu.Sequential([cornu.Input((2, 3), 4), layers.LSTM(2, stateful=True)])
    model(x := floats(4, 2, 3))
    assert_close(load_model(save(model, tmp_path / "m.keras"))(x), model(x), 0)


@pytest.mark.parametrize("name", FORMATS)
def test_the_file_does_not_depend_on_the_engine(tmp_path, name):
    model, found = stepped(small()), []
    for engine in ("numpy", "jax", "torch", "tensorflow"):
        cornu.set_backend(engine)
        model(X)
        with open_contents(save(model, tmp_path / name)) as contents:
            found.append(
                (contents.config, {k: x.read().tobytes() for k, x in contents.arrays.items()})
            )
    assert all(other == found[0] for other in found)
