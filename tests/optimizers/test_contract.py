"""Every optimizer and option follows Keras' trajectory, with the same state in the same order."""

import functools
import inspect
import json
import re

import numpy as np
import pytest
import scipy.sparse

import cornu
from cornu import ops, optimizers
from cornu.common.errors import ShapeError
from tests.helpers import TRAINING_ENGINES, assert_close, floats
from tests.sampling import sampled

SHAPES = {"kernel": (3, 2), "bias": (2,)}
GRADS = [[floats(*s, seed=i) * 0.5 ** (i % 4) for s in SHAPES.values()] for i in range(20)]
EMA = {"use_ema": True, "ema_momentum": 0.7}
SUMS = {"gradient_accumulation_steps": 3}


def halving(lib):
    class Halving(lib.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 / (1 + lib.ops.cast(step, "float32"))

    return Halving()


def signum(lib):
    class Signum(lib.optimizers.Optimizer):
        def __init__(self, learning_rate, **kwargs):
            super().__init__(learning_rate=learning_rate, **kwargs)

        def build(self, variables):
            super().build(variables)
            self.means = []
            for variable in variables:
                self.means.append(self.add_variable_from_reference(variable, name="mean"))

        def update_step(self, gradient, variable, learning_rate):
            mean = self.means[self._get_variable_index(variable)]
            self.assign_add(mean, (-mean + gradient) * 0.3)
            self.assign_sub(variable, lib.ops.sign(mean) * learning_rate)

    return Signum


def by_pattern(lib):
    rules = lib.optimizers
    return rules.OptimizerMap(rules.SGD(0.1, 0.5), {"ker.*": rules.Adam(0.1)})


def by_rank(lib):
    choices = [lib.optimizers.Lion(0.1), lib.optimizers.RMSprop(0.1)]
    return lambda variable: choices[len(variable.shape) - 1]


BETAS = {"beta_1": 0.5, "beta_2": 0.6, "epsilon": 0.01}
SCALES = {"initial_scale": 8.0, "dynamic_growth_steps": 3}
ROWS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.8}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"clipnorm": 0.5}),
    ("SGD", {"clipvalue": 0.5}),
    ("SGD", {"global_clipnorm": 0.5}),
    ("SGD", {"loss_scale_factor": 8.0, "clipnorm": 0.1}),
    ("SGD", {"learning_rate": halving, "weight_decay": 0.3}),
    ("SGD", {"learning_rate": lambda lib: lambda: 0.2}),
    ("SGD", {"constrained": True}),
    ("SGD", {"ema_overwrite_frequency": 3, **EMA}),
    ("SGD", SUMS),
    ("SGD", {"clipnorm": 0.2, "weight_decay": 0.3, **SUMS}),
    ("SGD", {"learning_rate": halving, **SUMS}),
    ("SGD", {**EMA, **SUMS}),
    ("SGD", {"ema_overwrite_frequency": 2, **EMA, **SUMS}),
    ("RMSprop", {}),
    ("RMSprop", {"rho": 0.7, "momentum": 0.5, "epsilon": 0.01}),
    ("RMSprop", {"centered": True}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adam", {}),
    ("Adam", {"beta_1": 0.5, "beta_2": 0.6, "epsilon": 0.01, "amsgrad": True, **EMA}),
    ("Adam", {"learning_rate": halving}),
    ("Adam", SUMS),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "spared": "by_name"}),
    ("AdamW", {"weight_decay": 0.3, "spared": "by_list", "amsgrad": True}),
    ("Signum", {"weight_decay": 0.1, **EMA}),
    ("Signum", SUMS),
    ("Adadelta", {}),
    ("Adadelta", {"learning_rate": 1.0, "rho": 0.7, "epsilon": 0.01}),
    ("Adafactor", {}),
    ("Adafactor", {"learning_rate": 0.5, "beta_2_decay": -0.5, "epsilon_1": 0.01, "epsilon_2": 2}),
    ("Adafactor", {"learning_rate": 0.2, "clip_threshold": 0.5, "relative_step": False}),
    ("Adagrad", {}),
    ("Adagrad", {"initial_accumulator_value": 0.5, "epsilon": 0.1, **EMA}),
    ("Adamax", {}),
    ("Adamax", BETAS),
    ("Ftrl", {}),
    ("Ftrl", {"learning_rate_power": -0.3, "initial_accumulator_value": 0.5, "beta": 0.4}),
    ("Ftrl", {f"{kind}_regularization_strength": 0.3 for kind in ("l1", "l2", "l2_shrinkage")}),
    ("Lamb", {}),
    ("Lamb", {"weight_decay": 0.2, **BETAS}),
    ("Lion", {}),
    ("Lion", {"beta_1": 0.5, "beta_2": 0.6, "weight_decay": 0.2}),
    ("Nadam", {}),
    ("Nadam", BETAS),
    ("ScheduleFreeAdamW", {}),
    ("ScheduleFreeAdamW", {"warmup_steps": 4, "weight_decay": 0.2, **BETAS}),
    ("Muon", {}),
    ("Muon", {"adam_beta_1": 0.5, "adam_beta_2": 0.6, "epsilon": 0.01, "adam_lr_ratio": 0.3}),
    ("Muon", {"adam_weight_decay": 0.3, "weight_decay": 0.1, "momentum": 0.5, "nesterov": False}),
    ("Muon", {"muon_a": 2, "muon_b": -1.5, "muon_c": 0.5, "ns_steps": 3, "rms_rate": None}),
    ("Muon", {"exclude_layers": ["kern"], "exclude_embeddings": False}),
    ("LossScaleOptimizer", {"inner_optimizer": lambda lib: lib.optimizers.Adam(0.1), **SCALES}),
    ("MultiOptimizer", {"optimizer_map": by_pattern}),
    ("MultiOptimizer", {"optimizer_map": by_rank, "loss_scale_factor": 4.0}),
]
NAMES = [f"{at}-{'-'.join([name, *options])}" for at, (name, options) in enumerate(ROWS)]


