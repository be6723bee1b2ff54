"""Small files in the published formats, which Keras' loaders read too."""

import functools
import gzip
import hashlib
import io
import os
import pickle
import struct

import numpy as np
import pytest

import cornu
from cornu.datasets import sources
from tests.datasets.server import serving, tarred
from tests.helpers import floats, integers


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def pixels(*shape):
    return integers(*shape, high=256).astype("uint8")


def idx(x):
    return gzip.compress(struct.pack(f">4B{x.ndim}I", 0, 0, 8, x.ndim, *x.shape) + x.tobytes())


def texts(count):
    return np.array(
        [integers(1 + at % 7, low=1, high=20, seed=at).tolist() for at in range(count)], object
    )


def cifar(count, *keys):
    labels = {key.encode(): integers(count, high=9, seed=len(key)).tolist() for key in keys}
    return pickle.dumps({b"data": np.resize(pixels(7, 3072), (count, 3072)), **labels}, 3)


@functools.cache
def published():
    table = npz(x=floats(700, 3), y=floats(700))
    batches = dict.fromkeys(
        [f"data_batch_{at}" for at in range(1, 6)] + ["test_batch"], cifar(10_000, "labels")
    )
    parts = {
        name: cifar(count, "fine_labels", "coarse_labels")
        for name, count in (("train", 5), ("test", 3))
    }
    return {
        "boston_housing.npz": table,
        "california_housing.npz": table,
        "mnist.npz": npz(
            x_train=pixels(5, 28, 28), y_train=pixels(5), x_test=pixels(2, 28, 28), y_test=pixels(2)
        ),
        "imdb.npz": npz(
            x_train=texts(12), y_train=np.arange(12), x_test=texts(9), y_test=np.arange(9)
        ),
        "reuters.npz": npz(x=texts(21), y=np.arange(21)),
        **dict.fromkeys(("imdb_word_index.json", "reuters_word_index.json"), b'{"the": 1}'),
        **{
            f"{p}-images-idx3-ubyte.gz": idx(pixels(n, 28, 28))
            for p, n in (("train", 5), ("t10k", 2))
        },
        **{f"{p}-labels-idx1-ubyte.gz": idx(pixels(n)) for p, n in (("train", 5), ("t10k", 2))},
        "cifar-10-python.tar.gz": tarred(
            {f"cifar-10-batches-py/{k}": x for k, x in batches.items()}
        ),
        "cifar-100-python.tar.gz": tarred({f"cifar-100-python/{k}": x for k, x in parts.items()}),
    }


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    with serving(published(), monkeypatch) as running:
        running.published = sources.ORIGIN, dict(sources.HASHES)
        monkeypatch.setattr(sources, "ORIGIN", running.url)
        for name, content in published().items():
            monkeypatch.setitem(sources.HASHES, name, hashlib.sha256(content).hexdigest())
        yield running


WORDS = {"num_words": 15, "skip_top": 1, "seed": 5, "start_char": 2, "oov_char": 1, "index_from": 4}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mnist.load_data", {"path": "mine.npz"}),
        ("fashion_mnist.load_data", {}),
        ("cifar10.load_data", {}),
        ("cifar100.load_data", {}),
        ("cifar100.load_data", {"label_mode": "coarse"}),
        ("boston_housing.load_data", {"test_split": 0.3, "seed": 1}),
        ("california_housing.load_data", {}),
        ("california_housing.load_data", {"version": "small"}),
        ("imdb.load_data", WORDS),
        ("imdb.load_data", {"num_words": 15, "skip_top": 6, "oov_char": None, "start_char": None}),
        ("reuters.load_data", WORDS | {"test_split": 0.4}),
        ("imdb.get_word_index", {}),
        ("reuters.get_word_index", {}),
        ("reuters.get_label_names", {}),
    ],
    ids=str,
)
def test_the_data_and_the_cache_are_those_of_keras(keras, server, monkeypatch, name, options):
    def local(*args, origin, file_hash, **rest):
        """Keras asks for the same file and hash, and finds it in the cache."""
        source, (home, hashes) = origin.rpartition("/")[2], server.published
        assert (origin, file_hash) == (home + source, hashes[source])
        return keras.utils.get_file(
            *args, origin=server.url + source, cache_dir=os.environ["KERAS_HOME"], **rest
        )

    ours, theirs = (
        functools.reduce(getattr, name.split("."), lib.datasets) for lib in (cornu, keras)
    )
    found = ours(**options)
    asked = list(server.asked)
    monkeypatch.setitem(theirs.__globals__, "get_file", local)
    expected = theirs(**options)
    assert server.asked == asked
    if name.endswith("load_data"):
        for x, y in zip((*found[0], *found[1]), (*expected[0], *expected[1]), strict=True):
            np.testing.assert_array_equal(x, y, strict=True)
    else:
        assert found == expected


def test_long_texts_are_cut(server):
    (whole, labels), _ = cornu.datasets.imdb.load_data()
    (cut, same), _ = cornu.datasets.imdb.load_data(maxlen=3)
    assert cut.tolist() == [text[:3] for text in whole] and same.tolist() == labels.tolist()


def test_channels_first(server):
    (last, _), _ = cornu.datasets.cifar100.load_data()
    cornu.config.set_image_data_format("channels_first")
    np.testing.assert_array_equal(
        cornu.datasets.cifar100.load_data()[0][0], last.transpose(0, 3, 1, 2)
    )


def test_a_pickle_gives_only_arrays():
    with pytest.raises(ValueError, match="getcwd"):
        sources.unpickle(io.BytesIO(pickle.dumps(os.getcwd)))
    # An array as Python 2 wrote it, which is what the published CIFAR files hold.
    old = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02\x85"
        b"cnumpy\ndtype\nU\x02u1\x89\x88\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x02\x07\xf0tb."
    )
    assert sources.unpickle(io.BytesIO(old)).tolist() == [7, 240]
