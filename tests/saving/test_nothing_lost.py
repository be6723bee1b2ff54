"""Neither a failed save nor a failed load loses anything, and both stream."""

import io
import os
import pickle
import random
import subprocess
import sys
import time
import warnings
import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import layers
from cornu.io.regions import Region
from cornu.saving import KerasFileEditor, load_model
from tests.helpers import assert_close
from tests.processes import run_python
from tests.saving.files import (
    FORMATS,
    WHOLE,
    X,
    Y,
    edit_config,
    rewrite,
    save,
    small,
    snapshot,
    state,
    stepped,
)

every_format = pytest.mark.parametrize("name", FORMATS)


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Large models take another path, which this sends small ones down."""
    if request.param == "large":
        monkeypatch.setattr("cornu.weights.plan.STAGED", 0)


@every_format
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("stage", ["read", "fsync", "replace"])
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, name, error, stage):
    def fail(*args):
        raise error("stopped")

    save(small(), tmp_path / name)
    before, model = snapshot(tmp_path), small()
    monkeypatch.setattr(*((model.weights[-1], "_host") if stage == "read" else (os, stage)), fail)
    with pytest.raises(error, match="stopped"):
        save(model, tmp_path / name)
    assert snapshot(tmp_path) == before


def test_a_full_disk(tmp_path):
    """The system refuses to let a file grow beyond each of many sizes."""
    code = f"""
        import resource, signal, pathlib
        from tests.saving.files import *
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        folder, failures = pathlib.Path({str(tmp_path)!r}), dict.fromkeys(FORMATS, 0)
        for name in FORMATS:
            save(small(), folder / name)
            before, model = snapshot(folder), small(units=150)
            for limit in range(0, 10**6, 1237):
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
                try:
                    save(model, folder / name)
                    break
                except OSError as error:
                    assert error.errno == 27 and snapshot(folder) == before, (name, limit, error)
                    failures[name] += 1
                finally:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
            small(units=150).load_weights(folder / name)
        print(min(failures.values()))
    """
    assert int(run_python(code, CORNU_BACKEND="numpy")) > 2


@pytest.mark.slow
@every_format
def test_a_kill_at_any_moment(tmp_path, name):
    code = f"""if True:
        import itertools, pathlib
        from tests.saving.files import *
        model = small(units=200)
        for value in itertools.count():
            model.set_weights([np.full(v.shape, value) for v in model.weights])
            save(model, pathlib.Path({str(tmp_path / name)!r}))
            print(flush=True)
    """
    chance, environment = random.Random(name), {**os.environ, "CORNU_BACKEND": "numpy"}
    for _ in range(12):
        with subprocess.Popen([sys.executable, "-c", code], stdout=-1, env=environment) as child:
            assert child.stdout.readline()
            time.sleep(chance.uniform(0, 0.1))
            child.kill()
        (model := small(units=200)).load_weights(tmp_path / name)
        assert len({float(x) for w in model.get_weights() for x in w.flat}) == 1
    save(model, tmp_path / name)
    leftovers = [
        p for p in tmp_path.glob(".*") if (any(p.iterdir()) if p.is_dir() else p.stat().st_size)
    ]
    assert not leftovers and len({p.name[:10] for p in tmp_path.glob("m-*")}) <= 1


def test_a_crash_between_the_two_renames_of_a_folder(tmp_path):
    save(model := small(), tmp_path / "folder").rename(tmp_path / ".folder.0123abcd.old")
    assert_close(load_model(tmp_path / "folder").get_weights(), model.get_weights(), 0)


@every_format
def test_refusals_to_save(tmp_path, name):
    save(small(), tmp_path / name)
    with pytest.raises(FileExistsError, match="overwrite"):
        save(small(), tmp_path / name, overwrite=False)
    if name != "folder":
        with pytest.raises(FileNotFoundError, match="folder"):
            save(small(), tmp_path / "missing" / name)
    with pytest.raises(ValueError, match="must end in"):
        save(small(), tmp_path / "m.pt")


@every_format
def test_a_mismatch(tmp_path, name):
    saved, model = small(), small(units=6)
    save(saved, tmp_path / name)
    before = model.get_weights()
    with pytest.raises(ValueError, match=rf"(?s){name}.*\(3, 6\).*\(3, 5\).*\(6, 3\).*\(5, 3\)"):
        model.load_weights(tmp_path / name)
    assert_close(model.get_weights(), before, 0)
    with pytest.warns(UserWarning, match="skipped"):
        model.load_weights(tmp_path / name, skip_mismatch=True)
    assert_close(model.get_weights(), saved.get_weights()[:6] + before[6:], 0)


def test_a_file_of_a_deeper_model_is_a_mismatch(tmp_path):
    small().save_weights(tmp_path / "m.weights.h5")
    model = cornu.Sequential([cornu.Input((3,)), layers.Dense(3)])
    with pytest.warns(UserWarning, match="layers/dense_1"):
        model.load_weights(tmp_path / "m.weights.h5")


@pytest.mark.parametrize("name", FORMATS[:-1])
@pytest.mark.parametrize("other", ["sgd", "adamax", "amsgrad"])
def test_optimizer_state_that_does_not_fit(tmp_path, name, other):
    path = save(saved := stepped(small()), tmp_path / name)
    model = stepped(
        small(optimizer=cornu.optimizers.Adam(amsgrad=True) if other == "amsgrad" else other)
    )
    before = state(model)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="keeps its"):
        model.load_weights(path)
    assert_close(state(model), before, 0)
    with pytest.warns(UserWarning, match="keeps its state"):
        model.load_weights(path)
    assert_close(state(model), saved.get_weights() + before[10:], 0)


def test_optimizer_state_without_an_optimizer(tmp_path):
    edit_config(
        path := save(stepped(small()), tmp_path / "m.keras"), lambda c: c.pop("compile_config")
    )
    with pytest.warns(UserWarning, match="nothing to compile with"):
        load_model(path)


def test_a_layer_that_fails_to_load_undoes_the_others(engine, tmp_path):
    class Picky(layers.Dense):
        def load_own_variables(self, store):
            super().load_own_variables(store)
            raise RuntimeError("not these")

    saved, model = (cornu.Sequential([cornu.Input((3,)), layers.Dense(3), Picky(2)]) for _ in "ab")
    saved.save_weights(tmp_path / "m.weights.h5")
    before = model.get_weights()
    with pytest.raises(ValueError, match="not these"):
        model.load_weights(tmp_path / "m.weights.h5")
    assert_close(model.get_weights(), before, 0)


def test_compiled_steps_see_what_was_loaded(training_engine, size, tmp_path):
    model = small()
    model.train_on_batch(X, Y)
    path = save(model, tmp_path / "m.weights.h5")
    model.train_on_batch(X, Y)
    after = state(model)
    model.load_weights(path)
    model.train_on_batch(X, Y)
    assert_close(state(model), after, 0)


def main_file(path):
    if path.suffix == ".json":
        return min(path.parent.glob("m-*.h5"))
    return path / "model.weights.h5" if path.is_dir() else path


def flip_a_weight(content, model):
    at = content.index(model.get_weights()[0].tobytes())
    return content[:at] + b"\x01\x02" + content[at + 2 :]


def written(make):
    make(file := io.BytesIO())
    return file.getvalue()


DAMAGE = {
    "is empty": lambda *_: b"",
    "is none of": lambda *_: b"hello",
    "Git LFS pointer": lambda *_: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "HTML page": lambda *_: b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "a pickle": lambda *_: pickle.dumps([1]),
    "cut short|ends before": lambda content, _: content[:-70],
    "checksum": flip_a_weight,
}


@every_format
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_named_and_change_nothing(tmp_path, size, name, damage):
    path, model = save(saved := small(), tmp_path / name), small()
    main_file(path).write_bytes(DAMAGE[damage](main_file(path).read_bytes(), saved))
    before = model.get_weights()
    for load in [model.load_weights, *[load_model] * (name in WHOLE)]:
        with pytest.raises(ValueError, match=f"{name}.*({damage})"):
            load(path)
    assert_close(model.get_weights(), before, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written(lambda file: h5py.File(file, "w").close()), "no weights of a Keras model"),
        (written(lambda file: np.savez(file, X)), "lacks.*config.json"),
        (b'{"a": 1}', "no index of shards"),
        (b'{"class_name": "Sequential", "config": {}}', "model_from_json"),
        (b'{"weight_map": {"/vars": "gone.weights.h5"}}', "lacks gone.weights.h5"),
    ],
    ids=["HDF5", "zip", "JSON", "config", "index"],
)
def test_unrelated_files(tmp_path, content, message):
    (tmp_path / "m.keras").write_bytes(content)
    for load in (load_model, small().load_weights, KerasFileEditor):
        with pytest.raises(ValueError, match=rf"m\.keras.*{message}"):
            load(tmp_path / "m.keras")


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("model.weights.h5", lambda _: None, "lacks"),
        ("model.weights.h5", lambda old: old[:900], "cut short"),
        ("config.json", lambda old: old[:90], "not whole JSON"),
        ("config.json", lambda _: "[]", "does not describe a model"),
        (
            "config.json",
            lambda _: '{"class_name": "Adam", "module": "keras.optimizers", "config": {}}',
            "does not describe",
        ),
        ("metadata.json", lambda _: '{"cornu_format_version": 2}', "Upgrade cornu"),
    ],
)
def test_damaged_members(tmp_path, member, change, message):
    rewrite(save(small(), tmp_path / "m.keras"), member, change)
    with pytest.raises(ValueError, match=rf"m\.keras.*{message}"):
        load_model(tmp_path / "m.keras")


@pytest.mark.parametrize("start", [b"PK", b"{\n", b"\xff\xfe", b"\x1f\x8b", b"\x89H"])
def test_safetensors_may_start_like_another_format(tmp_path, start):
    content = (path := save(saved := small(), tmp_path / "m.safetensors")).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].ljust(int.from_bytes(start, "little"))
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    assert path.read_bytes().startswith(start)
    (model := small()).load_weights(path)
    assert_close(model.get_weights(), saved.get_weights(), 0)


def test_the_wrong_function_and_no_file(tmp_path):
    with pytest.raises(ValueError, match="only weights"):
        load_model(save(small(), tmp_path / "m.weights.h5"))
    with pytest.raises(ValueError, match="by_name"):
        small().load_weights(tmp_path / "m.weights.h5", by_name=True)
    for error in (ValueError, FileNotFoundError):
        with pytest.raises(error, match=r"gone\.keras"):
            load_model(tmp_path / "gone.keras")


@given(st.binary(max_size=60), st.integers(1, 9))
def test_checksums_of_blocks_add_up(tmp_path_factory, content, block):
    (path := tmp_path_factory.getbasetemp() / "bytes").write_bytes(content)
    with pytest.MonkeyPatch.context() as patch, path.open("rb") as file:
        patch.setattr("cornu.io.regions.BLOCK", block)
        assert Region(file).whole_crc32() == zlib.crc32(content)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.safetensors"])
@pytest.mark.parametrize("parts", [1, 16])
def test_memory_stays_near_the_models_size(engine, tmp_path, name, parts):
    from benchmarks.files import measure

    peaks = [peak for _, peak in measure("cornu", engine, tmp_path / name, 1, parts).values()]
    assert max(peaks) <= 1.2


@pytest.mark.slow
@pytest.mark.parametrize("onednn", "01")
def test_memory_with_either_of_tensorflows_allocators(tmp_path, monkeypatch, onednn):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    test_memory_stays_near_the_models_size("tensorflow", tmp_path, "m.weights.h5", 1)


@pytest.mark.slow
def test_reading_into_onednns_pool_changes_only_the_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    code = f"""
        import numpy as np, cornu, cornu.weights.plan
        from tests.helpers import floats
        cornu.set_backend("tensorflow")
        cornu.weights.plan.STAGED, path = 0, {str(tmp_path / "m.weights.h5")!r}

        def trained(dtype):
            model = cornu.Sequential([cornu.Input((3,)), cornu.layers.Dense(1, dtype=dtype)])
            model.compile("adam", "mse")
            model.train_on_batch(floats(4, 3), floats(4, 1))
            return model

        (source := trained("float32")).save_weights(path)
        for dtype in ("float32", "bfloat16"):
            model = trained(dtype)
            before, snapshot = model.weights[0].numpy(), cornu.ops.copy(model.weights[0])
            model.load_weights(path)
            assert np.array_equal(snapshot, before)
            for ours, theirs in zip(model.get_weights(), source.get_weights(), strict=True):
                assert np.array_equal(ours, theirs.astype(ours.dtype))
            model.train_on_batch(floats(4, 3), floats(4, 1))
            print(int(model.optimizer.iterations))
    """
    assert run_python(code).split() == ["2", "2"]