def set_up(lib, name, options):
    rate = {} if name.endswith("Optimizer") else {"learning_rate": 0.1}
    options = rate | {k: v(lib) if callable(v) else v for k, v in options.items()}
    variables = [lib.Variable(floats(*shape, seed=50), name=n) for n, shape in SHAPES.items()]
    if options.pop("constrained", False):
        variables[0].constraint = lambda w: lib.ops.clip(w, -0.5, 0.5)
    spared = options.pop("spared", None)
    optimizer = (signum(lib) if name == "Signum" else getattr(lib.optimizers, name))(**options)
    if spared:
        which = {"by_name": {"var_names": ["^bi"]}, "by_list": {"var_list": variables[:1]}}
        optimizer.exclude_from_weight_decay(**which[spared])
    return optimizer, variables


def trajectory(lib, row, wrap=lambda fn: fn):
    optimizer, variables = set_up(lib, *ROWS[row])
    step, seen = wrap(lambda grads: optimizer.apply(grads, variables)), []
    for at, grads in enumerate(GRADS):
        if at in (4, 5, 12) and ROWS[row][0] == "LossScaleOptimizer":
            grads = [grads[0], grads[1] * np.inf]
        step([lib.ops.convert_to_tensor(grad) for grad in grads])
        seen.append([v.numpy() for v in (*variables, *optimizer.variables)])
    optimizer.finalize_variable_values(variables)
    return seen, [v.numpy() for v in variables], int(optimizer.iterations)


@functools.cache
def expected(keras, row):
    import jax

    # Keras' loss scaling assigns inside a `cond`, which leaks tracers unless it runs op by op.
    with jax.disable_jit(ROWS[row][0] == "LossScaleOptimizer"):
        return trajectory(keras, row)


LAST_OF_EACH = list(
    {name: at for at, (name, _) in enumerate(ROWS[:-1]) if name != "Signum"}.values()
)


def test_every_optimizer_and_argument_is_covered():
    common = set(optimizers.Optimizer._options)
    for name in optimizers.__all__:
        if name[0].isupper() and name not in ("Optimizer", "OptimizerMap", "AdamW"):
            tried = {key for row in ROWS if row[0] == name for key in row[1]}
            assert inspect.signature(getattr(optimizers, name)).parameters.keys() <= tried | common
            assert tried


@pytest.mark.parametrize("row", range(len(ROWS)), ids=NAMES)
def test_eager(engine, keras, row):
    assert_close(trajectory(cornu, row), expected(keras, row))


@pytest.mark.parametrize(
    ("backend", "row"),
    [
        sampled(backend, row, name=f"{backend}-{name}", one_in=10)
        for row, name in enumerate(NAMES)
        for backend in TRAINING_ENGINES
    ],
)
@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_compiled(keras, backend, row):
    cornu.set_backend(backend)
    cornu.common.settings.settings.inductor = (
        False  # tracing is under test, and Inductor takes minutes
    )
    assert_close(trajectory(cornu, row, cornu.jit), expected(keras, row))


@pytest.mark.parametrize("row", [2, 15, 21, 27, 45, len(ROWS) - 2], ids=NAMES.__getitem__)
@pytest.mark.one_in(3)
def test_stateless_apply(engine, keras, row):
    optimizer, variables = set_up(cornu, *ROWS[row])
    optimizer.build(variables)
    before = [v.numpy() for v in (*variables, *optimizer.variables)]
    weights, state = before[:2], before[2:]
    for grads in GRADS:
        weights, state = optimizer.stateless_apply(state, grads, weights)
    assert_close([*weights, *state], expected(keras, row)[0][-1])
    assert_close([v.numpy() for v in (*variables, *optimizer.variables)], before, 0)


