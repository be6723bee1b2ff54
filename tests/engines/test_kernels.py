"""Each kernel against its composite. A new kernel needs an entry in `CASES`; no more.

The kernel of a public op is held against the op's rows instead, with and without gradients.
"""

import numpy as np
import pytest
from scipy import special

import cornu
import cornu.ops.nn.gru
import cornu.ops.nn.lstm
from cornu import ops, tree
from cornu.common.registry import COMPOSITES
from cornu.common.state import local
from tests.helpers import TRAINING_ENGINES, assert_close, floats, integers, weighted_sum
from tests.sampling import sampled

X, IMAGE = floats(2, 3, 4), floats(2, 5, 6, 4)
EDGES = np.float32([-100, -1, 0, 1, 100])
QUERY, KEY, VALUE = floats(2, 3, 2, 4), floats(2, 5, 2, 4), floats(2, 5, 2, 4, seed=1)
MASK = (floats(2, 1, 3, 5) > 0) & np.array([True, True, False])[:, None]  # one query sees no key

HOLES = np.array([[True, False, True], [False, True, False]])
LSTM = (X, floats(2, 2), floats(2, 2, seed=1), floats(4, 8), floats(2, 8))
GRU = (X, floats(2, 2), floats(4, 6), floats(2, 6))

# Arguments by kernel. Arrays become tensors, and the float ones are differentiated.
CASES = {
    "linear": [(X, floats(4, 5), floats(5)), (X[0], floats(4, 5), None)],
    "integer_linear": [(np.rint(X[0] * 60), integers(4, 5, low=-127, high=128).astype("int8"))],
    "conv_bias": [
        (IMAGE, floats(3, 2, 4, 3), (1, 1), "valid", (2, 1), floats(3)),
        (IMAGE, floats(2, 3, 2, 4), (2, 2), "same", (1, 1), None),
        (X, floats(2, 4, 3), (1,), "same", (1,), floats(3)),
    ],
    "relu": [(X,), (EDGES,), (integers(5, low=-3),)],
    "gelu": [(X, True), (X, False), (EDGES, True), (EDGES, False)],
    "softmax": [(X, 2), (X, 0), (EDGES, 0)],
    "log_softmax": [(X, 2), (X, 0), (EDGES, 0)],
    "sparse_crossentropy": [(integers(2, 3), X), (integers(3), X[0] * 100), (integers(), X[0, 0])],
    "layer_norm": [
        (X, (2,), floats(4), floats(4, seed=1), 1e-3),
        (X, (1, 2), floats(3, 4), None, 0.1),
        (X, (1,), None, floats(3), 1e-3),
    ],
    "lstm": [
        (*LSTM, floats(8), None, None, None, None),
        (*LSTM, None, None, None, None, None),
        (*LSTM, floats(8), HOLES, None, None, None),
        (*LSTM, None, HOLES & HOLES[:, :1], None, None, None),
        (*LSTM, floats(8), floats(2, 3) > 0, floats(2, 2), None, None),
        (*LSTM, floats(8), floats(2, 3) > 0, floats(2, 2), ops.softsign, ops.relu),
    ],
    "gru": [
        (*GRU, floats(2, 6), None, None, True, None, None),
        (*GRU, None, None, None, True, None, None),
        (*GRU, floats(2, 6), HOLES, None, True, None, None),
        (*GRU, floats(6), floats(2, 3) > 0, floats(2, 2), False, ops.softsign, None),
    ],
    "ctc": [(np.int32([[2, 0], [1, 3]]), X, np.int32([1, 2]), np.int32([2, 3]), 0)],
    "inverse": [(floats(2, 3, 3) + np.eye(3, dtype="float32") * 4,)],
    "top_k_indices": [(X, 2, True), (X, 4, False), (integers(2, 6), 3, True)],
    "dynamic_update_slice": [
        (X, [0, 1, 2], floats(2, 2, 1)),
        (X, [0, np.array(1, "int32"), 0], X[:, :1] * 2),
    ],
    "overwrite_slice": [(integers(2, 3), [np.array(1, "int32"), 0], integers(1, 2, seed=1))],
    "partition_last": [(X[..., :3], 1)],
    "scatter_rows": [(X, np.int32([1, 2, 1]), floats(3, 3, 4))],
    "resample": [(IMAGE, (3, 8), "bilinear", False), (IMAGE, (2, 3), "bicubic", True)],
    "scalbn": [(X, integers(2, 3, 4, low=-9, high=9))],
    "histogram_1d": [(X.ravel(), 3, (-1.0, 1.0))],
    "roll_axis": [(X, 1, 2), (X, 0, 1)],
    "bincount_1d": [(integers(9), 6)],
    "vector_norm": [(X, 2, (0, 1, 2), True), (X, 3, (1,), False)],
    "sort_last": [(X,), (np.float32([1, 0, 1]),)],
    "conv_transpose_valid": [
        (IMAGE, floats(3, 2, 3, 4), (2, 3), (1, 1)),
        (X, floats(2, 3, 4), (1,), (2,)),
    ],
    "attention": [
        (QUERY, KEY, VALUE, mask, 0.3, causal, None, 0.0, None, None, None, False)
        for mask, causal in ((None, False), (MASK, False), (MASK[:, :, :1], True))
    ],
    "crossentropy_and_gradient": [(integers(3), X[0]), (integers(3), X[0] * 100)],
    "write_positions": [(floats(2, 3, 5, 4), floats(2, 2, 3, 4), np.int32([[0, 1], [4, 2]]))],
    "split_last": [(X, (1, 3))],
    "batch_norm_training": [
        (X, 2, floats(4), floats(4, seed=1), 1e-3),
        (IMAGE, 1, None, None, 0.1),
    ],
    "batch_norm_inference": [
        (IMAGE, 3, None, floats(4), 1e-3, floats(4, seed=1), floats(4, low=0))
    ],
    "crossentropy_in_chunks": [
        (X[0], floats(4, 5), bias, integers(3), floats(3), cap, wanted, 2)
        for bias, cap, wanted in (
            (floats(5), None, ("losses", "best", "rank", "x", "kernel", "bias")),
            (None, 1.5, ("kernel", "x")),
        )
    ],
}

