"""A wide last layer and its cross-entropy go in chunks, and give what they give apart."""

import numpy as np
import pytest
import torch

import cornu
from cornu import layers, losses, metrics, ops
from cornu.common.registry import record_dispatches
from cornu.ops.nn import linear_crossentropy
from cornu.training import fused_heads
from tests.helpers import assert_close, floats, integers

WORDS = 11
X, Y = integers(8, 5, high=WORDS), integers(8, 5, high=WORDS, seed=1)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(linear_crossentropy, "_CHUNK", {False: 1, True: 1})
    monkeypatch.setattr(linear_crossentropy, "_FEWEST_ROWS", 6)


def entropy(**options):
    return losses.SparseCategoricalCrossentropy(from_logits=True, **options)


def stack(*last, mask_zero=False, **options):
    embedding = layers.Embedding(WORDS, 4, "normal", mask_zero=mask_zero)
    head = layers.Dense(WORDS, bias_initializer="normal", **options)
    return cornu.Sequential([cornu.Input((5,), dtype="int32"), embedding, head, *last])


def tied(**options):
    tokens, embedding = (
        cornu.Input((5,), dtype="int32"),
        layers.ReversibleEmbedding(WORDS, 4, **options),
    )
    return cornu.Model(tokens, embedding(layers.Dense(4)(embedding(tokens)), reverse=True))


def two_outputs():
    tokens = cornu.Input((5,), dtype="int32")
    x = layers.Embedding(WORDS, 4)(tokens)
    return cornu.Model(tokens, [layers.Dense(WORDS, name="a")(x), layers.Dense(1, name="b")(x)])


def frozen():
    (model := stack()).layers[-1].trainable = False
    return model


class Subclassed(cornu.Model):
    def __init__(self, use=lambda model, logits: None):
        super().__init__()
        self.embedding, self.head, self.use = layers.Embedding(WORDS, 4), layers.Dense(WORDS), use
        self.hidden = layers.Dense(WORDS, "linear")  # as wide, but no head

    def call(self, tokens):
        self.use(self, logits := self.head(ops.tanh(self.hidden(self.embedding(tokens)))))
        return logits


def z_loss(model, logits):
    model.add_loss(ops.mean(ops.square(ops.logsumexp(logits, -1))))


def native_penalty(model, logits):
    import jax.numpy as jnp
    import tensorflow as tf

    mean = {"jax": jnp.mean, "tensorflow": tf.reduce_mean, "torch": torch.mean}
    model.add_loss(mean.get(cornu.backend.backend(), ops.mean)(logits))


def all_metrics():
    top = metrics.SparseTopKCategoricalAccuracy(3)
    return ["accuracy", top, metrics.SparseCategoricalCrossentropy(from_logits=True)]


