"""Models that take text, wide integers and tables. The oracle is training on encoded data."""

import copy

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import torch

import cornu
from cornu import layers, ops
from cornu.utils import FeatureSpace
from tests.helpers import assert_close, floats, integers

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
TEXTS = ["good film", "a bad, bad film", "Good!", "awful", "so good", "bad", "é", "good good"]
LABELS = np.array([1, 0, 1, 0, 1, 0, 0, 1.0])
TABLE = pd.DataFrame(
    {
        "weight": floats(8) * 10 + 70,
        "town": ["Ur", "Kish", "Ur", "Uruk", "Ur", "Kish", "Mari", "Ur"],
        "age": floats(8, seed=1) * 9 + 40,
        "id": integers(8).astype("int64") + 10**12,
        "note": TEXTS,
        "rooms": integers(8, seed=2),
        "unused": [np.nan] * 8,
    }
)


def vectorizer(**options):
    layer = layers.TextVectorization(**{"output_sequence_length": 3} | options)
    layer.adapt(TEXTS)
    return layer


def head():
    stack = [
        layers.Embedding(12, 3, mask_zero=True),
        layers.GlobalAveragePooling1D(),
        layers.Dense(1),
    ]
    return cornu.Sequential([cornu.Input((None,), dtype="int32"), *stack])


class Subclassed(cornu.Model):
    def __init__(self, first, rest, **kwargs):
        super().__init__(**kwargs)
        self.first, self.rest = first, rest

    def call(self, inputs):
        return self.rest(self.first(inputs))


class OwnStep(Subclassed):
    def train_step(self, data):
        x, y = data
        variables = self.trainable_variables
        _, grads = cornu.value_and_grad(lambda: self.compute_loss(x, y, self(x)), variables)()
        self.optimizer.apply(grads, variables)
        return {}


def functional(first, rest):
    inputs = cornu.Input((1,), dtype="string")
    return cornu.Model(inputs, rest(first(inputs)))


KINDS = {
    "functional": functional,
    "sequential": lambda *parts: cornu.Sequential(parts),
    "declared": lambda *parts: cornu.Sequential([cornu.Input((), dtype="string"), *parts]),
    "nested": lambda first, rest: Subclassed(cornu.Sequential([first]), rest),
    "own step": OwnStep,
}


