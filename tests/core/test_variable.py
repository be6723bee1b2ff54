"""Variables on their own, in cornu's ops, and in each engine's native code."""

import copy
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch

import cornu
from cornu import Variable, ops
from cornu.common.errors import BackendError, ShapeError

A = np.array([[1.0, 2.0], [3.0, 4.0]], "float32")


def same(x, expected):
    np.testing.assert_allclose(ops.convert_to_numpy(x), expected, rtol=1e-6)


def test_assignment(engine):
    v = Variable(A)
    v.assign_add(A)
    v.assign_sub(1)
    same(v, 2 * A - 1)
    with pytest.raises(ShapeError, match=r"\(2, 2\).*\(3,\)"):
        v.assign(np.ones(3))
    same(v, 2 * A - 1)


def test_a_variable_shares_memory_with_nothing(engine):
    source = A.copy()
    first, second = Variable(source), Variable("zeros", (2, 2))
    second.assign(first)
    read, snapshot = first.numpy(), ops.copy(first)
    source += 1
    read += 1
    same(first, A)
    first.assign(A * 0)
    same(second, A)
    same(snapshot, A)


@pytest.mark.parametrize(
    ("value", "dtype"), [(1.0, "float32"), (1, "int32"), (True, "bool"), (np.ones(2), "float32")]
)
def test_the_dtype_comes_from_the_value(engine, value, dtype):
    assert Variable(value).dtype == ops.dtype(Variable(value).value) == dtype


def test_jax_warns_of_64_bits():
    cornu.set_backend("jax")
    with pytest.warns(UserWarning, match="float32 instead of float64"):
        assert Variable(1.0, dtype="float64").dtype == "float32"


def test_copies_are_independent(engine):
    v = Variable(A, trainable=False, name="v")
    for twin in (copy.deepcopy(v), pickle.loads(pickle.dumps(v))):
        assert (twin.path, twin.trainable) == ("v", False)
        twin.assign_add(1)
        same(twin, A + 1)
    same(v, A)


def test_stateless_scopes_nest_and_change_nothing(engine):
    v, w = Variable(1.0), Variable(2.0)
    with cornu.StatelessScope([(v, 10.0)]) as outer:
        with cornu.StatelessScope() as inner:
            w.assign(v + w)
        same(w, 2)
    same(inner.get_current_value(w), 12)
    assert outer.get_current_value(w) is None
    same([v, w], [1, 2])


def test_initialization_can_wait(engine):
    calls = []

    def counting(shape, dtype):
        calls.append(shape)
        return np.ones(shape)

    with cornu.StatelessScope(initialize_variables=False):
        loaded, used = Variable(counting, (1,)), Variable(counting, (2,))
    loaded.assign([5.0])
    same(ops.concatenate([loaded, used]), [5, 1, 1])
    assert calls == [(2,)]


BINARY = "add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne".split()


@pytest.mark.parametrize("name", BINARY)
def test_operators_work_on_either_side(engine, name):
    apply, v, b = getattr(operator, name), Variable(A), A.T + 0.5
    for other in (b, Variable(b), ops.convert_to_tensor(b)):
        same(apply(v, other), apply(A, b))
        if engine != "jax" or not ops.is_tensor(other):  # which is JAX's own operator; see below
            same(apply(other, v), apply(b, A))
    if name != "matmul":
        same(apply(v, 2), apply(A, 2))
        same(apply(2, v), apply(2, A))


@pytest.mark.native_jax
@pytest.mark.parametrize("name", BINARY)
def test_jax_operators_take_variables_with_or_without_jax_array(name, monkeypatch):
    cornu.set_backend("jax")
    apply, v, b = getattr(operator, name), Variable(A), ops.convert_to_tensor(A.T + 0.5)
    same(apply(b, v), apply(A.T + 0.5, A))
    monkeypatch.delattr(Variable, "__jax_array__")
    same(apply(b, v), apply(A.T + 0.5, A))


def test_ops_take_variables_inside_lists(engine):
    v, size = Variable(A), Variable(4)
    same(ops.concatenate([v, A, v]), np.concatenate([A] * 3))
    same(ops.stack([v, v]), np.stack([A, A]))
    same(ops.split(v, 2)[1], A[1:])
    same(ops.reshape([v, v], (-1,)), np.tile(A.ravel(), 2))
    same(ops.reshape(v, [size]), A.ravel())
    same(ops.squeeze([v]), A)
    same([-v, abs(v), v[::-1]], [-A, A, A[::-1]])


@pytest.mark.native_jax
def test_jax_transforms_take_variables_and_hand_back_copies():
    cornu.set_backend("jax")
    v = Variable(A, name="v")
    same(jax.jit(lambda v: v * 2)(v), 2 * A)
    same(jax.vmap(lambda row: ops.sum(row))(v), A.sum(1))
    same(jnp.sin(v), np.sin(A))
    same(jnp.concatenate([v, v]), np.concatenate([A, A]))
    same(jax.lax.neg(v.value), -A)
    grad = jax.grad(lambda p: jnp.sum(p["v"] ** 2))({"v": v})["v"]
    assert grad is not v and grad.path == "v"
    with pytest.raises(BackendError, match="copy of 'v'"):
        grad.assign(A)
    same(v, A)
    v.assign(grad)
    same(v, 2 * A)
    assert cornu.tree.flatten([v]) == [v]


def test_optax_updates_variables():
    cornu.set_backend("jax")
    results = []
    for params in ([Variable(A)], [jnp.asarray(A)]):
        rule = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1))
        state = rule.init(params)
        for _ in range(2):
            grads = jax.grad(lambda p: jnp.sum(p[0] ** 2))(params)
            updates, state = rule.update(grads, state, params)
            params = optax.apply_updates(params, updates)
        results.append(params[0])
    same(*results)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap, jax.checkpoint])
@pytest.mark.parametrize("inside_cornu", [False, True])
def test_a_write_under_someone_elses_jax_trace_is_refused(transform, inside_cornu):
    cornu.set_backend("jax")
    v = Variable(1.0, name="total")
    write = transform(lambda x: v.assign(jnp.sum(x)))
    with pytest.raises(BackendError, match=r"'total' inside a trace.*cornu\.jit"):
        (cornu.jit(write) if inside_cornu else write)(jnp.ones(2))
    assert float(v.value) == 1


def test_reading_under_a_jax_trace_after_a_switch_leaves_no_tracer():
    v = Variable(A)
    cornu.set_backend("jax")
    same(jax.jit(lambda: v * 2)(), 2 * A)
    assert not isinstance(v.value, jax.core.Tracer)


def test_torch_functions_take_variables():
    cornu.set_backend("torch")
    v = Variable(A)
    same(torch.cat([v, v]), np.concatenate([A, A]))
    same(torch.nn.functional.linear(ops.ones(2), weight=v), A.sum(1))
    torch.sum(torch.square(v)).backward()
    same(v.value.grad, 2 * A)
    v.trainable = False
    assert not v.value.requires_grad


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "tf.function"])
def test_tensorflow_functions_and_tapes_take_variables(wrap):
    v, frozen = Variable(A), Variable(A, trainable=False)
    cornu.set_backend("tensorflow")

    @wrap
    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(frozen.value)
            loss = tf.reduce_sum(tf.square(v)) + tf.reduce_sum(tf.concat([frozen, frozen], 0))
        return tape.gradient(loss, {"v": v, "frozen": frozen})

    grads = gradients()
    same(grads["v"], 2 * A)
    same(grads["frozen"], np.full((2, 2), 2))
