"""`from_torch` against the modules themselves, and what users then do with the model."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import cornu
from cornu import layers, ops
from cornu.common.errors import ShapeError
from cornu.importing import rules
from tests.helpers import ENGINES, assert_close
from tests.importing import modules
from tests.importing.comparing import assert_near, assert_same
from tests.importing.modules import Fn
from tests.sampling import sampled

REFUSED = {
    "CTCLoss": "cannot trace",
    "CrossMapLRN2d": "cannot trace",
    "FractionalMaxPool2d": "no rule",
    "FractionalMaxPool3d": "no rule",
    "MultiLabelMarginLoss": "differs from the module's",  # as does torch's own decomposition
}
ABSTRACT = (
    "Container LinearCrossEntropyOptions Module ModuleDict ModuleList NLLLoss2d ParameterDict "
    "ParameterList RNNBase RNNCellBase Sequential"
)


def test_every_module_of_torch_has_a_case():
    assert set(nn.modules.__all__) - modules.CASES.keys() <= set(ABSTRACT.split())


@pytest.mark.parametrize("name", [sampled(n, name=n, one_in=40) for n in modules.CASES])
def test_modules(name):
    module = modules.make(name)
    with cornu.use_backend("numpy"):
        if name in REFUSED:
            with pytest.raises((NotImplementedError, ValueError), match=REFUSED[name]):
                cornu.from_torch(module, modules.inputs(name, 2))
            return
        model = cornu.from_torch(module, modules.inputs(name, 2))
    given = modules.inputs(name, 2 if name == "LSTM projected" else 3, 1)  # torch fixes its batch
    for engine in ("numpy", "torch", "jax", "tensorflow"):
        with cornu.use_backend(engine):
            assert_same(model, module, given)
    with cornu.use_backend("numpy"):
        arrays = [x.numpy() for x in given]
        trained, plain = (cornu.tree.flatten(model(arrays, training=t)) for t in (True, False))
    assert [y.shape for y in trained] == [y.shape for y in plain]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
        self.head.weight = self.words.weight
        self.conv = nn.Sequential(nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8))
        self.project, self.norm, self.drop = nn.Linear(8, 8), nn.LayerNorm(8), nn.Dropout(0.0)
        self.gain = nn.Parameter(torch.rand(8))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, ids, mask, scale=1.0):
        if self.training:
            self.steps += 1
        x = self.conv(self.words(ids).transpose(1, 2)).transpose(1, 2)[:, None]
        seen = mask[:, None, None].bool()
        x = nn.functional.scaled_dot_product_attention(self.project(x), x, x, seen)[:, 0]
        return {"logits": self.head(self.drop(self.norm(x)) * self.gain * scale)}


def batch(rows, length):
    ids = torch.randint(9, (rows, length), generator=torch.Generator().manual_seed(rows))
    return ids, (torch.arange(length) < length - torch.arange(rows)[:, None] % 2).long()


X = [x.numpy() for x in batch(4, 6)]


@pytest.fixture(scope="module")
def pickled():
    torch.manual_seed(0)
    module, (ids, mask) = Net().eval(), batch(1, 5)
    module.conv[1].train()
    with cornu.use_backend("numpy"):
        model = cornu.from_torch(module, (ids,), {"mask": mask, "scale": 2.0})
    assert (module.training, module.conv[1].training, float(module.steps)) == (False, True, 0)
    return pickle.dumps((model, module))


@pytest.fixture
def net(pickled):
    return pickle.loads(pickled)


def assert_predicts_alike(model, module, tolerance=1e-4):
    wanted = module.eval()(*batch(4, 6), 2.0)["logits"]
    assert_near(model.predict(X, verbose=0)["logits"], wanted, tolerance)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_predicts_at_other_sizes(net, engine):
    model, module = net
    for size in ((3, 7), (1, 1), (2, 4)):
        ids, mask = batch(*size)
        found = model.predict({"mask": mask.numpy(), "ids": ids.numpy()}, verbose=0)
        assert_near(found["logits"], module.eval()(ids, mask, 2.0)["logits"], 1e-4)


def test_training_updates_what_torch_updates(net, training_engine):
    model, module = net
    assert_same(model, module, (*batch(4, 6), 2.0), training=True)
    state = cornu.to_state_dict(model)
    assert state.keys() == module.state_dict().keys()
    for key, wanted in module.state_dict().items():
        torch.testing.assert_close(state[key], wanted)
    assert float(state["steps"]) == 1


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.one_in(2)
def test_fine_tunes_under_a_new_head(net, training_engine):
    model, module = net
    before, inputs = (
        model.get_layer("project").kernel.numpy(),
        [cornu.Input((None,), dtype="int32") for _ in X],
    )
    model.get_layer("conv.0").trainable = False
    larger = cornu.Model(inputs, layers.Dense(1)(ops.mean(model(inputs)["logits"], 1)))
    larger.compile(cornu.optimizers.Adam(0.01), "mse")
    losses = larger.fit(X, np.arange(4.0), batch_size=4, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and not np.allclose(
        model.get_layer("project").kernel.numpy(), before
    )
    assert_near(cornu.to_state_dict(model)["conv.0.weight"], module.conv[0].weight, 0)
    module.load_state_dict(cornu.to_state_dict(larger))
    assert_predicts_alike(model, module)


def test_layers_have_the_modules_names(net, capsys):
    model, module = net
    assert {x.name: type(x).__name__ for x in model.layers} == {
        "words": "ReversibleEmbedding",
        "conv.0": "Conv1D",
        "conv.1": "BatchNormalization",
        "head": "ImportedModule",
        "project": "Dense",
        "norm": "LayerNormalization",
    }
    model.summary()
    assert "conv.1" in capsys.readouterr().out
    with model.capture("conv.0") as seen:
        model(X)
    assert_near(seen["conv.0"], module.conv[0](module.words(batch(4, 6)[0]).transpose(1, 2)), 1e-5)


def test_any_module_can_be_frozen_and_captured(tmp_path):
    block = nn.Sequential(nn.Linear(3, 3), nn.PReLU(), nn.Sequential(nn.Linear(3, 3), nn.Tanh()))
    module, x = nn.Sequential(block, nn.Linear(3, 1)), torch.randn(4, 3)
    model = cornu.from_torch(module, (x,))
    with model.capture("0", "0.1") as seen:
        model(x.numpy())
    assert_near(seen["0"], block(x), 1e-5)
    assert_near(seen["0.1"], block[:2](x), 1e-5)
    with model.capture("0") as seen:
        slopes = cornu.value_and_grad(lambda: ops.sum(model(x.numpy())), seen)()[1]
    assert_near(slopes["0"], module[1].weight.expand(4, 3), 1e-5)
    model.get_layer("0").trainable = False
    model.get_layer("0.2.0").trainable = True
    model.save(tmp_path / "model.keras")
    for each in (model, cornu.saving.load_model(tmp_path / "model.keras")):
        assert {v.path[:-7] for v in each.trainable_weights if "weight" in v.path} == {"0.2.0", "1"}
        assert each.count_params() == sum(x.count_params() for x in each.layers) == 29


@pytest.mark.filterwarnings("ignore:.*form,")
@pytest.mark.parametrize("mode", [None, "int8"])
def test_lora_and_quantising(net, mode, tmp_path):
    model, module = net
    if mode:
        assert model.quantize(mode, verbose=False).num_quantized == 2
        assert_predicts_alike(model, module, 0.05)
    for name in ("project", "words"):
        model.get_layer(name).enable_lora(2, b_initializer="uniform")
    module.load_state_dict(cornu.to_state_dict(model))
    assert_predicts_alike(model, module)
    model.save(tmp_path / "model.keras")
    assert_predicts_alike(cornu.saving.load_model(tmp_path / "model.keras"), module)


def test_mixed_precision(net, tmp_path):
    cornu.config.set_dtype_policy("mixed_bfloat16")
    model = cornu.from_torch(net[1], (*batch(2, 5), 2.0))
    assert model.get_layer("project").compute_dtype == "bfloat16"
    assert_near(
        ops.cast(model(X)["logits"], "float32"), net[1].eval()(*batch(4, 6), 2.0)["logits"], 0.05
    )


def test_loads_without_torch_and_onnx(net, tmp_path):
    model, module = net
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", X)
    code = """if True:
        import sys
        sys.modules["torch"] = sys.modules["onnx"] = None
        import cornu, numpy as np
        cornu.set_backend("numpy")
        model = cornu.saving.load_model("model.keras")
        print(sorted(v.path for v in model.trainable_weights))
        np.save("y.npy", model(list(np.load("x.npy")))["logits"])"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == str(sorted(dict(module.named_parameters()))), done.stderr
    assert_close(np.load(tmp_path / "y.npy"), model(X)["logits"])


