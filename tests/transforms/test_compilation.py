"""`cornu.jit`."""

import gc
import weakref

import numpy as np
import pytest

import cornu
from cornu import Variable, layers, ops
from cornu.common.errors import BackendError
from cornu.core.masks import get_mask

pytestmark = pytest.mark.filterwarnings("error:.*runs uncompiled")
ONE = np.ones((), "float32")


def test_reads_and_writes_are_found_and_python_runs_only_while_tracing(compiling_engine):
    scale, total, runs = Variable(2.0), Variable(0.0), []

    @cornu.jit
    def step(x):
        runs.append(1)
        total.assign_add(scale * x)
        return {"total": total, "label": "done"}

    step(ONE)
    traced = len(runs)
    scale.assign(10.0)
    result = step(ONE)
    step(ONE)
    assert (float(result["total"]), result["label"], float(total)) == (12, "done", 22)
    assert len(runs) == traced and step.trace_count == 1


def test_variables_made_while_tracing_are_real(engine):
    class Counted(layers.Dense):
        def build(self, shape):
            super().build(shape)
            self.bias.assign([5.0])

    layer, mean = Counted(1, kernel_initializer="ones"), []

    @cornu.jit
    def step(x):
        if not mean:
            mean.append(cornu.metrics.Sum())
        return mean[0](layer(x))

    assert [float(step(np.ones((1, 2)))) for _ in range(2)] == [7, 14]
    assert layer.bias.numpy() == 5


def test_making_variables_on_every_run_is_refused():
    cornu.set_backend("jax")
    with pytest.raises(BackendError, match="new variables each time"):
        cornu.jit(lambda: Variable(1.0) * 2)()


def test_variables_inside_cond_and_scan_are_found(engine):
    up, down, gain = Variable(0.0), Variable(0.0), Variable(2.0)

    @cornu.jit
    def tally(xs):
        def turn(count, x):
            ops.cond(x > 0, lambda: up.assign_add(gain * x), lambda: down.assign_add(x))
            return count + 1, None

        return ops.scan(turn, 0, xs)[0]

    assert int(tally(np.array([1.0, -2.0, 3.0]))) == 3
    gain.assign(1.0)
    tally(np.array([1.0, -2.0, 3.0]))
    assert (float(up), float(down)) == (12, -4)


def test_it_traces_again_for_trainable_and_keeps_both_traces(compiling_engine):
    model = cornu.Sequential([cornu.Input((1,)), layers.Dense(1), layers.Dense(1)])
    count = cornu.jit(lambda: ops.convert_to_tensor(len(model.trainable_variables)))
    seen = []
    for frozen in (False, True, False, True):
        model.layers[0].trainable = not frozen
        layers.Dense(1).build((None, 1))  # other layers are none of its business
        seen.append(int(count()))
    assert seen == [4, 2, 4, 2] and count.trace_count == 2
    model.layers[1].bias.trainable = False
    assert int(count()) == 1


def test_it_traces_again_for_a_policy_or_a_setting(training_engine):
    layer = layers.Dense(1)
    call = cornu.jit(layer)
    assert ops.dtype(call(np.ones((1, 1)))) == "float32"
    layer.dtype_policy = "mixed_bfloat16"
    assert ops.dtype(call(np.ones((1, 1)))) == "bfloat16"
    draw = cornu.jit(lambda: cornu.random.uniform((), seed=1))
    native = float(draw())
    cornu.config.enable_portable_random()
    assert float(draw()) == float(cornu.random.uniform((), seed=1)) != native


def test_one_function_serves_every_engine_in_turn():
    total = Variable(0.0)
    add = cornu.jit(lambda x: total.assign_add(x))
    for name in ("jax", "tensorflow", "torch", "numpy") * 2:
        cornu.set_backend(name)
        assert ops.is_tensor(add(ONE))
    assert float(total) == 8 and add.trace_count == 3


def test_arguments(training_engine):
    @cornu.jit
    def fn(target, parts, *, twice):
        return target.assign_add(parts["x"] * (2 if twice else 1))

    a, b = Variable(0.0), Variable(0.0)
    for target, twice in ((a, True), (b, False), (a, False)):
        fn(target, {"x": ONE, "unused": None}, twice=twice)
    assert (float(a), float(b)) == (3, 1)


def test_swapped_and_returned_values_are_snapshots(training_engine):
    a, b = Variable([1.0]), Variable([2.0])

    @cornu.jit
    def swap():
        old = ops.copy(a)
        a.assign(b)
        b.assign(old)
        return a.value

    first = swap()
    assert (a.numpy(), b.numpy()) == (2, 1)
    swap()
    assert ops.convert_to_numpy(first) == 2


def test_masks_pass_in_and_out(training_engine):
    embed, pool = layers.Embedding(3, 2, mask_zero=True), layers.GlobalAveragePooling1D()
    vectors = cornu.jit(embed)(np.array([[1, 0]]))
    assert ops.convert_to_numpy(get_mask(vectors)).tolist() == [[True, False]]
    np.testing.assert_allclose(
        ops.convert_to_numpy(cornu.jit(pool)(vectors)), embed.get_weights()[0][1:2]
    )


def test_random_draws_differ_between_calls_and_equal_the_eager_ones(training_engine):
    draw = lambda: cornu.random.normal((3,))  # noqa: E731
    runs = []
    for fn in (draw, cornu.jit(draw)):
        cornu.utils.set_random_seed(3)
        runs.append([ops.convert_to_numpy(fn()) for _ in range(2)])
    np.testing.assert_allclose(*runs, atol=1e-6)
    assert not np.allclose(*runs[0])


def test_sizes_that_python_reads_stay_right(training_engine):
    fn = cornu.jit(lambda x: sum(x[i] * i for i in range(x.shape[0])))
    assert [float(fn(np.ones(n))) for n in (2, 3, 4, 2)] == [1, 3, 6, 1]


def test_untraceable_code_runs_uncompiled_with_one_warning_that_names_the_line(compiling_engine):
    total = Variable(0.0)

    @cornu.jit
    def step(x):
        total.assign_add(1.0)
        return x * 2 if float(x) > 0 else x

    line = step.__wrapped__.__code__.co_firstlineno + 3
    with pytest.warns(UserWarning, match=f"line {line} of test_compilation.py") as caught:
        assert [float(step(ONE * x)) for x in (1, -1, 3)] == [2, -1, 6]
    assert len(caught) == 1 and float(total) == 3


def test_a_mistake_is_raised_as_itself_and_changes_nothing(compiling_engine):
    total = Variable(0.0)

    @cornu.jit
    def step():
        total.assign_add(1.0)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        step()
    assert float(total) == 0


def test_it_decorates_methods_without_keeping_instances_alive(training_engine):
    class Counter(cornu.Layer):
        def __init__(self):
            super().__init__()
            self.count = self.add_weight(initializer="zeros")

        @cornu.jit
        def bump(self):
            return self.count.assign_add(1)

    a, b = Counter(), Counter()
    assert [float(x.bump()) for x in (a, a, b)] == [1, 2, 1]
    gone = weakref.ref(a)
    del a
    gc.collect()
    assert gone() is None
