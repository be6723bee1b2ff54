"""Losses of a softmax or sigmoid come from its logits, against SciPy in float64."""

import gc
import io
import weakref

import numpy as np
import pytest
from scipy import special

import cornu
from cornu import layers, losses, metrics, ops
from tests.helpers import assert_close, finite_differences, floats, integers, needs_new_dynamo

# Far beyond where float32 probabilities become 0 and 1.
SCORES, LABELS = floats(4, 3, 5) * 70, integers(4, 3, high=5)
ONE_HOT, BITS = np.eye(5, dtype="float32")[LABELS], integers(4, 3, 5, high=2).astype("float32")
SPARSE = "sparse_categorical_crossentropy"
CLIPPED = -np.log(1e-7)


def exact_logs(activation, z):
    """Give log(p) and log(1 - p)."""
    z = np.asarray(z, "float64")
    if activation == "sigmoid":
        return special.log_expit(z), special.log_expit(-z)
    others = np.where(np.eye(z.shape[-1]), -np.inf, z[..., None, :])
    return special.log_softmax(z, -1), special.logsumexp(others, -1) - special.logsumexp(
        z, -1, keepdims=True
    )


def categorical(logs, targets=ONE_HOT, axis=-1):
    return -(targets * special.log_softmax(np.asarray(logs, "float64"), axis)).sum(axis)


def binary(yes, no):
    return -(BITS * yes + (1 - BITS) * no)


def focal(logs):
    values = categorical(logs)
    return 0.25 * (1 - np.exp(-values)) ** 2 * values


# name, options, targets, and the values from log(p) and log(1 - p)
FORMULAS = [
    ("CategoricalCrossentropy", {}, ONE_HOT, lambda yes, no: categorical(yes)),
    (
        "CategoricalCrossentropy",
        {"label_smoothing": 0.5},
        ONE_HOT,
        lambda yes, no: categorical(yes, ONE_HOT / 2 + 0.1),
    ),
    ("SparseCategoricalCrossentropy", {}, LABELS, lambda yes, no: categorical(yes)),
    (
        "SparseCategoricalCrossentropy",
        {"ignore_class": 9},
        LABELS,
        lambda yes, no: categorical(yes),
    ),
    ("BinaryCrossentropy", {}, BITS, lambda yes, no: binary(yes, no).mean(-1)),
    ("KLDivergence", {}, ONE_HOT, lambda yes, no: -(ONE_HOT * yes).sum(-1)),
    ("CategoricalFocalCrossentropy", {}, ONE_HOT, lambda yes, no: focal(yes)),
    ("SparseCategoricalFocalCrossentropy", {}, LABELS, lambda yes, no: focal(yes)),
    (
        "BinaryFocalCrossentropy",
        {},
        BITS,
        lambda yes, no: (binary(yes, no) * np.exp(np.where(BITS, no, yes)) ** 2).mean(-1),
    ),
    (
        "CategoricalGeneralizedCrossEntropy",
        {"q": 0.01},
        LABELS,
        lambda yes, no: (1 - np.exp(0.01 * (ONE_HOT * yes).sum(-1))) / 0.01,
    ),
]
every_formula = pytest.mark.parametrize(
    ("name", "options", "y", "formula"), FORMULAS, ids=["-".join([f[0], *f[1]]) for f in FORMULAS]
)
both_activations = pytest.mark.parametrize("activation", ["softmax", "sigmoid"])


def maybe_compiled(fn, compiled):
    return cornu.jit(fn) if compiled else fn


@every_formula
@both_activations
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.one_in(12)
def test_values_and_gradients(engine, name, options, y, formula, activation, compiled):
    loss, activate = getattr(losses, name)(reduction=None, **options), getattr(ops, activation)
    expected = formula(*exact_logs(activation, SCORES))
    assert_close(maybe_compiled(lambda z: loss(y, activate(z)), compiled)(SCORES), expected, 1e-4)
    if hasattr(metrics, name):
        assert_close(getattr(metrics, name)(**options)(y, activate(SCORES)), expected.mean(), 1e-4)
    if engine != "openvino":
        slopes = finite_differences(
            lambda z: formula(*exact_logs(activation, z[0])).sum(), [SCORES]
        )
        got = maybe_compiled(ops.grad(lambda z: loss(y, activate(z))), compiled)(SCORES)
        assert_close(got, slopes[0], 1e-3)


