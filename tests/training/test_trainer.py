"""`fit`, `evaluate` and `predict` against Keras: numbers, names, order and callbacks."""

import functools

import numpy as np
import pytest

import cornu
from cornu import ops
from cornu.callbacks.base import HOOKS
from cornu.common.errors import BackendError, ShapeError
from tests.helpers import TRAINING_ENGINES, assert_close, floats, integers
from tests.sampling import sampled

X, Y, LABELS, W = floats(10, 3), floats(10, 2, seed=1), integers(10, high=2), floats(10, low=0)
SPARSE = "sparse_categorical_crossentropy"


def network(lib, arrange=lambda z, a: z):
    """Make a model from two heads, whose names are not in alphabetical order."""
    inputs = lib.Input((3,))
    hidden = lib.layers.Dense(4, "tanh", kernel_regularizer="l2")(inputs)
    z, a = (lib.layers.Dense(2, f, name=n)(hidden) for n, f in (("z", "softmax"), ("a", None)))
    model = lib.Model(inputs, arrange(z, a))
    model.set_weights([floats(*w.shape, seed=i) / 2 for i, w in enumerate(model.weights)])
    return model


def compiled(**options):
    model = network(cornu)
    model.compile(**{"optimizer": "sgd", "loss": SPARSE} | options)
    return model


def case(y=LABELS, arrange=lambda z, a: z, fit=None, **compile_options):
    return y, arrange, {"loss": SPARSE} | compile_options, fit or {}


def as_list(z, a):
    return [z, a]


def as_dict(z, a):
    return {"second": z, "first": a}


BY_NAME = {"z": LABELS, "a": Y}
CASES = {
    "metrics": case(metrics=[SPARSE, "acc"], fit={"validation_split": 0.2}),
    "one-hot": case(
        np.eye(2)[LABELS], loss="categorical_crossentropy", metrics=["mse", "accuracy"]
    ),
    "sample weights": case(
        metrics=["acc"],
        weighted_metrics=["accuracy"],
        fit={"sample_weight": W, "validation_data": (X[:4], LABELS[:4], W[:4])},
    ),
    "class weights": case(weighted_metrics=["acc"], fit={"class_weight": {1: 3.0}}),
    "steps": case(fit={"steps_per_epoch": 1, "epochs": 3, "initial_epoch": 1}),
    "validation options": case(
        fit={
            "validation_data": (X, LABELS),
            "validation_freq": 2,
            "validation_steps": 2,
            "validation_batch_size": 3,
        }
    ),
    "several steps at once": case(steps_per_execution=3, metrics=["accuracy"]),
    "list": case(
        [LABELS, Y],
        as_list,
        loss=[SPARSE, "mse"],
        loss_weights=[2.0, 0.5],
        metrics=[["accuracy"], ["mse", "mae"]],
        fit={"sample_weight": [W, W[::-1].copy()]},
    ),
    "list by name": case(
        BY_NAME, as_list, loss={"z": SPARSE, "a": "mae"}, metrics={"z": ["acc"], "a": "mse"}
    ),
    "one loss for all": case([Y, Y], as_list, loss="mse", fit={"sample_weight": W}),
    "dict": case(
        {"second": LABELS, "first": Y},
        as_dict,
        loss={"second": SPARSE, "first": "mse"},
        loss_weights={"second": 3.0, "first": 1.0},
        metrics={"second": ["accuracy"], "first": ["mae"]},
    ),
    "an output without a loss": case([LABELS, Y], as_list, loss=[SPARSE, None]),
}


def recorder(lib, calls):
    def noting(hook):
        def note(self, *args, logs=None):
            count = "batch" in hook or "epoch" in hook
            logs = args[count] if len(args) > count else logs
            if hook == "on_predict_batch_end":  # Keras spreads outputs that are a dict
                logs = None
            calls.append((hook, *args[:count], list(logs or ())))

        return note

    methods = {hook: noting(hook) for hook in HOOKS if not hook.startswith("on_batch")}
    return type("Recorder", (lib.callbacks.Callback,), methods)()


def run(lib, name):
    y, arrange, compile_options, fit_options = CASES[name]
    model, calls = network(lib, arrange), []
    model.compile(lib.optimizers.SGD(0.1), **compile_options)
    common = {"batch_size": 4, "verbose": 0, "callbacks": [recorder(lib, calls)]}
    history = model.fit(X, y, shuffle=False, **common, **{"epochs": 2} | fit_options)
    numbers = [history.history, history.epoch, model.get_weights(), model.predict(X, **common)]
    numbers.append(model.evaluate(X, y, **common))
    return numbers, calls, model.metrics_names


