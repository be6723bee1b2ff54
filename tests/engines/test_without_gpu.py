"""The paths for a GPU, as far as a CPU can run them.

For torch the "meta" device stands in: fake `cuda` tensors can be neither indexed nor differentiated
in a build without CUDA. JAX lowers its programs for CUDA, and TensorFlow is told that it has a GPU.
"""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cornu
from cornu import layers, ops
from cornu.common.state import local
from cornu.engines.tensorflow import _compat as tf_compat
from cornu.engines.torch import integer_matmul, random
from tests.helpers import assert_close, floats, integers, weighted_sum
from tests.layers.contract import all_rows
from tests.sampling import sampled

aten = torch.ops.aten
# Outside a step, these wait to see that their indices are in range.
CHECKING = {"CategoryEncoding", "Embedding", "ReversibleEmbedding"}
_MOVES = (aten._to_copy.default, aten.copy_.default)
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.dot.default, aten.vdot.default)


class Strict(TorchDispatchMode):
    """Refuses what CUDA would, and notes each read to the host, which gives zeros."""

    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if any(x.is_meta for x in tensors):
            if op is aten._local_scalar_dense.default:
                self.reads.append(op)
                return 0
            if op is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                self.reads.append(op)
                return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
            assert op in _MOVES or all(x.is_meta or not x.ndim for x in tensors), f"{op} mixes"
            assert op not in _PRODUCTS or args[0].is_floating_point(), f"{op} on integers"
            if op is aten._fused_adam_.tensor_lr:  # which has no rule for this device
                return None
        return op(*args, **(kwargs or {}))

    def reading(self, method):
        """Wrap a method that goes past a dispatch mode."""

        def read(x, **options):
            if x.is_meta:
                self.reads.append(method)
                x = torch.zeros(x.shape, dtype=x.dtype)
            return method(x, **options)

        return read


@pytest.fixture
def reads(monkeypatch):
    """Run torch on the stand-in, and give the list of the reads that wait for it."""
    cornu.set_backend("torch")
    engine, strict = local.engine, Strict()
    monkeypatch.setattr(engine, "needs_fetching", True)
    for name in ("einsum", "matmul"):
        monkeypatch.setattr(engine, name, getattr(integer_matmul, name))
    # A download runs beside the work, and is read a step later.
    monkeypatch.setattr(engine, "start_download", lambda x: lambda: np.zeros(x.shape, "int32"))
    monkeypatch.setattr(random, "_generator", lambda seed: random.read_seed(seed) and None)
    for name in ("numpy", "tolist"):
        monkeypatch.setattr(torch.Tensor, name, strict.reading(getattr(torch.Tensor, name)))
    with engine._place.moved(torch.device("meta")), strict:
        yield strict.reads


def rows(one_in, salt):
    return [sampled(row, name=row.id, one_in=one_in, salt=salt) for row in all_rows()]


@pytest.mark.parametrize("row", rows(4, "meta"))
def test_torch_layers_stay_on_the_device(row, reads):
    layer = row.ready(cornu)
    tensors = list(map(ops.convert_to_tensor, row.arrays))
    step = cornu.value_and_grad(
        lambda: weighted_sum(row.run(cornu, layer, tensors)), layer.trainable_variables
    )
    step()
    reads.clear()
    loss, grads = step()
    checks_indices = any(type(x).__name__ in CHECKING for x in layer._all_layers())
    assert checks_indices or not reads
    assert all(x.is_meta for x in (loss, *grads))


def test_torch_multiplies_integers_on_the_host(reads):
    a = ops.convert_to_tensor(integers(3, 3))
    results = ops.matmul(a, a), ops.dot(a[0], a[0]), ops.vdot(a, a), ops.inner(a[0], a[0])
    assert all(y.is_meta for y in results)


def language_model():
    tokens = cornu.Input((300,), dtype="int32")
    embedding = layers.ReversibleEmbedding(2048, 8, mask_zero=True)
    x = layers.Dropout(0.1)(embedding(tokens))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(1, 8)(x, x, use_causal_mask=True))
    return cornu.Model(tokens, embedding(x, reverse=True)), integers(2, 300), integers(2, 300)


def classifier():
    x = steps = cornu.Input((6, 4))
    for layer in (
        *(layers.Conv1D(4, 3), layers.BatchNormalization(), layers.MaxPooling1D()),
        *(layers.Masking(), layers.LSTM(4, return_sequences=True), layers.GRU(4, dropout=0.1)),
        layers.Dense(4),
    ):
        x = layer(x)
    return cornu.Model(steps, x), floats(2, 6, 4), integers(2)


def compiled(make, **options):
    model, x, y = make()
    loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(cornu.optimizers.AdamW(global_clipnorm=1), loss, metrics=["accuracy"], **options)
    return model, x, y