@pytest.mark.parametrize("row", [2, 19, 21, *LAST_OF_EACH], ids=NAMES.__getitem__)
def test_configs_open_on_both_sides(keras, row):
    ours, theirs = (set_up(lib, *ROWS[row])[0] for lib in (cornu, keras))

    def nameless(optimizer):
        config = json.dumps(optimizer.get_config(), sort_keys=True)
        return re.sub(r'"(name": "\w+"|loss_scale_factor": null)(, )?', "", config).replace(
            ", }", "}"
        )

    for source, made, target in ((cornu, ours, keras), (keras, theirs, cornu)):
        copy = target.optimizers.deserialize(
            json.loads(json.dumps(source.optimizers.serialize(made)))
        )
        assert nameless(copy) == nameless(theirs)


@pytest.mark.parametrize("row", LAST_OF_EACH, ids=NAMES.__getitem__)
@pytest.mark.one_in(4)
def test_state_goes_through_files_both_ways(keras, row, tmp_path):
    cornu.set_backend("torch")

    def trained(lib):
        model = lib.Sequential([lib.Input((3,)), lib.layers.Dense(2, name="kern")], name="kern")
        model.compile(set_up(lib, *ROWS[row])[0], "mse")
        model.train_on_batch(floats(4, 3), floats(4, 2))
        return model

    for writer, reader in ((cornu, keras), (keras, cornu), (cornu, cornu)):
        (model := trained(writer)).save(tmp_path / "m.keras")
        loaded = reader.saving.load_model(tmp_path / "m.keras")
        assert_close(*([v.numpy() for v in m.optimizer.variables] for m in (loaded, model)), 0)


@pytest.mark.parametrize("row", LAST_OF_EACH, ids=NAMES.__getitem__)
def test_the_file_of_an_unused_optimizer_starts_it_over(row, tmp_path):
    def step():
        model.optimizer.apply(GRADS[0], model.trainable_variables)
        return model.get_weights()

    model = cornu.Sequential([cornu.Input((3,)), cornu.layers.Dense(2)])
    model.compile(set_up(cornu, *ROWS[row])[0], "mse")
    model.save_weights(tmp_path / "m.weights.h5")
    first = step()
    model.load_weights(tmp_path / "m.weights.h5")
    assert_close(step(), first, 0)


@pytest.mark.parametrize("row", LAST_OF_EACH, ids=NAMES.__getitem__)
@pytest.mark.one_in(4)
def test_zero_gradients_of_half_precision_weights_stay_finite(engine, row):
    weights = [
        cornu.Variable(np.zeros(shape), dtype="float16") for shape in ((2, 3, 2), (2, 2), ())
    ]
    set_up(cornu, *ROWS[row])[0].apply([ops.zeros_like(w) for w in weights], weights)
    assert not any(w.numpy().any() for w in weights)


def sparse_forms(engine, dense):
    yield scipy.sparse.csr_array(dense)
    if engine in ("jax", "tensorflow"):
        yield ops.convert_to_tensor(scipy.sparse.coo_array(dense), sparse=True)
    if engine == "tensorflow":
        import tensorflow as tf

        yield tf.IndexedSlices(
            tf.constant(dense[[1, 1]] / 2), tf.constant([1, 1]), tf.constant([3, 2])
        )
    if engine == "torch":
        yield ops.convert_to_tensor(dense).to_sparse(1)


@pytest.mark.parametrize("row", [3, 20], ids=NAMES.__getitem__)
def test_sparse_gradients_act_as_dense_ones(engine, row):
    def after(grad):
        optimizer, variables = set_up(cornu, *ROWS[row])
        optimizer.apply([grad], variables[:1])
        return variables[0].numpy()

    dense = GRADS[0][0] * np.array([[0], [1], [0]], "float32")
    for sparse in sparse_forms(engine, dense):
        assert_close(after(sparse), after(dense))


def test_adafactor_caps_its_learning_rate_only_if_asked_to():
    def fourth_step(relative_step):
        optimizer, weight = (
            optimizers.Adafactor(0.9, epsilon_2=10, relative_step=relative_step),
            cornu.Variable(0.0),
        )
        for _ in range(4):
            weight.assign(0.0)
            optimizer.apply([-1.0], [weight])
        return float(weight)

    assert_close([fourth_step(True), fourth_step(False)], [5.0, 9.0])


