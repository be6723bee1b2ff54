"""Programs that must give the same on any number of devices. None of them mentions devices."""

import numpy as np

import cornu
from cornu import layers, ops
from tests.helpers import floats, integers

X, Y = floats(41, 8), floats(41, 2, seed=1)  # in batches of 8, the last has one row


def network(*more):
    return cornu.Sequential(
        [cornu.Input((8,)), layers.Dense(16, "tanh", name="wide"), *more, layers.Dense(2)]
    )


def outcome(model, history, x):
    return [model.get_weights(), history.history, model.predict(x, 16, 0)]


def usual(folder):
    penalties = {"kernel_regularizer": "l2", "activity_regularizer": "l1"}
    model = network(layers.BatchNormalization(synchronized=True), layers.Dense(8, **penalties))
    metrics = ["mae", cornu.metrics.R2Score(), cornu.metrics.RootMeanSquaredError()]
    model.compile(
        cornu.optimizers.Adam(1e-2, epsilon=1e-3, global_clipnorm=1.0), "mse", metrics=metrics
    )
    history = model.fit(
        X[:35], Y[:35], 8, 2, 0, sample_weight=abs(X[:35, 0]), validation_data=(X, Y)
    )
    more = (
        model.train_on_batch(X[:5], Y[:5]),
        model.evaluate(X, Y, 8, 0),
        model.predict_on_batch(X[:1]),
    )
    return [outcome(model, history, X), more, ops.convert_to_numpy(model(X))]


def masks_and_sums(folder):
    tokens = integers(41, 5, high=8) * (np.arange(5) <= integers(41, 1, high=5))
    steps = layers.Embedding(8, 16, mask_zero=True, name="table")(
        inputs := cornu.Input((5,), dtype="int32")
    )
    pooled = layers.Dense(2, name="pooled")(layers.GRU(4)(steps))
    model = cornu.Model(inputs, [layers.Dense(8, "softmax", name="next")(steps), pooled])
    losses = ["sparse_categorical_crossentropy", cornu.losses.MeanAbsoluteError("sum")]
    model.compile(
        cornu.optimizers.SGD(0.05, 0.9), losses, metrics=[["accuracy"], []], steps_per_execution=2
    )
    return outcome(model, model.fit(tokens, [tokens[:, ::-1], Y], 8, 1, 0), tokens)


def adapted_in_blocks(folder):
    """LoRA, rematerialisation, a constraint and accumulated gradients."""
    with cornu.RematScope():
        model = network(
            layers.Dense(16, "tanh", lora_rank=4), layers.Dense(8, kernel_constraint="unit_norm")
        )
    model.compile(cornu.optimizers.SGD(0.1, 0.9, gradient_accumulation_steps=2), "mse")
    return outcome(model, model.fit(X, Y, 8, 1, 0), X)


def transformer(folder, **options):
    """Tied embeddings, grouped heads, rotary positions, masks and a gated feed-forward block."""
    tokens = integers(11, 6, high=8) * (np.arange(6) <= integers(11, 1, high=6))
    table = layers.ReversibleEmbedding(8, 16, mask_zero=True, name="table")
    x = table(inputs := cornu.Input((6,), dtype="int32"))
    x = x + layers.MultiHeadAttention(4, 4)(x, x, use_causal_mask=True)
    h = layers.LayerNormalization()(x)
    x = x + layers.GroupQueryAttention(2, 8, 4)(h, h, use_causal_mask=True)
    gate, up = (layers.Dense(32, f, name=f"{f}_wide")(x) for f in ("silu", "linear"))
    model = cornu.Model(inputs, table(x + layers.Dense(16, name="narrow")(gate * up), reverse=True))
    loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(cornu.optimizers.AdamW(1e-2, epsilon=1e-3), loss, metrics=["accuracy"], **options)
    return outcome(model, model.fit(tokens, tokens[:, ::-1], 8, 2, 0), tokens)


def compiled(folder):
    model = network(layers.BatchNormalization(synchronized=True))
    model.compile(cornu.optimizers.SGD(0.1, 0.9, clipnorm=1.0), "mse", jit_compile=True)
    found = outcome(model, model.fit(X, Y, 8, 1, 0), X)
    assert model._runners.get("train").compiled.trace_count
    return found, transformer(folder, jit_compile=True)


def images(folder):
    x = floats(11, 6, 6, 4)
    stack = layers.Conv2D(8, 3, activation="relu", name="conv"), layers.Conv2D(8, 1, groups=4)
    model = cornu.Sequential([cornu.Input((6, 6, 4)), *stack, layers.Flatten(), layers.Dense(2)])
    model.compile(cornu.optimizers.SGD(0.05), "mse")
    return outcome(model, model.fit(x, Y[:11], 8, 1, 0), x)


def imported(folder):
    import torch

    torch.manual_seed(0)
    block = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    model = cornu.from_torch(block, (torch.ones(2, 3, 8),))
    model.compile(cornu.optimizers.SGD(0.1, 0.9), "mse")
    x = floats(11, 3, 8)
    return outcome(model, model.fit(x, x[:, ::-1], 8, 1, 0), x)


