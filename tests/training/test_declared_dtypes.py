"""Data of 64 bits reaches a model in the dtype that it has declared, or is refused."""

import warnings

import numpy as np
import pytest

import cornu
from cornu import layers, losses, metrics, ops
from tests.helpers import assert_close, skip_where_jax_is_narrow

# Float32 holds none of these, and rounds them all to the same number.
SECONDS = 1_700_000_000 + np.arange(1.0, 5)[:, None]
IDS = 10**18 + np.arange(1, 5)[:, None]
LARGE = 3_000_000_000 * np.arange(1, 5)[:, None]
COUNTS = np.arange(1.0, 5)[:, None]

pytestmark = pytest.mark.filterwarnings("ignore:.*runs uncompiled.*OpenVINO")


@pytest.fixture
def wide_engine(engine, request):
    cornu.config.set_x64_mode("explicit_x64")
    skip_where_jax_is_narrow(request.node.name)
    yield engine
    cornu.config.set_x64_mode("off")


def doubles(**options):
    """Make a layer that gives `COUNTS` for `SECONDS`."""
    bias = cornu.initializers.Constant(-1.7e9)
    return layers.Dense(1, None, True, "ones", bias, dtype="float64", **options)


def graph(dtype, fn):
    x = cornu.Input((1,), dtype=dtype, name="x")
    return cornu.Model(x, fn(x))


def remainder(x):
    return ops.cast(ops.mod(x, 1000), "float32")


class Subclass(cornu.Model):
    def __init__(self, fn, **options):
        super().__init__(**options)
        self.fn = fn

    def call(self, x):
        return self.fn(x)


def scaled():
    return layers.Rescaling(1 / 3e9)


