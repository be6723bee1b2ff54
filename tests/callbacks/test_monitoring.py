"""The callbacks that stop, slow down and save a run, against Keras' on the same logs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import callbacks
from tests.data.sources import X, Y, classifier
from tests.helpers import assert_close

CURVES = st.lists(st.integers(0, 6), min_size=2, max_size=12)
MODES, QUIET = st.sampled_from(["min", "max", "auto"]), {"verbose": 0}


def replay(lib, name, curve, options):
    """Give the rate after each epoch, until it stops, and the epoch whose weights it ends with."""
    model = lib.Sequential([lib.Input((1,)), lib.layers.Dense(1, None, False, "zeros")])
    model.compile(lib.optimizers.SGD(1.0))
    model.stop_training, rates = False, []
    hooks = lib.callbacks.CallbackList([getattr(lib.callbacks, name)(**options)], model=model)
    hooks.on_train_begin()
    for epoch, value in enumerate(curve):
        model.set_weights([np.full((1, 1), epoch, "float32")])
        hooks.on_epoch_end(epoch, {"val_loss": float(value)})
        rates.append(float(model.optimizer.learning_rate))
        if model.stop_training:
            break
    hooks.on_train_end()
    return rates, model.get_weights()[0].item()


@given(
    CURVES,
    st.fixed_dictionaries(
        {
            "mode": MODES,
            "patience": st.integers(0, 3),
            "min_delta": st.sampled_from([0, 1.5]),
            "baseline": st.sampled_from([None, 3]),
            "restore_best_weights": st.booleans(),
            "start_from_epoch": st.integers(0, 2),
        }
    ),
)
def test_early_stopping(keras, curve, options):
    assert replay(cornu, "EarlyStopping", curve, options) == replay(
        keras, "EarlyStopping", curve, options
    )


@given(
    CURVES,
    st.fixed_dictionaries(
        {
            "mode": MODES,
            "patience": st.integers(0, 2),
            "min_delta": st.sampled_from([1e-4, 1.5]),
            "cooldown": st.integers(0, 3),
            "min_lr": st.sampled_from([0, 0.2]),
            "factor": st.just(0.5),
        }
    ),
)
def test_reduce_lr_on_plateau(keras, curve, options):
    assert_close(*[replay(lib, "ReduceLROnPlateau", curve, options) for lib in (cornu, keras)])


def test_nan_is_never_the_best():
    options = {"patience": 5, "restore_best_weights": True}
    assert replay(cornu, "EarlyStopping", [np.nan, 2, np.nan, 3], options)[1] == 1


@pytest.mark.parametrize(
    ("monitor", "direction"),
    [("val_accuracy", 1), ("val_out_mae", -1), ("recall", 1), ("mine_loss", -1)],
)
def test_the_direction_comes_from_the_metric(monitor, direction):
    (model := classifier()).compile(
        "sgd", "mse", metrics=["mae", cornu.metrics.Recall(name="recall")]
    )
    model.test_on_batch(X, np.eye(2)[Y])
    (callback := callbacks.EarlyStopping(monitor)).set_model(model)
    assert callback._direction() == direction


def test_a_metric_that_is_missing_or_has_no_direction():
    (callback := callbacks.EarlyStopping("score")).set_model(classifier())
    with pytest.warns(UserWarning, match=r"only \['loss'\]"):
        callback.on_epoch_end(0, {"loss": 1.0})
    with pytest.raises(ValueError, match='mode="max"'):
        callback.on_epoch_end(0, {"score": 1.0})


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [(lambda epoch, rate: rate / 2, [0.15, 0.075]), (lambda epoch: epoch, [0, 1])],
)
def test_a_scheduler_sets_the_learning_rate(training_engine, schedule, rates):
    model, twin = classifier(), classifier()
    history = model.fit(
        X, Y, epochs=2, callbacks=[callbacks.LearningRateScheduler(schedule)], **QUIET
    )
    for twin.optimizer.learning_rate in rates:
        twin.train_on_batch(X, Y)
    assert_close([history.history["learning_rate"], model.weights], [rates, twin.weights])


@pytest.mark.parametrize(
    "callback",
    [
        callbacks.LearningRateScheduler(float),
        callbacks.ReduceLROnPlateau(),
        callbacks.SwapEMAWeights(),
    ],
)
def test_an_optimizer_that_does_not_suit_is_refused_at_the_start(callback):
    (model := classifier()).compile(cornu.optimizers.SGD(lambda: 0.1), "mse")
    with pytest.raises(ValueError, match="needs an optimizer"):
        model.fit(X, X[:, :2], callbacks=[callback], **QUIET)


def test_terminating_on_nan(training_engine):
    data = (np.concatenate([X, X * np.nan, X]), np.tile(Y, 3), 10, 3)
    (model := classifier()).fit(
        *data, shuffle=False, callbacks=[callbacks.TerminateOnNaN()], **QUIET
    )
    assert int(model.optimizer.iterations) == 2
    with pytest.raises(RuntimeError, match="nan at batch 1"):
        classifier().fit(*data, shuffle=False, callbacks=[callbacks.TerminateOnNaN(True)], **QUIET)


@pytest.mark.parametrize("on_epoch", [False, True])
@pytest.mark.one_in(2)
def test_validation_uses_the_averages_and_training_does_not(training_engine, on_epoch):
    def run(*hooks):
        (model := classifier()).compile(cornu.optimizers.SGD(0.5, use_ema=True), model.loss)
        seen = callbacks.LambdaCallback(on_epoch_end=lambda *_: between.append(model.get_weights()))
        return model, model.fit(
            X, Y, 5, 2, shuffle=False, validation_data=(X, Y), callbacks=[*hooks, seen], **QUIET
        ).history

    between = []
    (model, history), (twin, plain) = run(callbacks.SwapEMAWeights(on_epoch)), run()
    assert_close([history["loss"], model.weights], [plain["loss"], twin.weights])
    assert_close(history["val_loss"][-1], model.test_on_batch(X, Y))
    assert_close(between[1], model.weights if on_epoch else between[3])


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"filepath": "{epoch}.keras"}, ["1.keras", "2.keras", "3.keras"]),
        (
            {"filepath": "{epoch}-{batch}.weights.h5", "save_weights_only": True, "save_freq": 4},
            ["2-1.weights.h5", "3-2.weights.h5"],
        ),
        ({"filepath": "{epoch}-{loss:.0f}.keras", "save_best_only": True}, ["1-1.keras"]),
        ({"filepath": "m.keras", "save_best_only": True, "initial_value_threshold": 0.0}, []),
    ],
)
@pytest.mark.one_in(3)
def test_checkpoints(training_engine, options, names, tmp_path):
    saver = callbacks.ModelCheckpoint(
        **options | {"filepath": tmp_path / "new" / options["filepath"]}, verbose=1
    )
    rising = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update(val_loss=epoch + 1)
    )
    (model := classifier()).fit(X, Y, 4, 3, callbacks=[rising, saver], **QUIET)
    assert sorted(path.name for path in tmp_path.glob("new/*")) == names
    if "3.keras" in names:
        assert_close(cornu.saving.load_model(tmp_path / "new/3.keras").weights, model.weights, 0)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: callbacks.ModelCheckpoint("m.weights.h5"), r"\.keras"),
        (lambda: callbacks.ModelCheckpoint("m.keras", save_freq="batch"), "save_freq"),
        (lambda: callbacks.ReduceLROnPlateau(factor=1.0), "factor"),
        (lambda: callbacks.BackupAndRestore("b", 0), "save_freq"),
        (lambda: callbacks.CSVLogger("log", ", "), "separator"),
        (lambda: callbacks.RemoteMonitor("localhost:9000"), "http"),
        (lambda: callbacks.TensorBoard(profile_batch=(3, 1)), "profile_batch"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_an_unknown_mode_is_auto_with_a_warning_as_in_keras():
    with pytest.warns(UserWarning, match="mode 'best'"):
        assert callbacks.EarlyStopping(mode="best").mode == "auto"


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, ["2"]), ({"max_to_keep": None, "save_freq": 4, "save_on_background": False}, ["4", "8"])],
)
@pytest.mark.one_in(3)
def test_orbax_checkpoints_resume_training(training_engine, options, kept, tmp_path):
    import orbax.checkpoint as orbax

    (model := classifier()).add(cornu.layers.Dropout(0.1))
    model.compile("adam", model.loss)
    saver = callbacks.OrbaxCheckpoint(tmp_path, **options)
    model.fit(
        np.concatenate([X] * 4),
        np.concatenate([Y] * 4),
        4,
        steps_per_epoch=4 if options else 2,
        epochs=2 if options else 3,
        callbacks=[saver],
        **QUIET,
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == kept
    stored = orbax.v1.load_checkpointables(tmp_path / kept[-1], {"pytree": None})["pytree"]
    assert_close(stored["trainable_variables"], model.get_state_tree()["trainable_variables"], 0)
    loaded = cornu.saving.load_model(tmp_path)
    assert_close(*[[m.train_on_batch(X, Y), m.weights] for m in (loaded, model)], 0)
    assert (saver.is_multihost_enabled(), saver.is_primary_host()) == (False, True)


def test_orbax_checkpoints_open_on_both_sides(keras, tmp_path):
    cornu.set_backend("jax")
    for writer, reader in ((keras, cornu), (cornu, keras)):
        model = writer.Sequential([writer.Input((3,)), writer.layers.Dense(3, name="d")], name="s")
        model.compile("adam", "mse")
        folder = str(tmp_path / writer.__name__)
        model.fit(X, X, callbacks=[writer.callbacks.OrbaxCheckpoint(folder)], **QUIET)
        loaded = reader.saving.load_model(folder)
        assert_close(
            *[[v.numpy() for v in (*m.weights, *m.optimizer.variables)] for m in (loaded, model)], 0
        )


def test_orbax_checkpoints_of_weights(tmp_path):
    cornu.set_backend("torch")
    saver = callbacks.OrbaxCheckpoint(tmp_path, "loss", save_best_only=True, save_weights_only=True)
    (model := classifier()).fit(X, Y, epochs=2, callbacks=[saver], **QUIET)
    (twin := classifier()).load_weights(tmp_path)
    assert_close(twin.weights, model.weights, 0)
    with pytest.raises(ValueError, match="load_weights"):
        cornu.saving.load_model(tmp_path)
