import numpy as np
import pytest
from scipy import special

import cornu
from cornu import layers
from cornu.distillation import DistillationLoss, Distiller, FeatureDistillation, LogitsDistillation
from tests.helpers import assert_close, floats, integers

X, Y = floats(12, 5), integers(12, high=3)


def network(k, width, name):
    x = inputs = k.Input((5,))
    for units, own in ((width, "wide"), (4, "features"), (3, "logits")):
        x = k.layers.Dense(units, "tanh", name=own)(x)
    model = k.Model(inputs, x, name=name)
    model.set_weights([floats(*w.shape, seed=width) / 2 for w in model.weights])
    return model


def distiller(k, weights=(1.0, 0.5)):
    d = k.distillation
    terms = [d.LogitsDistillation(2.0), d.FeatureDistillation("mse", "features", "features")]
    pair = network(k, 9, "teacher"), network(k, 2, "student")
    model = d.Distiller(*pair, terms, weights and list(weights), 0.3)
    loss = k.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(k.optimizers.SGD(0.5), loss, ["accuracy"])
    return model


@pytest.mark.parametrize("weights", [None, (1.0, 0.5)])
@pytest.mark.slow  # the oracle takes most of a minute
def test_it_trains_as_in_keras(training_engine, keras, weights):
    ours, theirs = distiller(cornu, weights), distiller(keras, weights)
    taught = ours.teacher.get_weights()
    logs = [m.fit(X, Y, 6, 2, verbose=0, shuffle=False).history for m in (ours, theirs)]
    assert_close(logs[0], {name: logs[1][name] for name in logs[0]})
    assert_close(ours.student.weights, theirs.student.get_weights())
    assert_close(ours.teacher.weights, taught, 0)
    assert_close(ours.predict(X, verbose=0), ours.student(X))


@pytest.mark.one_in(3)
def test_it_is_saved_and_goes_on(keras, tmp_path):
    model = distiller(cornu)
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras", compile=False)(X), model(X))
    for each in (model, loaded):
        each.fit(X, Y, verbose=0, shuffle=False)
    assert_close(loaded.weights, model.weights)
    assert_close(model.compute_loss(X, Y), model.evaluate(X, Y, verbose=0)[0])


@pytest.mark.parametrize(
    "loss", ["categorical_crossentropy", cornu.losses.CategoricalCrossentropy(from_logits=True)]
)
def test_cross_entropy_gets_softened_probabilities(engine, loss):
    teacher, student = floats(4, 3), floats(4, 3, seed=1)
    wanted = -(special.softmax(teacher / 3, 1) * special.log_softmax(student / 3, 1)).sum(1)
    term = LogitsDistillation(loss={"a": loss, "b": None})
    assert_close(
        term.compute_loss({"a": teacher, "b": X}, {"a": student, "b": Y}), 9 * wanted.mean()
    )


def test_features_come_from_one_pass_at_any_depth_and_need_no_labels():
    class Counting(cornu.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.calls = (
                network(cornu, 2, "inner"),
                self.add_weight((), "zeros", trainable=False),
            )

        def call(self, x):
            self.calls.assign_add(1)
            return self.inner(x)

    student, term = Counting(), FeatureDistillation("mae", "features", "inner/features")
    model = Distiller(network(cornu, 9, "teacher"), student, term, student_loss_weight=0)
    model.compile(cornu.optimizers.Adam(0.05))
    losses = model.fit(X, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 1.5
    assert float(student.calls) == 20


def test_users_losses_and_the_students_penalties_count():
    class Constant(DistillationLoss):
        def compute_loss(self, teacher_outputs, student_outputs, **kwargs):
            return 3.0

    teacher, student = (
        cornu.Sequential(
            [layers.Dense(1, None, False, "ones", kernel_regularizer=cornu.regularizers.L1(n))]
        )
        for n in (100, 2)
    )
    model = Distiller(teacher, student, Constant(), student_loss_weight=0)
    assert_close(model.compute_loss(X), np.float32(3 + 2 * 5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda t, s: Distiller(t, t, LogitsDistillation()), "two models"),
        (lambda t, s: Distiller(t, s, "mse"), "objects such as"),
        (lambda t, s: Distiller(t, s, LogitsDistillation(), [1, 2]), "2 weights for 1"),
        (lambda t, s: Distiller(t, s, FeatureDistillation("mse", "wid")), "Did you mean 'wide'"),
        (lambda t, s: Distiller(t, s, LogitsDistillation()).compile(), "a `loss` for the labels"),
        (
            lambda t, s: Distiller(t, s, FeatureDistillation("mse", "wide")).compute_loss(X),
            "project",
        ),
        (lambda t, s: LogitsDistillation(loss="binary_crossentropy"), "cannot take"),
        (lambda t, s: LogitsDistillation(0), "temperature"),
        (lambda t, s: FeatureDistillation([None]), "at least one"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make(network(cornu, 9, "teacher"), network(cornu, 2, "student"))
