"""A file computes what it did in the Keras that wrote it. `departures/make.py` makes the files."""

import copy
import functools
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.io.extraction import extract
from cornu.saving import load_model
from tests.helpers import ENGINES, assert_close
from tests.sampling import sampled
from tests.saving.departures.models import IMAGES, OTHERS, A, inputs_for, stack, subclass_of
from tests.saving.files import WHOLE, rewrite, save

FOLDER = Path(__file__).with_name("departures")
OWN = {"Hiding": subclass_of(cornu)}
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking", "error:Loading")


def cases():
    """A sample is quick, on NumPy. The other engines share the cases between them."""
    for path in sorted(FOLDER.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            files = [name for name in archive.getnames() if not name.endswith(".npz")]
        for at, file in enumerate(files):
            version, is_other = path.name.removesuffix(".tar.xz"), Path(file).stem in OTHERS
            others = [engine for engine in ENGINES if engine != "numpy"]
            for engine, one_in in (("numpy", 2 if is_other else 12), (others[at % 4], 10**6)):
                label = f"{engine}-{version}-{file}"
                yield sampled(engine, version, file, name=label, one_in=one_in)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    @functools.cache
    def unpack(version):
        extract(
            FOLDER / f"{version}.tar.xz", folder := tmp_path_factory.mktemp("departures"), ["tar"]
        )
        return folder

    return unpack


def assert_gives(model, path):
    with np.load(path.with_suffix(".npz")) as expected:
        outputs = model.predict(inputs_for(path.stem), verbose=0)
        assert_close(outputs, list(expected.values()), 1e-4 if path.stem == "spectrogram" else 1e-5)


@pytest.mark.parametrize(("engine", "version", "file"), list(cases()), indirect=["engine"])
def test_a_file_predicts_what_it_did_also_when_saved_again(
    unpacked, tmp_path, engine, version, file
):
    model = load_model(path := unpacked(version) / file, OWN)
    assert_gives(model, path)
    cornu.set_backend("numpy")
    assert_gives(load_model(save(model, tmp_path / "m.keras"), OWN), path)


COPIES = {name: lambda m, folder, name=name: load_model(save(m, folder / name)) for name in WHOLE}
COPIES |= {
    "clone": lambda model, _: cornu.models.clone_model(model),
    "JSON": lambda model, _: cornu.models.model_from_json(model.to_json()),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize(
    ("version", "name"), [("3.16.0", "graph residual and more"), ("3.8.0", "augmentation")]
)
def test_a_copy_keeps_the_rules(unpacked, tmp_path, version, name, how):
    model = load_model(path := unpacked(version) / f"{name}.keras")
    (other := COPIES[how](model, tmp_path)).set_weights(model.get_weights())
    assert_gives(other, path)


@pytest.mark.parametrize(
    ("version", "file", "training", "is_random"),
    [
        ("3.8.0", "augmentation.keras", None, True),
        ("3.8.0", "augmentation.keras", False, False),
        ("3.8.0", "dropout off.keras", None, False),
        ("3.8.0", "dropout off.keras", True, True),
        ("3.16.0", "dropout off.keras", True, False),
        ("2.15.0", "dropout off.h5", True, False),
    ],
)
def test_before_3_16_the_flag_of_the_model_wins(
    unpacked, tmp_path, version, file, training, is_random
):
    model = load_model(save(load_model(unpacked(version) / file), tmp_path / "m.keras"))
    assert np.allclose(model(IMAGES, training=training), IMAGES) != is_random


def test_layers_that_are_added_later_follow_cornu(unpacked, tmp_path):
    model = load_model(unpacked("3.16.0") / "stack LSTM.keras")
    for _ in range(2):
        model.pop()
    model.add(layers.LSTM(4, return_sequences=True))
    model.add(layers.GRU(2))
    model = load_model(save(model, tmp_path / "m.keras"))
    assert_close(model(A)[3], model(A[3:4, [3, 0, 4, 1, 2]])[0])  # the padding has moved


def test_the_same_model_in_code_takes_the_weights_and_not_the_rules(unpacked):
    model = stack(cornu, [("LSTM",)])
    model.load_weights(unpacked("3.16.0") / "stack LSTM.keras")
    assert_close(model(A)[3], model(A[3:4, [3, 0, 4, 1, 2]])[0])


def test_files_of_cornu_keep_its_rules_though_they_name_a_version_of_keras(tmp_path):
    model = stack(cornu, [("LSTM",)])
    assert_close(load_model(path := save(model, tmp_path / "m.keras"))(A), model(A), 0)
    rewrite(path, "metadata.json", lambda _: '{"keras_version": "3.16.0"}')
    assert not np.allclose(load_model(path)(A), model(A))


def test_keras_opens_a_file_with_rules(keras, unpacked, tmp_path):
    for version, name in (("3.16.0", "graph LSTM"), ("3.8.0", "augmentation")):
        again = save(load_model(path := unpacked(version) / f"{name}.keras"), tmp_path / "m.keras")
        assert_gives(keras.saving.load_model(again), path)
