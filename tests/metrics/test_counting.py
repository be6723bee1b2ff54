"""The metrics that keep counts or sums for each threshold, class or column."""

import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import metrics, ops
from cornu.common.errors import ShapeError
from cornu.core.masks import set_mask
from tests.helpers import assert_close, floats, integers

LABELS, GUESSES, BITS = integers(30), integers(30, seed=1), integers(30, 4, high=2)
ONE_HOT, SCORES = np.eye(4, dtype="float32")[LABELS], floats(30, 4) + BITS
CHANCES = 1 / (1 + np.exp(-SCORES))
MANY = [0.9, 0.1, 0.5, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6]
WEIGHTED = {"label_weights": [1.0, 2.0, 0.5, 0.0]}
YES_OR_NO = [
    *[(f"{truth}{side}", {}) for truth in ("True", "False") for side in ("Positives", "Negatives")],
    ("TruePositives", {"thresholds": [0.7, 0.2]}),
    ("FalseNegatives", {"thresholds": MANY}),
    *[
        (name, options)
        for name in ("Precision", "Recall")
        for options in (
            {},
            {"thresholds": MANY},
            {"top_k": 2},
            {"top_k": 2, "class_id": 1, "thresholds": 0.7},
        )
    ],
    ("PrecisionAtRecall", {"recall": 0.6}),
    ("RecallAtPrecision", {"precision": 0.7, "class_id": 2}),
    ("SensitivityAtSpecificity", {"specificity": 0.6, "num_thresholds": 1}),
    ("SpecificityAtSensitivity", {"sensitivity": 0.6, "num_thresholds": 7}),
    *[
        ("AUC", {"curve": curve, "summation_method": method, "num_thresholds": 20})
        for curve in ("ROC", "PR")
        for method in ("interpolation", "minoring", "majoring")
    ],
    ("AUC", {"thresholds": [0.7, 0.2], **WEIGHTED}),
    ("AUC", {"multi_label": True, "curve": "PR"}),
    ("AUC", {"multi_label": True, "num_labels": 4, **WEIGHTED}),
    ("F1Score", {"threshold": 0.6}),
    ("F1Score", {"average": "micro"}),
    ("FBetaScore", {"average": "macro", "beta": 2.0}),
    ("FBetaScore", {"average": "weighted", "threshold": 0.4}),
    ("BinaryIoU", {}),
    ("BinaryIoU", {"target_class_ids": [1], "threshold": 0.7}),
]
ROWS = [
    *[(*row, BITS, CHANCES) for row in YES_OR_NO],
    ("AUC", {"from_logits": True}, BITS[:, 0], SCORES[:, :1]),
    ("IoU", {"num_classes": 5, "target_class_ids": [1, 3, 4]}, LABELS, GUESSES),
    ("IoU", {"num_classes": 4, "target_class_ids": [0], "sparse_y_pred": False}, LABELS, SCORES),
    ("MeanIoU", {"num_classes": 4, "ignore_class": -1}, LABELS - 1, GUESSES),
    ("MeanIoU", {"num_classes": 4, "sparse_y_true": False}, ONE_HOT, GUESSES),
    ("OneHotIoU", {"num_classes": 4, "target_class_ids": [0, 2], "axis": 1}, ONE_HOT, SCORES),
    (
        "OneHotMeanIoU",
        {"num_classes": 4, "ignore_class": 1, "sparse_y_pred": True},
        ONE_HOT,
        GUESSES,
    ),
    ("R2Score", {}, SCORES, CHANCES),
    ("R2Score", {"class_aggregation": None}, SCORES, CHANCES),
    ("R2Score", {"class_aggregation": "variance_weighted_average"}, SCORES, CHANCES),
    ("R2Score", {"num_regressors": 3}, SCORES[:, 0], CHANCES[:, :1]),
]
every_row = pytest.mark.parametrize("row", ROWS, ids=["-".join([r[0], *r[1]]) for r in ROWS])


def made(row, lib=cornu):
    return getattr(lib.metrics, row[0])(**row[1])


@every_row
@pytest.mark.one_in(4)
def test_uneven_batches(engine, keras, row):
    ours, theirs = made(row), made(row, keras)
    assert not ops.convert_to_numpy(ours.result()).any()
    for rows in (slice(19), slice(19, None)):
        batch = [x[rows] for x in row[2:]]
        assert_close(ours(*batch), np.array(theirs(*batch)))
    assert ours._direction == (getattr(theirs, "_direction", None) or ours._direction)
    ours.reset_state()
    assert_close(ours(*row[2:]), np.array(theirs.result()))


