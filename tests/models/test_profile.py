"""`Model.profile`, layers' names in engines' graphs, and `fit`'s advice."""

import contextlib
import itertools
import json
import time
import warnings
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import cornu
from cornu import layers, ops
from cornu.data.feed import Feed
from cornu.models.profiling import layers as measuring
from cornu.random.seeds import random_state
from cornu.training import advice
from tests.export.runtimes import exported
from tests.helpers import floats, integers

X, Y = floats(32, 16), floats(32, 2)


@pytest.mark.parametrize(
    ("layer", "shape", "multiply_adds"),
    [
        (lambda: layers.Dense(5), (2, 3, 4), 2 * 3 * 4 * 5),
        (lambda: layers.EinsumDense("btf,hfd->bthd", (3, 2, 5)), (2, 3, 4), 2 * 3 * 4 * 2 * 5),
        (lambda: layers.Conv2D(6, 3, 2, groups=2), (2, 9, 9, 4), 2 * 4 * 4 * 6 * 9 * 2),
        (lambda: layers.DepthwiseConv1D(3, depth_multiplier=2), (2, 9, 4), 2 * 7 * 8 * 3),
        (lambda: layers.Conv2DTranspose(6, 3, 2), (2, 5, 5, 4), 2 * 5 * 5 * 4 * 9 * 6),
        (lambda: layers.LSTM(5), (2, 7, 4), 2 * 7 * (4 + 5) * 4 * 5),
        (lambda: layers.GRU(5), (2, 7, 4), 2 * 7 * (4 + 5) * 3 * 5),
        (lambda: layers.MultiHeadAttention(2, 3), (2, 7, 4), 2 * (4 * 7 * 4 * 6 + 2 * 7 * 7 * 6)),
        (lambda: layers.LayerNormalization(), (2, 4), 0),
    ],
)
def test_flops_are_those_counted_by_hand(layer, shape, multiply_adds):
    cornu.set_backend("numpy")
    layer, x = layer(), floats(*shape)
    layer(*(args := (x,) * (1 + hasattr(layer, "num_heads"))))
    assert measuring.flops_of(measuring.Call(layer, "", (args, {}))) == 2 * multiply_adds


class Slow(layers.Layer):
    """It has a layer inside, but the time is its own."""

    def __init__(self, **options):
        super().__init__(**options)
        self.inner = layers.Dense(16, name="inner")

    def call(self, x):
        wide = ops.tile(x, (16, 32))
        for _ in range(6):
            wide = ops.tanh(wide @ wide / 512)
        return self.inner(x + wide[:32, :16])


@pytest.mark.one_in(3)
def test_it_finds_a_slow_layer_and_changes_nothing(engine, tmp_path, capsys):
    stack = layers.Dense(16), layers.Dropout(0.5), Slow(name="<slow>"), layers.BatchNormalization()
    model = cornu.Sequential([cornu.Input((16,)), *stack, layers.Dense(2)], name="net")
    model.compile("adam", "mse")
    before = [v.numpy() for v in model.variables], random_state()
    found = model.profile(X, Y, steps=3, trace=tmp_path / "trace.json")
    after = random_state()
    after["engines"] = {name: after["engines"][name] for name in before[1]["engines"]}
    np.testing.assert_equal(([v.numpy() for v in model.variables], after), before)
    assert not model.optimizer.built and found.slowest.path == "net/<slow>"
    whole, first, _, slow, inner, *_ = found.layers
    assert (first.flops, first.weight_bytes, first.activation_bytes) == (2**14, 17 * 64, 32 * 64)
    assert (inner.path, slow.flops) == ("net/<slow>/inner", 12 * 512**3 + 2**14)
    assert whole.flops == slow.flops + 2**14 + 2**11 and found.share_of_peak > 0
    trains = cornu.config.backend() != "openvino"
    assert (slow.backward_seconds is not None) == (found.shares["update"] > 0) == trains
    assert found.compilations == (cornu.config.backend() not in ("numpy", "torch"))
    assert sum(found.shares.values()) == pytest.approx(1) and found.shares["data"] < 0.5
    assert "<slow> (Slow)" in capsys.readouterr().out and "<slow>" not in found._repr_html_()
    assert json.loads(json.dumps(found.as_dict()))["layers"][1]["flops"] == 2**14
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"step", "wait for data", "net/<slow>/inner"} <= {event["name"] for event in events}


