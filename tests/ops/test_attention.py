"""Attention over sequences that are long enough to go in blocks, against its formula."""

import functools
import math

import numpy as np
import pytest
import torch

import cornu
from cornu import layers, ops
from cornu.common.registry import record_dispatches
from cornu.common.state import local
from cornu.engines.attention import Attention
from cornu.engines.jax.composites import _program
from cornu.engines.torch import _compat
from cornu.ops.nn import attention as module
from cornu.ops.nn import blockwise_attention
from tests.helpers import assert_close, floats, weighted_sum


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """Have a dozen positions make several bands of several blocks."""
    monkeypatch.setattr(module, "_BLOCK", 3)
    monkeypatch.setattr(blockwise_attention, "_MOST_BANDS", 2)
    yield
    _program.cache_clear()  # JAX keeps composites that it has traced


def flags(*shape, seed=0):
    return floats(*shape, seed=seed) > -0.5


LEFT_PADDED = (np.arange(13) >= np.array([[0], [5]]))[:, None, None]
CASES = {
    "plain": {},
    "causal": {"causal": True},
    "more keys": {"causal": True, "keys": 17},
    "fewer keys": {"causal": True, "keys": 8},
    "grouped": {"causal": True, "groups": 2},
    "other value depth": {"value_depth": 2, "groups": 1},
    "window": {"window": 2},
    "causal window": {"causal": True, "window": 4, "masks": [flags(2, 1, 1, 13)]},
    "window past the keys": {"window": 2, "keys": 8},
    "wide window": {"window": 11},
    "left padding": {"causal": True, "masks": [LEFT_PADDED], "groups": 2},
    "padded queries": {"masks": [flags(2, 1, 13, 1)]},
    "both padded": {"masks": [flags(2, 1, 13, 1), flags(2, 1, 1, 13)], "causal": True},
    "no keys at all": {"masks": [LEFT_PADDED & np.array([False, True])[:, None, None, None]]},
    "dense mask": {"causal": True, "masks": [flags(1, 4, 13, 13)]},
    "bias": {"bias": floats(1, 4, 13, 13), "causal": True},
    "shared bias and cap": {"bias": floats(2, 1, 1, 13), "cap": 1.5, "window": 3},
}


def inputs(keys=13, groups=4, value_depth=3, bias=None, **options):
    q, k = floats(2, 13, 4, 3), floats(2, keys, groups, 3, seed=1)
    v = floats(2, keys, groups, value_depth, seed=2)
    return [q, k, v, *([] if bias is None else [bias])], options


def formula(q, k, v, bias=0, masks=(), causal=False, window=None, cap=None):
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * 0.7
    scores = (scores if cap is None else torch.tanh(scores / cap) * cap) + bias
    distance = np.subtract.outer(np.arange(q.shape[1]), np.arange(k.shape[1]))
    seen = (abs(distance) < (window or math.inf)) & ((distance >= 0) | (not causal))
    weights = scores.exp() * torch.tensor(functools.reduce(np.logical_and, masks, seen))
    return torch.einsum("bhqk,bkhd->bqhd", weights / (weights.sum(3, True) + 1e-30), v)


def expected(arrays, options):
    xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y = formula(*xs, **options)
    grads = torch.autograd.grad(y, xs, torch.tensor(floats(*y.shape, seed=100)).double())
    return y.detach().numpy(), [g.numpy() for g in grads]


def attend(xs, masks=(), is_fused=True, **options):
    q, k, v, *bias = map(ops.convert_to_tensor, xs)
    masks = list(map(ops.convert_to_tensor, masks))
    call = Attention(q, k, v, None, 0.7, bias=bias[0] if bias else None, **options)
    return module.attend(call, masks, is_fused)


def with_grads(xs, **options):
    return attend(xs, **options), ops.grad(lambda xs: weighted_sum(attend(xs, **options)))(xs)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.one_in(4)
def test_values_and_gradients(training_engine, case):
    arrays, options = inputs(**CASES[case])
    assert_close(with_grads(arrays, **options), expected(arrays, options))


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.one_in(16)
def test_compiled(large_engine, case):
    arrays, options = inputs(**CASES[case])
    compiled = cornu.jit(functools.partial(with_grads, **options))
    assert_close(compiled(arrays), expected(arrays, options))


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("engine", ["torch", "tensorflow"], indirect=True)
@pytest.mark.one_in(2)
def test_one_program_serves_all_lengths(engine):
    options = {"causal": True, "window": 4}

    def total(xs):
        return ops.sum(ops.square(attend(xs, **options)))

    compiled = cornu.jit(ops.grad(total))
    for length in (13, 11, 2, 7):
        arrays = [x[:, :length] for x in inputs()[0]]
        xs = [torch.tensor(x, requires_grad=True) for x in arrays]
        wanted = torch.autograd.grad(formula(*xs, **options).square().sum(), xs)
        assert_close(compiled(arrays), wanted)
    assert compiled.trace_count == 2


