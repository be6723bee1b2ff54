"""Every loss against Keras: values, reductions, weights, masks and configs."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cornu
from cornu import losses, ops
from cornu.common.errors import ShapeError
from cornu.core.masks import set_mask
from tests.helpers import assert_close, floats, integers

SCORES, LABELS = floats(4, 3, 5), integers(4, 3, high=5)
CHANCES = np.exp(SCORES) / np.exp(SCORES).sum(-1, keepdims=True)
ONE_HOT, BITS = np.eye(5, dtype="float32")[LABELS], integers(4, 3, 5, high=2)
MASK = np.arange(3) < np.array([[3], [1], [2], [0]])
LOGITS, SMOOTH, MIDDLE = {"from_logits": True}, {"label_smoothing": 0.2}, {"axis": 1}
FOCUS, BY_CLASS = {"alpha": 0.4, "gamma": 0.5}, {"alpha": [0.1, 0.2, 0.3, 0.4, 0.5]}
UNITS = floats(6, 3) / np.linalg.norm(floats(6, 3), axis=1, keepdims=True)
SPARSE = "SparseCategoricalCrossentropy"


def swapped(x):
    return x.swapaxes(1, 2)


# Each gives values of shape (4, 3).
ROWS = [
    ("MeanSquaredError", {}, CHANCES, SCORES),
    ("MeanSquaredError", {}, LABELS[..., None], SCORES[..., :1]),
    ("MeanAbsoluteError", {}, BITS, SCORES),
    ("BinaryCrossentropy", {}, BITS, CHANCES),
    ("BinaryCrossentropy", LOGITS | SMOOTH, BITS, SCORES * 30),
    ("BinaryCrossentropy", MIDDLE, swapped(BITS), swapped(CHANCES)),
    ("CategoricalCrossentropy", {}, ONE_HOT, CHANCES),
    ("CategoricalCrossentropy", {}, ONE_HOT, ONE_HOT[::-1].copy()),
    ("CategoricalCrossentropy", LOGITS | SMOOTH, ONE_HOT, SCORES),
    ("CategoricalCrossentropy", MIDDLE, swapped(ONE_HOT), swapped(CHANCES)),
    (SPARSE, {}, LABELS, CHANCES),
    (SPARSE, LOGITS, LABELS[..., None].astype("float32"), SCORES * 30),
    (SPARSE, LOGITS | SMOOTH, LABELS, SCORES),
    (SPARSE, {"ignore_class": 2}, LABELS.astype("uint8"), CHANCES),
    (SPARSE, LOGITS | {"ignore_class": -1}, LABELS - 1, SCORES),
    (SPARSE, SMOOTH | {"ignore_class": 0}, LABELS[..., None], CHANCES),
    ("MeanAbsolutePercentageError", {}, SCORES, CHANCES),
    ("MeanSquaredLogarithmicError", {}, BITS, SCORES),
    ("Huber", {}, BITS, SCORES),
    ("Huber", {"delta": 0.4}, BITS, SCORES),
    ("LogCosh", {}, BITS, SCORES * 60),
    ("Poisson", {}, BITS * 3, CHANCES),
    ("KLDivergence", {}, ONE_HOT * 0.5 + CHANCES[::-1] * 0.5, CHANCES),
    ("KLDivergence", {}, ONE_HOT, CHANCES),
    ("CosineSimilarity", {}, BITS, SCORES),
    ("CosineSimilarity", MIDDLE, swapped(CHANCES), swapped(SCORES)),
    ("Hinge", {}, BITS, SCORES),
    ("Hinge", {}, BITS * 2 - 1, SCORES),
    ("SquaredHinge", {}, BITS, SCORES),
    ("CategoricalHinge", {}, ONE_HOT, SCORES),
    ("Dice", {"axis": 2}, BITS, CHANCES),
    ("Tversky", {"axis": 2, "alpha": 0.2, "beta": 0.9}, BITS, CHANCES),
    ("BinaryFocalCrossentropy", {}, BITS, CHANCES),
    (
        "BinaryFocalCrossentropy",
        LOGITS | SMOOTH | FOCUS | {"apply_class_balancing": True},
        BITS,
        SCORES,
    ),
    ("BinaryFocalCrossentropy", MIDDLE, swapped(BITS), swapped(CHANCES)),
    ("CategoricalFocalCrossentropy", {}, ONE_HOT, CHANCES),
    ("CategoricalFocalCrossentropy", LOGITS | SMOOTH | BY_CLASS, ONE_HOT, SCORES),
    ("CategoricalFocalCrossentropy", MIDDLE | FOCUS, swapped(ONE_HOT), swapped(CHANCES)),
    ("SparseCategoricalFocalCrossentropy", {}, LABELS, CHANCES),
    (
        "SparseCategoricalFocalCrossentropy",
        LOGITS | {"ignore_class": -1} | FOCUS,
        LABELS - 1,
        SCORES,
    ),
    ("SparseCategoricalFocalCrossentropy", MIDDLE | BY_CLASS, LABELS, swapped(CHANCES)),
    # These give other shapes.
    ("Dice", {}, BITS, CHANCES),
    ("Tversky", {}, BITS, CHANCES),
    ("CategoricalGeneralizedCrossEntropy", {"q": 0.3}, LABELS[:, 0], CHANCES[:, 0]),
    ("CTC", {}, np.array([[1, 2, 2], [3, 0, 0], [4, 1, 0], [2, 3, 4]]), floats(4, 6, 5)),
    ("Circle", {}, np.array([0, 1, 0, 2, 1, 1]), UNITS),
    (
        "Circle",
        {"gamma": 4.0, "margin": 0.2, "remove_diagonal": False},
        np.array([0, 1, 0, 2, 1, 1]),
        UNITS,
    ),
]
every_row = pytest.mark.parametrize(
    ("name", "options", "y_true", "y_pred"), ROWS, ids=["-".join([r[0], *r[1]]) for r in ROWS]
)
REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)
WEIGHTS = {"none": None, "scalar": 2.5, "step": floats(4, 3, low=0), "column": floats(4, 1, low=0)}


def row_is_first(name, options):
    return options is next(row[1] for row in ROWS if row[0] == name)


@every_row
def test_values(engine, keras, name, options, y_true, y_pred):
    each = floats(*getattr(losses, name)(reduction=None, **options)(y_true, y_pred).shape, low=0)
    for reduction in REDUCTIONS if row_is_first(name, options) else ("mean", None):
        ours = getattr(losses, name)(reduction=reduction, **options)
        theirs = getattr(keras.losses, name)(reduction=reduction, **options)
        for weights in (None, each):
            assert_close(ours(y_true, y_pred, weights), np.array(theirs(y_true, y_pred, weights)))
    function = ours.name.removesuffix("_loss")
    expected = getattr(keras.losses, function)(y_true, y_pred, **options)
    assert_close(getattr(losses, function)(y_true, y_pred, **options), np.array(expected))


@every_row
@pytest.mark.one_in(10)
def test_compiled_gradients(training_engine, keras, name, options, y_true, y_pred):
    import jax

    expected = jax.grad(lambda y: getattr(keras.losses, name)(**options)(y_true, y))(y_pred)
    loss = getattr(losses, name)(**options)
    slopes = cornu.jit(ops.grad(lambda y, targets: loss(targets, y)))(y_pred, y_true)
    assert_close(slopes, np.array(expected), 1e-4)


def test_every_loss_is_covered():
    assert {name for name in losses.__all__ if name[0].isupper()} == {"Loss", *(r[0] for r in ROWS)}


def test_circle_against_references(engine, keras):
    arguments = np.array([0, 1, 2]), UNITS[:3], np.array([0, 0, 1, 1, 3]), UNITS[1:]
    expected = keras.losses.circle(*map(keras.ops.array, arguments), remove_diagonal=False)
    assert_close(losses.circle(*arguments, remove_diagonal=False), np.array(expected))


@pytest.mark.parametrize("name", ["BinaryFocalCrossentropy", "CategoricalFocalCrossentropy"])
def test_a_sure_prediction_has_a_finite_gradient(training_engine, name):
    loss = getattr(losses, name)(from_logits=True, gamma=0.5)
    assert_close(ops.grad(lambda y: loss(ONE_HOT, y))(ONE_HOT * 200 - 100), ONE_HOT * 0)


@every_row
def test_configs_open_on_both_sides(keras, name, options, y_true, y_pred):
    ours, theirs = (getattr(lib, name)(name="n", **options) for lib in (losses, keras.losses))
    assert ours.get_config() == theirs.get_config()
    for source, made, target in ((losses, ours, keras.losses), (keras.losses, theirs, losses)):
        copy = target.deserialize(json.loads(json.dumps(source.serialize(made))))
        assert_close(np.array(copy(y_true, y_pred)), ours(y_true, y_pred))


@pytest.mark.parametrize("reduction", REDUCTIONS[1:-1])
@pytest.mark.parametrize("weights", ["none", "step"])
def test_masks(engine, keras, reduction, weights):
    ours, theirs = ops.convert_to_tensor(CHANCES.copy()), keras.ops.array(CHANCES)
    set_mask(ours, ops.convert_to_tensor(MASK))
    theirs._keras_mask = keras.ops.array(MASK)
    for ignored in (None, 2):
        options = {"reduction": reduction, "ignore_class": ignored}
        expected = getattr(keras.losses, SPARSE)(**options)(LABELS, theirs, WEIGHTS[weights])
        got = getattr(losses, SPARSE)(**options)(LABELS, ours, WEIGHTS[weights])
        assert_close(got, np.array(expected))


@pytest.mark.parametrize("weights", [2.5, floats(4, low=0), WEIGHTS["column"]])
def test_coarse_weights_count_for_each_value_they_cover(engine, weights):
    values, full = np.square(SCORES - CHANCES).mean(-1), np.reshape(weights, (-1, 1)) * np.ones(3)
    for reduction, count in (("mean", 12), ("mean_with_sample_weight", (full + 0 * values).sum())):
        got = losses.MeanSquaredError(reduction)(CHANCES, SCORES, weights)
        assert_close(got, (values * full).sum() / count)


@pytest.mark.parametrize("name", ["MeanSquaredError", "BinaryCrossentropy"])
@pytest.mark.parametrize("rows", [np.s_[:, 0], np.s_[:]])
def test_targets_may_lack_a_last_axis_of_one(engine, keras, name, rows):
    y_true, y_pred = BITS[rows][..., :1], CHANCES[rows][..., :1]
    expected = np.array(getattr(keras.losses, name)(reduction=None)(y_true, y_pred))
    assert_close(getattr(losses, name)(reduction=None)(y_true[..., 0], y_pred), expected)


@pytest.mark.parametrize("options", [{}, SMOOTH | {"ignore_class": 1}])
def test_labels_with_classes_on_another_axis(engine, keras, options):
    expected = np.array(getattr(keras.losses, SPARSE)(**options)(LABELS, CHANCES))
    assert_close(getattr(losses, SPARSE)(axis=1, **options)(LABELS, swapped(CHANCES)), expected)


def test_nothing_counted_is_zero(engine):
    assert float(getattr(losses, SPARSE)(ignore_class=0)(LABELS * 0, CHANCES)) == 0


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4).filter(any))
def test_a_whole_weight_is_a_repeated_sample(counts):
    loss = losses.MeanAbsoluteError("mean_with_sample_weight")
    repeated = [np.repeat(x, counts, 0) for x in (CHANCES, SCORES)]
    assert_close(loss(CHANCES, SCORES, np.array(counts)), loss(*repeated))


def test_a_subclass(engine):
    class Cubic(losses.Loss):
        def call(self, y_true, y_pred):
            return ops.abs(y_true - y_pred) ** 3

    loss = Cubic(dtype="float16")
    result = loss([1, 2], [3, 2], [1, 5])
    assert (float(result), ops.dtype(result)) == (4, "float16")
    assert Cubic.from_config(loss.get_config()).dtype == "float16"


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: losses.Huber(0), ValueError, "delta"),
        (lambda: losses.CategoricalGeneralizedCrossEntropy(0), ValueError, "`q`"),
        (
            lambda: losses.CategoricalFocalCrossentropy([1, 2])(ONE_HOT, CHANCES),
            ShapeError,
            "5 classes",
        ),
        (lambda: losses.CTC()(LABELS, LABELS), ShapeError, "steps"),
        (lambda: losses.get("msee"), ValueError, "mse"),
        (lambda: losses.MeanSquaredError("average"), ValueError, "reduction"),
        (lambda: losses.CategoricalCrossentropy(label_smoothing=2), ValueError, "label_smoothing"),
        (lambda: losses.MeanSquaredError()(SCORES[..., :2], SCORES), ShapeError, r"\(4, 3, 2\)"),
        (lambda: losses.MeanSquaredError()(SCORES, SCORES, [1, 2]), ShapeError, r"\(2,\)"),
        (lambda: losses.BinaryCrossentropy()(LABELS, CHANCES), ShapeError, r"\(4, 3\)"),
        (lambda: losses.CategoricalCrossentropy()(LABELS, CHANCES), ShapeError, "(?i)sparse"),
        (lambda: getattr(losses, SPARSE)()(ONE_HOT, CHANCES), ShapeError, "(?i)categorical"),
        (lambda: getattr(losses, SPARSE)(**SMOOTH)(ONE_HOT, CHANCES), ShapeError, "one-hot"),
    ],
)
def test_bad_input(engine, action, error, words):
    with pytest.raises(error, match=words):
        action()
