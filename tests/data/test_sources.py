"""Any source with any backend gives what arrays give, and fails cleanly."""

import itertools
import multiprocessing
import os
import pickle
import threading
import time

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import cornu
from cornu import layers, ops
from cornu.common.errors import ShapeError
from tests.data.sources import BATCHES, SIZE, STREAMS, Listed, X, Y, classifier, loader, tf_data
from tests.helpers import assert_close, floats
from tests.processes import run_python

QUIET = {"verbose": 0}


@pytest.fixture(autouse=True)
def _nothing_is_left_running():
    before = set(threading.enumerate())
    yield
    assert not multiprocessing.active_children()
    assert not [x for x in set(threading.enumerate()) - before if x.name == "cornu-prefetch"]


def results(make, epochs):
    """`make` gives the keywords for the data, anew each time."""
    model, held_out = classifier(), make()
    validation = (held_out["x"], held_out["y"]) if "y" in held_out else held_out["x"]
    history = model.fit(**make(), epochs=epochs, shuffle=False, validation_data=validation, **QUIET)
    inputs = {key: value for key, value in make().items() if key != "y"}
    return history.history, model.evaluate(**make(), **QUIET), model.predict(**inputs, **QUIET)


def from_arrays(epochs):
    return results(lambda: {"x": X, "y": Y, "batch_size": SIZE}, epochs)


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.one_in(6)
def test_datasets(training_engine, kind):
    epochs = 1 if hasattr(STREAMS[kind](), "__next__") else 2
    assert_close(results(lambda: {"x": STREAMS[kind]()}, epochs), from_arrays(epochs))


@pytest.mark.parametrize("kind", STREAMS)
def test_datasets_on_numpy(kind):
    assert_close(classifier().predict(STREAMS[kind](), **QUIET), classifier()(X))


def mapped(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


TABLES = {
    "memmap": lambda folder: (
        mapped(X.astype("float64"), folder / "x.npy"),
        mapped(Y, folder / "y.npy"),
    ),
    "pandas": lambda _: (
        pd.DataFrame(X, range(10, 0, -1)).astype({0: "Float64", 1: object}),
        pd.Series(Y, dtype="category"),
    ),
    "csr": lambda _: (scipy.sparse.csr_array(X), Y),
    "coo": lambda _: (scipy.sparse.coo_matrix(X), scipy.sparse.coo_matrix(Y[:, None])),
    "tensors": lambda _: (ops.convert_to_tensor(X), ops.convert_to_tensor(Y)),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.one_in(6)
def test_tables(training_engine, kind, tmp_path):
    x, y = TABLES[kind](tmp_path)
    assert_close(results(lambda: {"x": x, "y": y, "batch_size": SIZE}, 2), from_arrays(2))
    shuffled = []
    for data in ((x, y), (X, Y)):
        model = classifier()
        cornu.utils.set_random_seed(1)
        shuffled.append(model.fit(*data, SIZE, validation_split=0.2, **QUIET).history)
    assert_close(*shuffled)


def test_a_native_step_gets_a_loaders_tensors_as_they_are():
    class Native(cornu.Model):
        def train_step(self, data):
            return {"wide": float(ops.dtype(data[1]) == "int64")}

    cornu.set_backend("torch")
    (model := Native()).compile()
    assert model.fit(loader(y=Y.astype("int64")), **QUIET).history == {"wide": [1.0]}


def test_sparse_and_ragged_batches_become_dense(engine):
    import tensorflow as tf

    sparse = tf_data().map(lambda x, y: (tf.sparse.from_dense(x), y))
    assert_close(classifier().predict(sparse, **QUIET), classifier()(X))
    ragged = tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[1, 2], [3]])).batch(2)
    assert cornu.Sequential([layers.Identity()]).predict(ragged, **QUIET).tolist() == [
        [1, 2],
        [3, 0],
    ]


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize(
    "options", [{}, {"jit_compile": True, "steps_per_execution": 2}], ids=["plain", "compiled"]
)
@pytest.mark.one_in(2)
def test_open_axes_may_change_in_any_batch(training_engine, options):
    shapes = [(3, 2), (3, 2), (3, 2), (3, 6), (1, 1), (2, 4)]
    batches = [(floats(*shape, 3), floats(*shape, 2)) for shape in shapes]
    model, twin = (
        cornu.Sequential([cornu.Input((None, 3)), layers.Dense(2, "tanh", True, "ones")])
        for _ in "ab"
    )
    model.compile("sgd", "mse", **options), twin.compile("sgd", "mse", run_eagerly=True)
    model.fit(iter(batches), **QUIET)
    for batch in batches:
        twin.train_on_batch(*batch)
    assert_close(model.weights, twin.weights)
    padded = model.predict(iter(batches), **QUIET)
    assert padded.shape == (15, 6, 2)
    assert_close(
        padded[-2:], np.pad(ops.convert_to_numpy(model(batches[-1][0])), [(0, 0), (0, 2), (0, 0)])
    )