@pytest.mark.one_in(3)
def test_second_derivatives(training_engine):
    (q, k, v), options = inputs(**CASES["left padding"])

    def steepness(q):
        return ops.sum(ops.square(ops.grad(lambda k: attend([q, k, v], **options))(k)))

    xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (q, k, v)]
    (slope,) = torch.autograd.grad(formula(*xs, **options).sum(), xs[1], create_graph=True)
    assert_close(ops.grad(steepness)(q), torch.autograd.grad(slope.square().sum(), xs[0]), 1e-4)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.one_in(4)
def test_dropout_is_the_same_in_the_backward_pass(training_engine, compiled):
    """With zero scores and one-hot values, the output is the matrix of dropped weights."""
    q, v = (
        np.zeros((2, 24, 2, 24), "float32"),
        np.tile(np.eye(24, dtype="float32")[:, None], (2, 1, 2, 1)),
    )

    def run(v, seed):
        fn = lambda v: attend([q, q, v], dropout=0.25, seed=seed)  # noqa: E731
        return fn(v), ops.grad(fn)(v)

    run = cornu.jit(run) if compiled else run
    weights, grad = map(ops.convert_to_numpy, run(v, ops.convert_to_tensor([1, 2], "int32")))
    assert_close(np.unique(weights.round(5)), np.array([0, 1 / 24 / 0.75]))
    assert abs((weights == 0).mean() - 0.25) < 0.04
    assert len(np.unique(weights.reshape(-1, 24), axis=0)) > 90  # no block repeats another
    assert_close(grad[..., 0], weights.sum(1).swapaxes(1, 2))
    other = ops.convert_to_numpy(run(v, ops.convert_to_tensor([1, 3], "int32"))[0])
    assert (other != weights).mean() > 0.3


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.one_in(4)
def test_half_precision(training_engine, half):
    arrays, options = inputs(**CASES["both padded"])
    y, grads = with_grads([ops.cast(x, half) for x in arrays], **options)
    assert {ops.dtype(x) for x in (y, *grads)} == {half}
    assert_close((y, grads), expected(arrays, options), 0.1)


def skip_without_fused_groups(case):
    if "groups" in CASES[case] and torch.__version__ < "2.9":
        pytest.skip("torch 2.8 has no fused attention with grouped heads on a CPU")


