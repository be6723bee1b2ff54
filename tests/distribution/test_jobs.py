"""Real jobs, on virtual devices and in processes that talk over loopback, against one device."""

import functools
import re
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.common.settings import settings
from tests.distribution import scenarios
from tests.distribution.jobs import finished, started
from tests.distribution.scenarios import X, Y, network, outcome
from tests.helpers import assert_close

pytestmark = pytest.mark.slow
# The engine, the kind of distribution, the processes, and the devices in each.
SETUPS = [
    ("jax", "model", 1, 8),
    ("jax", "data", 1, 8),
    ("jax", "data", 2, 1),
    ("jax", "model", 2, 1),
    ("jax", "model", 2, 2),
    ("torch", "torchrun", 2, 1),
    ("torch", "model", 2, 1),
    ("torch", "model", 4, 1),
    ("tensorflow", "data", 1, 4),
    ("tensorflow", "scope", 1, 2),
    ("tensorflow", "data", 2, 1),
    ("tensorflow", "scope", 2, 1),
    ("jax", "sharded", 2, 1),
    ("jax", "hybrid", 2, 2),
    ("torch", "sharded", 2, 1),
    ("torch", "sharded", 4, 1),
    ("torch", "hybrid", 4, 1),
]


def parts_of(setup):
    _, kind, processes, _ = setup
    more = {"memory": kind == "model", "native_ddp": kind == "torchrun"}
    more["own_rows"] = processes > 1
    more["collectives"] = setup[:3] == ("torch", "model", 2)
    more["share"] = kind in ("sharded", "hybrid")
    more["own_data"] = processes > 1 and kind != "scope" and not (more["share"] and processes > 2)
    usual = (
        "dropout",
        "other_seeds",
        "mistakes",
        "synchronization",
        "wide_inputs",
        "mixed_precision",
    )
    return [*scenarios.ALL, *usual, *filter(more.get, more)]


def name_of(setup):
    return "-".join(map(str, setup))


def having(part):
    found = [setup for setup in SETUPS if part in parts_of(setup)]
    return pytest.mark.parametrize("setup", found, ids=name_of)


@pytest.fixture(scope="module")
def job():
    """Give a part's results in each process. A setup's job runs once, with all its parts."""

    @functools.cache
    def run(setup):
        (folder := Path(scratch, name_of(setup))).mkdir()
        cornu.utils.set_random_seed(0)
        scenarios.write_start(folder)
        inductor = str(int(setup == ("torch", "sharded", 2, 1)))  # it takes minutes
        try:
            return folder, finished(setup, folder, *parts_of(setup), CORNU_INDUCTOR=inductor)
        except AssertionError as error:
            return folder, [dict.fromkeys(parts_of(setup), str(error))]

    def results(setup, part):
        results.folder, found = run(setup)
        for each in found:
            if isinstance(each[part], str):
                pytest.fail(each[part], pytrace=False)
        cornu.set_backend(setup[0])
        settings.inductor = False
        cornu.utils.set_random_seed(0)
        return [each[part] for each in found]

    with tempfile.TemporaryDirectory() as scratch:
        yield results


@pytest.mark.parametrize("scenario", scenarios.ALL)
@having("usual")
def test_weights_metrics_and_predictions_are_those_of_one_device(job, setup, scenario, tmp_path):
    found = job(setup, scenario)
    (tmp_path / "start.keras").write_bytes((job.folder / "start.keras").read_bytes())
    expected = scenarios.ALL[scenario](tmp_path)
    for each in found:
        assert_close(each, expected, 1e-5)


@having("mixed_precision")
def test_mixed_precision_differs_by_its_rounding_alone(job, setup, tmp_path):
    found = job(setup, "mixed_precision")
    expected = scenarios.mixed_precision(tmp_path)
    assert min(abs(change).max() for change in expected) > 5e-3
    assert_close(found, [expected] * len(found), 2e-4)


@having("files")
def test_one_process_reports_and_its_checkpoint_loads_anywhere(job, setup):
    weights, _, predictions = job(setup, "files")[0]
    printed = "".join(path.read_text() for path in job.folder.glob("out*"))
    assert printed.count("Epoch 2/2") == printed.count("Epoch 2: ") == 1
    assert len((job.folder / "log.csv").read_text().splitlines()) == 3
    cornu.set_backend("numpy")
    model = cornu.saving.load_model(job.folder / "end.keras")
    assert_close([model.get_weights(), model.predict(X, verbose=0)], [weights, predictions])
    assert int(model.optimizer.iterations) == 14


@having("dropout")
def test_no_two_rows_get_the_same_random_numbers(job, setup):
    for outputs in job(setup, "dropout"):
        assert [len(np.unique(y, axis=0)) for y in outputs] == [32, 32]