def spy(seen):
    class Spy(cornu.Model):
        def train_step(self, data):
            seen.append(int(data[0][0]))
            return {}

    (model := Spy()).compile(run_eagerly=True)
    return model


def numbered(count):
    """A step of one's own may take any structure."""
    return [(np.array([at]), *[np.zeros(2)] * 3) for at in range(count)]


def test_epochs_carry_on_and_take_no_more_than_they_use():
    seen, generator = [], iter(numbered(9))
    spy(seen).fit(generator, steps_per_epoch=2, epochs=2, **QUIET)
    assert (seen, int(next(generator)[0][0])) == ([0, 1, 2, 3], 4)
    with pytest.warns(UserWarning, match="run out in epoch 2"):
        assert spy(seen).fit(generator, steps_per_epoch=3, epochs=5, **QUIET).epoch == [0, 1]
    for data in (Listed(numbered(3)), dict(enumerate(numbered(3))).values()):
        spy(seen := []).fit(data, steps_per_epoch=2, epochs=3, shuffle=False, **QUIET)
        assert seen == [0, 1, 2, 0, 1]  # the second epoch ends with the pass


@pytest.mark.parametrize(
    "options", [{}, {"workers": 2}, {"workers": 2, "use_multiprocessing": True}], ids=str
)
def test_a_dataset_is_shuffled_and_may_change_between_epochs(options):
    class Growing(Listed):
        def on_epoch_end(self):
            self.batches = numbered(len(self) + 1)

    spy(seen := []).fit(Growing(numbered(6), **options), epochs=2, **QUIET)
    assert (sorted(seen[:6]), sorted(seen[6:])) == (list(range(6)), list(range(7)))
    assert seen[:6] != sorted(seen[:6])


def test_worker_processes_draw_other_numbers_for_each_batch_but_alike_in_each_run():
    def batch():
        return (np.random.randint(10**6, size=1),)  # noqa: NPY002

    def draws(workers):
        cornu.utils.set_random_seed(0)
        data = Listed([batch] * 4, workers=workers, use_multiprocessing=True)
        spy(seen := []).fit(data, epochs=2, **QUIET)
        return seen

    assert len(set(draws(2))) == 8
    assert draws(2) == draws(3)


@pytest.mark.parametrize("make", [iter, Listed, lambda batches: Listed(batches, workers=2)])
def test_batches_are_loaded_while_a_step_runs(make):
    loaded = threading.Event()

    class Watched(list):
        def __getitem__(self, index):
            if index == 2:
                loaded.set()
            return super().__getitem__(index)

        def __iter__(self):
            return map(self.__getitem__, range(3))

    wait = cornu.callbacks.LambdaCallback(
        on_test_batch_end=lambda *_: waited.append(loaded.wait(20))
    )
    waited = []
    classifier().evaluate(make(Watched(BATCHES)), callbacks=[wait], **QUIET)
    assert waited == [True] * 3


class OddError(Exception):
    """It does not survive pickling."""

    def __init__(self, code, *, place):
        super().__init__(f"{code} at {place}")


def raising(error):
    def fail():
        raise error

    return fail


def failing_generator(error):
    yield BATCHES[0]
    raise error


def raising_anew(kind, args):
    """A worker that is not forked could not be sent an exception that does not unpickle."""
    return lambda: raising(kind.__new__(kind, *args))()


FAILURES = {
    "generator": failing_generator,
    "thread": lambda error: Listed([BATCHES[0], raising(error)]),
    "threads": lambda error: Listed([BATCHES[0], raising(error), *BATCHES], workers=2),
    "processes": lambda error: Listed(
        [BATCHES[0], raising_anew(type(error), error.args), *BATCHES],
        workers=2,
        use_multiprocessing=True,
    ),
}


@pytest.mark.parametrize("error", [KeyError("gone"), OddError(7, place="x")], ids=repr)
@pytest.mark.parametrize("kind", FAILURES)
@pytest.mark.one_in(4)
def test_an_exception_in_the_data_arrives_as_itself(training_engine, kind, error):
    model = classifier()
    with pytest.raises(type(error)) as caught:
        model.fit(FAILURES[kind](error), shuffle=False, **QUIET)
    assert (caught.value.args, int(model.optimizer.iterations)) == (error.args, 1)


