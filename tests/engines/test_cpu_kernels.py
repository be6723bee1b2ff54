"""cornu's own kernels against NumPy in float64: every stored form, at sizes that fill no tile."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import cornu
from cornu import ops
from cornu.common.registry import record_dispatches
from cornu.common.state import local
from cornu.engines.quantized_matrix import QuantizedMatrix
from cornu.ops.composites import matvec
from cornu.ops.nn.attention import decode_attention
from cornu.quantizers.matmul import quantized_matmul
from tests.helpers import assert_close, floats, integers

with_kernels = pytest.mark.parametrize("engine", ["torch", "jax"], indirect=True)
# The dtype of the codes, their packed axis, whether they are transposed, and their groups.
FORMS = [
    *(("int8", None, transposed, 0) for transposed in (False, True)),
    *(("int8", 1, transposed, block) for transposed in (False, True) for block in (0, 32, 13)),
    *(("int8", 0, False, block) for block in (0, 32, 13)),
    *(("uint8", packed, False, order) for packed in (None, 1) for order in ("sorted", "mixed")),
]
each_form = pytest.mark.parametrize("form", FORMS, ids=str)


def stored(form, inputs=397, outputs=203):
    """Give a matrix of tensors, and the floats that it stands for."""
    dtype, packed, transposed, block = form
    span, groups = 256 if packed is None else 16, None
    low = -span // 2 if dtype == "int8" else 0
    codes, zero = integers(inputs, outputs, low=low, high=low + span), None
    if not block:
        scale = floats(outputs, low=span * 5, high=span * 9)
        exact = codes / scale.astype(float)
    else:
        ids = np.arange(inputs) // (block if isinstance(block, int) else 16)
        ids = np.random.default_rng(0).permutation(ids) if block == "mixed" else ids
        zero = integers(ids.max() + 1, outputs, low=low, high=low + span).astype(dtype)
        scale = floats(*zero.shape, low=0.05 / span, high=0.1 / span)
        exact = (codes - zero[ids]) * scale[ids].astype(float)
        block, groups = (block, None) if isinstance(block, int) else (0, np.float32(ids))
    if transposed:
        codes, scale, zero = codes.T, scale.T, zero if zero is None else zero.T
    shape = codes.shape
    if packed is not None:
        even = np.pad(codes, [(0, n % 2 * (at == packed)) for at, n in enumerate(shape)])
        first, second = (even.take(range(at, even.shape[packed], 2), packed) for at in (0, 1))
        codes = (first & 15) | (second << 4)
    fields = codes.astype(dtype), shape, transposed, packed, scale, zero, block, groups
    tensors = [ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x for x in fields]
    return QuantizedMatrix(*tensors), exact


def by_kernel(fn, *args):
    with record_dispatches() as calls:
        y = fn(*(ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x for x in args))
    assert calls[0].used_kernel or local.engine.is_accelerated()
    return y


@each_form
@with_kernels
@pytest.mark.one_in(2)
def test_products(engine, form):
    matrix, exact = stored(form)
    for rows in (1, 3, 8, 9, 37):
        x = floats(rows, len(exact))
        assert_close(by_kernel(quantized_matmul, x, *matrix), x @ exact)


@each_form
@pytest.mark.one_in(5)
def test_gradients(training_engine, form):
    matrix, exact = stored(form)
    x = floats(2, len(exact))
    slope = ops.grad(lambda x: ops.sum(ops.square(quantized_matmul(x, *matrix))) / 2)
    assert_close(slope(x), x @ exact @ exact.T)
    assert_close(ops.jvp(slope, (x,), (x * 2,))[1], 2 * x @ exact @ exact.T)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(17, 4203), (4203, 17), (256, 256)])
@with_kernels
def test_floats(engine, transposed, shape):
    matrix, bias = floats(*shape) / 64, floats(shape[1])
    for rows in (1, 2, 515):
        x, given = floats(rows, shape[0]), matrix.T if transposed else matrix
        assert_close(by_kernel(matvec, x, given, transposed, bias), np.float64(x) @ matrix + bias)


@with_kernels
def test_under_transforms(engine):
    matrix, exact = stored(FORMS[3])
    x = floats(2, 3, len(exact))

    def product(x):
        return quantized_matmul(x, *matrix)

    slope, summed = ops.grad(lambda x: ops.sum(product(x))), exact.sum(1) + 0 * x
    assert_close(ops.vectorized_map(product, x), x @ exact)
    assert_close(ops.vectorized_map(slope, x), summed)
    compiled = cornu.jit(lambda x: (product(x), slope(x)))
    for rows in (3, 2, 1):
        assert_close(compiled(x[0, :rows]), (x[0, :rows] @ exact, summed[0, :rows]))
    assert_close(product(ops.cast(x[0], "bfloat16")), x[0] @ exact, 2e-2)
    assert product(ops.zeros((0, len(exact)))).shape == (0, exact.shape[1])


@with_kernels
def test_the_engines_own_derivatives(engine):
    matrix, exact = stored(FORMS[0])
    x, library = ops.convert_to_tensor(floats(2, len(exact))), __import__(engine)
    transforms = library if engine == "jax" else library.func
    moved = transforms.jvp(lambda x: quantized_matmul(x, *matrix), (x,), (x,))[1]
    assert_close(moved, floats(2, len(exact)) @ exact)
    slope = transforms.grad(lambda x: quantized_matmul(x, *matrix).sum())(x)
    assert_close(slope[0], exact.sum(1))


@with_kernels
def test_a_scale_gets_its_gradient(engine):
    matrix, exact = stored(FORMS[0])
    x = floats(2, len(exact))

    def total(scale):
        return ops.sum(quantized_matmul(ops.convert_to_tensor(x), *matrix._replace(scale=scale)))

    assert_close(ops.grad(total)(matrix.scale) * matrix.scale, -(x @ exact).sum(0))


@pytest.mark.parametrize("part", ["codes", "scale", "zero", "groups"])
@with_kernels
def test_parts_of_another_shape_never_reach_a_kernel(engine, part):
    matrix, exact = stored(FORMS[-1])
    short = matrix._replace(**{part: getattr(matrix, part)[:-1]})
    assert (
        local.engine.fused["quantized_matmul"](ops.ones((1, len(exact))), *short) is NotImplemented
    )


@pytest.mark.parametrize("heads_first", [False, True])
@pytest.mark.parametrize(("heads", "groups", "depth"), [(4, 4, 64), (9, 3, 29), (8, 1, 32)])
@with_kernels
def test_attention_for_one_query(engine, heads, groups, depth, heads_first):
    query, shape = floats(4, 1, heads, depth), (4, 70, groups, depth)
    key, value, mask = floats(*shape), floats(*shape, seed=1), floats(4, 70) > 0
    mask[1], mask[2, :40], key[3] = False, False, key[3] * 40
    scores = np.einsum("bhd,bkhd->bhk", np.float64(query[:, 0]), key.repeat(heads // groups, 2)) / 4
    weights = special.softmax(np.where(mask[:, None], scores, -1e9), 2) * mask[:, None]
    expected = np.einsum("bhk,bkhd->bhd", weights, value.repeat(heads // groups, 2))[:, None]
    pair = [x.transpose(0, 2, 1, 3) if heads_first else x for x in (key, value)]
    assert_close(by_kernel(decode_attention, query, *pair, mask, 0.25, heads_first), expected, 1e-4)
    query[0, 0, 0, 0] = np.nan
    assert np.isnan(
        ops.convert_to_numpy(by_kernel(decode_attention, query, *pair, mask, 0.25, heads_first))[
            0, 0, 0
        ]
    ).all()


@pytest.mark.parametrize("engine", ["torch"], indirect=True)
def test_the_number_of_threads_changes_no_bit(engine):
    import torch

    (matrix, exact), before, found = stored(FORMS[3]), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            xs = [floats(rows, len(exact)) for rows in (1, 20)]
            found.append([by_kernel(quantized_matmul, x, *matrix) for x in xs])
    finally:
        torch.set_num_threads(before)
    assert_close(*found, tolerance=0)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("packed", [None, 1])
@pytest.mark.parametrize(
    ("inputs", "block"), [(20, 5), (24, 6), (33, 0), (64, 0), (96, 48), (96, 32)]
)
@pytest.mark.parametrize("engine", ["openvino"], indirect=True)
def test_openvinos_compressed_weights(engine, inputs, block, packed):
    matrix, exact = stored(("int8", packed, False, block), inputs)
    compiled = cornu.jit(lambda x: quantized_matmul(x, *matrix))
    for x in (floats(1, inputs), floats(18, inputs)):
        assert_close(compiled(x), x @ exact)


PROGRAM = """
import cornu
layer = cornu.layers.Dense(256, kernel_initializer="ones")
layer.build((1, 256))
layer.quantize("int8")
print(round(float(layer(cornu.ops.ones((1, 256)))[0, 0])))
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("setup", ["usual", "no compiler", "off", "no folder", "damaged"])
def test_building(backend, setup, tmp_path):
    (tmp_path / "file").touch()
    more = {"CORNU_BACKEND": backend, "KERAS_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""} | {
        "no compiler": {"CXX": str(tmp_path / "absent")},
        "off": {"CORNU_CPU_KERNELS": "0"},
        "no folder": {"KERAS_HOME": str(tmp_path / "file")},
    }.get(setup, {})
    for _ in range(1 + (setup == "damaged")):
        for library in tmp_path.glob("cpu_kernels/*"):
            library.write_bytes(b"")
        command = [sys.executable, "-c", PROGRAM]
        done = subprocess.run(command, env=os.environ | more, capture_output=True, text=True)
        assert done.stdout == "256\n", done.stderr
        assert ("could not build" in done.stderr) == (setup == "no compiler")
    kept = [path.stat().st_size > 0 for path in tmp_path.glob("cpu_kernels/*")]
    assert kept == [True] * (setup in ("usual", "damaged"))
