"""Where Keras' data sets are published, and how their files are read."""

from __future__ import annotations

import json
import math
import pickle
import re
import zipfile
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from cornu.common import errors
from cornu.datasets.downloads import get_file
from cornu.engines.base import Array
from cornu.io.remote import local_path

Splits: TypeAlias = tuple[tuple[Array, Array], tuple[Array, Array]]
ORIGIN = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_PUBLISHED = """
f553886a1f8d56431e820c5b82552d9d95cfcb96d1e678153f8839538947dff5 boston_housing.npz
1a2e3a52e0398de6463aebe6f4a8da34fb21fbb6b934cf88c3425e766f2a1a6f california_housing.npz
6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce cifar-10-python.tar.gz
85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7 cifar-100-python.tar.gz
69664113be75683a8fe16e3ed0ab59fda8886cb3cd7ada244f7d9544e4676b9f imdb.npz
bfafd718b763782e994055a2d397834f imdb_word_index.json
731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1 mnist.npz
d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916 reuters.npz
4d44cc38712099c9e383dc6e5f11a921 reuters_word_index.json
346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073 t10k-images-idx3-ubyte.gz
67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5 t10k-labels-idx1-ubyte.gz
3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84 train-images-idx3-ubyte.gz
a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845 train-labels-idx1-ubyte.gz
"""
HASHES = {name: digest for digest, name in map(str.split, _PUBLISHED.strip().splitlines())}
_ARRAY_PARTS = {"_reconstruct", "dtype", "ndarray", "scalar"}


def fetch(source: str, path: str | None = None, extract: bool = False) -> Path:
    """Give a published file, cached at `path`, which is absolute or lies in the cache's folder."""
    place = Path("datasets", local_path(path or source))
    options = {"file_hash": HASHES[source], "cache_subdir": place.parent}
    return Path(get_file(place.name, ORIGIN + source, extract=extract, **options))  # type: ignore[arg-type]


class _ArraysOnly(pickle.Unpickler):
    """Some of the files are pickles. This takes nothing from them but arrays and plain values."""

    def find_class(self, module: str, name: str) -> Any:
        if re.fullmatch(r"numpy(\._?core\.multiarray)?", module) and name in _ARRAY_PARTS:
            return super().find_class(module.replace(".core", "._core"), name)
        if (module, name) == ("_codecs", "encode"):  # how Python 3 spells bytes for Python 2
            return super().find_class(module, name)
        raise ValueError(
            f"The data set names {module}.{name}, which is no part of an array. Delete its files."
        )


def unpickle(file: IO[bytes]) -> Any:
    """Read a pickle of arrays, also one from Python 2."""
    return _ArraysOnly(file, encoding="latin1").load()


def arrays_in(path: Path, *names: str) -> list[Array]:
    """Read from an `.npz` file, whose arrays may hold lists."""
    arrays = []
    with zipfile.ZipFile(path) as archive:
        for name in names:
            with archive.open(f"{name}.npy") as file:
                is_first = np.lib.format.read_magic(file) == (1, 0)
                header = (
                    np.lib.format.read_array_header_1_0
                    if is_first
                    else np.lib.format.read_array_header_2_0
                )
                if header(file)[2].hasobject:
                    arrays.append(unpickle(file))
                else:
                    file.seek(0)
                    arrays.append(np.lib.format.read_array(file))
    return arrays


def shuffle(generator: np.random.RandomState, x: Array, y: Array) -> tuple[Array, Array]:
    """Shuffle with NumPy's legacy generator, so that a seed gives the splits that Keras gives."""
    order = generator.permutation(len(x))
    return x[order], y[order]


def split(x: Array, y: Array, test_split: float) -> Splits:
    """Set the last samples aside."""
    count = int(len(x) * (1 - errors.fraction("test_split", test_split)))
    return (x[:count], y[:count]), (x[count:], y[count:])


def word_index(source: str, path: str) -> dict[str, int]:
    """Return each word's rank."""
    return dict(json.loads(fetch(source, path).read_bytes()))


def encode_words(
    texts: Array,
    num_words: int | None,
    skip_top: int,
    maxlen: int | None,
    start_char: int | None,
    oov_char: int | None,
    index_from: int,
) -> Array:
    """Turn lists of words' ranks into lists of codes. See `imdb.load_data`."""
    limit, result = num_words or math.inf, np.empty(len(texts), object)
    if maxlen is not None:
        errors.whole_number("maxlen", maxlen)
    for at, ranks in enumerate(texts):
        codes = ([] if start_char is None else [start_char]) + [n + index_from for n in ranks]
        known = (code if skip_top <= code < limit else oov_char for code in codes)
        result[at] = [code for code in known if code is not None][:maxlen]
    return result
