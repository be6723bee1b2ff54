"""A URL that cannot be opened is refused wherever a path is taken, and is never made a folder."""

from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

import cornu
from cornu import callbacks, layers, saving, utils
from cornu.cli import main
from cornu.io.remote import local_path
from tests.saving.files import X, Y, save, small

IMAGES = np.zeros((1, 2, 2, 3))
# The name below the bucket, and what takes it. A callback has to refuse it before training starts.
TAKERS = {
    "save": ("m.keras", lambda path: small().save(path)),
    "save as a folder": ("m", lambda path: small().save(path, zipped=False)),
    "save_weights": ("m.weights.h5", lambda path: small().save_weights(path)),
    "shards": ("m.weights.json", lambda path: small().save_weights(path, max_shard_size=1)),
    "load_model": ("m.keras", saving.load_model),
    "load_weights": ("m.weights.h5", lambda path: small().load_weights(path)),
    "editor": ("m.keras", saving.KerasFileEditor),
    "editor.save": ("m.weights.h5", lambda path: saving.KerasFileEditor("here.keras").save(path)),
    "export": ("m", lambda path: small().export(path)),
    "export to OpenVINO": ("m.xml", lambda path: small().export(path, "openvino")),
    "write_out": ("m", lambda path: cornu.export.ExportArchive().write_out(path)),
    "TFSMLayer": ("m", lambda path: layers.TFSMLayer(path)),
    "ModelCheckpoint": ("{epoch}.keras", callbacks.ModelCheckpoint),
    "OrbaxCheckpoint": ("run", callbacks.OrbaxCheckpoint),
    "BackupAndRestore": ("run", callbacks.BackupAndRestore),
    "CSVLogger": ("log.csv", callbacks.CSVLogger),
    "TensorBoard": ("logs", callbacks.TensorBoard),
    "History.plot": ("a.png", lambda path: small().fit(X, Y, verbose=0).plot(path=path)),
    "plot_model": ("a.png", lambda path: utils.plot_model(small(), path)),
    "gallery": ("a.png", lambda path: cornu.visualization.plot_image_gallery(IMAGES, path=path)),
    "load_img": ("a.png", utils.load_img),
    "save_img": ("a.png", lambda path: utils.save_img(path, IMAGES[0])),
    "images": ("data", utils.image_dataset_from_directory),
    "texts": ("data", utils.text_dataset_from_directory),
    "sounds": ("data", utils.audio_dataset_from_directory),
    "vocabulary": ("words.txt", lambda path: layers.TextVectorization(vocabulary=path)),
    "application": ("m.weights.h5", lambda path: cornu.applications.VGG16(weights=path)),
    "fname": ("a", lambda path: utils.get_file(path, "file:///a", cache_dir=".")),
    "cache_dir": ("a", lambda path: utils.get_file("a", "file:///a", cache_dir=path)),
    "cache_subdir": ("a", lambda path: utils.get_file("a", "file:///a", cache_subdir=path)),
    "dataset": ("mnist.npz", cornu.datasets.mnist.load_data),
}


@pytest.fixture
def nothing_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr("cornu.datasets.downloads._download", pytest.fail)
    save(small(), tmp_path / "here.keras")
    yield
    assert not list(tmp_path.rglob("*:*"))


@pytest.mark.parametrize("taker", TAKERS)
def test_a_url_is_refused(nothing_is_made, taker):
    name, take = TAKERS[taker]
    for path in (f"mock://bucket/{name}", Path("mock://bucket", name)):
        with pytest.raises(ValueError, match=r"mock://?bucket.* is a URL"):
            take(path)


@pytest.mark.parametrize(
    "command", ["inspect {}", "convert {} m.onnx", "convert here.keras {}", "demo --output {}"]
)
def test_the_command_refuses_a_url(nothing_is_made, capsys, command):
    assert main(command.format("mock://bucket/m.keras").split()) == 1
    assert "mock://bucket/m.keras is a URL" in capsys.readouterr().err


@pytest.mark.parametrize(
    "path",
    [
        *("gs://a/b", "S3://a", "abfss://a@b/c", "git+ssh://a", "simplecache::s3://a", b"gs://a"),
        *("hf://a/b", Path("s3://a/b"), PureWindowsPath("gs://a/b")),
    ],
)
def test_what_is_a_url(path):
    with pytest.raises(ValueError, match="is a URL"):
        local_path(path)


@pytest.mark.parametrize("path", ["C:/a", "c:\\a", "run-12:30/a", "a:b", "/gs:/a", "a/gs://b"])
def test_what_is_local(path):
    assert local_path(path) == path