def test_exports_to_onnx_and_comes_back(net, tmp_path):
    import onnxruntime

    model, _ = net
    model.export(tmp_path / "model.onnx", "onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"ids": X[0], "mask": X[1]})[0], model(X)["logits"])
    assert_close(cornu.from_onnx(tmp_path / "model.onnx").predict(X, verbose=0), model(X)["logits"])


SUFFIXES = {
    "onnx": ".onnx",
    "openvino": ".xml",
    "tf_saved_model": "",
    "litert": ".tflite",
    "torch": ".pt2",
}


def exported(model, format, folder):
    """Give a function from a list of inputs to the first output, in the format's own runtime."""
    model.export(path := folder / f"model{SUFFIXES[format]}", format, verbose=False)

    def run(xs):
        named = {x.name: array for x, array in zip(model.inputs, xs, strict=True)}
        if format == "onnx":
            return __import__("onnxruntime").InferenceSession(path).run(None, named)
        if format == "openvino":
            options = {"INFERENCE_PRECISION_HINT": "f32"}
            return __import__("openvino").compile_model(path, "CPU", options)(xs)[0]
        if format == "tf_saved_model":
            loaded = __import__("tensorflow").saved_model.load(path)
            return loaded.serve(xs if xs[1:] else xs[0])
        if format == "torch":
            xs = list(map(torch.tensor, xs))
            return torch.export.load(path).module()(xs if xs[1:] else xs[0])
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(str(path)).get_signature_runner()(**named)

    return lambda xs: ops.convert_to_numpy(cornu.tree.flatten(run(xs))[0])


@pytest.mark.slow
@pytest.mark.parametrize("format", list(SUFFIXES)[1:])
def test_exports_to_other_formats(net, format, tmp_path):
    assert_close(exported(net[0], format, tmp_path)(X), net[0](X)["logits"], 1e-4)


@pytest.mark.parametrize(
    "format", ["onnx", *(pytest.param(x, marks=pytest.mark.slow) for x in list(SUFFIXES)[1:])]
)
def test_an_export_gives_nan_for_sizes_that_take_another_branch(format, tmp_path):
    module = Fn(lambda x: x * 2 if x.shape[1] % 2 or x.shape[0] > 5 else x + 1)
    with cornu.use_backend("numpy"):
        run = exported(cornu.from_torch(module, (torch.ones(2, 4),)), format, tmp_path)
    assert_close(run([np.ones((3, 6), "float32")]), np.full((3, 6), 2))
    assert np.isnan(run([np.ones((3, 5), "float32")])).all()
    assert np.isnan(run([np.ones((6, 4), "float32")])).all()


def written_out(x, mask):
    x = x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 0.01)
    scores = x @ x.transpose(2, 3) / 2
    return (mask(scores).softmax(-1, dtype=torch.float32) @ x).contiguous()