WEIGHTS = floats(8, 5, low=0)
# A model, the arguments of `compile`, and more of those of `fit`.
FUSED = {
    "plain": lambda: (stack(), {"metrics": all_metrics()}, {}),
    "no bias": lambda: (stack(use_bias=False), {"loss": entropy(reduction="sum")}, {}),
    "softmax": lambda: (
        stack(activation="softmax"),
        {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy", "crossentropy"]},
        {"y": Y[..., None]},
    ),
    "masks": lambda: (stack(mask_zero=True), {"metrics": all_metrics()}, {}),
    "weights": lambda: (
        stack(mask_zero=True),
        {"loss": entropy(reduction="mean_with_sample_weight"), "weighted_metrics": all_metrics()},
        {"sample_weight": WEIGHTS},
    ),
    "weights by sample": lambda: (stack(), {}, {"sample_weight": WEIGHTS[:, 0]}),
    "ignored": lambda: (
        stack(mask_zero=True),
        {"loss": entropy(ignore_class=-100), "metrics": ["accuracy"]},
        {"y": np.where(Y < 3, -100, Y)},
    ),
    "ties": lambda: (
        stack(kernel_initializer="zeros", use_bias=False),
        {"metrics": all_metrics()},
        {},
    ),
    "tied": lambda: (tied(mask_zero=True), {"metrics": ["accuracy"]}, {}),
    "capped": lambda: (tied(tie_weights=False, logit_soft_cap=0.05), {}, {}),
    "two outputs": lambda: (
        two_outputs(),
        {"loss": [entropy(), "mse"], "loss_weights": [3, 1], "metrics": [["accuracy"], ["mae"]]},
        {"y": [Y, floats(8, 5, 1)]},
    ),
    "frozen": lambda: (frozen(), {}, {}),
    "nested": lambda: (cornu.Sequential([stack()]), {}, {}),
    "subclassed": lambda: (Subclassed(), {"metrics": ["accuracy"]}, {}),
}
APART = {
    "own metric": lambda: (stack(), {"metrics": [lambda y, p: ops.max(p, -1)]}, {}),
    "smoothing": lambda: (stack(), {"loss": entropy(label_smoothing=0.1)}, {}),
    "softmax twice": lambda: (stack(activation="softmax"), {}, {}),
    "layer after": lambda: (stack(layers.Rescaling(2.0)), {}, {}),
    "penalised": lambda: (stack(activity_regularizer="l2"), {}, {}),
    "z-loss": lambda: (Subclassed(z_loss), {}, {}),
    "kept": lambda: (Subclassed(lambda model, logits: vars(model).update(last=logits)), {}, {}),
    "native": lambda: (Subclassed(native_penalty), {}, {}),
}


def train(case, monkeypatch, fewest_classes, **more):
    monkeypatch.setattr(fused_heads, "_FEWEST_CLASSES", fewest_classes)
    cornu.utils.set_random_seed(0)
    model, options, data = case()
    model.compile(cornu.optimizers.SGD(0.5), **({"loss": entropy()} | options | more))
    data = {"x": X, "y": Y, "batch_size": 5, "verbose": 0} | data
    with record_dispatches() as calls:
        history = model.fit(**data, shuffle=False).history
    with record_dispatches() as later:
        logs = model.evaluate(**data, return_dict=True)
    fused = {"crossentropy_in_chunks" in {call.name for call in seen} for seen in (calls, later)}
    return fused, (history, logs, model.get_weights())


@pytest.mark.filterwarnings("error:.*runs uncompiled", "ignore:.*from_logits")
@pytest.mark.parametrize("name", FUSED | APART)
@pytest.mark.one_in(6)
def test_results_equal_those_of_whole_logits(training_engine, name, monkeypatch):
    case = (FUSED | APART)[name]
    (fused, found), (apart, wanted) = (train(case, monkeypatch, n) for n in (WORDS, WORDS + 1))
    assert (fused, apart) == ({name in FUSED}, {False})
    assert_close(found, wanted)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("engine", ["torch", "tensorflow"], indirect=True)
@pytest.mark.parametrize("name", ["weights", "tied"])
@pytest.mark.one_in(2)
def test_with_the_engines_compiler(engine, name, monkeypatch):
    fused, found = train(FUSED[name], monkeypatch, WORDS, jit_compile=True)
    assert fused == {True}
    assert_close(found, train(FUSED[name], monkeypatch, WORDS + 1)[1])


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.one_in(4)
def test_mixed_precision(training_engine, half, monkeypatch):
    cornu.config.set_dtype_policy(f"mixed_{half}")
    (fused, found), (_, wanted) = (train(FUSED["masks"], monkeypatch, n) for n in (WORDS, 99))
    assert fused == {True}
    assert_close(found, wanted, 0.01)


@pytest.mark.parametrize("engine", ["torch", "numpy"], indirect=True)
def test_code_that_starts_to_use_the_logits_gets_them(engine, monkeypatch):
    def two_fits(fewest_classes):
        monkeypatch.setattr(fused_heads, "_FEWEST_CLASSES", fewest_classes)
        cornu.utils.set_random_seed(0)
        (model := Subclassed()).compile("sgd", entropy())
        model.fit(X, Y, verbose=0)
        model.use = native_penalty
        return model.fit(X, Y, verbose=0).history, model.get_weights()

    assert_close(two_fits(WORDS), two_fits(WORDS + 1))


def op_and_formula(reduction, cap):
    labels = np.where(Y < 2, -1, Y)

    def op(x, kernel, bias):
        found = ops.linear_cross_entropy(x, kernel, labels, bias, -1, reduction, cap)
        return ops.sum(ops.square(found))

    def formula(x, kernel, bias):
        logits = x @ kernel + bias
        logits = (logits if cap is None else (logits / cap).tanh() * cap).permute(0, 2, 1)
        options = {"ignore_index": -1, "reduction": reduction or "none"}
        found = torch.nn.functional.cross_entropy(logits, torch.tensor(labels).long(), **options)
        return found.square().sum()

    arrays = [floats(8, 5, 3), floats(3, WORDS) / 2, floats(WORDS)]
    return op, formula, arrays, [torch.tensor(x).double().requires_grad_() for x in arrays]


@pytest.mark.parametrize(("reduction", "cap"), [("mean", None), ("sum", 2.0), (None, None)])
@pytest.mark.one_in(4)
def test_the_op_has_first_and_second_derivatives(training_engine, reduction, cap):
    op, formula, arrays, xs = op_and_formula(reduction, cap)
    first = ops.grad(op, (0, 1, 2))
    second = ops.grad(lambda *xs: sum(ops.sum(g * g) for g in first(*xs)) / 1e4, (0, 1, 2))
    grads = torch.autograd.grad(formula(*xs), xs, create_graph=True)
    assert_close((op(*arrays), first(*arrays)), (formula(*xs), grads), 1e-3)
    wanted = torch.autograd.grad(sum((g * g).sum() for g in grads) / 1e4, xs)
    assert_close(second(*arrays), wanted, 1e-3)


def test_the_op_serves_the_engines_own_gradients(large_engine):
    op, formula, arrays, xs = op_and_formula("mean", None)
    tensors = list(map(ops.convert_to_tensor, arrays))
    if large_engine == "jax":
        import jax

        grads = jax.grad(op, (0, 1, 2))(*tensors)
    elif large_engine == "torch":
        grads = torch.autograd.grad(op(*(x.requires_grad_() for x in tensors)), tensors)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss = op(*tensors)
        grads = tape.gradient(loss, tensors)
    assert_close(grads, torch.autograd.grad(formula(*xs), xs))


def test_the_spare_columns_on_torch_are_no_classes():
    cornu.set_backend("torch")
    xs = [torch.tensor(floats(*s), requires_grad=True) for s in [(15, 4), (4, 512), (512,)]]
    (x, kernel, bias), labels = xs, torch.tensor(integers(15, high=512)).long()
    ours = ops.linear_cross_entropy(x, kernel, labels, bias)
    theirs = torch.nn.functional.cross_entropy(x @ kernel + bias, labels)
    assert_close(*[[y, *torch.autograd.grad(y, xs)] for y in (ours, theirs)])
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        ops.linear_cross_entropy(x.detach(), kernel.detach(), labels * 0 + 512)
