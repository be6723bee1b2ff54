"""Everything at URLs: in fsspec's memory, and in slow tests on an S3 server on the loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
from safetensors.numpy import save

import cornu
from cornu import callbacks, layers, saving, utils
from cornu.io import urls
from tests.distribution import jobs
from tests.helpers import assert_close
from tests.saving.files import X, Y, small

S3 = Path(sys.prefix, "world", "s3")


@contextlib.contextmanager
def s3_server():
    """Yield moto's process, and the environment that points clients to it and nowhere else."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    environment = os.environ | {"PYTHONPATH": str(S3)}
    server = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(300):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield server, variables
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def s3():
    with s3_server() as (_, variables), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(S3)])
        for name, value in variables.items():
            patch.setenv(name, value)
        fsspec.filesystem("s3").mkdir("bucket")
        yield variables


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def url(request, tmp_path, monkeypatch):
    if request.param == "s3":
        request.getfixturevalue("s3")
    monkeypatch.chdir(tmp_path)
    cornu.set_backend("numpy")
    yield f"{request.param}://bucket/{uuid.uuid4().hex}"
    assert not list(tmp_path.glob("*:"))


def listed(url):
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()
    return sorted(name[len(path) + 1 :] for name in system.find(path))


def put(url, data):
    with fsspec.open(url, "wb") as file:
        file.write(data)


@pytest.mark.parametrize(
    "name", ["m.keras", "m.h5", "m.weights.h5", "m.safetensors", "m.weights.json"]
)
def test_files_are_replaced_and_load(url, name):
    options = {"max_shard_size": 1} if "json" in name else {}
    for path in (f"{url}/{name}", Path(url, name)):
        model = small()
        write = model.save if name in ("m.keras", "m.h5") else model.save_weights
        write(path, **options)
        (other := small()).load_weights(path)
        assert_close(other.get_weights(), model.get_weights(), 0)
    assert len(listed(url)) == (3 if options else 1)
    with pytest.raises(FileExistsError):
        write(path, overwrite=False, **options)
    with pytest.raises(FileNotFoundError):
        saving.load_model(f"{url}/none.keras")


def test_a_folder_is_never_half_replaced(url):
    (model := small()).save(f"{url}/m", zipped=False)
    with pytest.raises(FileExistsError, match="several files"):
        small().save(f"{url}/m", zipped=False)
    assert_close(saving.load_model(f"{url}/m").get_weights(), model.get_weights(), 0)


@pytest.mark.parametrize("place", ["local", "url"])
def test_the_hubs_shards_of_safetensors(url, place):
    folder = url if place == "url" else "."
    model = cornu.Sequential([cornu.Input((2,)), layers.Dense(1, name="d")])
    arrays = {"d.kernel": np.full((2, 1), 2, "float32"), "d.bias": np.full(1, 3, "float32")}
    where = {key: f"model-0000{n}-of-00002.safetensors" for n, key in enumerate(arrays, 1)}
    for key, name in where.items():
        put(f"{folder}/{name}", save({key: arrays[key]}))
    put(
        index := f"{folder}/model.safetensors.index.json",
        json.dumps({"weight_map": where}).encode(),
    )
    model.load_weights(index)
    assert_close(model.get_weights(), list(arrays.values()), 0)
    put(f"{folder}/{name}", save({"other": arrays[key]}))
    with pytest.raises(ValueError, match=r"lacks d\.bias"):
        model.load_weights(index)


def test_a_run_logs_backs_up_and_resumes(url):
    def run(*more):
        utils.set_random_seed(0)
        hooks = [
            *more,
            callbacks.CSVLogger(f"{url}/log.csv", append=True),
            callbacks.TensorBoard(f"{url}/board"),
            callbacks.ModelCheckpoint(url + "/{epoch}.keras"),
            callbacks.BackupAndRestore(f"{url}/backup", double_checkpoint=True),
        ]
        (model := small()).fit(X, Y, 2, 3, 0, hooks)
        return model.get_weights()

    with pytest.raises(ZeroDivisionError):
        run(callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - 2)))
    assert listed(f"{url}/backup") == ["backup.h5", "previous.h5"]
    found = run(callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch == 2)))
    assert not listed(f"{url}/backup") and len(listed(f"{url}/board/train")) == 2
    assert fsspec.open(f"{url}/log.csv", "rt").open().read().count("\n") == 4
    assert_close([saving.load_model(f"{url}/3.keras").get_weights(), run()], [found] * 2, 0)


