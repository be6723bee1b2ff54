import numpy as np
import pytest

import cornu
from cornu import ops
from cornu.common.errors import ShapeError
from tests.helpers import assert_close, floats

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
XS = floats(4, 3)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Wrap a function to run it one way or the other."""
    return cornu.jit if request.param == "jit" else lambda fn: fn


@pytest.fixture
def run_loop(run, request):
    """Like `run`. torch cannot compile the gradient of a loop of unknown length, and says so."""

    def wrap(fn):
        def call(*args):
            if run is cornu.jit and cornu.config.backend() == "torch":
                with pytest.warns(UserWarning, match="runs uncompiled"):
                    return run(fn)(*args)
            return run(fn)(*args)

        return call

    return wrap


def test_cond(engine, run):
    @run
    def choose(x):
        return ops.cond(ops.sum(x) > 0, lambda: {"y": x * 2, "n": 1}, lambda: {"y": -x, "n": 0})

    for x, y, n in (([1, 2], [2, 4], 1), ([-3, 1], [3, -1], 0)):
        assert_close(choose(np.float32(x)), {"y": np.float32(y), "n": n})


def test_cond_writes_in_the_branch_taken_only(engine, run):
    ups, downs = cornu.Variable(0.0), cornu.Variable(0.0)

    def bump(variable, by):
        variable.assign_add(by)

    step = run(lambda x: ops.cond(x > 0, lambda: bump(ups, x), lambda: bump(downs, ups + x)))
    for x in (1, 2, -10, 4):
        assert step(np.array(x, "float32")) is None
    assert (float(ups), float(downs)) == (7, -7)


def test_cond_gradient(training_engine, run):
    w = cornu.Variable(3.0)
    gradient = run(cornu.value_and_grad(lambda x: ops.cond(x > 0, lambda: w**2 * x, lambda: -w), w))
    assert_close(gradient(ops.array(2.0)), (18.0, 12.0))
    assert_close(gradient(ops.array(-2.0)), (-3.0, -1.0))


def test_traced_branches_must_agree(compiling_engine):
    with pytest.raises(ShapeError, match="branches of `cond`"):
        cornu.jit(lambda x: ops.cond(x[0] > 0, lambda: x, lambda: x[:1]))(XS[0])


@pytest.mark.parametrize(("reverse", "unroll"), [(False, 1), (True, 1), (False, 2), (True, True)])
def test_scan(engine, run, reverse, unroll):
    def body(carry, x):
        total = carry["total"] * 0.5 + x[0] * x[1]
        return {"total": total, "steps": carry["steps"] + 1}, (total, None)

    def scan(xs):
        start = {"total": ops.zeros(3), "steps": 0}
        return ops.scan(body, start, (xs, xs + 1), reverse=reverse, unroll=unroll)

    total, totals = np.zeros(3), np.zeros((4, 3))
    for i in range(4)[:: -1 if reverse else 1]:
        totals[i] = total = total * 0.5 + XS[i] * (XS[i] + 1)
    carry, (ys, nothing) = run(scan)(XS)
    assert_close((carry, ys), ({"total": total, "steps": 4}, totals))
    assert nothing is None


def test_scan_by_length_writes_variables(engine, run):
    count = cornu.Variable(1.0)

    def body(carry, _):
        count.assign(count * 2)
        return count + carry, count

    scan = run(lambda start: ops.scan(body, start, length=3))
    assert_close(scan(np.array(0, "float32")), (14.0, np.float32([2, 4, 8])))
    assert_close(scan(np.array(0, "float32")), (112.0, np.float32([16, 32, 64])))
    assert float(count) == 64


def test_scan_gradient_with_writes(training_engine, run):
    w, steps = cornu.Variable(2.0), cornu.Variable(0, trainable=False)

    def body(carry, x):
        steps.assign_add(1)
        return w * carry + x, carry

    def loss(xs):
        last, earlier = ops.scan(body, 1.0, xs)
        return last + ops.sum(earlier)  # w^3 + 2w^2 + 4w + 7

    assert_close(run(cornu.value_and_grad(loss, w))(np.float32([1, 2, 3])), (31.0, 24.0))
    assert int(steps) == 3


def test_cond_inside_scan_writes_variables(engine, run):
    total = cornu.Variable(0.0)

    def body(carry, x):
        return carry, ops.cond(x > 0, lambda: total.assign_add(x), lambda: x)

    ys = run(lambda xs: ops.scan(body, (), xs)[1])(np.float32([1, -5, 2]))
    assert_close((ys, total), (np.float32([1, -5, 3]), 3.0))


def test_scan_of_unknown_length():
    import tensorflow as tf

    cornu.set_backend("tensorflow")
    scan = tf.function(
        lambda xs: ops.scan(lambda c, x: (c + x, c + x), ops.zeros_like(xs[0]), xs)[1],
        input_signature=[tf.TensorSpec((None, None))],
    )
    assert_close(scan(XS), np.cumsum(XS, 0))


@pytest.mark.parametrize(
    ("body", "options", "words"),
    [
        (lambda c, x: (x, x), {"xs": XS}, "must keep shapes"),
        (lambda c, x: ([c], x), {"xs": XS}, "one structure"),
        (lambda c, x: (c, x), {"xs": XS, "length": 2}, "one positive length"),
        (lambda c, x: (c, x), {}, "one positive length"),
    ],
)
def test_scan_refuses(engine, body, options, words):
    with pytest.raises(ValueError, match=words):
        ops.scan(body, 0.0, **options)


@pytest.mark.parametrize(("limit", "steps"), [(None, 5), (2, 2), (0, 0)])
def test_while_loop(engine, run, limit, steps):
    def grow(x):
        return ops.while_loop(lambda x, n: x < 20, lambda x, n: (x * 2, n + 1), (x, 0), limit)

    assert_close(run(grow)(np.array(1, "float32")), (2.0**steps, steps))


def test_while_loop_reads_what_its_body_writes(engine, run):
    total = cornu.Variable(0)

    def body(n):
        total.assign_add(n)
        return n + 1

    count = run(lambda n: ops.while_loop(lambda _: total < 10, body, n))
    assert_close((count(np.array(1, "int32")), total), (5, 10))


@pytest.mark.parametrize("limit", [None, 8])
def test_while_loop_gradient(training_engine, limit):
    def power(x):
        return ops.while_loop(lambda y: y < 20, lambda y: y * x, 1.0, limit)

    assert_close(ops.grad(power)(3.0), 27.0)


def test_bounded_while_loop_gradient_compiles(training_engine, run_loop):
    def power(x):
        return ops.while_loop(lambda y: y < 20, lambda y: y * x, 1.0, maximum_iterations=8)

    assert_close(run_loop(ops.grad(power))(np.array(3, "float32")), 27.0)


def test_shapes_are_inferred_through_control_flow():
    def fn(x):
        x = ops.cond(ops.sum(x) > 0, lambda: x, lambda: -x)
        x = ops.while_loop(lambda y: ops.sum(y) < 9, lambda y: y * 2, x)
        return ops.scan(lambda c, row: (c + row, row[:2]), x[0], x)

    outputs = cornu.core.shape_inference.compute_output_spec(fn, cornu.KerasTensor((None, 3)))
    assert [y.shape for y in outputs] == [(3,), (None, 2)]


@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_a_branch_that_is_not_taken_gives_no_gradient(training_engine):
    w = cornu.Variable(2.0)

    def root(x):
        shifted = x + 1
        return ops.cond(x > 0, lambda: ops.sqrt(w * shifted), lambda: w * shifted) + shifted

    gradients = cornu.jit(lambda x: [ops.grad(root)(x), cornu.value_and_grad(root, w)(x)[1]])
    assert_close(gradients(np.float32(-3)), [3.0, -2.0])
    assert_close(gradients(np.float32(1)), [1.5, 0.5])
