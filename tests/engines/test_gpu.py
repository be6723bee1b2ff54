"""What can go wrong only where there is a GPU."""

import jax
import numpy as np
import pytest
import torch

import cornu
from cornu import layers, ops
from cornu.common.state import local
from cornu.core.masks import get_mask, set_mask
from tests.data.sources import BATCHES, X, Y, classifier, loader
from tests.helpers import assert_close, floats, integers, weighted_sum

HAS_GPU = {"jax": lambda: jax.default_backend() == "gpu", "torch": torch.cuda.is_available}


@pytest.fixture(params=list(HAS_GPU))
def gpu(request):
    if not HAS_GPU[request.param]():
        pytest.skip("needs a GPU")
    cornu.set_backend(request.param)
    return request.param


def on_host(x):
    with cornu.device("cpu"):
        return ops.convert_to_tensor(x)


def is_on_gpu(*tensors):
    return not any(map(local.engine.is_on_host, tensors))


def test_training_keeps_its_state_on_the_gpu(gpu):
    (model := classifier()).compile("adam", "sparse_categorical_crossentropy")
    model.fit(X, Y, verbose=0)
    assert is_on_gpu(*[v.value for v in model.variables + model.optimizer.variables])


def test_ops_and_layers_take_tensors_from_the_host(gpu):
    x, model = on_host(X), classifier()
    assert not is_on_gpu(x)
    results = [ops.add(x, X), ops.concatenate([x, X]), model(x), cornu.jit(model)(x)]
    assert is_on_gpu(*results)
    assert_close(results, [X + X, np.concatenate([X, X]), model(X), model(X)])
    with pytest.raises(ValueError, match="broadcast"):
        ops.add(x, X.T)


def test_a_mask_comes_along_from_the_host(gpu):
    steps, mask = floats(2, 3, 4), floats(2, 3) > 0
    set_mask(x := on_host(steps), on_host(mask))
    layer = layers.LSTM(2, return_sequences=True)
    assert_close([y := layer(x), get_mask(y)], [layer(steps, mask=mask), mask])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_takes_batches_of_tensors_from_the_host(gpu, jit_compile):
    model, twin = classifier(jit_compile=jit_compile), classifier()
    model.fit(loader(), verbose=0)
    twin.fit(iter(BATCHES), verbose=0)
    assert_close(model.get_weights(), twin.get_weights())


def test_a_model_trains_on_the_cpu_beside_a_gpu(gpu):
    cornu.random.normal((2,))  # puts the global seed on the GPU
    with cornu.device("cpu"):
        model = cornu.Sequential([layers.Dropout(0.1), layers.Dense(1)])
        model.compile("adam", "mse")
        losses = model.fit(X, X[:, :1], epochs=30, verbose=0).history["loss"]
        expected = model(X)
        assert not any(
            map(is_on_gpu, [expected, cornu.random.normal((2,)), model.weights[0].value])
        )
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    assert_close(model(X), expected)


def test_a_model_from_the_gpu_runs_on_the_cpu(gpu):
    model = cornu.Sequential([layers.Conv1D(2, 2), layers.LSTM(3), layers.Dense(1)])
    expected = model(x := floats(2, 5, 4))
    with cornu.device("cpu"):
        assert_close(model(x), expected)


def test_products_of_integers_are_exact(gpu):
    a = integers(3, 3, low=20_000, high=25_000)  # the sums are beyond float32
    results = [ops.matmul(a, a), ops.einsum("ij,jk", a, a), ops.dot(a[0], a[0])]
    assert is_on_gpu(*results)
    assert_close(results, [a @ a, a @ a, a[0] @ a[0]])


@pytest.mark.parametrize("gpu", ["torch"], indirect=True)
def test_the_gpu_outlives_an_index_out_of_range(gpu):
    layer = layers.Embedding(4, 2)
    for index in (4, -1):
        with pytest.raises(IndexError, match="out of range"):
            layer(np.array([0, index]))
    assert_close(layer(np.array([3, 0])), layer.embeddings.numpy()[[3, 0]])


def value_and_grads(layer, *arrays, **options):
    inputs = [cornu.Variable(x) for x in arrays]
    y = layer(*inputs, **options)
    loss = cornu.value_and_grad(
        lambda: weighted_sum(layer(*inputs, **options)), layer.trainable_variables + inputs
    )
    return [y, *loss()[1]]