@every_row
@pytest.mark.one_in(4)
def test_a_weight_is_a_repeated_sample_and_a_mask_a_missing_one(engine, row):
    counts, mask = integers(30, low=1, seed=2), floats(30) > -1
    if "num_regressors" in row[1]:  # which counts samples whatever they weigh
        counts = np.ones_like(counts)
    y_pred = ops.convert_to_tensor(row[3].copy())
    set_mask(y_pred, ops.convert_to_tensor(mask))
    expected = made(row)(*[np.repeat(x, counts * mask, 0) for x in row[2:]])
    scale = 4 if row[0].startswith(("True", "False")) else 1
    assert_close(made(row)(row[2], y_pred, counts / 4) * scale, expected)


@every_row
@pytest.mark.one_in(10)
def test_compiled(training_engine, row):
    metric = made(row)
    update = cornu.jit(metric)
    update(*[x[:15] for x in row[2:]])
    assert_close(update(*[x[15:] for x in row[2:]]), made(row)(*row[2:]))


@every_row
@pytest.mark.one_in(3)
def test_configs_open_on_both_sides(keras, row):
    expected = made(row)(*row[2:])
    for source, target in ((cornu, keras), (keras, cornu)):
        config = json.loads(json.dumps(source.metrics.serialize(made(row, source))))
        assert_close(np.array(target.metrics.deserialize(config)(*row[2:])), expected)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), min_size=2, max_size=30))
def test_the_area_is_the_chance_of_ranking_a_pair_rightly(samples):
    labels, scores = np.array([(True, 7), (False, 9), *samples]).T
    wins = scipy.stats.mannwhitneyu(scores[labels == 1], scores[labels == 0]).statistic
    assert_close(metrics.AUC()(labels, scores / 20), wins / labels.sum() / (1 - labels).sum())


def test_r2_keeps_its_digits_far_from_zero(engine):
    metric, y = metrics.R2Score(), SCORES[:, 0].astype("float64")
    for rows in np.split(np.arange(30), 3):
        metric.update_state(y[rows] + 5000, y[rows] / 2 + 5000)
    assert_close(metric.result(), 1 - np.mean(y**2) / 4 / y.var(), 1e-3)


def test_an_f_score_of_one_column_splits_at_a_half(engine):
    assert_close(metrics.F1Score("macro")([1, 0, 1, 0], [[0.9], [0.1], [0.2], [0.3]]), 2 / 3)


def test_void_labels_are_passed_over_and_a_prediction_of_no_class_shows(engine):
    assert float(metrics.MeanIoU(2)([0, 1, 255], [0, 1, 0])) == 1
    assert np.isnan(float(metrics.MeanIoU(2)([0, 1, 1], [0, 1, 255])))


def test_they_work_in_fit(training_engine):
    model = cornu.Sequential([cornu.layers.Dense(4, "sigmoid")])
    chosen = ["auc", "f1_score", "r2_score", metrics.Recall([0.3, 0.6]), metrics.BinaryIoU()]
    model.compile("sgd", "bce", metrics=chosen)
    model.fit(SCORES, BITS, batch_size=8, verbose=1)
    logs = model.evaluate(SCORES, BITS, batch_size=8, verbose=2, return_dict=True)
    assert_close(logs["f1_score"], metrics.F1Score()(BITS, model(SCORES)))


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: metrics.Precision(1.5), ValueError, "thresholds"),
        (lambda: metrics.Precision()(LABELS, CHANCES), ShapeError, "one-hot"),
        (lambda: metrics.Recall(class_id=4)(BITS, CHANCES), ShapeError, "only 4 classes"),
        (lambda: metrics.AUC(curve="DET"), ValueError, "curve"),
        (lambda: metrics.AUC(num_labels=2), ValueError, "multi_label"),
        (lambda: metrics.AUC(multi_label=True, num_labels=2)(BITS, CHANCES), ShapeError, "2 col"),
        (lambda: metrics.AUC(label_weights=[1, 2])(BITS, CHANCES), ShapeError, "label_weights"),
        (lambda: metrics.IoU(2, [2]), ValueError, "target_class_ids"),
        (lambda: metrics.F1Score("mean"), ValueError, "average"),
    ],
)
def test_bad_input(action, error, words):
    with pytest.raises(error, match=words):
        action()
