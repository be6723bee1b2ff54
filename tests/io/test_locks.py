"""Saves lock as network file systems need it, and never disturb one another."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cornu.io.atomic import replacing
from cornu.io.locks import sole_writer
from tests.helpers import assert_close
from tests.saving.files import FORMATS, save, small

fcntl = pytest.importorskip("fcntl")


@pytest.fixture
def locks(monkeypatch):
    """Note the descriptors that are locked, and fail on what NFS would not lock."""
    taken, flock = [], fcntl.flock

    def as_on_nfs(descriptor, operation):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            pytest.fail("the file is not open for writing")
        flock(descriptor, operation)
        taken.append(descriptor)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    return taken


def test_the_descriptor_that_writes_holds_the_lock(tmp_path, locks):
    """On SMB, no other could write."""
    with replacing(tmp_path / "file") as file:
        assert locks == [file.fileno()]


def test_a_save_removes_what_was_abandoned_and_spares_a_running_one(tmp_path, locks):
    (tmp_path / ".file.0123abcd.tmp").write_bytes(b"killed")
    with replacing(tmp_path / "file") as slow:
        slow.write(b"slow")
        slow.flush()
        with replacing(tmp_path / "file") as quick:
            quick.write(b"quick")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]


@pytest.mark.parametrize("name", FORMATS)
def test_saves_at_the_same_time_leave_one_whole(tmp_path, locks, name):
    models = [small() for _ in range(4)]
    for value, model in enumerate(models):
        model.set_weights([weight * 0 + value for weight in model.get_weights()])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, models, [tmp_path / name] * 4))
    (loaded := small()).load_weights(tmp_path / name)
    assert_close(loaded.get_weights(), models[int(loaded.get_weights()[0].max())].get_weights(), 0)
    assert locks and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_system_without_locks(tmp_path, monkeypatch, name):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    save(small(), tmp_path / name)
    small().load_weights(save(small(), tmp_path / name))
    assert not list(tmp_path.glob(".*"))


def test_writers_take_turns(tmp_path):
    events = []

    def write(_):
        with sole_writer(tmp_path / "target"):
            events.append("in")
            time.sleep(0.001)
            events.append("out")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    assert events == ["in", "out"] * 40