# See test_cpu_kernels.py.
OWN = {"decode_attention", "matvec", "quantized_matmul"}
CUDNN = {("attention", "jax"), ("gru", "tensorflow"), ("lstm", "tensorflow")}


def _is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _bound(kernel, args):
    """Make `kernel` a function of the float arrays in `args`."""

    def function(primals):
        fill = iter(primals)

        def tensor(x):
            x, is_array = next(fill) if _is_float(x) else x, isinstance(x, np.ndarray)
            return ops.convert_to_tensor(x) if is_array else x

        return kernel(*tree.map_structure(tensor, args))

    return function


def _floats_in(args):
    return list(filter(_is_float, tree.flatten(args)))


def _value_and_grads(kernel, args):
    function, primals = _bound(kernel, args), _floats_in(args)
    if not primals or isinstance(ops.ones(1), np.ndarray):  # NumPy's gradients use no kernel
        return function(primals), []
    return function(primals), ops.grad(lambda xs: weighted_sum(function(xs)))(primals)


def test_every_kernel_has_cases(engine):
    assert local.engine.fused.keys() <= COMPOSITES.keys() & {*CASES, *OWN, *ops.__all__}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(2)
def test_kernels_equal_their_composite(engine, name, monkeypatch):
    kernel = local.engine.fused.get(name)
    if kernel is None:
        pytest.skip("it has no kernel")
    monkeypatch.setattr(local.engine, "fused", {})  # composites call each other
    taken = [a for a in CASES[name] if _bound(kernel, a)(_floats_in(a)) is not NotImplemented]
    if name == "integer_linear" and engine == "torch" and not taken:
        pytest.skip("this device has no kernel for it")
    if (name, engine) in CUDNN and not taken:
        pytest.skip("it needs cuDNN; see test_attention.py and test_cudnn_rnn.py")
    assert taken, "add a case that the kernel does not leave to the composite"

    def with_kernel(*args):  # some step aside when gradients are wanted
        result = kernel(*args)
        return COMPOSITES[name](*args) if result is NotImplemented else result

    for args in taken:
        fused, composite = (_value_and_grads(fn, args) for fn in (with_kernel, COMPOSITES[name]))
        assert_close(fused, composite)
        assert tree.map_structure(ops.dtype, fused) == tree.map_structure(ops.dtype, composite)


@pytest.mark.parametrize(
    ("name", "engine"),
    [sampled(n, e, name=f"{n}-{e}", one_in=4) for n in CASES for e in TRAINING_ENGINES],
    indirect=["engine"],
)
def test_composites_agree_between_engines(name, engine):
    for args in CASES[name]:
        composite = _bound(COMPOSITES[name], args)
        with cornu.use_backend("numpy"):
            reference = composite(_floats_in(args))
        assert_close(composite(_floats_in(args)), reference)


def test_composites_that_no_op_reaches():
    x, kernel, bias = CASES["linear"][0]
    assert_close(COMPOSITES["linear"](x, kernel, bias), x @ kernel + bias)
    scores = np.where(MASK, np.einsum("bqhd,bkhd->bhqk", QUERY, KEY) * 0.3, -1e9)
    expected = np.einsum("bhqk,bkhd->bqhd", special.softmax(scores, -1) * MASK, VALUE)
    assert_close(COMPOSITES["attention"](QUERY, KEY, VALUE, MASK, 0.3), expected)


@pytest.mark.parametrize("engine", ["torch", "tensorflow"], indirect=True)
def test_fused_adam_equals_the_rule(engine, monkeypatch):
    fused, taken, outcomes = local.engine.adam_in_place, [], []

    def spy(*args):
        taken.append(fused(*args))
        return taken[-1]

    for kernel in (spy, lambda *args: False):
        monkeypatch.setattr(local.engine, "adam_in_place", kernel)
        weights = [cornu.Variable(floats(3, 2)), cornu.Variable(0.5)]
        optimizer = cornu.optimizers.AdamW(0.1, 0.01, beta_1=0.7, beta_2=0.9, epsilon=0.05)
        for step in range(4):
            optimizer.apply([ops.transpose(floats(2, 3, seed=step)), floats(seed=step)], weights)
        outcomes.append([*weights, *optimizer.variables])
    assert taken == [True] * 4
    assert_close(*outcomes)


@pytest.mark.parametrize(("shape", "window"), [((2, 7, 5, 2), (3, 2)), ((2, 9, 3), (4,))])
def test_the_first_of_equal_values_gets_a_windows_gradient(training_engine, shape, window):
    x = integers(*shape, high=2).astype("float32")
    order = np.arange(x.size, dtype="float32").reshape(shape) / (2 * x.size)
    grad = ops.grad(lambda x: weighted_sum(ops.max_pool(x, window)))
    assert_close([grad(x), cornu.jit(grad)(x)], [grad(x - order)] * 2)