def test_the_ops(engine):
    p, expected = ops.softmax(SCORES), categorical(SCORES)
    assert_close(ops.categorical_crossentropy(ONE_HOT, p), expected)
    assert_close(ops.sparse_categorical_crossentropy(LABELS, p), expected)
    got = ops.binary_crossentropy(BITS, ops.sigmoid(SCORES))
    assert_close(got, binary(*exact_logs("sigmoid", SCORES)))
    assert_close(ops.binary_crossentropy(1.0, ops.sigmoid(-50.0)), 50.0)


def head(activation="softmax", **options):
    return layers.Dense(5, activation, False, "identity", **options)


def rematerialized(mode):
    with cornu.RematScope(mode):
        return [head(), layers.Reshape((3, 5))]


def nested():
    x = cornu.Input((None, 5))
    return cornu.Model(x, ops.softmax(head(None)(x)))


ROUTES = {
    "argument": lambda: [head()],
    "Activation": lambda: [head(None), layers.Activation("softmax"), layers.Dropout(0.0)],
    "Softmax": lambda: [head(None), layers.Softmax(), layers.Identity()],
    "nested": lambda: [cornu.Sequential([nested()])],
    "reshaped": lambda: [head(), layers.Flatten(), layers.Reshape((-1, 5))],
    "permuted": lambda: [
        head(None),
        layers.Permute((2, 1)),
        layers.Softmax(1),
        layers.Permute((2, 1)),
    ],
    "split and permuted": lambda: [
        head(),
        layers.Reshape((5, 3)),
        layers.Permute((2, 1)),
        layers.Permute((2, 1)),
        layers.Reshape((3, 5)),
    ],
    "float16": lambda: [head(dtype="mixed_float16"), layers.Activation(None)],
    "bfloat16": lambda: [head(), layers.Activation(None, dtype="mixed_bfloat16")],
    "TimeDistributed": lambda: [layers.TimeDistributed(head())],
    "remat": lambda: rematerialized("full"),
    "remat of activations": lambda: rematerialized("activations"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.one_in(16)
def test_routes_through_a_model(engine, route, compiled, tmp_path):
    x = np.round(SCORES)  # exact in half precision
    model, expected = cornu.Sequential([cornu.Input((3, 5)), *ROUTES[route]()]), categorical(x)
    model.compile(cornu.optimizers.SGD(1e-3), SPARSE, metrics=["ce"], jit_compile=compiled)
    assert_close(losses.get(SPARSE)(LABELS, maybe_compiled(model, compiled)(x)), expected, 1e-4)
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.evaluate(x, LABELS, 3, verbose=0), [expected.mean()] * 2, 1e-4)
    if engine != "openvino":
        assert_close(model.train_on_batch(x, LABELS), [expected.mean()] * 2, 1e-4)
        slope = np.einsum("bti,btj->ij", x, special.softmax(x, -1) - ONE_HOT) / 12
        assert_close(model.weights[0], np.eye(5) - 1e-3 * slope, 1e-4)


def test_a_confidently_wrong_model_recovers(training_engine):
    model = cornu.Sequential([cornu.Input((1,)), layers.Dense(2, "softmax", False)])
    model.set_weights([np.array([[20.0, 0.0]])])
    model.compile(cornu.optimizers.SGD(1.0), SPARSE)
    history = model.fit(np.ones((1, 1)), np.array([1]), epochs=30, verbose=0).history["loss"]
    assert history[0] == pytest.approx(20) and history[-1] < 0.1


def test_sizes_that_a_trace_leaves_open(compiling_engine):
    @cornu.jit
    def predict(z):
        return ops.swapaxes(ops.softmax(z, 1), 1, 2)

    score = cornu.jit(losses.sparse_categorical_crossentropy)
    for rows, steps, classes in ((4, 3, 5), (3, 2, 4), (2, 3, 3), (3, 3, 2)):
        z, labels = SCORES[:rows, :steps, :classes], LABELS[:rows, :steps] % classes
        got = score(labels, predict(z.swapaxes(1, 2)))
        assert_close(got, categorical(z, np.eye(classes)[labels]), 1e-4)


@pytest.mark.parametrize(
    ("axis", "shape"), [(1, (4, 3, 5)), ((1, 2), (4, 3, 5)), (-1, (4, 5, 3)), (-1, (4, 15))]
)
def test_classes_other_than_those_of_the_softmax(engine, axis, shape):
    logs, targets = special.log_softmax(SCORES.astype("float64"), axis), ONE_HOT.reshape(shape)
    got = ops.categorical_crossentropy(targets, ops.reshape(ops.softmax(SCORES, axis), shape))
    assert_close(got, categorical(logs.reshape(shape), targets), 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_masked_classes_cost_what_a_zero_does(training_engine, dtype):
    z, mask = np.array([[0.0, 90.0, 500.0]] * 3, "float32"), np.array([[1, 1, 0]] * 2 + [[0] * 3])

    def loss(z):
        return ops.sparse_categorical_crossentropy([0, 2, 0], layers.Softmax(dtype=dtype)(z, mask))

    assert_close(loss(z), np.array([90, CLIPPED, np.log(3)]), 1e-3)
    assert_close(ops.grad(loss)(z), np.array([[-1.0, 1, 0], [0, 0, 0], [0, 0, 0]]))


def test_infinite_logits_make_no_nan(training_engine):
    z, y = np.array([[-np.inf, 0.0, 40.0]], "float32"), np.array([[0, 1.0, 0]], "float32")
    for activate, score in (
        (ops.softmax, ops.categorical_crossentropy),
        (ops.softmax, ops.binary_crossentropy),
        (ops.sigmoid, ops.binary_crossentropy),
    ):
        assert 40 <= float(ops.sum(score(y, activate(z)))) <= 80
        slopes = ops.grad(lambda z, f=activate, g=score: g(y, f(z)))(z)
        assert np.isfinite(ops.convert_to_numpy(slopes)).all()


@pytest.mark.parametrize("backend", ["numpy", "torch", "torch in inference mode", "openvino"])
@pytest.mark.parametrize("changed", ["probabilities", "view", "logits"])
def test_tensors_that_were_changed_in_place(backend, changed):
    import torch

    cornu.set_backend(backend.split()[0])
    with torch.inference_mode("inference" in backend):
        z = ops.array(SCORES)
        p = ops.softmax(z)
        assert_close(ops.categorical_crossentropy(ONE_HOT, p), categorical(SCORES))
        {"probabilities": p, "view": ops.reshape(p, (-1, 5)), "logits": z}[changed][..., 0] = 0.5
        expected = ops.categorical_crossentropy(ONE_HOT, p * 1)
        assert_close(ops.categorical_crossentropy(ONE_HOT, ops.copy(p)), expected)
        assert_close(cornu.jit(ops.categorical_crossentropy)(ONE_HOT, p), expected)


def test_logits_in_a_variable_that_has_moved_on(engine):
    z = cornu.Variable(SCORES / 70)
    p = ops.softmax(z)
    z.assign(SCORES)
    assert_close(ops.categorical_crossentropy(ONE_HOT, p), categorical(SCORES / 70))
    got = cornu.jit(lambda: ops.categorical_crossentropy(ONE_HOT, ops.softmax(z)))()
    assert_close(got, categorical(SCORES))


@needs_new_dynamo
def test_under_torch_compile():
    import torch

    def score(z, factor):
        p = ops.softmax(z)
        p[..., 0] *= factor
        return ops.categorical_crossentropy(targets, p)

    cornu.set_backend("torch")
    z, targets = ops.array(SCORES), ops.array(ONE_HOT)
    compiled = torch.compile(score, fullgraph=True, backend="eager")
    assert_close(compiled(z, 1), categorical(SCORES))
    assert_close(compiled(z, 0.5), score(z, 0.5))


def test_gradients_by_the_probabilities(training_engine):
    x = SCORES / 5
    model = cornu.Sequential([cornu.Input((3, 5)), head(None, name="z"), layers.Softmax(name="p")])
    p, loss = (
        special.softmax(x.astype("float64"), -1),
        losses.CategoricalCrossentropy(reduction="sum"),
    )
    with model.capture("z", "p") as seen:
        value, slopes = cornu.value_and_grad(lambda: loss(ONE_HOT, model(x)), seen)()
    assert_close(value, categorical(x).sum())
    assert_close([slopes["z"], slopes["p"]], [p - ONE_HOT, 1 - ONE_HOT / p], 1e-3)
    mild = special.softmax(x / 9, -1)
    assert_close(ops.grad(lambda p: loss(ONE_HOT, p))(ops.softmax(x / 9)), 1 - ONE_HOT / mild, 1e-3)


def test_what_stops_or_replaces_a_gradient_still_does(training_engine):
    reverse = ops.custom_gradient(lambda p: (p, lambda upstream: -upstream))
    x = SCORES / 70
    slope = special.softmax(x, -1) - ONE_HOT
    for between, expected in ((ops.stop_gradient, 0 * slope), (reverse, -slope)):
        got = ops.grad(
            lambda z, f=between: ops.categorical_crossentropy(ONE_HOT, f(ops.softmax(z)))
        )
        assert_close(got(x), expected, 1e-4)


def test_a_branch_may_give_probabilities_or_not(compiling_engine):
    pick = cornu.jit(lambda z: ops.cond(z[0, 0, 0] > 999, lambda: ops.softmax(z), lambda: z))
    assert_close(pick(SCORES), SCORES)


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
@pytest.mark.parametrize("kind", ["layer", "graph", "Sequential"])
def test_a_tape_does_not_hold_the_logits_of_hidden_layers(backend, kind):
    cornu.set_backend(backend)
    hidden = []

    def noted(x):
        hidden.append(weakref.ref(p := ops.softmax(x)))
        return p

    def check(x):
        if not cornu.common.state.local.engine.abstract:
            hidden.append(cornu.core.logits.get_logits(hidden[-1]()))
        return x

    first = [head(noted), head()]
    inner = [layers.Lambda(lambda x: ops.square(noted(x)))] if kind == "layer" else first
    model = cornu.Sequential([cornu.Input((3, 5)), head(None), *inner, layers.Lambda(check)])
    model = cornu.Model(model.inputs[0], model.outputs[0]) if kind == "graph" else model
    cornu.value_and_grad(lambda: ops.sum(model(SCORES)), model.weights)()
    assert hidden[-1] is None


def test_probabilities_that_a_layer_stores_keep_their_logits(engine):
    class Router(cornu.Layer):
        def call(self, x):
            self.chances = ops.softmax(x)
            return x

    cornu.Sequential([router := Router(), head()])(SCORES)
    assert_close(ops.categorical_crossentropy(ONE_HOT, router.chances), categorical(SCORES))


def test_nothing_outlives_a_step(large_engine):
    import jax

    seen = []

    def activation(z):
        seen.append(weakref.ref(z))
        return ops.softmax(z)

    model = cornu.Sequential([cornu.Input((3, 5)), head(activation), head(activation)])
    model.compile("sgd", SPARSE, metrics=["ce"])
    with jax.checking_leaks():
        model.train_on_batch(SCORES, LABELS)
        model.predict(SCORES, verbose=0)
    del model
    gc.collect()
    assert not any(z() is not None for z in seen)


def test_torch_saves_probabilities_without_their_logits():
    import torch

    cornu.set_backend("torch")
    torch.save(p := ops.softmax(SCORES), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert_close(*(ops.categorical_crossentropy(ONE_HOT, x) for x in (loaded, p * 1)))
