"""A simplified recording gives what the function gives, and its loops copy no cache."""

import signal

import numpy as np
import pytest

import cornu
from cornu import ops
from cornu.common.state import local
from cornu.ir.graph import all_nodes
from cornu.transforms.recorded import Recorded
from tests.helpers import assert_close, floats, recorded

replaying = pytest.mark.parametrize("engine", ["torch", "jax"], indirect=True)
on_torch = pytest.mark.parametrize("engine", ["torch"], indirect=True)


def eagerly(fn, *arrays):
    with cornu.use_backend("numpy"):
        return fn(*arrays)


def ops_of(compiled):
    """List the ops of a function's one recording, on torch."""
    ((trace,),) = (cache.traces for cache in compiled._caches.values())
    return [node.op.removeprefix("fused.") for node in all_nodes(trace.program._recording.block)]


def _random_loop(seed):
    """Make a loop whose body updates, views, swaps and stacks matrices at random."""
    moves = [
        lambda i, a, b: ops.slice_update(a, (i, 0), b[1:2] + 1),
        lambda i, a, b: ops.slice_update(a, (0, i), b[:, :1]),
        lambda i, a, b: ops.slice_update(a, (i, i), b[:2, :2] * 2),
        lambda i, a, b: ops.transpose(a),
        lambda i, a, b: ops.reshape(ops.reshape(a, (2, 8))[::1], (4, 4)),
        lambda i, a, b: ops.copy(a),
        lambda i, a, b: ops.broadcast_to(a[0], (4, 4)),
        lambda i, a, b: a - b / 2,
        lambda i, a, b: ops.stack([a[0], b[1], a[3], a[2]]),
        lambda i, a, b: ops.stack([a, b], 1)[:, 0],
        lambda i, a, b: ops.cond(i == 1, lambda: a, lambda: b),
        lambda i, a, b: ops.zeros((4, 4)),
    ]

    def body(i, *carried, outer):
        rng, values = np.random.default_rng(seed), list(carried)
        seen = [*values, outer]
        for _ in range(rng.integers(2, 7)):
            at, move = rng.integers(3), moves[rng.integers(3 if rng.random() < 0.5 else len(moves))]
            source = values[at] if rng.random() < 0.8 else seen[rng.integers(len(seen))]
            values[at] = move(i, source, seen[rng.integers(len(seen))])
            seen.append(values[at])
        return i + 1, *(x if rng.random() < 0.85 else seen[rng.integers(len(seen))] for x in values)

    def run(x, count):
        start = 0, x, x, ops.zeros((4, 4))
        return ops.while_loop(lambda i, *_: i < count, lambda *v: body(*v, outer=x), start), x

    return run


@pytest.mark.parametrize("first", range(0, 200, 50))
@on_torch
def test_random_loops(engine, first):
    in_place = 0
    for seed in range(first, first + 50):
        compiled, x = recorded(fn := _random_loop(seed)), ops.convert_to_tensor(floats(4, 4))
        for count in np.int32([[3], [0], [3]]):
            assert_close(compiled(x, count), eagerly(fn, floats(4, 4), count))
        in_place += "overwrite_slice" in ops_of(compiled)
    assert in_place > 5


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.one_in(6)
@replaying
def test_random_loops_compiled(engine, seed):
    fn, arrays = _random_loop(seed), (floats(4, 4), np.int32([3]))
    assert_close(recorded(fn, True)(*arrays), eagerly(fn, *arrays))


def _decoder(x, weights):
    """Two layers that keep their keys and values in one tensor, as KerasHub's do."""

    def step(i, x, cache, constant):
        layers = []
        for at in range(2):
            x = ops.tanh(ops.matmul(x, ops.transpose(constant) if at else constant))
            new = ops.reshape(x[:, :128], (2, 1, 2, 64))
            pair = [ops.slice_update(cache[:, at][:, k], (0, i, 0, 0), new + k) for k in (0, 1)]
            layers.append(ops.stack(pair, 1))
            query, mask = ops.reshape(x, (2, 1, 4, 64)), ops.arange(6) <= i
            y = ops.dot_product_attention(query, *(ops.repeat(t, 2, 2) for t in pair), mask=mask)
            x = x + ops.reshape(y, (2, 256))
        return i + 1, x, ops.stack(layers, 1), constant

    start = 0, x, ops.zeros((2, 2, 2, 6, 2, 64)), weights
    return ops.while_loop(lambda i, x, *_: (i < 5) & ops.all(x < 9), step, start)[1]


DECODER_INPUTS = floats(2, 256), floats(256, 256) / 32


@pytest.mark.parametrize("optimize", ["auto", True])
@replaying
def test_a_kv_cache(engine, optimize):
    compiled = recorded(_decoder, optimize)
    for _ in range(2):
        assert_close(compiled(*DECODER_INPUTS), eagerly(_decoder, *DECODER_INPUTS), 1e-4)
    if engine == "torch":
        found = ops_of(compiled)
        assert [found.count(op) for op in ("overwrite_slice", "matvec", "decode_attention")] == [
            4,
            2,
            2,
        ]
        assert not {"stack", "transpose", "dynamic_update_slice"} & set(found)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*runs uncompiled")
@on_torch
def test_jit_compiles_a_loops_body(engine):
    assert_close(cornu.jit(_decoder)(*DECODER_INPUTS), eagerly(_decoder, *DECODER_INPUTS), 1e-4)


@replaying
def test_results_and_variables_share_no_memory(engine):
    a, b = cornu.Variable([1.0]), cornu.Variable([2.0])

    def swap():
        old = ops.copy(a)
        a.assign(b)
        b.assign(old)
        return old, ops.ones(1)

    compiled = recorded(swap)
    first = compiled()
    if engine == "torch":
        compiled()[1].zero_()
        compiled()
    assert_close([*first, a, b], list(np.float32([[1], [1], [2], [1]])))
    assert_close(compiled(), list(np.float32([[2], [1]])))


@replaying
def test_a_bad_index_in_a_loop_changes_nothing(engine):
    table, total = cornu.layers.Embedding(3, 1, "ones"), cornu.Variable(0.0)
    table.build()

    def step(i):
        total.assign_add(table(i[None])[0, 0])
        return i + 1

    compiled = recorded(lambda n: ops.while_loop(lambda i: i < n, step, 0))
    compiled(np.array(3, "int32"))
    with pytest.raises(IndexError, match="index 3"):
        compiled(np.array(5, "int32"))
    assert float(total) == 3


@pytest.mark.parametrize(
    "fn", [lambda x: x * float(x[0]), ops.grad(ops.prod), lambda x: x[ops.nonzero(x)[0]]]
)
@replaying
def test_what_has_no_recording_runs_otherwise(engine, fn):
    compiled, x = Recorded(fn, fn, "auto", tuple), floats(3)
    assert_close(compiled(ops.convert_to_tensor(x)), eagerly(fn, x))
    assert not compiled.is_recordable


@on_torch
def test_ctrl_c_ends_a_loop(engine, monkeypatch):
    calls = []

    def sin(x):
        calls.append(x)
        signal.raise_signal(signal.SIGINT)
        return x

    monkeypatch.setattr(local.engine, "sin", sin)
    with pytest.raises(KeyboardInterrupt):
        recorded(lambda x: ops.while_loop(lambda x: x > 0, ops.sin, x, 9))(ops.ones(()))
    assert len(calls) == 1
