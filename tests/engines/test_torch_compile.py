"""On torch, a whole step is one graph, which serves every size once an axis has had two."""

import concurrent.futures

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter

import cornu
from cornu import layers, ops
from cornu.common.settings import settings
from cornu.engines.torch import opaque
from tests.helpers import needs_new_dynamo
from tests.processes import run_python

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")


def stack(shape, *hidden, dtype=None):
    return cornu.Sequential([cornu.Input(shape, dtype=dtype), *hidden, layers.Dense(3)])


def transformer():
    tokens = cornu.Input((None,), dtype="int32")
    x = layers.Embedding(5, 8, mask_zero=True)(tokens)
    seen = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(layers.Add()([x, seen]))
    x = layers.Concatenate()([x, layers.Dense(4, "gelu")(x)])
    return cornu.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))


MODELS = {
    "mlp": lambda: stack((4,), layers.Dense(8, "relu"), layers.Dropout(0.2)),
    "convnet": lambda: stack(
        (7, 7, 2),
        layers.Conv2D(4, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.AveragePooling2D(2, padding="same"),
        layers.Flatten(),
    ),
    "transformer": transformer,
    "lstm": lambda: stack((None, 4), layers.LSTM(6)),
    "masked lstm": lambda: stack(
        (None,),
        layers.Embedding(5, 4, mask_zero=True),
        layers.LSTM(6, "softsign", dropout=0.1, recurrent_dropout=0.1, go_backwards=True),
        dtype="int32",
    ),
}
with_and_without_inductor = pytest.mark.parametrize(
    "compiler", ["none", pytest.param("inductor", marks=pytest.mark.slow)]
)


@pytest.fixture(autouse=True)
def _on_torch():
    cornu.set_backend("torch")


def batch(model, samples, length):
    rng = np.random.default_rng(samples)
    shape = (samples, *(size or length for size in model.input_shape[1:]))
    x = rng.integers(0, 5, shape) if model.inputs[0].dtype == "int32" else rng.normal(size=shape)
    return x.astype(model.inputs[0].dtype), rng.integers(0, 3, samples)


@with_and_without_inductor
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.one_in(2)
def test_steps_equal_eager_ones_and_stop_compiling_after_two_sizes(name, compiler):
    results = []
    for jit_compile in (False, True):
        cornu.utils.set_random_seed(0)
        model = MODELS[name]()
        loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True)
        optimizer = cornu.optimizers.Adam(0.01, epsilon=1e-4)
        model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=jit_compile)
        sizes = [(8, 5), (6, 7), (3, 2), (17, 40), (2, 9), (8, 5), (5, 5), (300, 3)]
        logs = [model.train_on_batch(*batch(model, *size)) for size in sizes]
        results.append([np.array(logs), *model.get_weights()])
    assert model._runners.get("train").compiled.trace_count == 2
    assert not opaque._records
    for eager, compiled in zip(*results, strict=True):
        np.testing.assert_allclose(compiled, eager, atol=1e-4)


@pytest.mark.inductor
def test_one_small_step_through_inductor():
    x, y = np.float32([[1, 2], [3, -1]]), np.float32([[1], [0]])
    model = cornu.Sequential([cornu.Input((2,)), layers.Dense(1, use_bias=False)])
    model.compile(cornu.optimizers.SGD(0.1), "mse", jit_compile=True)
    (kernel,) = model.get_weights()
    model.train_on_batch(x, y)
    assert settings.inductor, "Inductor is switched off, or has found no C++ compiler"
    expected = kernel - 0.1 * x.T @ (x @ kernel - y)
    np.testing.assert_allclose(model.get_weights()[0], expected, rtol=1e-5)


