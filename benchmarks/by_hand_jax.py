"""The workloads in Flax, with Optax under `jax.jit` and donated buffers."""

import functools

import jax
import optax
from flax import linen as nn

from benchmarks.workloads import CLASSES, LARGE, SMALL, VOCABULARY, Size


class Stack(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(8):
            x = nn.relu(nn.Dense(64)(x))
        return x


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.relu(nn.Dense(256)(x))
        return nn.Dense(CLASSES)(x)


class Convnet(nn.Module):
    @nn.compact
    def __call__(self, x):
        for filters in (32, 64):
            x = nn.max_pool(nn.relu(nn.Conv(filters, (3, 3), padding="VALID")(x)), (2, 2), (2, 2))
        return nn.Dense(CLASSES)(nn.Dropout(0.5, deterministic=False)(x.reshape(len(x), -1)))


class Transformer(nn.Module):
    size: Size = SMALL

    @nn.compact
    def __call__(self, x):
        width, heads, _, hidden, mixed = self.size
        dtype = jax.numpy.bfloat16 if mixed else None
        dense, norm = (functools.partial(kind, dtype=dtype) for kind in (nn.Dense, nn.LayerNorm))
        x = nn.Embed(VOCABULARY, width, dtype)(x)
        for _ in range(2):
            x = norm()(x + nn.MultiHeadDotProductAttention(heads, dtype)(x))
            x = norm()(x + dense(width)(nn.relu(dense(hidden)(x))))
        return dense(CLASSES)(x.mean(1)).astype("float32")


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, x):
        (_, last), _ = nn.RNN(nn.OptimizedLSTMCell(128), return_carry=True)(x)
        return nn.Dense(CLASSES)(last)


MODELS = {"mlp": Perceptron, "convnet": Convnet, "transformer": Transformer, "lstm": Recurrent}
MODELS["large"] = functools.partial(Transformer, LARGE)


def caller(x):
    # Plain JAX is the harder rival: an uncompiled Flax module spends most of its time on itself.
    layers = list(Stack().init(jax.random.key(0), x)["params"].values())
    inputs = jax.numpy.asarray(x)

    def call():
        x = inputs
        for layer in layers:
            x = jax.nn.relu(x @ layer["kernel"] + layer["bias"])
        return x.block_until_ready()

    return call


def trainer(name, example):
    model, rule, key = MODELS[name](), optax.adam(1e-3), jax.random.key(0)
    params = jax.jit(model.init)(key, example)
    state = (params, rule.init(params), key)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, x, y):
        params, slots, key = state
        key, noise = jax.random.split(key) if name == "convnet" else (key, key)

        def objective(params):
            logits = model.apply(params, x, rngs={"dropout": noise})
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        loss, grads = jax.value_and_grad(objective)(params)
        updates, slots = rule.update(grads, slots)
        return (optax.apply_updates(params, updates), slots, key), loss

    def epoch(batches):
        nonlocal state
        for x, y in batches:
            state, loss = step(state, x, y)
        return float(loss)

    return epoch
