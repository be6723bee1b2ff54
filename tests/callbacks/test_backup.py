"""A run that is cut short and resumed ends, bit for bit, as an unbroken one does."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import cornu
from cornu import callbacks
from examples import gan
from tests.callbacks.resumable import DATA, X, Y, network, train
from tests.helpers import TRAINING_ENGINES, assert_close
from tests.sampling import sampled


class CrashError(Exception):
    pass


def crash_after(count, hook="on_train_batch_end"):
    calls = []

    def note(*_):
        calls.append(None)
        if len(calls) == count:
            raise CrashError

    return [callbacks.LambdaCallback(**{hook: note})]


def crashed(folder, more, **options):
    with pytest.raises(CrashError):
        train(folder, more=more, **options)


def assert_same(actual, expected, tolerance=0):
    assert_close(actual[:2], expected[:2], tolerance)
    assert tolerance or actual[2] == expected[2]


# TensorFlow's case resumes at a short batch, which then is the first to be traced.
QUICK = {"jax": "arrays", "numpy": "arrays", "torch": "arrays", "tensorflow": "several passes"}


@pytest.mark.parametrize(
    ("engine", "data", "save_freq"),
    [
        sampled(
            engine,
            data,
            freq,
            name=f"{engine}-{data}-{freq}",
            one_in=1 if (data, freq) == (QUICK[engine], 4) else 2 if engine == "torch" else 10**6,
        )
        for engine in TRAINING_ENGINES
        for data, freq in [
            *[(data, 4) for data in DATA],
            ("arrays", 3),
            ("arrays", "epoch"),
            ("PyDataset", "epoch"),
        ]
    ],
    indirect=["engine"],
)
def test_it_resumes_exactly(engine, data, save_freq, tmp_path):
    options = {"data": data, "save_freq": save_freq}
    if data == "DataLoader":
        import torch  # noqa: F401 - `set_random_seed` reaches it only once it is imported
    steps = []
    counter = callbacks.LambdaCallback(on_train_batch_end=lambda at, _: steps.append(at))
    expected, total = train(tmp_path / "whole", more=[counter], **options), len(steps)
    assert len(expected[1]["loss"]) < 12  # so EarlyStopping's state matters
    crashed(tmp_path, crash_after(9), **options)
    # From here on the seed is another, so all that it decides has to come from the backup.
    crashed(tmp_path, crash_after(1, "on_epoch_end"), seed=1, **options)
    crashed(tmp_path, crash_after(6), seed=2, **options)
    steps.clear()
    assert_same(train(tmp_path, more=[counter], seed=3, **options), expected)
    assert len(steps) <= total - 6
    assert not (tmp_path / "backup").exists()


@pytest.mark.parametrize("save_freq", [1, "epoch"])
def test_a_run_that_had_stopped_stays_stopped(save_freq, tmp_path):
    cornu.set_backend("torch")
    expected = train(tmp_path / "whole", save_freq=save_freq)
    crashed(tmp_path, crash_after(1, "on_train_end"), save_freq=save_freq)
    assert_same(train(tmp_path, save_freq=save_freq), expected)


@pytest.mark.one_in(2)
def test_several_steps_at_once(training_engine, tmp_path):
    options = {"make": lambda: network(steps_per_execution=4), "save_freq": 3}
    crashed(tmp_path, crash_after(4), **options)
    assert_same(train(tmp_path, **options), train(tmp_path / "whole", **options))


@pytest.mark.parametrize(
    ("first", "second"),
    list(zip(TRAINING_ENGINES, np.roll(TRAINING_ENGINES, 1).tolist(), strict=True)),
)
@pytest.mark.one_in(2)
def test_it_resumes_on_another_engine(first, second, tmp_path):
    cornu.config.enable_portable_random()
    cornu.set_backend(first)
    options = {"epochs": 2, "make": lambda: network("tanh")}
    expected = train(tmp_path / "whole", **options)
    crashed(tmp_path, crash_after(9), **options)
    cornu.set_backend(second)
    assert_same(train(tmp_path, seed=1, **options), expected, 1e-3)


@pytest.mark.one_in(4)
def test_optimizers_that_a_users_step_builds_come_back(training_engine, tmp_path):
    def run(folder, *more):
        cornu.utils.set_random_seed(0)
        model = gan.GAN()
        model.compile(None)
        hooks = [callbacks.BackupAndRestore(folder, 2), *more]
        model.fit(X[:, :2], batch_size=8, epochs=2, verbose=0, callbacks=hooks)
        return model.get_weights()

    with pytest.raises(CrashError):
        run(tmp_path / "broken", *crash_after(5))
    assert_close(run(tmp_path / "broken"), run(tmp_path / "whole"), 0)


def test_a_users_callback_says_what_to_keep(tmp_path):
    class Counter(callbacks.Callback):
        backed_up = ("seen",)

        def on_train_begin(self, logs=None):
            self.seen = {"epochs": (), 1: np.zeros(2)}

        def on_epoch_end(self, epoch, logs=None):
            self.seen = {"epochs": (*self.seen["epochs"], epoch), 1: self.seen[1] + 1}

    cornu.set_backend("torch")
    crashed(tmp_path, [Counter(), *crash_after(14)], epochs=3)
    train(tmp_path, more=[counter := Counter()], epochs=3)
    assert (counter.seen["epochs"], counter.seen[1].tolist()) == ((0, 1, 2), [3, 3])


@pytest.mark.parametrize(
    "options", [{"units": 9}, {"activation": "tanh"}, {"weighted_metrics": ["accuracy"]}], ids=str
)
@pytest.mark.one_in(3)
def test_the_backup_of_another_model_is_refused_and_kept(training_engine, options, tmp_path):
    crashed(tmp_path, crash_after(5))
    model, stored = network(**options), (tmp_path / "backup/backup.h5").read_bytes()
    before = model.get_weights()
    with pytest.raises(ValueError, match="another model"):
        model.fit(X, Y, verbose=0, callbacks=[callbacks.BackupAndRestore(tmp_path / "backup")])
    assert_close(model.weights, before, 0)
    assert (tmp_path / "backup/backup.h5").read_bytes() == stored


@pytest.mark.parametrize("double", [False, True])
def test_a_damaged_backup(double, tmp_path):
    cornu.set_backend("torch")
    crashed(tmp_path, crash_after(9), double_checkpoint=double)
    (path := tmp_path / "backup/backup.h5").write_bytes(path.read_bytes()[:999])
    if not double:
        with pytest.raises(ValueError, match=r"backup\.h5 cannot be read"):
            train(tmp_path)
        return
    with pytest.warns(UserWarning, match="before the last"):
        assert_same(train(tmp_path, double_checkpoint=True), train(tmp_path / "whole"))


def test_other_batches_start_the_epoch_again(tmp_path):
    cornu.set_backend("torch")
    crashed(tmp_path, crash_after(9), epochs=2)
    model, backup = network(), callbacks.BackupAndRestore(tmp_path / "backup")
    with pytest.warns(UserWarning, match="6 batches in a pass, and now there are 2"):
        model.fit(X, Y, 22, epochs=2, verbose=0, callbacks=[backup])
    assert int(model.optimizer.iterations) == 8 + 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "data"),
    [*[(engine, "arrays") for engine in TRAINING_ENGINES], ("torch", "processes")],
    indirect=["engine"],
)
def test_twenty_kills_at_random_moments(engine, data, tmp_path):
    def start(folder):
        command = [sys.executable, "-m", "tests.callbacks.resumable", str(folder), data]
        root, environment = Path(__file__).parents[2], {**os.environ, "CORNU_BACKEND": engine}
        return subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE)

    chance = np.random.default_rng(0)
    for _ in range(20):
        with start(tmp_path) as child:
            for _ in range(chance.integers(3, 11)):  # a backup is on disk a step or two later
                assert child.stdout.readline()
            time.sleep(chance.uniform(0, 0.012))  # a step and a save take about that
            child.kill()
            child.communicate(timeout=60)  # workers hold the pipe too, so they have ended as well
    steps = []
    for folder in (tmp_path, tmp_path / "whole"):
        with start(folder) as child:
            steps.append(len(child.communicate()[0]))
        assert child.returncode == 0
    assert 0 < steps[0] < steps[1] - 40
    assert_close(*[dict(np.load(f / "result.npz")) for f in (tmp_path, tmp_path / "whole")], 0)
    assert [path.name for path in (tmp_path / "backup").iterdir()] == ["backup.h5"]


def test_the_bar_of_an_epoch_that_resumes_at_its_end_counts_its_steps(tmp_path, capsys):
    def fit(*more):
        (model := cornu.Sequential([cornu.layers.Dense(1)])).compile("sgd", "mse")
        backup = callbacks.BackupAndRestore(tmp_path / "backup", 3)
        model.fit(np.ones((6, 1)), np.ones(6), 2, verbose=2, callbacks=[backup, *more])

    with pytest.raises(CrashError):
        fit(*crash_after(1, "on_epoch_end"))
    capsys.readouterr()
    fit()
    assert capsys.readouterr().out.startswith("3/3")