@pytest.mark.parametrize("masking", ["none", "bias", "fill"])
@pytest.mark.one_in(3)
def test_norms_and_attention_that_are_written_out_are_fused(masking, engine):
    def mask(scores):
        later = torch.ones(scores.shape[2:]).triu(1)
        filled = scores.masked_fill(later.bool(), -np.inf)
        return {"none": scores, "bias": scores + later, "fill": filled}[masking]

    module = nn.Sequential(nn.Linear(4, 4), Fn(lambda x: written_out(x, mask)))
    model = cornu.from_torch(module, (torch.randn(2, 3, 5, 4),))
    assert "cornu::rms_norm" in model.program and "cornu::attention" in model.program
    assert_same(model, module, (torch.randn(3, 3, 7, 4),))


@pytest.mark.slow
def test_layouts_shard_its_weights():
    code = """if True:
        import numpy as np, torch, cornu
        from cornu import distribution as d
        layouts = d.LayoutMap(d.DeviceMesh((1, 2), ["batch", "model"]))
        layouts["0.weight"] = (None, "model")
        d.set_distribution(d.ModelParallel(layout_map=layouts, batch_dim_name="batch"))
        module, x = torch.nn.Sequential(torch.nn.Linear(4, 8)), torch.randn(4, 4)
        model = cornu.from_torch(module, (x,))
        model.compile(cornu.optimizers.SGD(0.1), "mse")
        model.train_on_batch(x.numpy(), np.zeros((4, 8)))
        module(x).square().mean().backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
        torch.testing.assert_close(cornu.to_state_dict(model), module.state_dict())
        print(model.get_layer("0").kernel.value.addressable_shards[0].data.shape)
    """
    more = {"CORNU_BACKEND": "jax", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | more, capture_output=True, text=True
    )
    assert done.stdout.strip() == "(4, 4)", done.stderr