STEPS, STATE = floats(2, 8, 16) / 2, floats(8, 2) / 2
KERNELS = {
    "LSTM": lambda **o: (layers.LSTM(8, **o), {"initial_state": [ops.transpose(STATE)] * 2}),
    "LSTM without bias": lambda **o: (layers.LSTM(8, use_bias=False, **o), {}),
    "GRU": lambda **o: (layers.GRU(8, **o), {"initial_state": ops.transpose(STATE)}),
    "GRU without bias": lambda **o: (layers.GRU(8, use_bias=False, **o), {}),
    "masked LSTM": lambda **o: (layers.LSTM(8, **o), {"mask": floats(2, 8) > 0}),
    "batch norm": lambda **o: (layers.BatchNormalization(**o), {"training": True}),
    "convolution": lambda **o: (layers.Conv1D(8, 3, padding="same", **o), {}),
    "attention": lambda **o: (
        layers.MultiHeadAttention(2, 8, **o),
        {"value": STEPS, "attention_mask": np.tri(8, k=-1, dtype=bool)[None]},  # a row is empty
    ),
}


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize(
    ("policy", "tolerance"), [("float32", 1e-4), ("mixed_float16", 1e-2), ("mixed_bfloat16", 6e-2)]
)
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_agree_with_the_cpu(gpu, name, policy, tolerance):
    def results(dtype):
        cornu.utils.set_random_seed(0)
        layer, options = KERNELS[name](dtype=dtype)
        return value_and_grads(layer, STEPS, **options)

    with cornu.device("cpu"):
        expected = results("float32")
    found = results(policy)
    assert is_on_gpu(*found) and not is_on_gpu(expected[0])
    assert_close(found, expected, tolerance)


LONG = floats(2, 320, 16) / 2
PADDED = np.arange(320) < np.array([[320], [200]])
ATTENTION = {
    "causal": ({}, {}),
    "padded": ({}, {"value_mask": PADDED, "query_mask": PADDED}),
    "padded at the start": ({}, {"value_mask": PADDED[:, ::-1].copy()}),
    "window": ({"sliding_window": 50}, {}),
}


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-3), ("mixed_bfloat16", 0.25)])
@pytest.mark.parametrize("name", ATTENTION)
def test_long_attention_agrees_with_the_cpu(gpu, name, policy, tolerance):
    def results(dtype):
        cornu.utils.set_random_seed(0)
        layer = layers.GroupedQueryAttention(8, 4, 2, dtype=dtype, **ATTENTION[name][0])
        return value_and_grads(layer, LONG, LONG, use_causal_mask=True, **ATTENTION[name][1])

    with cornu.device("cpu"):
        expected = results("float32")
    assert_close(results(policy), expected, tolerance)


@pytest.mark.parametrize("gpu", ["torch"], indirect=True)
@pytest.mark.parametrize("back_end", ["MATH", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_a_query_without_keys_gives_zeros(gpu, back_end):
    x, kinds = ops.cast(floats(2, 64, 2, 16), "bfloat16"), torch.nn.attention.SDPBackend
    mask = np.tri(64, k=-1, dtype=bool)
    with torch.nn.attention.sdpa_kernel([getattr(kinds, back_end), kinds.MATH], set_priority=True):
        y = ops.dot_product_attention(x, x, x, mask=mask)
        grad = ops.grad(lambda x: ops.dot_product_attention(x, x, x, mask=mask))(x)
    assert not y[:, 0].any() and grad.isfinite().all()


@pytest.mark.parametrize("gpu", ["torch"], indirect=True)
def test_large_batches_arrive_whole(gpu):
    batch, sums = np.zeros((256, 1024), "float32"), []
    for value in range(20):
        batch[:] = value  # while the copy before may still be on its way
        sums.append(local.engine.feed(batch).mean())
    assert_close(ops.stack(sums), np.arange(20.0))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_mixed_precision_trains_and_its_file_loads_anywhere(gpu, half, tmp_path):
    policy = {"dtype": f"mixed_{half}"}
    stack = [layers.Conv1D(8, 3, **policy), layers.GRU(8, **policy), layers.Dense(1)]
    model = cornu.Sequential([cornu.Input((8, 4)), *stack])
    model.compile(cornu.optimizers.LossScaleOptimizer(cornu.optimizers.Adam(0.02)), "mse")
    x = floats(64, 8, 4)
    losses = model.fit(x, x[:, -1, :1], epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
    model.save(tmp_path / "model.keras")
    expected = model.predict(x, verbose=0)
    cornu.set_backend("numpy")
    assert_close(cornu.saving.load_model(tmp_path / "model.keras")(x), expected, 6e-2)