@pytest.mark.one_in(3)
def test_it_finds_a_slow_loader_and_leaves_its_order(engine):
    def load(x, y):
        time.sleep(0.05)
        return x, y

    model = cornu.Sequential([cornu.Input((16,)), layers.Dense(2)])
    model.compile("sgd", "mse")
    dataset = cornu.utils.Dataset.from_tensor_slices((X, Y)).batch(2).map(load).repeat()
    assert model.profile(dataset, steps=8, verbose=False).shares["data"] > 0.5
    assert dataset._passes == 0


@pytest.mark.one_in(2)
def test_text_shared_layers_and_a_step_of_the_users(training_engine):
    vectorize = layers.TextVectorization(vocabulary=["a"], output_sequence_length=3)
    tail = layers.Embedding(3, 4), layers.Flatten(), layers.Dense(2)
    model = cornu.Sequential([cornu.Input((), dtype="string"), vectorize, *tail])
    assert model.profile(["a b"] * 4, steps=1, verbose=False).flops == 2 * 4 * 12 * 2

    class Twice(cornu.Model):
        def __init__(self):
            super().__init__()
            self.part = layers.Dense(16)
            self.part.build((None, 16))

        def train_step(self, x):
            weights = self.trainable_variables
            loss, grads = cornu.value_and_grad(lambda: ops.sum(self.part(self.part(x))), weights)()
            self.optimizer.apply(grads, weights)
            return {"loss": loss}

    (model := Twice()).compile("sgd")
    (row,) = model.profile(X, steps=1, verbose=False).layers
    assert (row.calls, row.flops) == (2, 2 * 2**14)


def test_layers_paths_show_in_graphs_and_profiles(engine, tmp_path):
    inner = cornu.Sequential([layers.Dense(4, name="zebra")], name="herd")
    model, x = cornu.Sequential([cornu.Input((4,)), inner, layers.ReLU(name="_é 1")]), floats(1, 4)
    if (name := cornu.config.backend()) == "jax":
        import jax

        text = jax.jit(model.__call__).lower(x).as_text(debug_info=True)
    elif name == "tensorflow":
        import tensorflow as tf

        text = str(
            tf.function(model.__call__).get_concrete_function(tf.constant(x)).graph.as_graph_def()
        )
    elif name == "torch":
        import torch

        with torch.profiler.profile() as profiler:
            model(x)
        text = str([event.name for event in profiler.events()])
    else:
        text = str([node.name for node in onnx.load(exported(model, tmp_path)).graph.node])
    assert "herd/zebra" in text


def warnings_of(model, *data, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(2):
            model.fit(*data, verbose=0, **options)
    return [str(warning.message) for warning in seen]


def test_fit_says_once_that_it_keeps_compiling(monkeypatch):
    cornu.set_backend("jax")
    monkeypatch.setattr(advice, "_MANY_COMPILATIONS", 3)
    model = cornu.Sequential([layers.Embedding(4, 2), layers.GlobalAveragePooling1D()])
    model.compile("sgd", "mse")
    batches = ((integers(2, n, high=4), Y[:2]) for n in itertools.count(1))
    (said,) = warnings_of(model, batches, steps_per_epoch=5)
    assert "[(2, 2), (2, 2)] to [(2, 4), (2, 2)]" in said and "Pad them" in said


@pytest.mark.parametrize(("loading", "count"), [(3.0, 1), (0.5, 0)])
def test_fit_says_once_that_it_waits_for_data(monkeypatch, loading, count):
    now, read = [0.0], Feed.epoch

    @contextlib.contextmanager
    def slowly(feed):
        with read(feed) as batches:
            yield (now.append(now[-1] + loading) or batch for batch in batches)

    cornu.set_backend("numpy")
    monkeypatch.setattr(Feed, "epoch", slowly)
    for module in ("advice", "epoch_loop"):
        monkeypatch.setattr(f"cornu.training.{module}.time", Mock(perf_counter=lambda: now[-1]))
    (model := cornu.Sequential([layers.Dense(2)])).compile("sgd", "mse")
    step = cornu.callbacks.LambdaCallback(on_train_batch_end=lambda *_: now.append(now[-1] + 1))
    said = warnings_of(model, X, Y, 1, callbacks=[step])
    assert len(said) == count and all("75% of its time waiting for data" in text for text in said)
