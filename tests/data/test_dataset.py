"""`Dataset`, windows and splits, against lists, `tf.data` and Keras."""

import threading
import time

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import strategies as st

import cornu
from cornu import layers
from cornu.utils import Dataset, split_dataset, timeseries_dataset_from_array
from tests.helpers import assert_close, floats

numbers = st.integers(0, 9)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["take", "skip"]), numbers),
    st.tuples(st.just("repeat"), st.integers(0, 2)),
    st.tuples(st.just("prefetch"), st.sampled_from([-1, 1, 3])),
    st.tuples(st.just("map"), st.just(lambda x: x * 2 + 1), st.sampled_from([None, -1, 3])),
    st.tuples(st.just("filter"), st.just(lambda x: x % 3 > 0)),
    st.just(("cache",)),
)


def listed(dataset):
    return [x.tolist() for x in dataset.as_numpy_iterator()]


@hypothesis.given(numbers, st.lists(STEPS, max_size=4), st.integers(1, 4), st.booleans())
def test_methods_mean_what_those_of_tf_data_mean(count, steps, size, drops):
    ours, theirs = (
        kind.from_tensor_slices(np.arange(count)) for kind in (Dataset, tf.data.Dataset)
    )
    for name, *arguments in [*steps, ("batch", size, drops)]:
        ours, theirs = (getattr(x, name)(*arguments) for x in (ours, theirs))
    assert listed(ours) == listed(ours) == listed(theirs)
    assert listed(ours.unbatch()) == listed(theirs.unbatch())
    assert ours.cardinality() in (-2, len(listed(ours)))
    assert ours.cardinality() >= 0 or any(name == "filter" for name, *_ in steps)


def test_shuffling():
    plain = Dataset.from_tensor_slices(np.arange(50))
    mixed, local, once = plain.shuffle(50, 1), plain.shuffle(3), plain.shuffle(-1, None, False)
    first, second = listed(mixed), listed(mixed)
    assert first != second and sorted(first) == sorted(second) == list(range(50))
    assert first == listed(plain.shuffle(50, 1))
    assert max(x - at for at, x in enumerate(listed(local))) == 2
    assert listed(once) == listed(once) != list(range(50))
    twice = listed(mixed.repeat(2))
    assert twice[:50] != twice[50:]


def test_structures_text_and_the_numpy_method():
    dataset = Dataset.from_tensor_slices(({"a": ["x", "yy", "z"], "b": [1, 2, 3]}, np.eye(3)))
    x, y = next(iter(dataset.map(lambda x, y: (x, cornu.ops.argmax(y))).batch(2)))
    assert x["a"].numpy().tolist() == ["x", "yy"] and type(y.numpy()) is np.ndarray
    assert dataset.element_spec[0]["a"].dtype == "string" and dataset.cardinality().numpy() == 3
    with pytest.raises(ValueError, match="Resize or pad"):
        list(Dataset.from_tensor_slices([1, 2]).map(np.zeros).batch(2))
    with pytest.raises(TypeError, match="never ends"):
        len(dataset.repeat())


def test_a_cache_is_filled_by_a_whole_pass_and_cannot_be_changed():
    calls = []

    def double(x):
        x *= 2
        return x

    cached = (
        Dataset.from_tensor_slices(np.ones((4, 1))).map(lambda x: calls.append(1) or x + 1).cache()
    )
    listed(cached.take(1))
    assert [listed(cached.map(double)) for _ in range(3)] == [[[4.0]] * 4] * 3
    assert len(calls) == 5


