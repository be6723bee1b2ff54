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
        fused_loss,
        own_step,
        native_step,
        text,
        files,
    )
}
