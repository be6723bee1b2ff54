"""Steps that touch only some rows of a table, and sparse batches, against dense ones."""

import importlib
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import cornu
from cornu import layers, ops, optimizers
from cornu.layers.core.sparse_rows import SparseRows
from cornu.optimizers.rule import RuleOptimizer
from cornu.training import row_gradients, sparse_batches
from tests.helpers import assert_close, floats, integers
from tests.sampling import sampled

IDS, Y = integers(10, 3, high=9) * 7, floats(10, 1)  # with repeats, and a shorter last batch
TABLE = floats(100, 4, seed=2)


@pytest.fixture(autouse=True)
def by_rows(monkeypatch):
    """Count small tables as large, and list the names of those that are updated by rows."""
    monkeypatch.setattr(row_gradients, "_FEWEST_VALUES", 200)
    monkeypatch.setattr(sparse_batches, "_FEWEST_VALUES", 1)
    seen, update = set(), RuleOptimizer._update_rows

    def spy(self, table, *rest):
        seen.add(table.name)
        update(self, table, *rest)

    monkeypatch.setattr(RuleOptimizer, "_update_rows", spy)
    return seen


class Net(cornu.Model):
    def __init__(self, use="once", **options):
        super().__init__()
        self.table, self.use = layers.Embedding(100, 4, weights=TABLE, **options), use
        self.norm = layers.BatchNormalization()
        self.head = layers.Dense(1, kernel_initializer="ones")

    def call(self, ids):
        look_up = cornu.remat(self.table) if self.use == "remat" else self.table
        x = ops.sum(look_up(ids), 1)
        if self.use == "twice":
            x = x * self.table(ids[:, 0] + 1)
        if self.use == "tied":
            x = x + ops.mean(self.table.embeddings, 0)
        return self.head(self.norm(x))


def trained(model, optimizer, x=IDS, **options):
    model.compile(optimizer, "mse", **options)
    history = model.fit(x, Y, 4, 2, 0, shuffle=False).history
    return [model.get_weights(), [v.numpy() for v in optimizer.variables], history]


CASES = {
    "sgd": (lambda: optimizers.SGD(0.01), {}, True),
    "adagrad": (lambda: optimizers.Adagrad(0.1, global_clipnorm=0.5), {"use": "twice"}, True),
    "clipped": (lambda: optimizers.SGD(0.1, clipvalue=0.1, loss_scale_factor=8.0), {}, True),
    "tied": (lambda: optimizers.SGD(0.01), {"use": "tied"}, False),
    "remat": (lambda: optimizers.SGD(0.01), {"use": "remat"}, False),
    "penalty": (lambda: optimizers.SGD(0.01), {"embeddings_regularizer": "l2"}, False),
    "constraint": (lambda: optimizers.SGD(0.01), {"embeddings_constraint": "non_neg"}, False),
    "momentum": (lambda: optimizers.SGD(0.01, 0.9), {}, False),
    "decay": (lambda: optimizers.SGD(0.01, weight_decay=0.1), {}, False),
    "summed": (lambda: optimizers.SGD(0.01, gradient_accumulation_steps=2), {}, False),
}


@pytest.mark.parametrize(
    "case", [sampled(n, name=n, one_in=1 if n == "adagrad" else 4) for n in CASES]
)
def test_the_result_is_the_dense_one(training_engine, case, by_rows, monkeypatch):
    make, options, is_by_rows = CASES[case]
    found = trained(Net(**options), make(), steps_per_execution=2)
    assert by_rows == ({"embeddings"} if is_by_rows else set())
    monkeypatch.setattr(row_gradients, "_FEWEST_VALUES", 1 << 30)
    cornu.set_backend("numpy")
    assert_close(found, trained(Net(**options), make()), 2e-5)


@pytest.mark.parametrize("jit_compile", ["auto", sampled(True, name="jit", one_in=3)])
def test_lazy_adam_leaves_other_rows_alone(training_engine, jit_compile):
    table = layers.Embedding(100, 4, weights=TABLE, lazy_updates=True)
    model = cornu.Sequential([cornu.Input((), dtype="int32"), table])
    model.compile(optimizers.AdamW(0.1, 0.5, epsilon=1e-3), "mse", jit_compile=jit_compile)
    wanted, (mean, square) = TABLE.astype("float64"), np.zeros((2, 100, 4))
    for step, ids in enumerate(np.array([[3, 3, 5], [5, 7, 7], [3, 9, 0]]), 1):
        model.train_on_batch(ids, np.zeros((3, 4)))
        rows, counts = np.unique(ids, return_counts=True)
        grad = 2 * wanted[rows] * counts[:, None] / 12
        mean[rows] = 0.9 * mean[rows] + 0.1 * grad
        square[rows] = 0.999 * square[rows] + 0.001 * grad**2
        rate = 0.1 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        wanted[rows] = 0.95 * wanted[rows] - rate * mean[rows] / (square[rows] ** 0.5 + 1e-3)
    assert_close(table.embeddings.numpy(), wanted, 1e-5)
    with pytest.raises(IndexError, match="index 100"):
        model.train_on_batch(np.array([3, 100, 5]), np.zeros((3, 4)))
    assert_close(table.embeddings.numpy(), wanted, 1e-5)


