"""Every metric against Keras: batches, weights, masks, state and configs."""

import json

import numpy as np
import pytest

import cornu
from cornu import metrics, ops
from cornu.common.errors import ShapeError
from cornu.core.masks import set_mask
from tests.helpers import assert_close, floats, integers
from tests.metrics.test_counting import ROWS as COUNTING_ROWS

SCORES, LABELS, BITS = floats(6, 3, 4), integers(6, 3), integers(6, 3, 4, high=2)
ONE_HOT = np.eye(4, dtype="float32")[LABELS]
CHANCES = floats(6, 3, 4, low=0, high=1, seed=1)
MASK = np.arange(3) < integers(6, 1)
ROWS = [
    ("Sum", {}, SCORES[..., 0]),
    ("Mean", {}, SCORES[..., 0]),
    ("Mean", {}, SCORES),
    ("Accuracy", {}, LABELS, integers(6, 3, seed=1)),
    ("BinaryAccuracy", {}, BITS, SCORES),
    ("BinaryAccuracy", {"threshold": 0.9}, BITS[..., 0], SCORES[..., :1]),
    ("CategoricalAccuracy", {}, ONE_HOT, SCORES),
    ("SparseCategoricalAccuracy", {}, LABELS, SCORES),
    ("SparseCategoricalAccuracy", {}, LABELS[..., None].astype("float32"), SCORES),
    ("MeanSquaredError", {}, BITS, SCORES),
    ("MeanAbsoluteError", {}, LABELS[..., None], SCORES[..., :1]),
    ("TopKCategoricalAccuracy", {"k": 2}, ONE_HOT, SCORES),
    ("SparseTopKCategoricalAccuracy", {"k": 2}, LABELS, SCORES),
    (
        "SparseTopKCategoricalAccuracy",
        {"k": 2, "from_sorted_ids": True},
        LABELS,
        np.argsort(SCORES),
    ),
    ("RootMeanSquaredError", {}, BITS, SCORES),
    ("MeanAbsolutePercentageError", {}, SCORES, CHANCES),
    ("MeanSquaredLogarithmicError", {}, BITS, SCORES),
    ("LogCoshError", {}, BITS, SCORES),
    ("Poisson", {}, BITS, CHANCES),
    ("KLDivergence", {}, ONE_HOT, CHANCES),
    ("Hinge", {}, BITS, SCORES),
    ("SquaredHinge", {}, BITS, SCORES),
    ("CategoricalHinge", {}, ONE_HOT, SCORES),
    ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, BITS, SCORES),
    ("CategoricalCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, ONE_HOT, SCORES),
    ("SparseCategoricalCrossentropy", {"from_logits": True}, LABELS, SCORES),
    ("CosineSimilarity", {}, CHANCES, SCORES),
    ("PearsonCorrelation", {}, CHANCES, SCORES),
    ("ConcordanceCorrelation", {}, CHANCES, SCORES),
]
every_row = pytest.mark.parametrize("row", ROWS, ids=[row[0] for row in ROWS])


def made(row, lib):
    return getattr(lib.metrics, row[0])(**row[1])


@every_row
@pytest.mark.parametrize("shape", [None, (6,), (6, 3)], ids=str)
def test_uneven_batches(engine, keras, row, shape):
    ours, theirs = made(row, cornu), made(row, keras)
    assert float(ours.result()) == 0
    for rows in (slice(4), slice(4, None)):
        batch = [x[rows] for x in row[2:]] + [shape and floats(*shape, low=0)[rows]]
        ours.update_state(*batch)
        theirs.update_state(*batch)
        assert_close(ours.result(), np.array(theirs.result()))
    ours.reset_state()
    # Each total is followed by its rounding remainder.
    assert [float(v) for v in ours.variables] == [0] * 2 * len(theirs.variables)


@pytest.mark.parametrize("row", ROWS[4:], ids=[row[0] for row in ROWS[4:]])
@pytest.mark.one_in(3)
def test_masked_steps_do_not_count(engine, keras, row):
    y_pred, weights = ops.convert_to_tensor(row[3].copy()), floats(6, 3, low=0)
    set_mask(y_pred, ops.convert_to_tensor(MASK))
    for given, joint in ((None, MASK * 1.0), (weights, MASK * weights)):
        expected = made(row, keras)(row[2][MASK], row[3][MASK], joint[MASK])
        assert_close(made(row, cornu)(row[2], y_pred, given), np.array(expected))


