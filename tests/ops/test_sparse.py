"""Sparse and ragged tensors give what their dense forms give."""

import numpy as np
import pytest
import scipy.sparse

import cornu
from cornu import ops
from cornu.common.state import local
from tests.helpers import assert_close, floats, integers
from tests.sampling import sampled

A, B = (floats(4, 3, seed=s) * (floats(4, 3, seed=s + 2) > 0.3) for s in (0, 1))
DENSE, KERNEL = floats(4, 3, low=0.5), floats(3, 2)
WITH, WITHOUT = ["jax", "tensorflow"], ["torch", "numpy"]
# A function of two sparse tensors, and whether its result is sparse.
CASES = {
    "abs": (lambda a, b: ops.abs(a), True),
    "round": (lambda a, b: ops.round(a, 1), True),
    "cast": (lambda a, b: ops.cast(a, "int32"), True),
    "exp": (lambda a, b: ops.exp(a), False),
    "add": (ops.add, True),
    "subtract": (ops.subtract, True),
    "maximum": (ops.maximum, True),
    "multiply": (ops.multiply, True),
    "add dense": (lambda a, b: ops.add(a, DENSE), False),
    "multiply dense": (lambda a, b: ops.multiply(DENSE[:, :1], a), True),
    "multiply number": (lambda a, b: ops.multiply(a, 2), True),
    "multiply and grow": (lambda a, b: ops.multiply(a, floats(2, 4, 3)), False),
    "divide": (lambda a, b: ops.divide(a, DENSE[0]), True),
    "matmul": (lambda a, b: ops.matmul(a, KERNEL), False),
    "matmul from the left": (lambda a, b: ops.matmul(floats(2, 2, 4), a), False),
    "matmul both": (lambda a, b: ops.matmul(a, ops.transpose(b)), False),
    "sum": (lambda a, b: ops.sum(a, 0), True),
    "sum all": (lambda a, b: ops.sum(a), False),
    "mean": (lambda a, b: ops.mean(a, axis=-1, keepdims=True), True),
    "reshape": (lambda a, b: ops.reshape(a, (2, -1, 2)), True),
    "axes": (lambda a, b: ops.squeeze(ops.transpose(ops.expand_dims(a, (0, 2))), -1), True),
    "concatenate": (lambda a, b: ops.concatenate([a, b, a], -1), True),
    "concatenate dense": (lambda a, b: ops.concatenate([a, DENSE]), False),
    "take": (lambda a, b: ops.take(KERNEL, ops.cast(a, "int32"), 0), False),
}


def sparse(x):
    return ops.convert_to_tensor(scipy.sparse.csr_matrix(x), sparse=True)


@pytest.mark.parametrize(
    ("name", "engine"),
    [sampled(n, e, name=f"{n}-{e}", one_in=8 if e == "jax" else 2) for n in CASES for e in WITH],
    indirect=["engine"],
)
def test_sparse_ops(name, engine):
    fn, stays = CASES[name]
    with cornu.use_backend("numpy"):
        expected = fn(A, B)
    for result in (fn(sparse(A), sparse(B)), cornu.jit(fn)(sparse(A), sparse(B))):
        assert local.engine.is_sparse(result) == stays
        assert (ops.dtype(result), ops.shape(result)) == (expected.dtype.name, expected.shape)
        assert_close(ops.convert_to_numpy(result), expected)
    symbol = fn(*[cornu.KerasTensor(A.shape, sparse=True)] * 2)
    assert (symbol.shape, symbol.sparse) == (expected.shape, stays)


@pytest.mark.parametrize("engine", WITH, indirect=True)
def test_sparse_results_on_request(engine):
    ids = integers(3, 4, high=5)
    for fn in (
        lambda x, **options: ops.one_hot(x, 4, 1, **options),
        lambda x, **options: ops.multi_hot(x, 4, **options),
        ops.bincount,
    ):
        result = fn(ids, sparse=True)
        assert local.engine.is_sparse(result)
        assert_close(ops.convert_to_numpy(result), fn(ids))
        assert fn(cornu.KerasTensor((None, 4), "int32"), sparse=True).sparse
    assert ops.is_tensor(sparse(A))
    assert not local.engine.is_sparse(ops.convert_to_tensor(sparse(A), sparse=False))