def test_lazy_updates_are_saved_and_warn_where_they_cannot_apply():
    cornu.set_backend("numpy")
    assert "lazy_updates" not in layers.Embedding(3, 2).get_config()
    config = layers.Embedding(3, 2, lazy_updates=True).get_config()
    assert layers.Embedding.from_config(config).lazy_updates
    for use, optimizer in (("tied", optimizers.Adam()), ("once", optimizers.Lamb())):
        with pytest.warns(UserWarning, match="`lazy_updates` has no effect on"):
            trained(Net(use, lazy_updates=True), optimizer)


@pytest.mark.parametrize(
    "case",
    [sampled(n, name=n, one_in=1 if n == "sgd" else 4) for n in ("sgd", "adam", "lora", "other")],
)
def test_sparse_batches_give_what_dense_ones_do(training_engine, case, by_rows, monkeypatch):
    x = scipy.sparse.random(10, 2000, 0.002, "lil", random_state=0)
    x[8:] = 0  # a batch without entries

    def run(data):
        cornu.utils.set_random_seed(0)
        first = [layers.Rescaling(2.0, 1.0)] * (case == "other")
        dense = layers.Dense(3, "tanh", lora_rank=2 if case == "lora" else None)
        model = cornu.Sequential(
            [cornu.Input((2000,), sparse=case == "sgd"), *first, dense, layers.Dense(1)]
        )
        optimizer = optimizers.Adam(epsilon=1e-3) if case == "adam" else optimizers.SGD(1e-3)
        batches = [(data[:4], Y[:4]), (data[4:], Y[4:])]
        more = model.predict(data, 4, 0)
        return [trained(model, optimizer, data), more, model.evaluate(iter(batches), verbose=0)]

    dense = x.toarray()
    if case != "other":
        monkeypatch.setattr(scipy.sparse.csr_matrix, "toarray", pytest.fail)
        monkeypatch.setattr("cornu.layers.core.sparse_rows.SparseRows._as_tensor", pytest.fail)
    found = run(x)
    assert by_rows == {"sgd": {"kernel"}, "lora": {"lora_kernel_a"}}.get(case, set())
    cornu.set_backend("numpy")
    assert_close(found, run(dense), 2e-5)


@pytest.mark.parametrize("case", ["dense", "counts", "ops", "native", "returned"])
def test_a_subclass_gets_entries_if_only_dense_layers_read_them(training_engine, case, by_rows):
    x = scipy.sparse.random(10, 2000, 0.002, "csr", random_state=0)
    x = (x * 4).astype("int64") if case == "counts" else x

    class WideAndDeep(cornu.Model):
        def __init__(self):
            super().__init__()
            self.wide, self.deep = layers.Dense(1), layers.Dense(1)

        def call(self, inputs):
            wide = inputs["wide"]
            if case == "native":
                wide = wide * 1 if type(wide) is not SparseRows else wide.no_such_method()
            y = self.wide(2 * wide if case == "ops" else wide) + self.deep(inputs["deep"])
            return [y, wide] if case == "returned" else y

    def run(wide):
        cornu.utils.set_random_seed(0)
        (model := WideAndDeep()).compile("sgd", ["mse", None] if case == "returned" else "mse")
        model.fit(data := {"wide": wide, "deep": Y}, Y, 4, verbose=0, shuffle=False)
        return model.get_weights(), model.predict(data, 4, 0)

    found = run(x)
    assert by_rows == ({"kernel"} if case in ("dense", "counts") else set())
    cornu.set_backend("numpy")
    assert_close(found, run(x.toarray()), 2e-5)


@pytest.mark.parametrize("library", ["torch", "torch csr", "tensorflow", "jax"])
def test_engines_own_sparse_batches_stay_sparse(library):
    x = scipy.sparse.random(8, 2000, 0.002, random_state=0, dtype="float32").toarray()
    if library == "tensorflow":
        given = importlib.import_module(library).sparse.from_dense(x)
    elif library == "jax":
        given = importlib.import_module("jax.experimental.sparse").BCOO.fromdense(x, nse=40)
    else:
        given = importlib.import_module("torch").tensor(x)
        given = given.to_sparse_csr() if "csr" in library else given.to_sparse()
    with cornu.use_backend("numpy"):
        model = cornu.Sequential([cornu.Input((2000,)), layers.Dense(2)])
        with mock.patch.object(
            SparseRows, "times", autospec=True, side_effect=SparseRows.times
        ) as times:
            found = [model.predict(data, verbose=0) for data in (given, iter([given]))]
    assert times.call_count == 2
    assert_close(found, [x @ model.get_weights()[0]] * 2)


def test_a_sparse_batch_of_another_width_is_refused():
    model = cornu.Sequential([cornu.Input((2000,)), layers.Dense(1)])
    with cornu.use_backend("numpy"), pytest.raises(ValueError, match="expects shape"):
        model.predict(scipy.sparse.eye(4, 1999), verbose=0)