def trains_alike(model, x, rest, encoded, **options):
    twin = copy.deepcopy(rest)
    twin.compile("sgd", "mse", jit_compile=False)
    twin.fit(encoded, LABELS, 4, 2, 0, shuffle=False)
    model.compile("sgd", "mse", jit_compile=True, **options)
    if isinstance(x, tuple):
        model.fit(x[0], epochs=2, verbose=0)
    else:
        model.fit(x, LABELS, 4, 2, 0, shuffle=False)
    assert_close(rest.get_weights(), twin.get_weights())
    return twin.predict(encoded, verbose=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.one_in(2)
def test_every_kind_of_model_trains_on_text(kind, training_engine):
    first, rest = vectorizer(), head()
    model = KINDS[kind](first, rest)
    expected = trains_alike(model, TEXTS, rest, first(TEXTS))
    assert_close(
        [model.predict(TEXTS, 3, 0), model(TEXTS), model.predict_on_batch(TEXTS)], [expected] * 3
    )
    assert_close(model(TEXTS[:1]), expected[:1])
    assert model._runners.get("train").compiled.trace_count == (training_engine != "numpy")
    with cornu.use_backend("openvino"):
        assert_close(model.predict(TEXTS, 3, 0), expected)


FORMS = {
    "array": lambda: np.array(TEXTS),
    "bytes": lambda: np.char.encode(TEXTS, "utf-8")[:, None],
    "new strings": lambda: np.array(TEXTS, np.dtypes.StringDType()),
    "series": lambda: pd.Series(TEXTS, dtype="category"),
    "frame": lambda: TABLE[["note"]],
    "tensor": lambda: tf.constant(TEXTS),
    "tf.data": lambda: (tf.data.Dataset.from_tensor_slices((TEXTS, LABELS)).batch(4),),
    "loader": lambda: (torch.utils.data.DataLoader(list(zip(TEXTS, LABELS, strict=True)), 4),),
    "ours": lambda: (cornu.utils.Dataset.from_tensor_slices((TEXTS, LABELS)).batch(4),),
}


@pytest.mark.one_in(4)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_text(form, training_engine):
    first, rest, x = vectorizer(output_sequence_length=None), head(), FORMS[form]()
    model = functional(first, rest)
    expected = trains_alike(model, x, rest, first(TEXTS), steps_per_execution=2)
    assert_close(model.predict(x[0] if isinstance(x, tuple) else x, verbose=0), expected)
    if not isinstance(x, tuple):
        assert_close(model(x), expected)
        assert "val_loss" in model.fit(x, LABELS, validation_split=0.25, verbose=0).history


def space(lib, **options):
    kind = lib.utils.FeatureSpace
    features = {
        "weight": "float_normalized",
        "town": "string_categorical",
        "age": kind.float_normalized(),
        "binned": kind.float_discretized(3),
        "id": "integer_categorical",
        "note": kind.feature("string", lib.layers.TextVectorization(output_mode="count"), "float"),
        "rooms": "integer_hashed",
        "plain": "float",
        "scaled": kind.float_rescaled(2.0, 1.0),
        "hashed": kind.string_hashed(3),
    }
    if options.get("output_mode") == "concat":  # Keras cannot join a text's vector
        del features["note"]
    crosses = [("town", "binned"), kind.cross(("rooms", "id"), 4)]
    return kind(features, crosses=crosses, crossing_dim=5, hashing_dim=2, **options)


FULL = TABLE.assign(
    binned=TABLE.age, plain=TABLE.age / 40, scaled=TABLE.age / 40, hashed=TABLE.town
)


@pytest.mark.parametrize("mode", ["concat", "dict"])
def test_a_feature_space_equals_keras(keras, mode, tmp_path):
    columns = {
        k: v.tolist() for k, v in FULL.assign(id=FULL.id % 10).drop(columns="unused").items()
    }
    if mode == "concat":
        del columns["note"]
    ours, theirs = space(cornu, output_mode=mode), space(keras, output_mode=mode)
    ours.adapt(iter([columns]), verbose=0)
    theirs.adapt(tf.data.Dataset.from_tensor_slices(columns), verbose=0)
    expected, row = theirs(columns), {key: values[1] for key, values in columns.items()}
    assert_close([ours(columns), ours(row)], [expected, theirs(row)])
    ours.save(tmp_path / "ours.keras"), theirs.save(tmp_path / "theirs.keras")
    for reader, name in [(cornu, "ours"), (cornu, "theirs"), (keras, "ours")]:
        assert_close(reader.saving.load_model(tmp_path / f"{name}.keras")(columns), expected)
    cornu.set_backend("jax")
    (mapped,) = tf.data.Dataset.from_tensor_slices(columns).map(ours).batch(8)
    assert_close(mapped, expected)


@pytest.mark.parametrize("kind", ["functional", "sequential", "subclassed"])
def test_training_on_a_table(kind, training_engine, tmp_path):
    (first := space(cornu)).adapt(FULL, verbose=0)
    rest = cornu.Sequential([cornu.Input(first(FULL).shape[1:]), layers.Dense(1)])
    if kind == "functional":
        model = cornu.Model(first.get_inputs(), rest(first.get_encoded_features()))
    else:
        model = cornu.Sequential([first, rest]) if kind == "sequential" else Subclassed(first, rest)
    table = FULL.drop(columns="unused") if kind == "subclassed" else FULL
    expected = trains_alike(model, table, rest, first(FULL))
    model.save(tmp_path / "model.keras")
    cornu.set_backend("openvino")
    loaded = cornu.saving.load_model(tmp_path / "model.keras", {"Subclassed": Subclassed})
    assert_close([loaded.predict(table, verbose=0), model(table)], [expected] * 2)


def test_a_model_may_start_from_the_encoded_features():
    (first := FeatureSpace({"town": "string_categorical"})).adapt(TABLE, verbose=0)
    outputs = layers.Dense(1)(encoded := first.get_encoded_features())
    inner, whole = cornu.Model(encoded, outputs), cornu.Model(first.get_inputs(), outputs)
    assert_close(inner(first(TABLE)), whole(TABLE))


def test_columns_go_to_the_inputs_of_their_names(engine):
    town, ids = (
        cornu.Input((), dtype="string", name="town"),
        cornu.Input((), dtype="int64", name="id"),
    )
    lookup = layers.IntegerLookup(vocabulary=[10**12 + 1, 10**12 + 3])
    binned = layers.Discretization([40.0])(age := cornu.Input((), name="age"))
    crossed = layers.HashedCrossing(99)([town, binned])
    model = cornu.Model([town, ids, age], [lookup(ids), layers.Hashing(99)(ids), crossed, age * 2])
    expected = [
        TABLE.id.map({10**12 + 1: 1, 10**12 + 3: 2}).fillna(0).to_numpy(),
        tf.strings.to_hash_bucket_fast(TABLE.id.astype(str).tolist(), 99),
        layers.HashedCrossing(99)([TABLE.town.tolist(), (TABLE.age >= 40).astype(int).tolist()]),
        TABLE.age.to_numpy() * 2,
    ]
    model.compile(jit_compile=True)
    lists = [TABLE[name].tolist() for name in ("town", "id", "age")]
    for x in (TABLE, dict(TABLE.drop(columns="unused")), lists):
        assert_close([model.predict(x, 5, 0), model(x)], [expected] * 2)


def test_own_code_on_text_and_text_as_output(engine):
    class Picking(cornu.Model):
        def __init__(self):
            super().__init__()
            self.upper = layers.Lambda(lambda x: np.char.upper(x.astype(str)))
            self.lookup = layers.StringLookup(vocabulary=["UR", "KISH"])
            self.back = layers.StringLookup(vocabulary=["ur", "kish"], invert=True)

        def call(self, inputs):
            indices = self.lookup(self.upper(inputs["town"][:, 0]))
            return ops.add(indices, inputs["rooms"][:, 0]), self.back(indices)

    (model := Picking()).compile(jit_compile=True)
    sums, names = model.predict(TABLE[["town", "rooms"]], 4, 0)
    assert (sums - TABLE.rooms).tolist() == [1, 2, 1, 0, 1, 2, 0, 1]
    assert names.tolist() == ["ur", "kish", "ur", "[UNK]", "ur", "kish", "[UNK]", "ur"]
    inputs = cornu.Input((), dtype="string")
    assert model.lookup(model.upper(inputs)).shape == (None,)


def test_a_compiled_step_follows_a_new_vocabulary(compiling_engine):
    words, ids = layers.StringLookup(vocabulary=["a"]), layers.IntegerLookup(vocabulary=[3])
    model = cornu.Sequential([words, layers.Lambda(lambda x: x + 2), ids])
    model.compile(jit_compile=True)
    assert model.predict(["a", "b"], verbose=0).tolist() == [1, 0]
    words.adapt(["b"]), ids.set_vocabulary([2, 3])
    assert model.predict(["a", "b"], verbose=0).tolist() == [1, 2]


def test_a_host_layer_after_the_engines_work_runs_uncompiled(compiling_engine):
    last = layers.StringLookup(vocabulary=["a", "b"], invert=True)
    model = cornu.Sequential([cornu.Input((3,)), layers.Lambda(lambda x: ops.argmax(x, 1)), last])
    model.compile(jit_compile=True)
    with pytest.warns(UserWarning, match="runs uncompiled"):
        assert model.predict(np.eye(3)[::-1], 2, 0).tolist() == ["b", "a", "[UNK]"]


def test_many_lengths_get_advice():
    cornu.set_backend("jax")
    model = cornu.Sequential([vectorizer(output_sequence_length=None)])
    with pytest.warns(UserWarning, match="output_sequence_length"):
        model.predict(["good " * n for n in range(1, 9)], 1, 0)


def test_mistakes():
    model = functional(vectorizer(), head())
    (table := FeatureSpace({"town": "string_categorical", "age": "float"})).adapt(TABLE, verbose=0)
    for act, message in [
        (lambda: model.predict(np.ones((2, 1))), "expects string but got float32"),
        (lambda: model.predict(pd.Series(["a", None], name="note")), "'note' has missing values"),
        (lambda: model.predict(TABLE[["note", "age"]]), r"text in \['note'\] beside numbers"),
        (lambda: head().predict(TEXTS), "start the model with TextVectorization"),
        (lambda: table(TABLE[["town"]]), r"no columns named \['age'\]"),
        (lambda: table({"town": [1], "age": [1.0]}), "'town' is string, but got int"),
        (lambda: FeatureSpace({"a": "floats"}), "Did you mean 'float'"),
        (lambda: FeatureSpace({"a": "float"}, crosses=[("a", "a")]), "no category"),
        (lambda: FeatureSpace({"a": "string_categorical"}).get_encoded_features(), "Call `adapt`"),
    ]:
        with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
            act()