@every_row
def test_configs_open_on_both_sides(keras, row):
    assert made(row, cornu).get_config() == made(row, keras).get_config()
    for source, target in ((cornu, keras), (keras, cornu)):
        config = json.loads(json.dumps(source.metrics.serialize(made(row, source))))
        assert target.metrics.deserialize(config).get_config() == made(row, keras).get_config()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("binary_accuracy", (BITS, SCORES, 0.1)),
        ("binary_accuracy", (BITS[:, 0, 0], SCORES[:, 0, :1])),
        ("categorical_accuracy", (ONE_HOT, SCORES)),
        ("top_k_categorical_accuracy", (ONE_HOT, SCORES, 2)),
        ("sparse_top_k_categorical_accuracy", (LABELS, np.round(SCORES), 2)),
        ("sparse_categorical_accuracy", (LABELS, SCORES)),
        ("sparse_categorical_accuracy", (LABELS[:, :1], SCORES[:, 0])),
    ],
)
def test_functions(engine, keras, name, arguments):
    expected = np.array(getattr(keras.metrics, name)(*arguments))
    assert_close(getattr(metrics, name)(*arguments), expected)


def test_every_metric_is_covered():
    covered = {"Metric", "MeanMetricWrapper", *(row[0] for row in ROWS + COUNTING_ROWS)}
    assert {name for name in metrics.__all__ if name[0].isupper()} == covered


def test_correlations_follow_their_definitions(engine):
    a, b = CHANCES[:, 0], SCORES[:, 0]
    pearson = np.array([np.corrcoef(*pair)[0, 1] for pair in zip(a.T, b.T, strict=True)])
    assert_close(metrics.pearson_correlation(a, b, axis=0), pearson)
    lin = 2 * pearson * a.std(0) * b.std(0) / (a.var(0) + b.var(0) + (a - b).mean(0) ** 2)
    assert_close(metrics.concordance_correlation(a, b, axis=0), lin)


def test_an_ignored_class_does_not_count(engine):
    expected = metrics.SparseCategoricalCrossentropy()(LABELS[LABELS != 2], CHANCES[LABELS != 2])
    assert_close(metrics.SparseCategoricalCrossentropy(ignore_class=2)(LABELS, CHANCES), expected)


def test_a_wrapped_function_keeps_its_options(keras):
    for source, target in ((cornu, keras), (keras, cornu), (cornu, cornu)):
        metric = source.metrics.MeanMetricWrapper(source.metrics.binary_accuracy, threshold=0.9)
        copy = target.metrics.deserialize(source.metrics.serialize(metric))
        assert_close(np.array(copy(BITS, SCORES)), np.mean((SCORES > 0.9) == BITS))


def test_a_subclass_and_its_stateless_methods(engine):
    class Hits(metrics.Metric):
        def __init__(self, name="hits", **kwargs):
            super().__init__(name=name, **kwargs)
            self.hits = self.add_variable((), "zeros", name="hits")
            self.mean = metrics.Mean()

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.hits.assign_add(ops.sum(ops.cast(ops.equal(y_true, y_pred), self.dtype)))
            self.mean.update_state(y_pred)

        def result(self):
            return {"hits": self.hits.value, "mean": self.mean.result()}

    metric = Hits()
    state = metric.stateless_update_state(metric.stateless_reset_state(), [1, 2], [1, 3])
    assert_close(metric.stateless_result(state), {"hits": 1.0, "mean": 2.0})
    assert [float(v) for v in metric.variables] == [0] * 5


@pytest.mark.parametrize(
    ("name", "y_true"),
    [
        ("SparseCategoricalAccuracy", ONE_HOT),
        ("SparseCategoricalAccuracy", LABELS[:, :2]),
        ("CategoricalAccuracy", LABELS),
        ("CategoricalAccuracy", LABELS[..., None]),
        ("BinaryAccuracy", LABELS),
    ],
)
def test_targets_of_the_wrong_form(engine, name, y_true):
    with pytest.raises(ShapeError, match=r"(?s)targets.*\(6, 3, 4\)"):
        getattr(metrics, name)()(y_true, SCORES)