@pytest.mark.parametrize(
    ("options", "seen"), [({}, [3, 1]), ({"gradient_accumulation_steps": 2}, [0, 3])]
)
def test_a_weight_may_take_its_gradient_as_its_value(engine, options, seen):
    layer, optimizer = cornu.Layer(), optimizers.SGD(1.0, clipvalue=0.5, **EMA, **options)
    layer.add_weight((), "zeros", overwrite_with_gradient=True), layer.add_weight((), "zeros")
    for grad, expected in zip((3.0, 1.0), seen, strict=True):
        optimizer.apply([grad, grad], layer.weights)
        assert float(layer.weights[0]) == expected
    assert float(layer.weights[1]) == -0.5 * int(optimizer.iterations)


def test_wrappers_pass_exclusions_and_averages_on(engine):
    inner = optimizers.SGD(1.0, weight_decay=0.5, use_ema=True, ema_momentum=0.5)
    optimizer = optimizers.LossScaleOptimizer(optimizers.MultiOptimizer(lambda _: inner), 2.0)
    weights = [cornu.Variable(4.0, name=name) for name in ("kernel", "bias")]
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    for _ in range(2):
        optimizer.apply([2.0, 2.0], weights)
    assert list(map(float, weights)) == [-0.5, 2]
    optimizer.finalize_variable_values(weights)
    assert list(map(float, weights)) == [0.25, 2.5]


def test_slots_are_laid_out_like_their_weight():
    cornu.set_backend("jax")
    import jax

    layout = jax.NamedSharding(jax.make_mesh((1,), ("model",)), jax.P("model"))
    weight, optimizer = cornu.Variable(floats(4), layout=layout), optimizers.Adam()
    optimizer.build([weight])
    weight.assign(floats(4, seed=1))
    assert [v.value.sharding for v in (weight, *optimizer.variables[2:])] == [layout] * 3
    cornu.set_backend("numpy")
    with pytest.raises(cornu.common.errors.BackendError, match="layout"):
        optimizer.add_variable((4,), layout=layout)


def test_gradients_may_be_variables(engine, keras):
    optimizer, variables = set_up(cornu, *ROWS[20])
    grads = [cornu.Variable(grad) for grad in GRADS[0]]
    assert int(optimizer.apply_gradients(zip(grads, variables, strict=True))) == 1
    assert_close(variables, expected(keras, 20)[0][0][:2])
    assert_close(grads, GRADS[0], 0)


def test_changed_settings_reach_a_compiled_step(training_engine):
    optimizer, weight = optimizers.SGD(1.0), cornu.Variable(0.0)
    step = cornu.jit(lambda grad: optimizer.apply([grad], [weight]))
    seen = []
    for name, value in (("learning_rate", 1.0), ("learning_rate", 2.0), ("clipvalue", 1.0)):
        setattr(optimizer, name, value)
        step(ops.convert_to_tensor(-3.0))
        seen.append(float(weight))
    assert seen == [3, 9, 11]


def test_the_moving_average_keeps_to_a_constraint(engine):
    optimizer, weight = optimizers.SGD(1.0, **EMA), cornu.Variable([0.0])
    weight.constraint = lambda w: ops.minimum(w, 0.5)
    optimizer.apply([[-1.0]], [weight])
    optimizer.finalize_variable_values([weight])
    assert weight.numpy().tolist() == [0.5]


def test_a_global_norm_beyond_float16(engine):
    weight = cornu.Variable([0.0, 0.0], dtype="float16")
    optimizers.SGD(1.0, global_clipnorm=5.0).apply([np.array([300, 400], "float16")], [weight])
    assert_close(weight, np.array([-3.0, -4.0]), 1e-2)


def test_a_missing_gradient_warns(engine):
    optimizer, variables = set_up(cornu, "Adam", {})
    with pytest.warns(UserWarning, match="bias"):
        optimizer.apply([GRADS[0][0], None], variables)
    assert_close(variables[1], floats(2, seed=50), 0)


@pytest.mark.parametrize(
    ("grads", "error", "words"),
    [
        (GRADS[0][::-1], ShapeError, "kernel"),
        (GRADS[0][:1], ValueError, "1 gradients for 2"),
        ([None, None], ValueError, "Every gradient is None"),
    ],
)
def test_bad_gradients_change_nothing(engine, grads, error, words):
    optimizer, variables = set_up(cornu, "AdamW", {})
    with pytest.raises(error, match=words):
        optimizer.apply(grads, variables)
    assert_close(variables, set_up(cornu, "SGD", {})[1], 0)
    assert int(optimizer.iterations) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": "fast"},
        {"clipnorm": 1, "clipvalue": 1},
        {"gradient_accumulation_steps": 1},
        {"ema_momentum": 2},
        {"beta_1": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        optimizers.Adam(**options)
