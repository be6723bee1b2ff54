"""Reported losses do not depend on the batch size, whatever is masked, ignored or weighted."""

import numpy as np
import pytest

import cornu
from cornu import layers, losses, ops
from tests.helpers import assert_close, floats, integers

LENGTHS = np.array([1, 4, 0, 2, 4, 3, 1])
KEPT = np.arange(4) < LENGTHS[:, None]
X = floats(7, 4, 3, low=0.5) * KEPT[..., None] * np.arange(1, 8, dtype="float32")[:, None, None]
LABELS, WEIGHTS = integers(7, 4, high=3), floats(7, 4, low=0)
ERRORS = np.abs(X).mean(-1)
SURPRISES = np.log(np.exp(X).sum(-1)) - np.take_along_axis(X, LABELS[..., None], -1)[..., 0]


def same(name=None, **options):
    return layers.Dense(3, None, False, "identity", name=name, **options)


def assert_reports(model, expected, *data, **more):
    """Check `evaluate`, and `fit` at a learning rate of zero."""
    for size in (2, 7):
        logs = model.evaluate(*data, batch_size=size, verbose=0, return_dict=True, **more)
        assert_close(logs, expected)
    history = model.fit(*data, batch_size=3, verbose=0, **more).history
    assert_close({name: values[0] for name, values in history.items()}, expected)


@pytest.mark.parametrize(
    ("reduction", "weights", "expected"),
    [
        ("mean", None, ERRORS[KEPT].mean()),
        ("mean", WEIGHTS, (ERRORS * WEIGHTS)[KEPT].mean()),
        ("mean_with_sample_weight", WEIGHTS, np.average(ERRORS, weights=WEIGHTS * KEPT)),
    ],
    ids=["plain", "weighted", "by weight"],
)
@pytest.mark.one_in(2)
def test_masked_steps(training_engine, reduction, weights, expected):
    model = cornu.Sequential([cornu.Input((4, 3)), layers.Masking(), same()])
    model.compile(cornu.optimizers.SGD(0.0), losses.MeanAbsoluteError(reduction))
    assert_reports(model, {"loss": expected}, X, 0 * X, sample_weight=weights)


def test_the_mean_by_sample_weight():
    model, weights = cornu.Sequential([same()]), WEIGHTS[:, 0]
    model.compile(cornu.optimizers.SGD(0.0), losses.MeanAbsoluteError("mean_with_sample_weight"))
    expected = np.average(ERRORS.mean(-1), weights=weights)
    assert_reports(model, {"loss": expected}, X, 0 * X, sample_weight=weights)


def test_outputs_that_count_differently_and_a_penalty(training_engine):
    x = cornu.Input((4, 3))
    outputs = [
        same("a")(layers.Masking()(x)),
        same("b")(x),
        same("c", activity_regularizer="l1")(x),
    ]
    model = cornu.Model(x, outputs)
    ignoring = losses.SparseCategoricalCrossentropy(True, ignore_class=0, name="ce")
    model.compile(
        cornu.optimizers.SGD(0.0), ["mae", ignoring, "mae"], [2.0, 3.0, 1.0], {"b": ignoring}
    )
    a, b, c = ERRORS[KEPT].mean(), SURPRISES[LABELS != 0].mean(), ERRORS.mean()
    total = 2 * a + 3 * b + c + 0.01 * X.sum() / 7
    expected = {"loss": total, "a_loss": a, "b_loss": b, "c_loss": c, "b_ce": b}
    assert_reports(model, expected, X, [0 * X, LABELS, 0 * X])


def test_losses_and_batch_means_as_metrics():
    def batch_mean(y_true, y_pred):
        return ops.mean(y_pred)

    model = cornu.Sequential([layers.Masking(), same(dtype="float64")])
    model.compile(
        cornu.optimizers.SGD(0.0),
        "mae",
        metrics=[losses.MeanAbsoluteError(name="plain"), batch_mean],
        weighted_metrics=[losses.MeanAbsoluteError(name="weighted")],
    )
    expected = {
        "loss": (ERRORS * WEIGHTS)[KEPT].mean(),
        "plain": ERRORS[KEPT].mean(),
        "batch_mean": X.mean(),
        "weighted": np.average(ERRORS, weights=WEIGHTS * KEPT),
    }
    assert_reports(model, expected, X, 0 * X, sample_weight=WEIGHTS)


def test_a_compute_loss_that_builds_on_the_compiled_loss():
    class Halved(cornu.Sequential):
        def compute_loss(self, *args, **kwargs):
            return super().compute_loss(*args, **kwargs) / 2 + 1

    model = Halved([layers.Masking(), same()])
    model.compile(cornu.optimizers.SGD(0.0), "mae")
    assert_reports(model, {"loss": ERRORS[KEPT].mean() / 2 + 1}, X, 0 * X)
