"""Layers that run on the host, in the formats that take raw strings and ids."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cornu
from cornu import layers
from cornu.utils import FeatureSpace
from tests.export.runtimes import exported, run_onnx, session
from tests.export.test_formats import NAMES
from tests.helpers import ENGINES
from tests.sampling import sampled

TEXTS = np.array(
    [
        "The film, it's GOOD!",
        "",
        "  ",
        "É é ß naïve 映画\u00a0x",
        "a\tb\nc\r\vd\f",
        "--",
        "good film good",
    ],
    object,
)
WORDS = np.array([["good", ""], ["É", "[UNK]"], ["映画", "film"], ["a b", "good"]], object)
IDS = np.array([[0, -1], [7, 2**32 + 7], [-(2**63), 2**63 - 1], [123456, -12345678901234567]])
S, O, L = "tf_saved_model", "onnx", "litert"  # noqa: E741


def adapted(x, **options):
    (layer := layers.TextVectorization(**options)).adapt(x[::3] if x.ndim == 1 else x[:2])
    return layer


def strings(**options):
    return layers.StringLookup(vocabulary=["good", "É", "映画"], **options)


def integers(**options):
    return layers.IntegerLookup(vocabulary=[7, 123456, 2**63 - 1], **options)


# The layer, its inputs, and the formats that can hold it.
CASES = {
    "text": (lambda: adapted(TEXTS), TEXTS, (S, O)),
    "cut": (lambda: adapted(TEXTS, output_sequence_length=3), TEXTS[:, None], (S, O)),
    "padded": (lambda: adapted(TEXTS, output_sequence_length=40, ngrams=2), TEXTS, (S, O)),
    "ngrams": (lambda: adapted(TEXTS, ngrams=(3, 1), standardize="lower"), TEXTS, (S, O)),
    "tf-idf": (lambda: adapted(TEXTS, ngrams=2, output_mode="tf_idf"), TEXTS, (S, O)),
    "one-hot": (lambda: adapted(TEXTS, output_mode="one_hot", standardize=None), TEXTS, (S, O)),
    "characters": (lambda: adapted(TEXTS, split="character"), TEXTS, (S,)),
    "tokens": (lambda: adapted(WORDS, split=None, standardize=None), WORDS, (S, O, L)),
    "token pairs": (lambda: adapted(WORDS, split=None, ngrams=2), WORDS, (S, O)),
    "lookup": (lambda: strings(mask_token=""), WORDS, (S, O, L)),
    "counts": (lambda: strings(output_mode="count", mask_token=""), WORDS, (S, O, L)),
    "buckets": (lambda: strings(num_oov_indices=5), WORDS, (S,)),
    "inverse": (lambda: strings(invert=True), np.int32([[1, 3, 9, -1]]), (S, O, L)),
    "ids": (lambda: integers(mask_token=0), IDS, (S, O, L)),
    "id buckets": (lambda: integers(num_oov_indices=3), IDS, (S, O, L)),
    "hashed buckets": (lambda: integers(num_oov_indices=3, oov_method="farmhash"), IDS, (S, O)),
    "inverse ids": (lambda: integers(invert=True), np.int32([[1, 3, 9, -1]]), (S, O, L)),
    "hashing": (lambda: layers.Hashing(1000, ""), WORDS, (S,)),
    "salted": (lambda: layers.Hashing(1000, salt=[2**63 + 1, 5]), WORDS, (S,)),
    "hashed ids": (lambda: layers.Hashing(10**6, 7), IDS, (S, O)),
    "crossed ids": (lambda: layers.HashedCrossing(1000), list(IDS.T), (S, O)),
    "crossed": (lambda: layers.HashedCrossing(9, "one_hot"), [WORDS[:, 0], IDS[:, 0]], (S,)),
    "bins": (
        lambda: layers.Discretization([1.0, 9.0], output_mode="one_hot"),
        np.float32([[1], [0], [np.inf], [8.9], [-np.inf], [np.nan]]),
        (S, O, L),
    ),
}


def model_of(layer, data):
    def declared(x):
        return cornu.Input(x.shape[1:], dtype="string" if x.dtype == object else x.dtype.name)

    inputs = cornu.tree.map_structure(declared, data)
    return cornu.Model(inputs, layer(inputs))


@pytest.mark.parametrize(
    ("case", "format"),
    [sampled(c, f, name=f"{c}-{f}", one_in=1 if f == O else 4) for c in CASES for f in (S, O, L)],
)
def test_a_format_gives_the_layers_results_or_names_the_layer(case, format, tmp_path):
    cornu.set_backend("numpy")
    make, data, formats = CASES[case]
    model, path = model_of(layer := make(), data), tmp_path / NAMES[format]
    if format in formats:
        model.export(path, format, verify=data)
        assert path.exists()
    else:
        with pytest.raises(ValueError, match=f"layer '{layer.name}'"):
            model.export(path, format)
        assert not path.exists()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    found = {}
    with cornu.use_backend("numpy"):
        vectorize = layers.TextVectorization(vocabulary=["a", "z", "aa", "é", "É", "a a"], ngrams=2)
        for layer, x in [(vectorize, TEXTS), (layers.Hashing(2**40), IDS[:, 0])]:
            path = exported(model_of(layer, x), tmp_path_factory.mktemp("served"))
            found[x.dtype.kind] = layer, session(path)
    return found


@settings(max_examples=80)
@given(
    st.lists(st.text("aAZ éÉ,.\t\n\x00\x1c\x85", max_size=9), min_size=1, max_size=3).map(
        lambda texts: np.array(texts, object)
    )
    | st.lists(
        st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits), 2**bits - 1)), min_size=1
    ).map(np.array)
)
def test_onnx_agrees_on_any_text_and_any_id(served, x):
    layer, loaded = served[x.dtype.kind]
    with cornu.use_backend("numpy"):
        np.testing.assert_array_equal(
            loaded.run(None, {loaded.get_inputs()[0].name: x})[0], layer(x)
        )


@pytest.mark.parametrize("format", [O, sampled(S, name=S, one_in=4), sampled(L, name=L, one_in=4)])
def test_without_a_bucket_an_unknown_token_fails_in_the_runtime_too(format, tmp_path):
    from cornu.export import signatures, verification

    model = model_of(strings(num_oov_indices=0), WORDS)
    model.export(path := tmp_path / NAMES[format], format, verify=[["good", "É"]])
    signature = signatures.of_model(model, None)
    with pytest.raises(Exception, match=r"unknown token|out of (data )?bounds"):
        verification._RUNTIMES[format](path, {signature.specs[0].name: WORDS}, signature)


def table_model():
    table = pd.DataFrame({"age": np.linspace(1, 80, 7), "size": [1, 2, 3, 1, 2, 3, 9]})
    table = table.assign(city=[*WORDS[:, 0], *WORDS[:3, 0]], review=TEXTS, height=np.arange(7.0))
    text = layers.TextVectorization(output_mode="count")
    features = {
        "age": "float_discretized",
        "size": "integer_categorical",
        "height": "float_normalized",
    }
    features |= {
        "city": "string_categorical",
        "review": FeatureSpace.feature("string", text, "float"),
    }
    space = FeatureSpace(
        features, crosses=[("age", "city")], num_discretization_bins=3, name="table"
    )
    space.adapt(table[:5], verbose=0)
    return cornu.Model(space.get_inputs(), layers.Dense(2)(space.get_encoded_features())), table


@pytest.mark.parametrize(
    ("engine", "format"),
    [sampled(e, f, name=f"{e}-{f}", one_in=1 if f == O else 5) for e in ENGINES for f in (S, O)],
    indirect=["engine"],
)
def test_a_table_is_served_by_its_columns_names(engine, format, tmp_path):
    model, table = table_model()
    model.export(path := tmp_path / NAMES[format], format, verify=table)
    if format == O:
        assert {x.name for x in session(path).get_inputs()} == set(table.columns)


@pytest.mark.parametrize("format", ["openvino", "torch", "xla_saved_model", L])
def test_the_error_shows_how_to_export_the_model_behind_the_layer(format, tmp_path):
    model, table = table_model()
    with pytest.raises(ValueError, match="cannot compute") as raised:
        model.export(tmp_path / NAMES[format], format)
    behind = eval(re.search(r"cornu\.Model.*(?=\.export)", str(raised.value))[0])
    encoded = cornu.ops.convert_to_numpy(model.get_layer("table")(table))
    found = run_onnx(exported(behind, tmp_path), [encoded])
    np.testing.assert_allclose(found[0], model.predict(table, verbose=0), atol=1e-5)


@pytest.mark.one_in(3)
def test_a_function_of_tensorflows_goes_into_a_saved_model(tmp_path):
    import tensorflow as tf

    options = {"standardize": tf.strings.upper, "split": lambda x: tf.strings.split(x, "O")}
    model_of(adapted(TEXTS, **options), TEXTS).export(tmp_path / "m", verify=TEXTS)
    with pytest.raises(ValueError, match=r"written with `tf\.strings`"):
        model_of(adapted(TEXTS, standardize=np.char.lower), TEXTS).export(tmp_path / "m")


def test_a_subclass_and_a_sequential_model_take_strings_too(tmp_path):
    class Reviews(cornu.Model):
        def __init__(self):
            super().__init__()
            self.words, self.head = adapted(TEXTS, output_mode="count"), layers.Dense(1)

        def call(self, columns):
            return self.head(self.words(columns["both"][:, 0]) + self.words(columns["both"][:, 1]))

    (model := Reviews()).predict(data := {"both": WORDS}, verbose=0)
    model.export(tmp_path / "m.onnx", O, verify=data)
    model = cornu.Sequential(
        [adapted(TEXTS), layers.Embedding(20, 2, mask_zero=True), layers.GRU(2)]
    )
    model.predict(TEXTS, verbose=0)
    model.export(tmp_path / "m.onnx", O, verify=TEXTS)
    assert session(tmp_path / "m.onnx").get_inputs()[0].type == "tensor(string)"