def test_folders_of_data(url, tmp_path):
    for folder in (url, tmp_path):
        for at, name in enumerate(["b/1", "a/2", "a/deep/1", "a/.hidden/1"]):
            put(f"{folder}/texts/{name}.txt", name.encode())
            (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            utils.save_img(f"{folder}/images/{name}.png", np.full((2, 2, 3), at), scale=False)
    for kind, load in [
        ("texts", utils.text_dataset_from_directory),
        ("images", utils.image_dataset_from_directory),
    ]:
        (ours,), (local,) = (load(f"{x}/{kind}", seed=0, verbose=False) for x in (url, tmp_path))
        assert [x.tolist() for x in ours] == [x.tolist() for x in local] and len(ours[1]) == 3


def test_an_export(url):
    (model := small()).export(f"{url}/m.onnx", "onnx")
    assert_close(cornu.from_onnx(f"{url}/m.onnx")(X), model(X), 1e-5)


@pytest.mark.slow
def test_a_saved_model(url):
    cornu.set_backend("tensorflow")
    (model := small()).export(f"{url}/served")
    assert_close(layers.TFSMLayer(f"{url}/served")(X), model(X), 1e-5)


def test_a_file_url_is_a_local_path(tmp_path):
    small().save((tmp_path / "m.keras").as_uri())
    assert os.listdir(tmp_path) == ["m.keras"]


# It is large enough for an upload in parts, and pauses once they are up.
WRITER = """
import s3fs, cornu
send = s3fs.S3FileSystem._upload_file_part_concurrent
async def pausing(*args, **kwargs):
    parts = await send(*args, **kwargs)
    print("paused", flush=True)
    input()
    return parts
s3fs.S3FileSystem._upload_file_part_concurrent = pausing
dense = cornu.layers.Dense(5500, kernel_initializer="ones")
cornu.Sequential([cornu.Input((5500,)), dense]).save(URL)
"""


@contextlib.contextmanager
def in_mid_save(url, variables):
    environment = os.environ | variables | {"CORNU_BACKEND": "numpy"}
    code = f"import sys; sys.path.append({str(S3)!r}); URL = {url!r}{WRITER}"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", code], env=environment, text=True, **pipes
    ) as writer:
        assert writer.stdout.readline() == "paused\n", writer.stderr.read()
        yield writer


@pytest.mark.slow
def test_a_killed_writer_leaves_the_last_checkpoint(s3):
    (model := small()).save(url := "s3://bucket/killed/m.keras")
    with in_mid_save(url, s3) as writer:
        writer.kill()
    assert_close(saving.load_model(url).get_weights(), model.get_weights(), 0)
    assert listed("s3://bucket/killed") == ["m.keras"]


@pytest.mark.slow
def test_a_killed_server_is_an_error_and_no_missing_backup(s3, monkeypatch):
    with s3_server() as (server, variables):
        system = fsspec.filesystem("s3", endpoint_url=variables["AWS_ENDPOINT_URL"])
        system.mkdir("other")
        with in_mid_save("s3://other/m.keras", variables) as writer:
            assert not system.exists("other/m.keras")
            server.kill()
            assert "connect" in writer.communicate("\n")[1] and writer.returncode == 1
        monkeypatch.setitem(
            fsspec.config.conf, "s3", {"endpoint_url": variables["AWS_ENDPOINT_URL"]}
        )
        never = callbacks.LambdaCallback(on_epoch_begin=lambda *_: pytest.fail("it trains afresh"))
        with pytest.raises(Exception, match="connect"):
            small().fit(
                X, Y, verbose=0, callbacks=[never, callbacks.BackupAndRestore("s3://other/b")]
            )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_processes_write_their_shards_to_object_storage(s3, tmp_path, backend):
    setup, url = (backend, "sharded", 2, 1), f"s3://bucket/sharded-{backend}"
    more = {"URL": url, "PYTHONPATH": os.pathsep.join([*filter(None, sys.path), str(S3)])}
    with jobs.started(setup, tmp_path, "resumed", FAIL="SIGTERM", **more) as processes:
        assert [process.wait(200) for process in processes] == [143, 143]
    assert sum(name.endswith((".distcp", ".safetensors")) for name in urls.files_in(url)) == 2
    resumed = jobs.finished(setup, tmp_path, "resumed", **more)
    assert "Epoch 1/3" not in (tmp_path / "out0").read_text() and not urls.files_in(url)
    assert_close(resumed, jobs.finished(setup, tmp_path, "resumed"), 0)
    weights = jobs.finished(setup, tmp_path, "checkpoints_behind", **more)[0]["checkpoints_behind"]
    assert len(urls.files_in(url)) == 6
    assert_close(cornu.saving.load_model(f"{url}/1.keras").get_weights(), weights[0], 0)
