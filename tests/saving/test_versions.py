"""Files that other versions of Keras wrote, on other backends. `fixtures/make.py` makes them."""

import functools
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.io.extraction import extract
from cornu.saving import load_model
from tests.helpers import assert_close
from tests.sampling import sampled
from tests.saving import zoo
from tests.saving.files import (
    save,
)

ARCHIVES = sorted(Path(__file__).with_name("fixtures").glob("*.tar.xz"))
KERAS_2 = next(path for path in ARCHIVES if "2.15" in path.name)
pytestmark = [pytest.mark.filterwarnings("error:Loading"), pytest.mark.native_jax]


def cases(*suffixes):
    found = []
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            names = [name for name in archive.getnames() if name.partition(".")[2] in suffixes]
        for name in names:
            label = f"{path.name[6:-7]}-{name}"
            found += [
                sampled(
                    path,
                    name,
                    name=label,
                    one_in=(1 if path == KERAS_2 and name[-1] == "5" else 5)
                    * (1 + 2 * ("catalogue" in name)),
                )
            ] * ("lambda" not in name)
    return found


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    @functools.cache
    def unpack(path):
        extract(path, folder := tmp_path_factory.mktemp("fixtures"), ["tar"])
        return folder

    return unpack


def assert_gives(model, folder, name, when="before"):
    stem = name.partition(".")[0]
    _, x, _ = zoo.MODELS[stem.partition("-")[0]](cornu)
    outputs = model.predict(x, verbose=0)
    with np.load(folder / f"{stem}.{when}.npz") as expected:
        assert isinstance(outputs, list) == (len(expected) > 1)
        assert_close(outputs, list(expected.values()), 1e-2 if stem == "mixed" else 2e-5)


@pytest.mark.parametrize(("archive", "name"), cases("keras", "h5"))
@pytest.mark.one_in(2)
def test_a_model_loads_and_resumes(unpacked, tmp_path, archive, name):
    cornu.set_backend("torch" if "jax" in archive.name else "jax")
    folder, own = unpacked(archive), zoo.own_classes(cornu)
    model = load_model(folder / name, own)
    assert_gives(model, folder, name)
    model = load_model(save(model, tmp_path / "again.keras"), own)
    _, x, y = zoo.MODELS[name.partition(".")[0].partition("-")[0]](cornu)
    if "-2." in archive.name and "subclassed" in name:
        # Keras 2's compiled Nadam advances its product of momenta once for each weight.
        assert float(model.optimizer._product) == pytest.approx(0.9 * (1 - 0.5 * 0.96))
        assert all(slots[1].numpy().any() for slots in model.optimizer._slots)
        return
    if y is not None:
        model.fit(x, y, shuffle=False, verbose=0)
    assert_gives(model, folder, name, "before" if y is None else "after")


@pytest.mark.parametrize(
    ("archive", "name"), [c for c in cases("weights.h5", "only.h5") if "-" not in c.values[1]]
)
def test_weights_load(unpacked, archive, name):
    model, *_ = zoo.MODELS[name.partition(".")[0]](cornu)
    model.load_weights(unpacked(archive) / name)
    assert_gives(model, unpacked(archive), name)


def test_keras_2_by_name(unpacked):
    path = unpacked(KERAS_2) / "branches.only.h5"
    stack = [
        layers.Dense(3, name="shared"),
        layers.Dense(3, name="new"),
        layers.Dense(4, name="two"),
    ]
    model = cornu.Sequential([cornu.Input((3,)), *stack])
    before = model.get_weights()
    with pytest.raises(ValueError, match="3 layers with weights and the file 5"):
        model.load_weights(path)
    with pytest.raises(ValueError, match="layer 'two'"):
        model.load_weights(path, by_name=True)
    assert_close(model.get_weights(), before, 0)
    with pytest.warns(UserWarning, match="layer 'two'"):
        model.load_weights(path, by_name=True, skip_mismatch=True)
    with h5py.File(path) as root:
        theirs = [root[f"shared/shared/{name}:0"][()] for name in ("kernel", "bias")]
    assert_close(model.get_weights(), theirs + before[2:], 0)


def test_keras_2_whatever_was_frozen(unpacked):
    model, *_ = zoo.branches(cornu)
    model.get_layer("frozen").trainable, model.get_layer("block").trainable = True, False
    model.load_weights(unpacked(KERAS_2) / "branches.only.h5")
    assert_gives(model, unpacked(KERAS_2), "branches")


def test_keras_2_json(unpacked):
    with h5py.File(unpacked(KERAS_2) / "text.h5") as root:
        model = cornu.models.model_from_json(root.attrs["model_config"])
    model.load_weights(unpacked(KERAS_2) / "text.only.h5")
    assert_gives(model, unpacked(KERAS_2), "text")


def test_a_lambda_of_keras_2_needs_trust(unpacked):
    path = unpacked(KERAS_2) / "mixed-lambda.h5"
    with pytest.raises(ValueError, match="safe_mode=False"):
        load_model(path)
    if sys.version_info[:2] == (3, 11):  # that of the bytecode
        assert_gives(load_model(path, safe_mode=False), path.parent, path.name)


@pytest.mark.parametrize("offset", [0, 0.5, 300, np.nan])
def test_zero_points_in_floats_load_if_nothing_is_lost(engine, tmp_path, offset):
    """Keras 3.15 writes them so."""

    def quantized():
        model = cornu.Sequential([cornu.Input((2,), dtype="int32"), layers.Embedding(5, 8)])
        model.quantize("int4", verbose=False)
        return model

    written, model, x = quantized(), quantized(), np.array([[1, 4]])
    with h5py.File(path := save(written, tmp_path / "m.weights.h5"), "r+") as root:
        zero = root.pop(key := "layers/embedding/vars/2")[()]
        assert zero.dtype == "int8"
        root[key] = zero.astype("float32") + offset
    if offset:
        with pytest.raises(ValueError, match="do not fit"):
            model.load_weights(path)
    else:
        model.load_weights(path)
        assert_close(model(x), written(x), 0)