@with_and_without_inductor
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.one_in(2)
def test_a_module_compiles_as_one_graph(name, compiler):
    torch._dynamo.reset()
    layers.Dense(1, activity_regularizer="l2")(np.ones((1, 1)))  # some layer has had losses
    model = MODELS[name]()
    x = torch.from_numpy(batch(model, 4, 5)[0])
    counter = CompileCounter()
    module, start = model.as_module(), [variable.numpy() for variable in model.variables]
    is_whole = torch.__version__ >= "2.13"  # before, the module stays out of the graph
    compiled = torch.compile(
        module, fullgraph=is_whole, backend=counter if compiler == "none" else compiler
    )
    results = []
    for fn in (module, compiled, compiled):
        for variable, value in zip(model.variables, start, strict=True):
            variable.assign(value)
        module.zero_grad()
        layers.Dense(1).build((None, 1))  # other layers come and go
        y = fn(x)
        y.square().sum().backward()
        grads = [variable.value.grad for variable in model.trainable_variables]
        results.append([ops.convert_to_numpy(t) for t in (y, *grads, *model.variables)])
    assert compiler != "none" or not is_whole or counter.frame_count == 1
    for eager, _, last in zip(*results, strict=True):
        np.testing.assert_allclose(last, eager, atol=1e-4)


UNCALLED = {
    "dense": lambda: layers.Dense(2, "softmax"),
    "mixed": lambda: layers.Dense(2, dtype="mixed_bfloat16"),
    "norm": layers.LayerNormalization,
    "convolution": lambda: layers.Conv1D(2, 2),
    "einsum": lambda: layers.EinsumDense("abc,cd->abd", (None, 2)),
}


@pytest.mark.parametrize("name", UNCALLED)
@needs_new_dynamo
def test_a_layer_that_has_never_been_called_compiles_as_one_graph(name):
    torch._dynamo.reset()
    layer, x = UNCALLED[name](), torch.rand(2, 3, 4)
    layer.build((None, 3, 4))
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


@needs_new_dynamo
def test_a_threads_first_layer_call_compiles_as_one_graph():
    torch._dynamo.reset()
    layer, x = layers.Dropout(0.5), torch.rand(2, 3)
    layer.build((None, 3))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        y = pool.submit(torch.compile(layer, fullgraph=True, backend="eager"), x).result()
    torch.testing.assert_close(y, x)


@needs_new_dynamo
def test_other_engines_see_what_a_compiled_module_writes():
    layer = layers.BatchNormalization(momentum=0.5)
    layer(torch.ones(2, 1))
    compiled = torch.compile(layer.as_module(), fullgraph=True, backend="eager")
    for expected in (4, 6, 7):
        compiled(torch.full((2, 1), 8.0))
        with cornu.use_backend("numpy"):
            assert ops.copy(layer.moving_mean) == expected


@pytest.mark.slow
def test_without_a_cpp_compiler_steps_run_with_one_warning(tmp_path):
    code = """
        import warnings, numpy as np, cornu
        model = cornu.Sequential([cornu.layers.Dense(1, "tanh")])
        model.compile("adam", "mse", jit_compile=True)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            first, last = model.fit(np.ones((5, 2)), np.ones(5), 3, 2, verbose=0).history["loss"]
        print(last < first, sum("C++ compiler" in str(w.message) for w in caught))
    """
    missing = {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    assert run_python(code, CORNU_BACKEND="torch", CORNU_TORCH_DEVICE="cpu", **missing) == "True 1"


@pytest.mark.inductor
def test_adding_zero_or_multiplying_by_one_keeps_a_variables_old_value():
    a, b = cornu.Variable([[1.0, 2.0]]), cornu.Variable([[3.0, 4.0]])

    @cornu.jit
    def swap():
        old = ops.transpose(a) * ops.ones((2, 1)), b + ops.zeros_like(b)
        a.assign(old[1])
        b.assign(ops.transpose(old[0]))
        return old

    assert [x.tolist() for x in swap()] == [[[1], [2]], [[3, 4]]]
    assert [a.numpy().tolist(), b.numpy().tolist()] == [[[3, 4]], [[1, 2]]]


@pytest.mark.slow
def test_a_sum_is_not_compiled_again_for_many_values():
    total = cornu.jit(ops.sum)
    assert [float(total(np.ones(size))) for size in (5, 6, 9000)] == [5, 6, 9000]
    assert total.trace_count == 2


@pytest.mark.slow
def test_a_loop_with_a_divided_index_reaches_its_end():
    cornu.set_backend("torch")
    found = cornu.jit(lambda x: cornu.ops.arange(50) // 16 + x)(np.arange(50, dtype="int32"))
    assert found.tolist() == [i // 16 + i for i in range(50)]