@pytest.mark.parametrize("case", ["plain", "causal", "grouped", "left padding", "both padded"])
def test_torch_gets_the_structure_and_no_dense_mask(case, monkeypatch):
    skip_without_fused_groups(case)
    cornu.set_backend("torch")
    sdpa, seen = torch.nn.functional.scaled_dot_product_attention, []

    def spy(q, k, v, **options):
        seen.append((k.shape[1], options["attn_mask"], options["is_causal"]))
        return sdpa(q, k, v, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    arrays, options = inputs(**CASES[case])
    attend(arrays, **options)
    if not seen and options.get("causal") and not _compat._takes_both_masks():
        pytest.skip("this torch takes no mask together with is_causal")
    ((groups, mask, causal),) = seen
    assert (groups, causal) == (arrays[1].shape[2], options.get("causal", False))
    assert mask is None or mask.shape == (2, 1, 1, 13)


@pytest.mark.parametrize("back_end", ["MATH", "FLASH_ATTENTION", "one that averages"])
@pytest.mark.parametrize("case", ["no keys at all", "left padding", "padded queries"])
@pytest.mark.parametrize("block", [3, 128])
def test_a_query_without_keys_gives_zeros_on_any_back_end(back_end, case, block, monkeypatch):
    if back_end != "MATH":
        skip_without_fused_groups(case)
    cornu.set_backend("torch")
    monkeypatch.setattr(module, "_BLOCK", block)
    functional, kinds = torch.nn.functional, torch.nn.attention.SDPBackend
    sdpa = functional.scaled_dot_product_attention

    def averaging(*xs, attn_mask, **options):  # as cuDNN's does, which gets a finite bias
        bias = None if attn_mask is None else torch.where(attn_mask, 0.0, -65504.0)
        return sdpa(*xs, bias, **options)

    if back_end == "one that averages":
        monkeypatch.setattr(functional, "scaled_dot_product_attention", averaging)
    arrays, options = inputs(**CASES[case])
    with torch.nn.attention.sdpa_kernel(getattr(kinds, back_end, kinds.FLASH_ATTENTION)):
        assert_close(with_grads(arrays, **options), expected(arrays, options))


@pytest.mark.parametrize(
    ("options", "fused"),
    [
        ({"causal": True, "window": 3}, True),
        ({"causal": True, "masks": [~LEFT_PADDED[1:]]}, True),
        ({"masks": [LEFT_PADDED]}, True),  # which turns back at run time
        ({"window": 3}, False),
        ({"masks": [flags(1, 4, 13, 13)]}, False),
    ],
)
@pytest.mark.one_in(3)
def test_jax_gives_cudnn_the_structure(options, fused, monkeypatch):
    """JAX's plain implementation stands in, which takes the same arguments."""
    import jax

    from cornu.engines.jax import attention as cudnn

    cornu.set_backend("jax")
    native = jax.nn.dot_product_attention

    def stand_in(*xs, implementation, **options):
        assert implementation == "cudnn"
        return native(*xs, **options)

    monkeypatch.setattr(cudnn, "_largest_depth", lambda: 128)
    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    arrays = [floats(2, 13, heads, 8, seed=i) / 2 for i, heads in enumerate((4, 2, 2))]
    with record_dispatches() as calls:
        found = with_grads([ops.cast(x, "bfloat16") for x in arrays], **options)
    assert (("attention", True) in calls) == fused
    assert_close(found, expected(arrays, options), 0.1)


@pytest.mark.parametrize("kind", ["MultiHeadAttention", "GroupedQueryAttention"])
@pytest.mark.parametrize("cross", [False, True])
@pytest.mark.one_in(4)
def test_layers_project_in_one_product(training_engine, kind, cross, monkeypatch):
    monkeypatch.setattr("cornu.layers.attention.projections._FEWEST_ROWS", 26)
    monkeypatch.setattr(local.engine, "prefers_products_apart", False)
    layer = getattr(layers, kind)(*(4, 4, 2)[: 2 + (kind[0] == "G")], bias_initializer="normal")
    x = ops.convert_to_tensor(floats(2, 13, 5))
    context = ops.convert_to_tensor(floats(2, 14, 6)) if cross else x
    layer(x, context)

    def run():
        with record_dispatches() as calls:
            layer(x, context)
        loss = lambda: weighted_sum(layer(x, context, use_causal_mask=True))  # noqa: E731
        products = sum(call.name == "linear" for call in calls)
        return products, cornu.value_and_grad(loss, layer.trainable_variables)()

    products, together = run()
    with monkeypatch.context() as patch:
        patch.setattr("cornu.layers.attention.projections._FEWEST_ROWS", 99)
        apart = run()
    assert (products, apart[0]) == (2 + cross, 4)
    assert_close(together, apart[1], 1e-4)


def test_torch_takes_a_gradient_for_each_sample():
    cornu.set_backend("torch")
    arrays, options = inputs(**CASES["causal"])
    upstream = torch.tensor(floats(2, 13, 4, 3, seed=100))

    def total(q, k, v, weights):
        return (attend([q[None], k[None], v[None]], **options) * weights).sum()

    grads = torch.vmap(torch.func.grad(total, (0, 1, 2)))(*map(torch.tensor, arrays), upstream)
    assert_close(grads, expected(arrays, options)[1])


@pytest.mark.parametrize("how", ["xla", "saved"])
@pytest.mark.one_in(2)
def test_tensorflows_own_tools_take_the_loop(how, tmp_path):
    import tensorflow as tf

    cornu.set_backend("tensorflow")
    arrays, options = inputs(**CASES["causal window" if how == "xla" else "causal"])
    if how == "xla":
        run = tf.function(
            functools.partial(with_grads, **options), autograph=False, jit_compile=True
        )
        assert_close(run(list(map(tf.constant, arrays))), expected(arrays, options))
        return
    saved, specs = tf.Module(), [tf.TensorSpec((None, None, 4, 3))] * 3
    saved.run = tf.function(lambda *xs: attend(xs, **options), specs, autograph=False)
    tf.saved_model.save(saved, tmp_path)
    assert_close(tf.saved_model.load(tmp_path).run(*arrays), expected(arrays, options)[0])
