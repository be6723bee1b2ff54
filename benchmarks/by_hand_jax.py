"""The workloads in Flax, with Optax under `jax.jit` and donated buffers."""

import functools

import jax
import optax
from flax import linen as nn

from benchmarks.workloads import CLASSES, DECODERS, LARGE, SMALL, STAGES, VOCABULARY, Decoder, Size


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


class LanguageModel(nn.Module):
    size: Decoder

    @nn.compact
    def __call__(self, x):
        blocks, width, heads, length, words, mixed = self.size
        dtype = jax.numpy.bfloat16 if mixed else None
        dense, norm = (functools.partial(kind, dtype=dtype) for kind in (nn.Dense, nn.LayerNorm))
        kernel = "cudnn" if mixed and jax.default_backend() == "gpu" else "xla"
        embedding = nn.Embed(words, width, dtype)
        x = embedding(x) + nn.Embed(length, width, dtype)(jax.numpy.arange(length))
        for _ in range(blocks):
            qkv = jax.numpy.split(dense(3 * width)(norm()(x)), 3, -1)
            q, k, v = (y.reshape(*x.shape[:2], heads, -1) for y in qkv)
            seen = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=kernel)
            x = x + dense(width)(seen.reshape(x.shape))
            x = x + dense(width)(nn.gelu(dense(4 * width)(norm()(x))))
        head = embedding.attend if mixed else dense(words, use_bias=False)
        return head(norm()(x)).astype("float32")


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        def conv(x, filters, size, stride=1):
            y = nn.Conv(filters, (size, size), stride, use_bias=False, dtype="bfloat16")(x)
            return nn.BatchNorm(use_running_average=False, dtype="bfloat16")(y)

        x = nn.max_pool(nn.relu(conv(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
        for stage, count in enumerate(STAGES):
            for block in range(count):
                width, stride = 64 << stage, 2 if stage and not block else 1
                y = nn.relu(conv(nn.relu(conv(x, width, 1, stride)), width, 3))
                x = nn.relu(conv(y, 4 * width, 1) + (x if block else conv(x, 4 * width, 1, stride)))
        return nn.Dense(1000, dtype="bfloat16")(x.mean((1, 2))).astype("float32")


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, x):
        (_, last), _ = nn.RNN(nn.OptimizedLSTMCell(128), return_carry=True)(x)
        return nn.Dense(CLASSES)(last)


MODELS = {"mlp": Perceptron, "convnet": Convnet, "transformer": Transformer, "lstm": Recurrent}
MODELS["large"] = functools.partial(Transformer, LARGE)
MODELS["resnet"] = ResNet
MODELS |= {name: functools.partial(LanguageModel, size) for name, size in DECODERS.items()}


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
    others = jax.jit(model.init)(key, example)  # such as the moving averages
    params = others.pop("params")
    state = (params, others, rule.init(params), key)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, x, y):
        params, others, slots, key = state
        key, noise = jax.random.split(key) if name == "convnet" else (key, key)

        def objective(params):
            variables = {"params": params, **others}
            logits, new = model.apply(
                variables, x, rngs={"dropout": noise}, mutable=["batch_stats"]
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), new

        (loss, others), grads = jax.value_and_grad(objective, has_aux=True)(params)
        updates, slots = rule.update(grads, slots)
        return (optax.apply_updates(params, updates), others, slots, key), loss

    def epoch(batches):
        nonlocal state
        for x, y in batches:
            state, loss = step(state, x, y)
        return float(loss)

    return epoch