def test_errors_arrive_in_turn_and_threads_end():
    before = set(threading.enumerate())
    dataset = Dataset.from_tensor_slices([1, 0, 2]).map(lambda x: 1 // int(x), 2).prefetch()
    assert listed(dataset.take(1)) == [1]
    with pytest.raises(ZeroDivisionError):
        listed(dataset)
    for _ in range(500):
        if not any(
            thread.name.startswith("cornu-") for thread in set(threading.enumerate()) - before
        ):
            return
        time.sleep(0.01)
    pytest.fail("A thread is left.")


def test_fit_resumes_exactly_with_shuffling_and_augmentation(tmp_path):
    class Interrupt(cornu.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def train(*callbacks):
        cornu.utils.set_random_seed(0)
        augment = layers.RandomRotation(0.3)
        dataset = Dataset.from_tensor_slices((floats(9, 3, 3, 1), floats(9))).shuffle(9).batch(2)
        model = cornu.Sequential([cornu.Input((3, 3, 1)), layers.Flatten(), layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(
            dataset.map(lambda x, y: (augment(x), y), 2), epochs=4, verbose=0, callbacks=callbacks
        )
        return model.get_weights()

    with pytest.raises(KeyboardInterrupt):
        train(cornu.callbacks.BackupAndRestore(tmp_path / "backup"), Interrupt())
    assert_close(train(cornu.callbacks.BackupAndRestore(tmp_path / "backup")), train(), 0)


@pytest.mark.parametrize("format", [None, "tf", "grain"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sequence_stride": 3, "sampling_rate": 2, "batch_size": 4},
        {"start_index": 5, "end_index": 22, "batch_size": None},
    ],
)
@pytest.mark.parametrize("targets", [None, floats(30), floats(20, 2)], ids=["none", "all", "few"])
def test_windows_equal_keras(keras, format, options, targets):
    ours = timeseries_dataset_from_array(floats(30, 2), targets, 4, **options, format=format)
    assert_close(
        list(ours),
        list(keras.utils.timeseries_dataset_from_array(floats(30, 2), targets, 4, **options)),
        0,
    )


def test_shuffled_windows_keep_their_targets():
    dataset = timeseries_dataset_from_array(np.arange(40), np.arange(40), 3, shuffle=True, seed=1)
    ((x, y),), ((_, again),) = dataset, dataset
    assert x[:, 0].tolist() == y.tolist() != again.tolist() and sorted(y) == list(range(38))
    with pytest.raises(ValueError, match="No window of 41 steps"):
        timeseries_dataset_from_array(np.arange(40), None, 21, sampling_rate=2)


PAIRS = np.arange(20.0).reshape(10, 2), np.arange(10)
KINDS = {
    "arrays": (lambda: list(PAIRS), Dataset),
    "ours": (lambda: Dataset.from_tensor_slices(PAIRS), Dataset),
    "tf": (lambda: tf.data.Dataset.from_tensor_slices(PAIRS), tf.data.Dataset),
    "torch": (
        lambda: torch.utils.data.TensorDataset(*map(torch.tensor, PAIRS)),
        torch.utils.data.Dataset,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_splitting(kind):
    def labels(*args, **options):
        parts = split_dataset(make(), *args, **options)
        assert all(x[0] == 2 * float(y) for part in parts for x, y in part)
        return [[int(y) for _, y in part] for part in parts]

    make, wanted = KINDS[kind]
    assert all(isinstance(part, wanted) for part in split_dataset(make(), 0.5))
    assert labels(0.7) == labels(None, 3) == [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]]
    assert labels(2, 0.1) == [[0, 1], [9]]
    left, right = labels(0.35, 0.65, True, 1)
    assert sorted(left + right) == list(range(10)) != left + right
    for backend in ("tensorflow", "torch"):
        assert labels(0.35, 0.65, True, 1, preferred_backend=backend) == [left, right]
    with pytest.raises(ValueError, match="10 samples cannot be split into 8 and 3"):
        labels(8, 3)
    if kind in ("ours", "tf"):
        left, right = split_dataset(make().batch(4).prefetch(1), 0.7)
        assert [[len(y) for _, y in part] for part in (left, right)] == [[4, 3], [3]]
        left, right = split_dataset(make().batch(4).unbatch().prefetch(1), 0.7)
        assert [[int(y) for _, y in part] for part in (left, right)] == labels(0.7)


@pytest.mark.parametrize(
    "change",
    [
        lambda kind, d: kind.zip((d, d.skip(1))),
        lambda kind, d: kind.zip({"a": d.repeat(), "b": d}),
        lambda kind, d: d.concatenate(d.take(2)),
        lambda kind, d: d.enumerate(3),
        lambda kind, d: d.apply(lambda x: x.batch(2)).map(lambda x: x * 2, deterministic=False),
    ],
)
@pytest.mark.one_in(2)
def test_combining_is_that_of_tf_data(change):
    import tensorflow as tf

    ours, theirs = (change(x, x.from_tensor_slices([1, 2, 3])) for x in (Dataset, tf.data.Dataset))
    assert len(ours) == len(theirs)
    np.testing.assert_equal(list(ours.as_numpy_iterator()), list(theirs.as_numpy_iterator()))


@pytest.mark.parametrize("threads", [1, 2])
def test_errors_are_ignored_only_where_asked(threads):
    inverses = Dataset.from_tensor_slices([1, 0, 2]).map(lambda x: 2 // int(x), threads)
    assert int(inverses.ignore_errors().reduce(10, np.add).numpy()) == 13
    with pytest.warns(UserWarning, match="left out.*by zero"):
        assert [x.tolist() for x in inverses.batch(2).ignore_errors(True)] == [[2, 1]]
    with pytest.raises(ZeroDivisionError):
        list(inverses)


def test_a_cache_in_a_file_is_whole_or_absent_and_lasts(tmp_path):
    parts = {"text": np.array(["é", ""], object), "raw": np.array([b"a\0", b""], object)}
    calls, source = [], Dataset.from_tensor_slices((parts, np.eye(2)))
    cached = source.map(lambda *x: calls.append(1) or x).cache(tmp_path / "kept")
    assert len(list(cached.take(1))) == 1 and not (tmp_path / "kept").exists()
    wanted, count = list(cached.as_numpy_iterator()), len(calls)
    for again in (cached, source.take(0).cache(tmp_path / "kept")):
        np.testing.assert_equal(list(again.as_numpy_iterator()), wanted)
    assert len(calls) == count


def test_the_idioms_of_tf_data():
    dataset = Dataset.from_tensor_slices([5, 1]).batch(2)
    assert dataset.as_numpy_iterator().next().tolist() == [5, 1]
    label = next(iter(dataset))[1]
    assert label.numpy() == 1 and ["a", "b"][label] == {1: "b"}[label]