def test_a_worker_that_dies_is_reported():
    data = Listed([BATCHES[0], lambda: os._exit(3)], workers=2, use_multiprocessing=True)
    with pytest.raises(RuntimeError, match="code 3 while loading batch 1"):
        classifier().evaluate(data, **QUIET)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Listed([BATCHES[0], lambda: time.sleep(600)], workers=2, use_multiprocessing=True),
        lambda: loader(num_workers=2),
        lambda: itertools.cycle(BATCHES),
    ],
)
def test_an_exception_in_a_callback_stops_the_workers(training_engine, make):
    error = OddError(1, place="callback")
    failing = cornu.callbacks.LambdaCallback(on_train_batch_end=lambda *_: raising(error)())
    with pytest.raises(OddError) as caught:
        classifier().fit(make(), shuffle=False, callbacks=[failing], **QUIET)
    assert caught.value is error
    assert not multiprocessing.active_children()


class Endless(cornu.utils.PyDataset):
    def __getitem__(self, index):
        return BATCHES[0]


def table(column):
    return {"x": pd.DataFrame({"a": X[:, 0], "city": column, "c": X[:, 2]}), "y": Y}


BAD = {
    "empty generator": (lambda: {"x": iter(())}, ShapeError, "no data"),
    "empty dataset": (lambda: {"x": Listed([])}, ShapeError, "no data"),
    "empty batch": (lambda: {"x": iter([(X[:0], Y[:0])])}, ShapeError, "at least one"),
    "lengths": (lambda: {"x": iter([(X, Y[:1])])}, ShapeError, r"\(10, 3\).*\(1,\)"),
    "no batches": (lambda: {"x": tf_data().unbatch()}, ShapeError, "first axis"),
    "samples": (lambda: {"x": loader().dataset}, TypeError, "DataLoader"),
    "label": (lambda: {"x": loader(y=Y + 1)}, ValueError, "label 2.*2 classes"),
    "one-hot": (lambda: {"x": iter([(X, np.eye(2)[Y])])}, ShapeError, "categorical_crossentropy"),
    "text": (lambda: table(["1.5"] * 10), ValueError, "'city' holds '1.5'"),
    "dates": (lambda: table(pd.date_range("2020", periods=10)), ValueError, "'city' holds"),
    "missing": (lambda: table([1.0] * 7 + [None] * 3), ValueError, "'city' has missing.*row 7"),
    "endless": (lambda: {"x": Endless()}, ValueError, "steps_per_epoch"),
    "endless validation": (
        lambda: {"x": Listed(), "validation_data": tf_data().repeat()},
        ValueError,
        "validation_steps",
    ),
    "split": (lambda: {"x": Listed(), "validation_split": 0.2}, ValueError, "validation_data"),
    "None": (lambda: {"x": iter([None])}, ValueError, "None"),
}


@pytest.mark.parametrize("name", BAD)
@pytest.mark.one_in(3)
def test_bad_data_changes_nothing(training_engine, name):
    (make, error, words), model = BAD[name], classifier()
    with pytest.raises(error, match=words):
        model.fit(**make(), **QUIET)
    assert_close(model.weights, classifier().weights, 0)


MEMORY = """
    import numpy as np, cornu

    def peak():
        lines = open("/proc/self/status").read().split("VmHWM:")
        return int(lines[1].split()[0]) / 1024

    model = cornu.Sequential([cornu.Input((4096,)), cornu.layers.Dense(2)])
    model.compile("sgd", "mse")
    whole = np.memmap({path!r}, "float32", "r", shape=(20480, 4096))
    for rows in (2048, 2048, 20480):
        before, y = peak(), np.zeros((rows, 2), "float32")
        if {streams}:
            batches = ((np.full((64, 4096), 1e-4, "float32"), y[:64]) for _ in y[::64])
            model.fit(batches, verbose=0)
        else:
            model.fit(whole[:rows], y, 64, verbose=0)
    print(peak() - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize("streams", [False, True], ids=["memmap", "generator"])
def test_memory_stays_flat_on_ten_times_the_data(
    training_engine, streams, tmp_path, record_property
):
    with open(tmp_path / "x", "wb") as file:
        for _ in range(320):
            file.write(bytes(2**20))
    code = MEMORY.format(path=str(tmp_path / "x"), streams=streams)
    record_property(
        "MiB more for 288 MiB more data",
        growth := float(run_python(code, CORNU_BACKEND=training_engine)),
    )
    assert growth < 32


def test_a_dataset_that_cannot_reach_spawned_workers_is_explained(monkeypatch):
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    data = Listed(numbered(2), workers=1, use_multiprocessing=True)
    data.lock = threading.Lock()
    with pytest.raises(pickle.PicklingError, match=r"lock.*use_multiprocessing=False"):
        spy([]).fit(data, **QUIET)
