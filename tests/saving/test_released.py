"""What users stored with a release opens whole. `released/make.py` has each release write it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cornu
from cornu.io.extraction import extract
from cornu.saving import load_model
from tests.helpers import ENGINES, TRAINING_ENGINES, assert_close
from tests.sampling import sampled
from tests.saving import zoo
from tests.saving.files import FORMATS, WHOLE, save
from tests.saving.released.models import MODELS, RESUMED, step, train

RELEASES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))
pytestmark = [
    pytest.mark.filterwarnings("error:Loading", "ignore:With no int"),
    pytest.mark.native_jax,  # the zoo's own layer multiplies a tensor by a variable
]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name.partition(".")[0])
def release(request, tmp_path_factory):
    extract(request.param, folder := tmp_path_factory.mktemp("release"), ["tar"])
    return folder


@pytest.fixture(autouse=True)
def _same_dropout_everywhere():
    cornu.config.enable_portable_random()
    cornu.utils.set_random_seed(1)  # not the release's, so all has to come from its files


def on_engines(engines, names):
    """Only NumPy's cases are quick."""
    cases = [
        sampled(engine, name, name=f"{engine}-{name}", one_in=1 if engine == "numpy" else 10**6)
        for engine in engines
        for name in names
    ]
    return pytest.mark.parametrize(("engine", "name"), cases, indirect=["engine"])


def arrays(path):
    with np.load(path) as stored:
        return list(stored.values())


@on_engines(ENGINES, MODELS)
@pytest.mark.parametrize("file", FORMATS)
def test_models_and_weights_predict_and_train_on(release, tmp_path, engine, name, file):
    folder, (model, x, y) = release / name, MODELS[name]()
    if file in WHOLE:
        model = load_model(folder / file, zoo.own_classes(cornu))
        model = load_model(save(model, tmp_path / file), zoo.own_classes(cornu))
    else:
        model.load_weights(folder / file)
    is_merged = file == "m.safetensors" and name == "int8_with_lora"  # and so rounded again
    outputs = model.predict(x, verbose=0)
    assert_close(outputs, np.load(folder / "outputs.npy"), 1e-2 if is_merged else 1e-5)
    if y is not None and engine in TRAINING_ENGINES and file != "m.safetensors":
        step(model, x, y)
        assert_close(model.get_weights(), arrays(folder / "next step.npz"), 1e-4)


@on_engines(TRAINING_ENGINES, RESUMED)
def test_a_backup_resumes_in_the_middle_of_an_epoch(release, tmp_path, engine, name):
    batches = []
    counter = cornu.callbacks.LambdaCallback(on_train_batch_end=lambda at, _: batches.append(at))
    backup = shutil.copytree(release / name / "backup", tmp_path / "backup")
    weights, history = train(RESUMED[name], backup, counter)
    assert batches == [2, 0, 1, 2]
    assert_close(weights, arrays(release / name / "final weights.npz"), 1e-4)
    with np.load(release / name / "history.npz") as expected:
        assert history.keys() == expected.keys()
        for key in expected:
            assert_close(np.array(history[key]), expected[key], 1e-4)