# Each gives `COUNTS` for its data.
MODELS = {
    "float64": (lambda: graph("float64", doubles()), SECONDS),
    "float64 for an op": (lambda: graph("float64", lambda x: x - 1.7e9), SECONDS),
    "float64 undeclared": (lambda: cornu.Sequential([doubles()]), SECONDS),
    "float64 nested": (lambda: cornu.Sequential([graph("float64", doubles())]), SECONDS),
    "float64 subclass": (lambda: Subclass(doubles(), dtype="float64"), SECONDS),
    "float64 uncast": (lambda: Subclass(doubles(), autocast=False), SECONDS),
    "float64 from large integers": (
        lambda: graph("float64", lambda x: x - 2.0**40),
        IDS % 8 + 2**40,
    ),
    "float64 from integers": (lambda: graph("float64", doubles()), SECONDS.astype("int64")),
    "int64": (lambda: graph("int64", remainder), IDS),
    "uint64": (lambda: graph("uint64", remainder), IDS.astype("uint64")),
    "int64 from floats": (lambda: graph("int64", remainder), SECONDS),
    "int32 from floats": (lambda: graph("int32", remainder), SECONDS),
    "int64 subclass": (lambda: Subclass(remainder), IDS),
    "float32": (lambda: cornu.Sequential([cornu.Input((1,)), scaled()]), LARGE),
    "float32 undeclared": (lambda: cornu.Sequential([scaled()]), LARGE),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.one_in(10)
def test_every_way_in(wide_engine, name, compiled):
    make, x = MODELS[name]
    assert_close(make()(x), COUNTS)
    assert_close(cornu.jit(make())(x), COUNTS)
    model = make()
    model.compile(cornu.optimizers.SGD(0.0), "mae", jit_compile=compiled)
    assert_close(model.predict(x, 3, verbose=0), COUNTS)
    assert_close(model.predict(x.tolist(), verbose=0), COUNTS)
    assert_close(model.predict_on_batch(x), COUNTS)
    found = [model.evaluate(x, 0 * COUNTS, verbose=0), model.test_on_batch(x, 0 * COUNTS)]
    if wide_engine != "openvino" and model.trainable_weights:
        logs = model.fit(x, 0 * COUNTS, verbose=0, validation_split=0.5).history
        found += [model.train_on_batch(x, 0 * COUNTS), logs["loss"][0] + 1, logs["val_loss"][0] - 1]
    assert found == pytest.approx([2.5] * len(found))


@pytest.mark.parametrize("name", ["float64", "int64", "float32"])
def test_lists_and_keywords_in_a_call(wide_engine, name):
    make, x = MODELS[name]
    assert_close(
        [make()(x.tolist()), make()(inputs=x), make()({"x": x} if "64" in name else x)],
        [COUNTS] * 3,
    )


def test_layers_on_their_own(wide_engine):
    found = [doubles()(SECONDS), doubles(autocast=False)(SECONDS), scaled()(LARGE)]
    assert_close([*found, layers.Lambda(remainder)(IDS)], [COUNTS] * 4)


def test_large_integers_after_small_ones(wide_engine):
    model = graph("int64", remainder)
    assert_close([model.predict_on_batch(x) for x in (IDS % 8, IDS, IDS % 8)], [COUNTS] * 3)


def test_gradients_pass_an_input_of_integers_by(training_engine):
    model = graph("int32", remainder)
    slopes = ops.grad(lambda x: ops.sum(x * model(x)))(ops.array(COUNTS, "float32"))
    assert_close(slopes, COUNTS)


def mixed():
    """Make a model whose inputs have different dtypes, and are in no sorted order."""
    inputs = [cornu.Input((1,), dtype=d, name=n) for n, d in zip("tisa", KINDS, strict=True)]
    parts = [doubles()(inputs[0]), remainder(inputs[1]), scaled()(inputs[2]), inputs[3]]
    return inputs, layers.Average()([ops.cast(x, "float32") for x in parts])


KINDS = ("float64", "int64", "float32", "uint8")
COLUMNS = dict(zip("tisa", (SECONDS, IDS, LARGE, COUNTS.astype("int64")), strict=True))


def mapped(folder):
    for name, x in COLUMNS.items():
        np.save(folder / f"{name}.npy", x)
    return {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in COLUMNS}


def table(folder):
    import pandas

    return pandas.DataFrame({name: x[:, 0] for name, x in COLUMNS.items()})


def sparse(folder):
    from scipy.sparse import csr_matrix

    return {name: csr_matrix(x) for name, x in COLUMNS.items()}


def tf_data(folder):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(COLUMNS).batch(2)


def loader(folder):
    import torch

    return torch.utils.data.DataLoader([{n: x[i] for n, x in COLUMNS.items()} for i in range(4)], 2)


class Halves(cornu.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return {name: x[2 * at : 2 * at + 2] for name, x in COLUMNS.items()}


SOURCES = {
    "list": lambda folder: list(COLUMNS.values()),
    "dict": lambda folder: COLUMNS,
    "memmap": mapped,
    "table": table,
    "sparse": sparse,
    "generator": lambda folder: ((list(Halves()[at].values()),) for at in range(2)),
    "PyDataset": lambda folder: Halves(workers=2),
    "tf.data": tf_data,
    "DataLoader": loader,
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.one_in(3)
def test_every_source(wide_engine, source, tmp_path):
    assert_close(cornu.Model(*mixed()).predict(SOURCES[source](tmp_path), verbose=0), COUNTS)


def test_inputs_in_a_dict():
    cornu.set_backend("torch")
    inputs, output = mixed()
    model = cornu.Model(dict(zip("edcb", inputs, strict=True)), output)
    for x in (COLUMNS, dict(zip("edcb", COLUMNS.values(), strict=True))):
        assert_close([model(x), model.predict(x, verbose=0)], [COUNTS] * 2)


@pytest.mark.one_in(2)
def test_beside_layers_on_the_host(wide_engine):
    inputs, output = mixed()
    key = cornu.Input((1,), name="key")  # of floats, but a lookup gets its integers whole
    index = layers.IntegerLookup(vocabulary=IDS.ravel())(key)
    model, x = cornu.Model([*inputs, key], [output, index]), COLUMNS | {"key": IDS}
    model.compile(jit_compile=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if wide_engine == "openvino" else "error", UserWarning)
        assert_close([model(x), model.predict(x, verbose=0)], [COUNTS] * 4)


def test_targets_and_weights(wide_engine):
    model = graph("float64", lambda x: x + 0)
    mae = metrics.MeanAbsoluteError(dtype="float64")
    model.compile(loss=losses.MeanAbsoluteError(dtype="float64"), metrics=[mae])
    assert model.evaluate(SECONDS, SECONDS + 3, verbose=0) == [3, 3]
    assert model.evaluate(SECONDS + 2**40, SECONDS.astype("int64") + 2**40 + 3, verbose=0) == [3, 3]
    model.compile(loss="mae", metrics=["mse"])
    assert model.evaluate(SECONDS, SECONDS + 3, verbose=0) == [3, 9]
    model = graph("float32", layers.Identity())
    model.compile(loss="mae")
    assert model.evaluate(COUNTS, LARGE, verbose=0) == pytest.approx(7.5e9)
    assert model.test_on_batch(COUNTS, COUNTS + 1, LARGE[:, 0]) == pytest.approx(7.5e9)


def test_a_step_of_the_users_gets_all_digits(wide_engine):
    class Own(Subclass):
        def test_step(self, data):
            x, (y, ids) = data
            return {"gap": ops.mean(y - self(x)), "id": ops.mean(remainder(ids))}

    model = Own(layers.Identity(dtype="float64"), dtype="float64")
    model.compile()
    logs = model.evaluate(SECONDS, (SECONDS + 3, IDS), verbose=0, return_dict=True)
    assert logs == {"gap": 3, "id": 2.5}


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        ("int32", IDS),
        ("int32", SECONDS * 2),
        ("int64", IDS.astype("uint64") * 16),
        ("uint8", np.array([[256]], "int32")),
        ("uint64", np.array([[-1]])),
        ("int32", np.array([[np.nan]], "float32")),
    ],
)
def test_what_does_not_fit_is_refused(engine, dtype, x):
    model = graph(dtype, remainder)
    for run in (
        model,
        model.predict_on_batch,
        lambda x: model(x.tolist()),
        lambda x: model.predict(iter([x]), verbose=0),
    ):
        with pytest.raises(ValueError, match=f"Input 'x' .* takes {dtype}, which cannot hold"):
            run(x)


def test_tensors_and_inner_models_do_not_wrap_around(wide_engine):
    model, x = graph("int32", remainder), ops.array(IDS, "int64")
    for run in (
        lambda: model(x),
        lambda: model.predict(iter([x]), verbose=0),
        lambda: Subclass(model).predict(IDS, verbose=0),
    ):
        with pytest.raises(ValueError, match=r"Input 'x' .* takes int32"):
            run()


@pytest.mark.filterwarnings("ignore:Using float32", "ignore:Explicitly requested dtype")
def test_jax_with_64_bits_off_is_right_or_says_why_not():
    cornu.set_backend("jax")
    for name, (make, x) in MODELS.items():
        for run in (make(), make().predict_on_batch):
            if "64" in name and "from floats" not in name:
                with pytest.raises(ValueError, match="set_x64_mode"):
                    run(x)
            else:
                assert_close(run(x), COUNTS)
    # Nothing is lost in these.
    assert_close(graph("int64", remainder).predict_on_batch(IDS % 8), COUNTS)
    model = graph("float64", layers.Rescaling(3))
    thirds = COUNTS / 3
    assert_close(
        [model(thirds), model(thirds.tolist()), model.predict_on_batch(thirds)], [COUNTS] * 3
    )


def test_by_default_steps_get_32_bits(engine):
    seen = []

    class Own(Subclass):
        def test_step(self, data):
            seen.extend(map(ops.dtype, data))
            return {}

    model = Own(layers.Identity())
    model.compile()
    model.test_on_batch(SECONDS, IDS % 8, COUNTS)
    assert seen[-3:] == ["float32", "int32", "float32"]


@pytest.mark.parametrize("name", ["float64", "float64 undeclared", "float64 subclass", "int64"])
@pytest.mark.parametrize("example", [False, True])
def test_exports(name, example, tmp_path):
    import onnxruntime

    cornu.set_backend("torch")
    make, x = MODELS[name]
    (model := make())(x)
    model.export(tmp_path / "m.onnx", "onnx", input_signature=[x] if example else None)
    session = onnxruntime.InferenceSession(str(tmp_path / "m.onnx"))
    assert_close(session.run(None, {session.get_inputs()[0].name: x})[0], COUNTS)