@pytest.mark.parametrize("engine", WITH, indirect=True)
def test_a_model_takes_sparse_inputs_and_learns_from_them(engine, tmp_path):
    inputs = cornu.Input((3,), sparse=True)
    cornu.Model(inputs, cornu.layers.Dense(2)(inputs)).save(tmp_path / "m.keras")
    model = cornu.saving.load_model(tmp_path / "m.keras")
    assert model.inputs[0].sparse
    gradients = cornu.value_and_grad(lambda x: ops.sum(model(x) ** 2), model.weights)
    assert_close(gradients(sparse(A)), gradients(A))


def test_sparse_tensors_pass_between_engines():
    with cornu.use_backend("tensorflow"):
        x = sparse(A)
    with cornu.use_backend("jax"):
        x = ops.convert_to_tensor(x)
        assert local.engine.is_sparse(x)
    with cornu.use_backend("torch"):
        assert_close(ops.add(x, 1), A + 1)


@pytest.mark.parametrize("engine", WITHOUT, indirect=True)
def test_other_engines_refuse_to_make_sparse_tensors(engine):
    for make in (
        lambda: sparse(A),
        lambda: ops.one_hot([1], 2, sparse=True),
        lambda: ops.bincount([1], sparse=True),
    ):
        with pytest.raises(ValueError, match=f"{engine} backend has no sparse tensors; jax and"):
            make()


ROWS = [[1.0, -2.0, 3.0], [], [4.0]]


@pytest.fixture
def ragged():
    import tensorflow as tf

    return tf.ragged.constant(ROWS)


@pytest.mark.parametrize("engine", ["tensorflow"], indirect=True)
def test_ragged_ops(engine, ragged):
    for fn, expected in (
        (lambda x: ops.add(ops.abs(x), x), [[2, 0, 6], [], [8]]),
        (lambda x: ops.where(ops.greater(x, 1), x, 0), [[0, 0, 3], [], [4]]),
        (lambda x: ops.cast(ops.relu(x), "int32"), [[1, 0, 3], [], [4]]),
        (lambda x: ops.concatenate([x, x], 1), [row * 2 for row in ROWS]),
        (lambda x: ops.take(np.arange(5) * 2, ops.cast(x, "int32"), 0), [[2, 6, 6], [], [8]]),
    ):
        assert fn(ragged).to_list() == cornu.jit(fn)(ragged).to_list() == expected
    assert_close(ops.sum(ragged, 1), np.float32([2, 0, 4]))
    assert ops.shape(ragged) == (3, None)
    assert ops.convert_to_tensor(ragged, ragged=True) is ragged
    symbol = cornu.Input((None,), ragged=True)
    assert (ops.exp(symbol).ragged, ops.sum(symbol, 1).ragged) == (True, False)
    assert not ops.convert_to_tensor(symbol, ragged=False).ragged
    with pytest.raises(TypeError, match=r"`ops\.sort` cannot do this with a ragged tensor"):
        ops.sort(ragged)


def test_ragged_tensors_are_padded_only_on_request(engine, ragged):
    padded = np.float32([[1, -2, 3], [0, 0, 0], [4, 0, 0]])
    assert_close(ops.convert_to_tensor(ragged, ragged=False), padded)
    if engine != "tensorflow":
        for use in (lambda: ops.exp(ragged), lambda: cornu.Input((None,), ragged=True)):
            with pytest.raises(ValueError, match="no ragged tensors; tensorflow has"):
                use()


@pytest.mark.parametrize("as_dataset", [False, True])
def test_ragged_data_reaches_a_ragged_input(as_dataset):
    import tensorflow as tf

    cornu.set_backend("tensorflow")
    rows, layers = [[1, 2, 3], [4], [2, 2]], cornu.layers
    ids = cornu.Input((None,), dtype="int32", ragged=True)
    x, lstm = (table := layers.Embedding(5, 2))(ids), layers.LSTM(2)
    model, given = cornu.Model(ids, [ops.mean(x, 1), lstm(x)]), tf.ragged.constant(rows)
    model.compile("sgd", ["mse", "mse"])
    model.fit(given, [np.ones((3, 2))] * 2, batch_size=2, verbose=0)
    given = tf.data.Dataset.from_tensor_slices(given).batch(2) if as_dataset else given
    each = [table(np.array([row])) for row in rows]
    wanted = [np.concatenate([fn(x) for x in each]) for fn in (lambda x: np.mean(x, 1), lstm)]
    assert_close(model.predict(given, verbose=0), wanted)
