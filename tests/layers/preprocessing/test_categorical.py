"""Vocabularies, buckets and statistics, against Keras' and against plain Python."""

import collections
import copy
import functools
import pickle

import grain
import hypothesis
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import torch
from hypothesis import strategies as st

import cornu
from cornu import layers, ops, tree
from tests.export.runtimes import exported, run_onnx
from tests.helpers import assert_close, floats
from tests.layers.preprocessing.tables import CASES, IDS, TEXTS, WORDS

every_case = pytest.mark.parametrize("at", range(len(CASES)), ids=lambda at: f"{CASES[at][0]}{at}")


def made(lib, at):
    name, options, data, adapts = CASES[at]
    layer = getattr(lib.layers, name)(**options)
    if adapts:
        layer.adapt(data)
    return layer, data


def as_model(lib, layer, data):
    def declared(x):
        dtype = {"U": "string", "i": "int32", "f": "float32"}[x.dtype.kind]
        return lib.Input(x.shape[1:], dtype=dtype)

    inputs = tree.map_structure(declared, data)
    return lib.Model(inputs, layer(inputs))


@functools.cache
def oracle(keras, at):
    layer, data = made(keras, at)
    return layer, np.array(layer(data))


def values(x):
    return ops.convert_to_numpy(x).tolist()


@every_case
def test_outputs_and_vocabularies_equal_keras(keras, at, engine):
    (layer, data), (theirs, expected) = made(cornu, at), oracle(keras, at)
    y = layer(data)
    assert ops.is_tensor(y)
    assert_close(y, expected)
    if hasattr(layer, "get_vocabulary"):
        assert layer.get_vocabulary() == theirs.get_vocabulary()
        assert layer.get_vocabulary(False) == theirs.get_vocabulary(False)
        assert layer.vocabulary_size() == theirs.vocabulary_size()


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.one_in(3)
@every_case
def test_a_model_predicts_compiled(keras, at, engine):
    layer, data = made(cornu, at)
    model, expected = as_model(cornu, layer, data), oracle(keras, at)[1]
    model.compile(jit_compile=True)
    assert_close(model.predict(data, batch_size=3, verbose=0), expected)
    assert all(n in (None, m) for n, m in zip(model.output.shape, expected.shape, strict=True))
    assert model.output.dtype == ops.dtype(layer(data))


@every_case
def test_files_go_both_ways(keras, at, tmp_path):
    theirs, expected = oracle(keras, at)
    layer, data = made(cornu, at)
    as_model(keras, theirs, data).save(tmp_path / "theirs.keras")
    as_model(cornu, layer, data).save(tmp_path / "ours.keras")
    for name in ("theirs", "ours"):
        assert_close(cornu.saving.load_model(tmp_path / f"{name}.keras")(data), expected)
    assert_close(keras.saving.load_model(tmp_path / "ours.keras").layers[-1](data), expected)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(data), expected)


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
@pytest.mark.one_in(2)
@every_case
def test_in_tf_data(keras, at, backend):
    cornu.set_backend(backend)
    layer, data = made(cornu, at)
    dataset = tf.data.Dataset.from_tensors(tuple(data) if isinstance(data, list) else (data,))
    (y,) = dataset.map(lambda *x: layer(x if x[1:] else x[0]))
    assert_close(y, oracle(keras, at)[1])
    assert all(v._storage[0].name == backend for v in layer.weights)


class Batches(cornu.utils.PyDataset):
    def __init__(self, data):
        super().__init__()
        self.data = data

    def __len__(self):
        return len(self.data) // 2

    def __getitem__(self, at):
        return self.data[2 * at : 2 * at + 2], np.zeros(2)


SOURCES = {
    "list": lambda x: x.tolist(),
    "series": lambda x: pd.Series(x),
    "frame": lambda x: pd.DataFrame({"x": x}),
    "tensor": tf.constant,
    "list of batches": lambda x: [x[:1], x[1:]],
    "generator": lambda x: (x[at : at + 3] for at in range(0, len(x), 3)),
    "PyDataset": Batches,
    "tf.data": lambda x: tf.data.Dataset.from_tensor_slices((x, np.zeros(len(x)))).batch(3),
    "unbatched": tf.data.Dataset.from_tensor_slices,
    "grain": lambda x: grain.MapDataset.source(x.tolist()).batch(3),
    "DataLoader": lambda x: torch.utils.data.DataLoader([(v, 0) for v in x.tolist()], 3),
    "ours": lambda x: cornu.utils.Dataset.from_tensor_slices((x, np.zeros(len(x)))).batch(3),
}


