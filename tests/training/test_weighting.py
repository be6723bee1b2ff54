"""Weights reach the outputs, steps and samples that they are meant for."""

import numpy as np
import pytest

import cornu
from cornu import layers, metrics
from cornu.common.errors import ShapeError
from cornu.training.labels import weights_by_class
from tests.data.sources import X, Y, classifier
from tests.helpers import assert_close

SPARSE = "sparse_categorical_crossentropy"


def constant(x, value, name):
    return layers.Dense(1, None, True, "zeros", cornu.initializers.Constant(value), name=name)(x)


@pytest.mark.parametrize(
    "arrange",
    [list, lambda pair: dict(zip(("width", "depth"), pair, strict=True))],
    ids=["list", "dict"],
)
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.one_in(2)
def test_everything_given_by_name_reaches_that_output(training_engine, arrange, streams):
    x = cornu.Input((1,))
    model = cornu.Model(x, arrange([constant(x, 10.0, "width"), constant(x, 1.0, "depth")]))
    data = np.zeros((1, 1)), {"depth": [3], "width": [7]}, {"width": [2], "depth": [5]}
    given = (
        {"x": iter([data])}
        if streams
        else dict(zip(("x", "y", "sample_weight"), data, strict=True))
    )
    model.compile(
        "sgd",
        {"depth": "mae", "width": "mse"},
        metrics={"width": "mae"},
        weighted_metrics={"depth": metrics.TruePositives()},
    )
    assert model.test_on_batch(*data)[0] == 28
    model.compile(
        "sgd",
        model.loss,
        {"depth": 3.0},
        {"width": "mae"},
        {"depth": metrics.TruePositives(name="hits")},
    )
    logs = {name: values[0] for name, values in model.fit(**given, verbose=0).history.items()}
    assert logs == {"loss": 48, "width_loss": 18, "depth_loss": 10, "width_mae": 3, "depth_hits": 5}


STEPS = np.array([[0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 0, 0], [1, 1, 0, 0]])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("units", "loss", "y"),
    [
        (2, SPARSE, STEPS),
        (2, SPARSE, STEPS[..., None]),
        (2, "categorical_crossentropy", np.eye(2)[STEPS]),
        (1, "bce", STEPS),
    ],
    ids=["labels", "columns", "one-hot", "binary"],
)
@pytest.mark.one_in(3)
def test_class_weights_for_each_step(training_engine, units, loss, y, streams):
    model = cornu.Sequential(
        [layers.Dense(units, "softmax" if units > 1 else "sigmoid", True, "zeros")]
    )
    model.compile("sgd", loss)
    data = [iter([(np.ones((4, 4, 1)), y)])] if streams else (np.ones((4, 4, 1)), y)
    history = model.fit(*data, class_weight={0: 1, 1: 9}, verbose=0).history
    assert_close(history["loss"], [4 * np.log(2)])


def test_class_weights_that_could_not_be_told_apart_are_refused(training_engine):
    model = cornu.Sequential([layers.Dense(4, "sigmoid")])
    model.compile("sgd", "bce")
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(np.ones((4, 1)), STEPS, class_weight={1: 9}, verbose=0)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0, 1, 2], [1, 5, 1]),
        ([[0.0], [1.0]], [1, 5]),
        ([[1, 0], [0, 1]], [1, 5]),
        ([[0.9, 0.1], [0.2, 0.8]], [1, 5]),
        ([[[1], [2]]], [[5, 1]]),
        ([[1, 1], [0, 0]], [1, 1]),
    ],
)
def test_class_weights_for_an_unknown_output(y, expected):
    assert weights_by_class(np.array(y), {1: 5}, None).tolist() == expected


def test_a_short_last_batch_counts_for_its_samples(training_engine):
    model = classifier()
    whole, model.optimizer.learning_rate = model.test_on_batch(X, Y), 0.0
    assert_close(model.evaluate(X, Y, 9, verbose=0), whole)
    history = model.fit(X, Y, 9, verbose=0).history
    assert_close([*history["loss"], *history["accuracy"]], whole)


def test_labels_for_a_one_hot_loss_are_refused(training_engine):
    (model := classifier()).compile("sgd", "categorical_crossentropy")
    for labels in (Y, Y[:, None]):
        with pytest.raises(ShapeError, match="sparse_categorical_crossentropy"):
            model.fit(X, labels, verbose=0)
    assert_close(model.weights, classifier().weights, 0)