expected = functools.cache(run)


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        sampled(backend, name, name=f"{backend}-{name}", one_in=2 if backend == "torch" else 12)
        for name in CASES
        for backend in TRAINING_ENGINES
    ],
)
def test_like_keras(keras, backend, name):
    cornu.set_backend(backend)
    ours, theirs = run(cornu, name), expected(keras, name)
    assert list(ours[0][0]) == list(theirs[0][0])
    assert ours[1:] == theirs[1:]
    assert_close(ours[0], theirs[0])


def test_results_by_name_and_in_a_list(engine):
    y, arrange, options, _ = CASES["list"]
    model = network(cornu, arrange)
    model.compile(**options, weighted_metrics={"z": "accuracy"})
    named = model.evaluate(X, y, verbose=0, return_dict=True)
    order = ["loss", "z_loss", "a_loss", "a_mae", "a_mse", "z_weighted_accuracy", "z_accuracy"]
    assert list(named) == sorted(order)
    assert model.evaluate(X, y, verbose=0) == model.test_on_batch(X, y) == [named[n] for n in order]


def test_a_batch_reports_only_itself(training_engine):
    model = compiled(metrics=["accuracy"])
    for rows in (slice(5), slice(5, None)):
        before = model.test_on_batch(X[rows], LABELS[rows])
        assert_close(model.train_on_batch(X[rows], LABELS[rows]), before)


def test_tensors_and_lists_are_data(engine):
    model = compiled()
    wanted = model.evaluate(X, LABELS, verbose=0)
    for source in TRAINING_ENGINES:
        cornu.set_backend(source)
        x, y = ops.convert_to_tensor(X), ops.convert_to_tensor(LABELS)
        cornu.set_backend(engine)
        assert model.evaluate(x, y, verbose=0) == wanted
    assert model.evaluate(X.tolist(), LABELS.tolist(), verbose=0) == wanted
    assert model.evaluate(X.astype("float64"), LABELS.astype("int64"), verbose=0) == wanted


def test_a_seed_shuffles_alike_on_every_engine():
    weights = []
    for backend, seed in (*((b, 1) for b in TRAINING_ENGINES), ("torch", 2)):
        cornu.set_backend(backend)
        model = compiled()
        cornu.utils.set_random_seed(seed)
        model.fit(X, LABELS, batch_size=5, epochs=2, verbose=0)
        weights.append(model.get_weights()[0])
    assert_close(weights[1:-1], weights[:1] * 3)
    assert np.abs(weights[-1] - weights[0]).max() > 1e-5


@pytest.mark.parametrize(("hook", "steps"), [("on_train_batch_end", 1), ("on_epoch_end", 2)])
def test_stop_training(training_engine, hook, steps):
    model, seen = compiled(), []

    def stop(_, logs):
        seen.append(logs["loss"])
        model.stop_training = True

    stopper = cornu.callbacks.LambdaCallback(**{hook: stop})
    history = model.fit(X, LABELS, 5, epochs=3, verbose=0, callbacks=[stopper])
    assert (history.epoch, int(model.optimizer.iterations)) == ([0], steps)
    assert history is model.history and history.history == {"loss": seen}
    assert type(seen[0]) is float
    assert model.fit(X, LABELS, 5, epochs=2, verbose=0).epoch == [0, 1]


def test_fit_ends_on_the_moving_average(training_engine):
    model = compiled(optimizer=cornu.optimizers.SGD(0.5, use_ema=True, ema_momentum=1.0))
    twin = compiled(optimizer=cornu.optimizers.SGD(0.5))
    model.fit(X, LABELS, 5, verbose=0, shuffle=False)
    twin.train_on_batch(X[:5], LABELS[:5])
    assert_close(model.weights, twin.weights)


def test_openvino_says_where_to_train():
    cornu.set_backend("openvino")
    model = compiled()
    with pytest.raises(BackendError, match="set_backend"):
        model.fit(X, LABELS)
    assert_close(model.weights, network(cornu).weights, 0)