@pytest.mark.parametrize("source", SOURCES)
def test_adapt_takes_any_source(source):
    given, words, ids = SOURCES[source], WORDS.ravel(), IDS.ravel() * 10**10
    for layer, data in [
        (layers.TextVectorization(output_mode="tf_idf"), TEXTS[:4]),
        (layers.StringLookup(), words),
        (layers.IntegerLookup(), ids),
        (layers.Discretization(num_bins=3), floats(12)),
        (layers.Normalization(None), floats(12)),
    ]:
        twin = copy.deepcopy(layer)
        layer.adapt(given(data)), twin.adapt(data)
        assert_close(layer(data), twin(data))


def test_adapt_starts_afresh_stops_after_steps_and_keeps_its_state_on_failure():
    layer = layers.StringLookup()
    layer.adapt(["old"])
    layer.adapt(cornu.utils.Dataset.from_tensor_slices(["a", "b", "c"]).repeat(), steps=2)
    for data, message in [
        (iter([["x"], ["y", None]]), "takes strings, but got None"),
        (["x", float("nan")], "takes strings, but got nan"),
        ([], "no data"),
        (tf.data.Dataset.from_tensors("x").repeat(), "never ends"),
        ({"a": ["x"]}, "one feature"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            layer.adapt(data)
        assert layer.get_vocabulary() == ["[UNK]", "b", "a"]
    layer.adapt([["a"], ["c", "c"], []])
    assert layer.get_vocabulary() == ["[UNK]", "c", "a"]


@hypothesis.given(st.lists(st.text(st.characters(codec="utf-8"), max_size=3), min_size=1))
def test_a_vocabulary_is_ranked_and_inverts(words):
    layer = layers.StringLookup()
    layer.adapt(words)
    counts, learned = collections.Counter(words), layer.get_vocabulary(False)
    assert learned == sorted(counts, key=lambda w: (counts[w], w.encode()), reverse=True)
    inverse = layers.StringLookup(vocabulary=layer.get_vocabulary(), invert=True)
    assert inverse(layer(words)).tolist() == [word.rstrip("\0") for word in words]


@hypothesis.given(st.lists(st.text(st.characters(codec="utf-8"), max_size=200), min_size=1))
def test_buckets_equal_tensorflows(words):
    assert values(layers.Hashing(10**9)(words)) == values(
        tf.strings.to_hash_bucket_fast(words, 10**9)
    )
    strong = tf.strings.to_hash_bucket_strong(words, 10**9, [1, 2**40])
    features = [words, list(range(-1, len(words) - 1)), words[::-1]]
    crossed = tf.sparse.cross_hashed(
        [
            tf.constant(np.array(x, object if x is not features[1] else int))[:, None]
            for x in features
        ],
        10**9,
    )
    assert values(layers.HashedCrossing(10**9)(features)) == values(crossed.values)
    assert values(layers.Hashing(10**9, salt=[1, 2**40])(words)) == values(strong)


@hypothesis.given(st.integers(1, 40), st.integers(0, 99))
def test_statistics_do_not_depend_on_the_batches(size, seed):
    data, layer = floats(40, 3, seed=seed).astype(float) + 1e4, layers.Normalization()
    layer.adapt(data[at : at + size] for at in range(0, 40, size))
    assert_close([layer.mean[0], layer.variance[0]], [data.mean(0), data.var(0)])


def test_boundaries_of_a_long_stream_lie_within_epsilon():
    data, layer = np.arange(300_000.0) ** 2, layers.Discretization(num_bins=7, epsilon=0.1)
    layer.adapt(iter(np.split(data, 300)))
    assert_close(np.searchsorted(data, layer.bin_boundaries) / len(data), np.arange(1, 7) / 7, 0.01)


FILES = {
    "clean": "é\nb c\n日本\n".encode(),
    "no last newline": "é\nb c\n日本".encode(),
    "blank lines at the end": "é\nb c\n日本\n\n".encode(),
    "marked": "é\r\nb c\r\n日本\r\n".encode("utf-8-sig"),
    "old Mac": "é\rb c\r日本".encode(),
    "UTF-16": "é\r\nb c\r\n日本\r\n".encode("utf-16"),
    "UTF-16, big end": "\ufeffé\nb c\n日本".encode("utf-16-be"),
    "UTF-32": "é\nb c\n日本".encode("utf-32"),
    "with special tokens": "\n[UNK]\né\nb c\n日本".encode(),
}


@pytest.mark.parametrize("kind", FILES)
def test_vocabulary_files_as_people_save_them(kind, tmp_path):
    (path := tmp_path / "words.txt").write_bytes(FILES[kind])
    model = cornu.Sequential(
        [cornu.Input((), dtype="string"), layers.TextVectorization(vocabulary=path)]
    )
    model.save(tmp_path / "model.keras")
    path.unlink()
    for each in (model, cornu.saving.load_model(tmp_path / "model.keras")):
        assert each.layers[0].get_vocabulary() == ["", "[UNK]", "é", "b c", "日本"]


@pytest.mark.parametrize(
    ("layer", "content", "message"),
    [
        (layers.StringLookup, "a\né".encode("latin-1"), "not utf-8 text: line 2"),
        (layers.StringLookup, "a\nb".encode("utf-16-le"), "without a byte-order mark"),
        (layers.StringLookup, b"a\nb\na", r"\['a'\] more than once"),
        (layers.StringLookup, b"", "empty"),
        (layers.TextVectorization, b"a\n\nb", "'' as entry 2"),
        (layers.IntegerLookup, b"1\n2.5", "line 2 is '2.5'"),
    ],
)
def test_a_bad_vocabulary_file_is_named(layer, content, message, tmp_path):
    (path := tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"words.txt.*{message}"):
        layer(vocabulary=str(path))


def test_spaces_around_tokens_are_pointed_out(tmp_path):
    (path := tmp_path / "words.txt").write_text("a \nb")
    with pytest.warns(UserWarning, match="spaces around tokens, as in 'a '"):
        assert layers.StringLookup(vocabulary=path).get_vocabulary(False) == ["a ", "b"]


def test_other_encodings(tmp_path):
    (path := tmp_path / "words.txt").write_bytes("é".encode("latin-1"))
    assert values(layers.StringLookup(vocabulary=path, encoding="latin-1")([b"\xe9", "é"])) == [
        1,
        1,
    ]
    with pytest.raises(ValueError, match="not utf-8 text"):
        layers.StringLookup(vocabulary=["é"])([b"\xe9"])
    path.write_bytes("7\r\n-3\r\n".encode("utf-16"))
    assert layers.IntegerLookup(vocabulary=path).get_vocabulary() == [-1, 7, -3]


@pytest.mark.parametrize("text", ["ab\na\n\n", "aab\n"[::-1] + "b", "a\r\nb\r"])
def test_line_breaks_as_tokens_survive_saving(keras, text, tmp_path):
    for lib in (cornu, keras)[: 1 if "\r" in text else 2]:
        layer = lib.layers.TextVectorization(standardize=None, split="character")
        layer.adapt([text])
        lib.Sequential([lib.Input((), dtype="string"), layer]).save(tmp_path / "model.keras")
        (loaded,) = cornu.saving.load_model(tmp_path / "model.keras").layers
        assert loaded.get_vocabulary() == layer.get_vocabulary()


@pytest.mark.parametrize(
    ("standardize", "split"),
    [
        (np.char.upper, lambda x: np.char.split(x, ",")),
        (tf.strings.upper, lambda x: tf.strings.split(x, ",")),
        (np.char.upper, lambda x: [text.split(",") for text in x]),
    ],
)
def test_own_functions(standardize, split, engine):
    layer = layers.TextVectorization(standardize=standardize, split=split)
    layer.adapt(["a b,c", "c"])
    assert layer.get_vocabulary(False) == ["C", "A B"]
    model = cornu.Sequential([layer])
    assert model.predict(["c", "a b,x"], verbose=0).tolist() == [[2, 0], [3, 1]]


def test_sparse_and_ragged(engine):
    makers = [
        lambda **o: (layers.CategoryEncoding(4, "count", **o), [[0, 3, 3], [1, 1, 1]]),
        lambda **o: (layers.Hashing(4, output_mode="one_hot", **o), WORDS),
        lambda **o: (layers.TextVectorization(vocabulary=["a"], output_mode="count", **o), TEXTS),
    ]
    for make in makers:
        if engine not in ("jax", "tensorflow"):
            with pytest.raises(ValueError, match="has no sparse tensors"):
                make(sparse=True)
            continue
        (layer, x), (dense, _) = make(sparse=True), make()
        assert cornu.common.state.local.engine.is_sparse(layer(x))
        assert_close([layer(x), cornu.Sequential([layer]).predict(x, verbose=0)], [dense(x)] * 2)
    tokens = tf.ragged.constant([["a"], ["b", "a", "a"]])
    assert layers.StringLookup(vocabulary=["a"])(tokens).to_list() == [[1], [0, 1, 1]]
    assert values(layers.StringLookup(vocabulary=["a"], output_mode="count")(tokens)) == [
        [0, 1],
        [1, 2],
    ]
    if engine == "tensorflow":
        layer = layers.TextVectorization(vocabulary=["a"], ragged=True)
        assert layer(["a", "b a"]).to_list() == [[2], [1, 2]]


@pytest.mark.parametrize("at", [16, 17, 20, 21, 28, 30, 31])
def test_numeric_ones_export(keras, at, tmp_path):
    layer, data = made(cornu, at)
    path = exported(as_model(cornu, layer, data), tmp_path)
    narrow = data.astype("int32" if data.dtype.kind == "i" else "float32")
    assert_close(run_onnx(path, [narrow]), oracle(keras, at)[1], 1e-4)


@pytest.mark.parametrize("format", ["openvino", "torch"])
@pytest.mark.parametrize("at", [0, 24])
def test_an_export_names_the_layer_that_needs_python(at, format, tmp_path):
    layer, data = made(cornu, at)
    with pytest.raises(ValueError, match=f"'{layer.name}'.*runs in Python"):
        as_model(cornu, layer, data).export(tmp_path / "model.pt2", format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: layers.StringLookup()(["a"]), "no vocabulary yet"),
        (lambda: layers.TextVectorization()(["a"]), "no vocabulary yet"),
        (lambda: layers.Discretization(num_bins=2)([1.0]), "no boundaries yet"),
        (lambda: layers.StringLookup(vocabulary=["a"])([1]), "takes strings, but got 1"),
        (lambda: layers.IntegerLookup(vocabulary=[1])(["a"]), "takes integers, but got 'a'"),
        (lambda: layers.IntegerLookup(vocabulary=[1])([np.nan]), "takes integers, but got nan"),
        (lambda: layers.StringLookup(None, 0, vocabulary=["a"])(["b"]), "does not know 'b'"),
        (lambda: layers.StringLookup(2, vocabulary=["a", "b"]), "`max_tokens` is 2"),
        (lambda: layers.StringLookup(vocabulary=["a"], output_mode="tf_idf"), "idf_weights"),
        (lambda: layers.StringLookup(pad_to_max_tokens=True), "needs `max_tokens`"),
        (lambda: layers.StringLookup(vocabulary=["a"])([["a"], []]), "differ in length"),
        (lambda: layers.TextVectorization(split="words"), "`split` must be one of"),
        (lambda: layers.HashedCrossing(3)([[1.5], [2]]), "Discretization"),
        (lambda: layers.CategoryEncoding(3)([3]), "below 3, but got 3"),
        (lambda: layers.Discretization([2.0, 1.0]), "rising"),
        (lambda: layers.Normalization().adapt(np.array([[np.nan]])), "NaN"),
        (lambda: layers.Normalization(mean=[0.0] * 2, variance=1.0)(np.ones((1, 3))), "must fit"),
    ],
)
def test_mistakes(act, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        act()