@pytest.mark.parametrize("engine", ENGINES[:2], indirect=True)
def test_dropout_follows_training(engine):
    model, x = cornu.from_torch(nn.Dropout(0.25).eval(), (torch.ones(2, 3),)), np.ones((50, 40))
    first, second = (ops.convert_to_numpy(model(x, training=True)) for _ in range(2))
    assert_close(model(x), x)
    assert set(np.unique(first)) == {0, np.float32(1 / 0.75)} and (first != second).any()
    assert 0.2 < (first == 0).mean() < 0.3


def test_a_size_of_one_that_takes_another_branch_is_refused():
    model = cornu.from_torch(Fn(lambda x: x * 2 if x.shape[1] == 1 else x), (torch.ones(2, 4),))
    assert_close(model(np.ones((1, 3))), np.ones((1, 3)))
    with pytest.raises(ShapeError, match=r"shape\[1\] != 1"):
        model(np.ones((3, 1)))


def test_a_module_for_one_row_keeps_its_batch():
    model = cornu.from_torch(Fn(lambda x: x if len(x) % 2 else -x), (torch.ones(1, 4),))
    assert_close(model(np.ones((1, 3))), np.ones((1, 3)))
    with pytest.raises(ShapeError, match=r"shape\[0\] == 1"):
        model(np.ones((2, 3)))


def test_random_outputs_do_not_excuse_the_others(monkeypatch):
    monkeypatch.setattr(rules, "_USERS", {})
    module, x = Fn(lambda x: (x + torch.randn_like(x), x.sin())), torch.ones(2, 3)
    assert_near(cornu.from_torch(module, (x,))(x.numpy())[1], x.sin(), 1e-6)
    cornu.register_import_rule("aten::sin")(ops.cos)
    with pytest.raises(ValueError, match="Output 1"):
        cornu.from_torch(module, (x,))


@pytest.mark.one_in(2)
def test_sizes_that_take_another_branch_are_refused(engine):
    module = Fn(lambda x: x * 2 if x.shape[1] % 2 else x)
    model = cornu.from_torch(module, (torch.ones(2, 4),))
    for width in (6, 2, 8):  # which invites a program for any width
        assert_close(model.predict(np.ones((3, width)), verbose=0), np.ones((3, width)))
    with pytest.raises(ShapeError, match=r"imported for inputs with .*shape\[1\]"):
        model.predict(np.ones((3, 5)), verbose=0)
    fixed = cornu.from_torch(
        module, (torch.ones(2, 4),), dynamic_shapes=[({0: torch.export.Dim("n")},)]
    )
    assert fixed.input_shape == (None, 4)


def test_one_error_lists_what_has_no_rule_and_users_add_rules(monkeypatch):
    monkeypatch.setattr(rules, "_USERS", {})
    module, x = nn.Sequential(Fn(torch.special.i1), Fn(torch.digamma)), torch.rand(2, 3) + 1
    with pytest.raises(NotImplementedError, match=r"digamma, in 1\n  aten::special_i1, in 0"):
        cornu.from_torch(module, (x,))
    cornu.register_import_rule("aten::digamma")(ops.log)
    with pytest.raises(ValueError, match="differs from the module's"):
        cornu.from_torch(module[1], (x,))
    cornu.register_import_rule("aten::digamma")(
        lambda x: ops.grad(lambda x: ops.sum(ops.lgamma(x)))(x)
    )
    assert_near(cornu.from_torch(module[1], (x,))(x.numpy() * 2), torch.digamma(x * 2), 1e-4)


def test_a_module_whose_training_cannot_be_traced_still_predicts():
    class Skipping(nn.Module):
        def forward(self, x):
            return x if self.training and torch.rand([]) < 0.5 else x + 1

    with pytest.warns(UserWarning, match="inference only"):
        model = cornu.from_torch(Skipping(), (torch.ones(2),))
    assert_close(model(np.zeros(3)), np.ones(3))
    with pytest.raises(NotImplementedError, match="inference only"):
        model(np.zeros(3), training=True)


@pytest.mark.parametrize(
    ("module", "args", "words"),
    [
        (torch.relu, (torch.ones(2),), "torch.nn.Module"),
        (nn.ReLU(), torch.ones(2), "tuple"),
        (nn.ReLU(), (np.ones(2),), "as_tensor"),
    ],
)
def test_bad_arguments(module, args, words):
    with pytest.raises(TypeError, match=words):
        cornu.from_torch(module, args)