BAD = {
    "samples": ({"y": LABELS[:9]}, ShapeError, r"\(10, 3\).*\(9,\)"),
    "empty": ({"x": X[:0], "y": LABELS[:0]}, ShapeError, "at least one"),
    "features": ({"x": X[:, :2]}, ShapeError, r"\(None, 3\).*\(5, 2\)"),
    "one-hot": ({"y": Y}, ShapeError, "categorical_crossentropy"),
    "no targets": ({"y": None}, ValueError, "no targets"),
    "two targets": ({"y": [LABELS, LABELS]}, ValueError, "does not line up"),
    "wrong key": ({"y": {"q": LABELS}}, ValueError, "'q'.*'z'"),
    "large label": ({"y": np.arange(10) // 4}, ValueError, "label 2.*2 classes"),
    "negative label": ({"y": -LABELS}, ValueError, "label -1.*2 classes"),
    "text": ({"x": X.astype(str)}, (TypeError, ValueError), "numbers only"),
    "generator and y": ({"x": iter([X])}, ValueError, "leave out `y`"),
    "no array": ({"x": object()}, TypeError, "arrays or tensors"),
    "half a label": ({"y": LABELS / 2}, ValueError, "label 0.5"),
    "weights": ({"sample_weight": Y}, ShapeError, "do not fit"),
    "both weights": ({"sample_weight": W, "class_weight": {0: 1}}, ValueError, "not both"),
    "batch size": ({"batch_size": 0}, ValueError, "batch_size"),
    "steps": ({"steps_per_epoch": 0}, ValueError, "steps_per_epoch"),
    "split": ({"validation_split": 0.99}, ValueError, "validation_split"),
    "validation features": ({"validation_data": (X[:, :2], LABELS)}, ShapeError, r"\(5, 2\)"),
    "validation targets": ({"validation_data": (X, Y)}, ShapeError, "categorical_crossentropy"),
    "validation labels": ({"validation_data": (X, LABELS + 1)}, ValueError, "label 2"),
    "callback": ({"callbacks": [print]}, TypeError, "Callback"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_changes_nothing(training_engine, name):
    options, error, words = BAD[name]
    model = compiled()
    with pytest.raises(error, match=words):
        model.fit(**{"x": X, "y": LABELS, "batch_size": 5, "shuffle": False} | options, verbose=0)
    assert_close(model.weights, network(cornu).weights, 0)


def test_a_failing_metric_changes_nothing_and_can_be_put_right(training_engine):
    model = compiled(metrics=["categorical_accuracy"])
    with pytest.raises(ShapeError, match="targets"):
        model.fit(X, LABELS, verbose=0)
    assert_close(model.weights, network(cornu).weights, 0)
    model.compile("sgd", SPARSE, metrics=["accuracy"])
    assert list(model.fit(X, LABELS, verbose=0).history) == ["accuracy", "loss"]


def test_the_number_of_classes_may_follow_the_inputs(engine):
    model = cornu.Sequential([cornu.Input((None,)), cornu.layers.Activation("softmax")])
    model.compile(loss=SPARSE)
    for count in (2, 5):
        assert_close(model.test_on_batch(np.zeros((1, count)), [count - 1]), np.log(count))
    with pytest.raises(ValueError, match="label 5"):
        model.test_on_batch(np.zeros((1, 3)), [5])


def test_several_steps_at_once_with_some_left_over(training_engine):
    seen, model, twin = [], compiled(steps_per_execution=2), compiled(run_eagerly=True)
    note = cornu.callbacks.LambdaCallback(on_train_batch_end=lambda at, logs: seen.append(at))
    for one in (model, twin):
        one.fit(X, LABELS, 4, verbose=0, shuffle=False, callbacks=[note])
    assert seen == [1, 3, 0, 1, 2]
    assert_close(model.weights, twin.weights)


def test_an_ignored_class_is_no_bad_label(engine):
    model = compiled(loss=cornu.losses.SparseCategoricalCrossentropy(ignore_class=-1))
    kept = LABELS == 0
    assert_close(model.test_on_batch(X, -LABELS), model.test_on_batch(X[kept], LABELS[kept]))


@pytest.mark.parametrize(
    "options",
    [{"loss": "nope"}, {"optimizer": "nope"}, {"metrics": ["nope"]}, {"jit_compile": "nope"}],
)
def test_bad_compile_keeps_the_last_one(options):
    model = compiled()
    before = model.test_on_batch(X, LABELS)
    with pytest.raises(ValueError, match="nope"):
        model.compile(**options)
    assert model.test_on_batch(X, LABELS) == before


def test_compile_comes_first():
    with pytest.raises(ValueError, match="`compile`"):
        network(cornu).evaluate(X, LABELS)


@pytest.mark.parametrize(("reads", "waits"), [(False, 1), (True, 6)])
def test_fit_waits_for_a_step_only_if_its_logs_are_read(large_engine, monkeypatch, reads, waits):
    model = cornu.Sequential([cornu.Input((3,)), cornu.layers.Dense(2)])
    model.compile("sgd", "mse")
    listener = cornu.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: reads and {**logs})
    fetch, fetched = cornu.common.state.local.engine.to_numpy, []
    monkeypatch.setattr(
        cornu.common.state.local.engine, "is_on_host", lambda x: False
    )  # as on a GPU
    monkeypatch.setattr(
        cornu.common.state.local.engine, "to_numpy", lambda x: fetch(fetched.append(x) or x)
    )
    model.fit(X, Y, 2, verbose=0, callbacks=[listener])
    assert len(fetched) == waits