@pytest.mark.parametrize("make", [language_model, classifier])
@pytest.mark.parametrize("how", ["arrays", "tensors", "compiled"])
def test_a_torch_step_never_waits_for_the_device(make, how, reads, monkeypatch):
    monkeypatch.setattr("cornu.ops.nn.linear_crossentropy._CHUNK", {True: 1})
    model, *batch = compiled(make, jit_compile=how == "compiled")
    batch = tuple(map(ops.convert_to_tensor, batch) if how == "tensors" else batch)
    counts, copied, copy = [], [], local.engine.copy
    monkeypatch.setattr(local.engine, "copy", lambda x: copied.append(x.shape) or copy(x))
    counter = cornu.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: counts.append(len(reads))
    )
    model.fit(iter([batch] * 4), verbose=0, callbacks=[counter])
    assert counts[1] == counts[3]
    assert how == "compiled" or model.weights[0].shape not in copied


@pytest.mark.inductor
@pytest.mark.one_in(3)
def test_a_seed_that_a_compiled_step_has_advanced_is_read_again():
    cornu.set_backend("torch")
    seeds = cornu.random.SeedGenerator(3)
    seen = [step().tolist() for step in (seeds.next, cornu.jit(seeds.next), seeds.next)]
    assert seen == [[3, 0], [3, 1], [3, 2]]


def test_a_seed_that_another_engine_has_advanced_is_read_again():
    cornu.set_backend("torch")
    seeds, seen = cornu.random.SeedGenerator(3), []
    for name in ("torch", "numpy", "torch"):
        cornu.set_backend(name)
        seen += [seeds.next().tolist(), seeds.state._storage]  # so that its tensor is used again
    assert seen[::2] == [[3, 0], [3, 1], [3, 2]]


@pytest.fixture
def for_cuda(monkeypatch):
    """Give a function that lowers another for CUDA, along the paths that cornu takes there."""
    cornu.set_backend("jax")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(local.engine, "_on_cpu", False)
    return lambda fn, *args: jax.export.export(jax.jit(fn), platforms=["cuda"])(*args)


@pytest.mark.parametrize("row", rows(30, "cuda"))
def test_jax_layers_lower_for_cuda(row, for_cuda):
    layer = row.ready(cornu)

    def step(tensors):
        with cornu.StatelessScope():
            loss = lambda: weighted_sum(row.run(cornu, layer, tensors))  # noqa: E731
            return cornu.value_and_grad(loss, layer.trainable_variables)()

    lowered = for_cuda(step, row.arrays)
    assert [y.shape for y in lowered.out_avals[1:]] == [v.shape for v in layer.trainable_variables]


@pytest.mark.parametrize("make", [language_model, classifier])
@pytest.mark.one_in(2)
def test_a_jax_step_lowers_for_cuda(make, for_cuda, monkeypatch):
    model, x, y = compiled(make)
    programs = []

    def lowering(program, state, inputs):
        programs.append(for_cuda(program._run, *state, *inputs).mlir_module())
        raise InterruptedError

    monkeypatch.setattr(cornu.engines.jax.compiler.JaxProgram, "__call__", lowering)
    with pytest.raises(InterruptedError):
        model.train_on_batch(x, y)
    (text,) = programs
    assert "callback" not in text and "stablehlo.case" not in text  # both wait for the host


@pytest.fixture
def tensorflow_gpu(monkeypatch):
    cornu.set_backend("tensorflow")
    monkeypatch.setattr(local.engine, "_has_gpu", True)


@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}, {"jit_compile": False}])
@pytest.mark.one_in(2)
def test_tensorflow_keeps_no_int32_variable(options, monkeypatch):
    def train(has_gpu):
        cornu.set_backend("tensorflow")
        monkeypatch.setattr(local.engine, "_has_gpu", has_gpu)
        cornu.utils.set_random_seed(0)
        stack = [
            layers.Embedding(4, 2),
            layers.Dropout(0.0 if not options else 0.5),
            layers.Dense(1),
        ]
        model = cornu.Sequential([cornu.Input((), dtype="int32"), *stack])
        inner = cornu.optimizers.Adam(cornu.optimizers.schedules.CosineDecay(0.1, 9))
        model.compile(cornu.optimizers.LossScaleOptimizer(inner), "mse", **options)
        model.fit(integers(8), floats(8), 4, verbose=0)
        return model, model.variables + model.optimizer.variables + model.metrics_variables

    expected = [v.numpy() for v in train(False)[1]]
    model, variables = train(True)
    assert tf.int32 not in {v.value.dtype for v in variables}
    assert [ops.dtype(v + 0) for v in variables] == [x.dtype.name for x in expected]
    assert [v.numpy().dtype for v in variables] == [x.dtype for x in expected]
    assert_close(variables, expected)
    cornu.set_backend("torch")
    assert ops.dtype(model.optimizer.iterations.assign_add(1)) == "int32"
    assert model.optimizer.iterations.value.dtype is torch.int32


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_tensorflow_leaves_xla_off_for_determinism(tensorflow_gpu, is_deterministic, monkeypatch):
    monkeypatch.setattr(tf_compat, "is_deterministic", lambda: is_deterministic)
    in_xla = []
    cornu.jit(lambda x: in_xla.append(tf_compat.is_in_xla(x.graph)) or x)(floats(2))
    assert in_xla == [not is_deterministic]