class Native(layers.Layer):
    """Does with a sharded tensor what only torch allows."""

    def call(self, x):
        if cornu.config.backend() != "torch" or not ops.is_tensor(x) or not hasattr(x, "clone"):
            return 2 * ops.concatenate([3 * x[:, :4], x[:, 4:]], 1) + x[:, ::-1]
        import torch

        class Double(torch.autograd.Function):
            forward = backward = staticmethod(lambda context, y: 2 * y)

        changed = x.clone()
        changed[:, :4] *= 3
        return Double.apply(changed * 1) + Double.apply(x).flip(1) / 2


def native_code(folder):
    (model := network(Native())).compile(cornu.optimizers.SGD(0.02), "mse")
    return outcome(model, model.fit(X, Y, 8, 1, 0), X)


def mixed_precision(folder):
    """Give how a few steps with a loss scale change the weights."""
    stack = [layers.Dense(16, "tanh", name=n, dtype="mixed_float16") for n in ("wide", "narrow")]
    model = cornu.Sequential([cornu.Input((8,)), *stack, layers.Dense(2)])
    model.compile(cornu.optimizers.LossScaleOptimizer(cornu.optimizers.SGD(0.1), 256.0), "mse")
    before = model.get_weights()
    model.fit(X, Y, 16, 1, 0)
    return [a - b for a, b in zip(model.get_weights(), before, strict=True)]


def pipeline(folder):
    dataset = cornu.utils.Dataset.from_tensor_slices(np.arange(41))
    dataset = dataset.map(lambda at: (X[at], Y[at]), 2).shuffle(16)
    (model := network()).compile("sgd", "mse", steps_per_execution=2)
    history = model.fit(dataset.batch(8).prefetch(), epochs=2, verbose=0)
    centred = dataset.batch(8).map(lambda x, y: (x - x.mean(0), y))  # which needs whole batches
    found = outcome(model, history, X), model.predict(dataset.batch(8), verbose=0)
    return [*found, model.evaluate(centred, verbose=0)]


def fused_loss(folder):
    """Each replica has more than one chunk of logits, and its own share of ignored labels."""
    tokens = integers(11, 1100, high=8) * (np.arange(1100) <= integers(11, 1, high=1100))
    table = layers.Embedding(8, 16, mask_zero=True, name="table")
    model = cornu.Sequential([cornu.Input((1100,), dtype="int32"), table, layers.Dense(2048)])
    loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=3)
    model.compile(cornu.optimizers.SGD(0.5), loss)
    history = model.fit(tokens, tokens[:, ::-1], 8, 1, 0)
    return [model.get_weights(), history.history]


class OwnStep(cornu.Model):
    def __init__(self, is_native):
        super().__init__()
        self.inner, self.is_native, self.tracker = network(), is_native, cornu.metrics.Mean()

    def call(self, x):
        return self.inner(x)

    def train_step(self, data):
        def errors():
            return ops.mean(ops.square(self(data[0]) - data[1]), 1)

        variables, backend = self.trainable_variables, cornu.config.backend()
        self.tracker.update_state(errors())
        loss, grads = (
            cornu.value_and_grad(lambda: ops.mean(errors()), variables)()
            if not self.is_native or backend == "jax"
            else _native(lambda: ops.mean(errors()), variables, backend)
        )
        self.optimizer.apply(grads, variables)
        return {"so_far": self.tracker.result(), "last": loss}


def _native(objective, variables, backend):
    if backend == "torch":
        import torch

        loss = objective()
        return loss, torch.autograd.grad(loss, [v._storage[1] for v in variables])
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = objective()
    return loss, tape.gradient(loss, [v.value for v in variables])


def own_step(folder, is_native=False):
    (model := OwnStep(is_native)).compile(cornu.optimizers.RMSprop(1e-2, epsilon=1e-3))
    dataset = cornu.utils.Dataset.from_tensor_slices((X[:27], Y[:27])).shuffle(27).batch(8)
    return outcome(model, model.fit(dataset, epochs=2, verbose=0), X)


def native_step(folder):
    return own_step(folder, is_native=True)


def text(folder):
    texts = [" ".join("abcdefg"[i] for i in row) for row in integers(41, 3, high=7)]
    (vectorize := layers.TextVectorization(output_mode="count")).adapt(texts)
    model = cornu.Sequential([cornu.Input((), dtype="string"), vectorize, network()])
    model.compile(cornu.optimizers.Adafactor(1e-2), "mse")
    return outcome(model, model.fit(texts, Y, 8, 1, 0), texts)


def files(folder):
    """It carries on from a checkpoint of one device, and leaves one of its own."""
    model = cornu.saving.load_model(folder / "start.keras")
    callbacks = [
        cornu.callbacks.ModelCheckpoint(folder / "end.keras", verbose=1),
        cornu.callbacks.CSVLogger(folder / "log.csv", append=True),
    ]
    history = model.fit(X, Y, 8, 2, 2, callbacks)
    model.set_weights([0 * w for w in model.get_weights()])
    model.load_weights(folder / "end.keras")
    return outcome(model, history, X)


def write_start(folder):
    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    model.fit(X, Y, verbose=0)
    model.save(folder / "start.keras")


ALL = {
    f.__name__: f
    for f in (
        usual,
        masks_and_sums,
        adapted_in_blocks,
        transformer,
        compiled,
        images,
        imported,
        native_code,
        pipeline,
        fused_loss,
        own_step,
        native_step,
        text,
        files,
    )
}
