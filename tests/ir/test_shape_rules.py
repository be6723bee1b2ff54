import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cornu
from cornu import KerasTensor, ops
from cornu.common.errors import ShapeError
from cornu.core.shape_inference import compute_output_spec
from cornu.ir import Dim

SYMBOLS = {"a": Dim({("a",): 1}), "b": Dim({("b",): 1})}
LEAVES = st.sampled_from(["a", "b"]) | st.integers(-3, 6)


def expressions(*operators):
    return st.recursive(LEAVES, lambda e: st.tuples(st.sampled_from(operators), e, e), max_leaves=8)


POLYNOMIALS = expressions(operator.add, operator.sub, operator.mul)


def evaluate(expression, values):
    if isinstance(expression, tuple):
        return expression[0](*(evaluate(part, values) for part in expression[1:]))
    return values.get(expression, expression)


@settings(max_examples=400)
@given(
    expressions(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
    st.fixed_dictionaries({name: st.integers(1, 40) for name in SYMBOLS}),
)
def test_dims_compute_like_ints(expression, values):
    try:
        expected = evaluate(expression, values)
    except ZeroDivisionError:
        assume(False)
    assert eval(repr(evaluate(expression, SYMBOLS)), dict(values)) == expected


@given(POLYNOMIALS, POLYNOMIALS)
def test_symbols_cancel(first, second):
    p, q = evaluate(first, SYMBOLS), evaluate(second, SYMBOLS)
    assert (p + q - p, hash(p * q)) == (q, hash(q * p))
    assert type(p - p) is int
    if q != 0:
        assert (p * q // q, p * q % q) == (p, 0)


def test_new_dims_differ():
    assert Dim() != Dim()


def _shape(fn, *shapes):
    return compute_output_spec(fn, *map(KerasTensor, shapes)).shape


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: ops.reshape(x, (ops.shape(x)[0], -1)), (None, None)),
        (lambda x: ops.reshape(x, (*ops.shape(x)[:2], 2, -1)), (None, None, 2, 3)),
        (lambda x: ops.reshape(x, (ops.shape(x)[0] * ops.shape(x)[1], -1)), (None, 6)),
        (lambda x: x / ops.shape(x)[1], (None, None, 6)),
        (lambda x: x * ops.cast(ops.shape(x)[1], "float32"), (None, None, 6)),
        (lambda x: ops.arange(ops.shape(x)[1]), (None,)),
        (lambda x: ops.zeros((ops.shape(x)[0], 4)), (None, 4)),
        (lambda x: x[:, : ops.shape(x)[1] // 2], (None, None, 6)),
        (lambda x: cornu.random.dropout(x, 0.5, (None, 1, None), 1), (None, None, 6)),
    ],
)
def test_unknown_sizes_need_no_engine(fn, expected, monkeypatch):
    monkeypatch.delattr("cornu.core.shape_inference._on_engine")
    assert _shape(fn, (None, None, 6)) == expected


@pytest.mark.parametrize(
    "fn",
    [
        ops.add,
        ops.matmul,
        lambda a, b: ops.concatenate([a, b]),
        lambda a, b: ops.einsum("ij,ij->i", a, b),
        lambda a, b: ops.reshape(b, (3, -1)),
        lambda a, b: ops.broadcast_to(b, (2, 3)),
    ],
)
def test_mismatches_name_the_shapes(fn):
    with pytest.raises(ShapeError, match=r"\(2, 4\)"):
        _shape(fn, (None, 3), (2, 4))


def _native_join(engine):
    if engine == "jax":
        import jax.numpy as jnp

        return lambda x: jnp.concatenate([jnp.sin(x), x], -1)
    if engine == "torch":
        import torch

        return lambda x: torch.cat([torch.sin(x), x], -1)
    if engine == "tensorflow":
        import tensorflow as tf

        return lambda x: tf.concat([tf.sin(x), x], -1)
    return lambda x: np.concatenate([np.sin(x), x], -1)


def test_native_code_gets_native_tensors(engine):
    join, kernel, calls = (
        _native_join(engine),
        cornu.Variable(np.ones((6, 2), "f")),
        cornu.Variable(0),
    )

    def fn(inputs, scale):
        calls.assign_add(1)
        y = ops.matmul(join(inputs["x"] * scale), kernel)
        return {"y": y, "flat": ops.reshape(ops.argmax(y, -1), -1), "note": "text"}

    found = compute_output_spec(fn, {"x": KerasTensor((None, 4, 3))}, scale=2.0)
    assert (found["y"].shape, found["y"].dtype) == ((None, 4, 2), "float32")
    assert (found["flat"].shape, found["flat"].dtype) == ((None,), "int32")
    assert found["note"] == "text"
    assert int(calls) == 0
    assert _shape(join, (2, 3)) == (2, 6)


def test_tensor_methods_get_native_tensors(engine):
    def fn(x):
        return x.sum(-1) if engine != "tensorflow" else x[:, : x.get_shape()[1]][:, 0]

    assert _shape(fn, (None, 3)) == (None,)


def test_users_errors_come_through(engine):
    def fn(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        _shape(fn, (None, 3))