@having("synchronization")
def test_variables_combine_when_they_are_told_to(job, setup):
    replicas = setup[2] * setup[3] // (2 if setup[1] == "model" else 1)
    replicas = 1 if setup[0] == "jax" else replicas  # which sees the whole batch
    added = np.arange(1.0, 9).reshape(replicas, -1).max(1)
    combined = {"mean": added.mean(), "only_first_replica": added[0], "sum": added.sum()}
    for read, held in job(setup, "synchronization"):
        assert len(held) == 12
        for name, value in held.items():
            when, how = name.split()
            assert value == pytest.approx(10 + (added[0] if when == "none" else combined[how]))
            own = np.full(replicas, combined[how]) if when == "on_write" else added
            assert_close(read[name], 10 + np.repeat(own, 8 // replicas))


@having("wide_inputs")
def test_64_bits_reach_the_replicas_whole(job, setup):
    for ids, amounts, doubles in job(setup, "wide_inputs"):
        assert ids.tolist() == list(range(10**18 + 1, 10**18 + 9))
        assert_close(amounts, np.arange(8.0))
        assert doubles.ravel().tolist() == [n * (1 + 2.0**-40) for n in range(8)]


@having("other_seeds")
def test_processes_with_other_seeds_follow_the_first(job, setup):
    found = job(setup, "other_seeds")
    (model := network()).compile("sgd", "mse")
    expected = outcome(model, model.fit(X, Y, 8, 1, 0), X)
    if (
        setup[1] in ("model", "sharded", "hybrid") and setup[2] > 1
    ):  # its shards are each process's own
        expected = found[0]
    assert_close(found, [expected] * len(found))


@having("own_data")
def test_processes_with_their_own_uneven_data(job, setup):
    found = job(setup, "own_data")
    (model := network()).compile("sgd", "mse")
    history = model.fit(((X[a:b], Y[a:b]) for a, b in [(0, 8), (8, 15), (15, 18)]), verbose=0)
    assert_close(found, [outcome(model, history, X[:18])] * len(found))


@having("own_rows")
def test_a_process_loads_only_its_own_rows_and_one_example(job, setup):
    sharing = 2 if setup[1] == "model" and setup[3] == 1 else 1
    for counts in job(setup, "own_rows"):
        assert counts == [8 + 40 * sharing // setup[2]] * 3


@having("mistakes")
def test_mistakes_are_named(job, setup):
    for said in job(setup, "mistakes"):
        assert ("given different batches" in said["unlike"]) == (setup[2] > 1)
        if setup[1] == "model":
            assert "Variable 'wide/kernel' has shape (3, 7)" in said["odd"]
            assert re.search("table/embeddings.* of the LayoutMap match no variable", said["idle"])


@having("memory")
def test_a_device_has_only_its_part_from_the_start(job, setup):
    parts = max(setup[2] * setup[3] // 2, 2)
    for fractions in job(setup, "memory"):
        assert fractions == [1 / parts] * 6 + [True]


@having("share")
def test_full_sharding_divides_weights_and_slots(job, setup):
    parts = 2 if setup[1] == "hybrid" else setup[2] * setup[3]
    assert all(1 / parts <= share < 1.05 / parts for share in job(setup, "share"))


@having("collectives")
def test_tensor_parallelism_only_all_reduces(job, setup):
    """Forward after the table and each half of the block, and backward before four products."""
    for moves, error in job(setup, "collectives"):
        assert moves == ["P(sum)R"] * 7
        assert "8" in error


@having("native_ddp")
def test_torchs_own_wrapper(job, setup):
    found = job(setup, "native_ddp")
    (model := network(layers.BatchNormalization())).compile(cornu.optimizers.SGD(0.1), "mse")
    model.fit(X[:16], Y[:16], 8, verbose=0, shuffle=False)
    assert_close(found, [model.get_weights()] * 2)


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("setup", [SETUPS[3], SETUPS[6], SETUPS[10]], ids=name_of)
def test_a_lost_worker_ends_the_job_and_a_restart_resumes(setup, how, tmp_path):
    with started(setup, tmp_path, "resumed", FAIL=how, KERAS_DISTRIBUTION_TIMEOUT="20") as (
        first,
        _,
    ):
        deadline = time.monotonic() + 200
        while not (tmp_path / "backup/backup.h5").exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        assert first.wait(75) != 0  # for a step, and then for taking leave
    found = finished(setup, tmp_path, "resumed")
    assert (
        "Epoch 1/3" not in (printed := (tmp_path / "out0").read_text()) and "Epoch 2/3" in printed
    )
    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    model.fit(X, Y, 8, 3, 0)
    assert_close([each["resumed"] for each in found], [model.get_weights()] * 2)


@pytest.mark.parametrize(
    ("first", "then"),
    [(SETUPS[14], SETUPS[7]), (SETUPS[12], SETUPS[4]), (SETUPS[14], SETUPS[12])],
    ids=name_of,
)
def test_each_process_writes_its_shards_and_they_resume_on_other_devices(first, then, tmp_path):
    with started(first, tmp_path, "resumed", FAIL="SIGTERM") as processes:
        assert [process.wait(200) for process in processes] == [143, 143]
    (shards,) = (tmp_path / "backup").glob("shards-*")
    assert len([*shards.glob("*.distcp"), *shards.glob("ocdbt.process_*")]) == 2
    for name in ("alone", "damaged"):
        shutil.copytree(tmp_path / "backup", tmp_path / name)
    found = [each["resumed"] for each in finished(then, tmp_path, "resumed")]
    assert "Epoch 1/3" not in (tmp_path / "out0").read_text()
    assert not (tmp_path / "backup").exists()

    def trained(*folder):
        cornu.utils.set_random_seed(0)
        (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
        model.fit(X, Y, 8, 3, 0, [cornu.callbacks.BackupAndRestore(tmp_path / x) for x in folder])
        return model.get_weights()

    cornu.set_backend("numpy")
    assert_close([*found, trained("alone")], [trained()] * (len(found) + 1), 1e-5)
    files = (x for x in (tmp_path / "damaged" / shards.name).rglob("*") if x.is_file())
    max(files, key=lambda file: file.stat().st_size).write_bytes(b"")
    with pytest.raises(ValueError, match="is missing or cut short"):
        trained("damaged")


@pytest.mark.parametrize("setup", [SETUPS[12], SETUPS[14]], ids=name_of)
def test_a_kill_before_the_commit_leaves_the_last_backup(setup, tmp_path):
    with started(setup, tmp_path, "killed_in_a_backup") as (first, _):
        assert first.wait(200) == -9
    assert len(list((tmp_path / "backup").glob("shards-*"))) == 2
    found = [each["resumed"] for each in finished(setup, tmp_path, "resumed")]
    assert "Epoch 1/3" not in (tmp_path / "out0").read_text()
    cornu.set_backend("numpy")
    cornu.utils.set_random_seed(0)
    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    model.fit(X, Y, 8, 3, 0)
    assert_close(found, [model.get_weights()] * 2, 1e-5)


@pytest.mark.parametrize("setup", [SETUPS[15], ("jax", "sharded", 4, 1)], ids=name_of)
def test_no_process_holds_the_whole_model(setup, tmp_path):
    for each in finished(setup, tmp_path, "peaks", MALLOC_MMAP_THRESHOLD_="65536"):
        assert not isinstance(each["peaks"], str), each["peaks"]
        assert max(each["peaks"].values()) < 0.75, each["peaks"]


@pytest.mark.parametrize("setup", [SETUPS[2], SETUPS[14]], ids=name_of)
def test_sigterm_to_one_process_stops_all_with_a_backup(setup, tmp_path):
    with started(setup, tmp_path, "resumed", FAIL="SIGTERM") as processes:
        assert [process.wait(200) for process in processes] == [143, 143]
    found = finished(setup, tmp_path, "resumed")
    assert "Epoch 1/3" not in (tmp_path / "out0").read_text()
    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    model.fit(X, Y, 8, 3, 0)
    assert_close([each["resumed"] for each in found], [model.get_weights()] * 2)


@pytest.mark.parametrize("setup", [SETUPS[4], SETUPS[12], SETUPS[14]], ids=name_of)
def test_checkpoints_of_sharded_models_are_written_while_training_goes_on(setup, tmp_path):
    found = finished(setup, tmp_path, "checkpoints_behind", "folders_of_their_own")
    weights, files = found[0]["checkpoints_behind"], list(tmp_path.glob("saved/*"))
    assert not isinstance(weights, str), weights
    cornu.set_backend("numpy")
    assert len(files) == 6
    for file in files:
        (model := network()).load_weights(file)
        assert_close(model.get_weights(), weights[int(file.name[0]) - 1], 0)
    assert int(cornu.saving.load_model(tmp_path / "saved/1.keras").optimizer.iterations) == 6
    listings, errors = zip(*(each["folders_of_their_own"] for each in found), strict=True)
    assert listings == (["model.keras"], [])
    assert all("Not all processes see the folder" in error for error in errors)


def test_without_orbax_each_process_writes_its_shards_too(tmp_path):
    with started(SETUPS[13], tmp_path, "without_orbax", FAIL="SIGTERM") as processes:
        assert [process.wait(200) for process in processes] == [143, 143]
    assert len(list(tmp_path.glob("backup/shards-*/*.safetensors"))) == 2
    found = [each["resumed"] for each in finished(SETUPS[14], tmp_path, "resumed")]
    assert "Epoch 1/3" not in (tmp_path / "out0").read_text()
    cornu.set_backend("numpy")
    cornu.utils.set_random_seed(0)
    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    model.fit(X, Y, 8, 3, 0)
    assert_close(found, [model.get_weights()] * 2, 1e-5)
