"""Checkpoints that are written while training goes on, and backups on SIGTERM."""

import os
import signal
import threading

import pytest

import cornu
from cornu import callbacks
from cornu.io import atomic
from tests.helpers import assert_close
from tests.saving.files import X, Y, small


@pytest.fixture
def gate(monkeypatch):
    """Writes in the background wait for this event before they open their file."""
    event, target = threading.Event(), atomic.file_target

    def waiting(path):
        assert threading.current_thread() is not threading.main_thread()
        assert event.wait(30)
        return target(path)

    monkeypatch.setattr(atomic, "file_target", waiting)
    return event


def fit(model, *hooks, epochs=2):
    return model.fit(X, Y, 2, epochs, 0, list(hooks), shuffle=False)


@pytest.mark.parametrize("name", ["{epoch}.keras", "{epoch}.weights.h5", "{epoch}.safetensors"])
def test_the_file_has_the_weights_of_its_moment(training_engine, name, gate, tmp_path):
    model, seen = small(), []

    def note(epoch, logs):
        seen.append(model.get_weights())
        if epoch:  # a whole epoch has run meanwhile
            assert not os.listdir(tmp_path)
            gate.set()

    saver = callbacks.ModelCheckpoint(tmp_path / name, save_weights_only="keras" not in name)
    fit(model, callbacks.LambdaCallback(on_epoch_end=note), saver)
    assert len(os.listdir(tmp_path)) == 2
    for epoch, weights in enumerate(seen, 1):
        model.load_weights(tmp_path / name.format(epoch=epoch))
        assert_close(model.get_weights(), weights, 0)


def test_a_later_callback_of_the_users_finds_the_file(tmp_path):
    found = []
    look = callbacks.LambdaCallback(on_epoch_end=lambda *_: found.append(len(os.listdir(tmp_path))))
    saver = callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    fit(small(), saver, look)
    assert found == [1, 2]


def test_a_failed_write_is_raised_and_no_backup_counts_on_it(tmp_path):
    (tmp_path / "best.keras").mkdir()
    saver = callbacks.ModelCheckpoint(tmp_path / "best.keras", "loss", save_best_only=True)
    with pytest.raises(IsADirectoryError):
        fit(small(), saver, callbacks.BackupAndRestore(tmp_path / "backup"), epochs=1)
    assert not os.listdir(tmp_path / "backup") and saver.best in (None, float("inf"))


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_epoch_end"])
def test_sigterm_backs_up_and_leaves(hook, tmp_path):
    cornu.set_backend("numpy")

    def run(*more):
        cornu.utils.set_random_seed(0)
        fit(model := small(), *more, callbacks.BackupAndRestore(tmp_path, save_freq=1000))
        return model.get_weights()

    wanted, steps = run(), []
    notice = callbacks.LambdaCallback(**{hook: lambda *_: signal.raise_signal(signal.SIGTERM)})
    with pytest.raises(SystemExit, match="143"):
        run(notice)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    count = callbacks.LambdaCallback(on_train_batch_end=lambda *_: steps.append(1))
    assert_close(run(count), wanted, 0)
    each = -(-len(X) // 2)
    assert len(steps) == 2 * each - (each if hook == "on_epoch_end" else 1)
