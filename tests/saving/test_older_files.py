"""Traits of published files, put into files that the tests make."""

import json
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.saving import load_model
from tests.helpers import assert_close, floats
from tests.saving import zoo

pytestmark = pytest.mark.filterwarnings("error:Loading")
FIXTURES = Path(__file__).with_name("fixtures")


def old_h5(path, weights, layer, optimizer=None, slots=(), version="2.2.4"):
    """Write a stack of one layer, as Keras 2.2 did."""
    with h5py.File(path, "w") as root:
        config = {"class_name": "Sequential", "config": [layer]}
        root.attrs.update(keras_version=version, model_config=json.dumps(config))
        root.create_group("model_weights").attrs["layer_names"] = ["only"]
        groups = {"model_weights/only": {f"only/{k}:0": x for k, x in weights.items()}}
        if optimizer:
            chosen = {"class_name": optimizer, "config": {"lr": 0.1, "decay": 0.0}}
            root.attrs["training_config"] = json.dumps({"optimizer_config": chosen, "loss": "mse"})
            groups["optimizer_weights"] = {
                f"training/Variable_{i}:0": x for i, x in enumerate(slots)
            }
        for name, arrays in groups.items():
            (group := root.create_group(name)).attrs["weight_names"] = list(arrays)
            group.update(arrays)
    return path


def entry(kind, *shape, **options):
    shared = {"name": "only", "trainable": True, "batch_input_shape": [None, *shape]}
    return {"class_name": kind, "config": shared | options}


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_cudnn_layers(kind, tmp_path):
    """torch has cuDNN's layout too, apart from the order of a GRU's gates."""
    import torch

    rival, x = getattr(torch.nn, kind)(3, 2, batch_first=True), floats(2, 4, 3)
    order = [1, 0, 2] if kind == "GRU" else [0, 1, 2, 3]
    gates = [
        [np.split(w.detach().numpy(), len(order))[at] for at in order] for w in rival.parameters()
    ]
    kernels = [np.hstack([gate.reshape(-1, 2) for gate in matrices]) for matrices in gates[:2]]
    bias = np.hstack(gates[2] + gates[3])
    weights = dict(zip(("kernel", "recurrent_kernel", "bias"), (*kernels, bias), strict=True))
    path = old_h5(tmp_path / "m.h5", weights, entry(f"CuDNN{kind}", 4, 3, units=2))
    plain = cornu.Sequential([cornu.Input((4, 3)), getattr(layers, kind)(2)])
    plain.load_weights(path)
    for model in (load_model(path), plain):
        assert_close(model(x), rival(torch.tensor(x))[0][:, -1].detach().numpy())


@pytest.mark.parametrize(
    ("name", "counts", "sets", "stubs"),
    [("RMSprop", 0, 1, 0), ("Adam", 1, 2, 2), ("Nadam", 1, 2, 0), ("Adadelta", 0, 2, 0)],
)
def test_optimizers_of_keras_2_2(name, counts, sets, stubs, tmp_path):
    weights = {"kernel": floats(3, 2), "bias": floats(2)}
    slots = [np.full_like(w, at + 1) for at in range(sets) for w in weights.values()]
    state = [np.int64(7)] * counts + slots + [np.zeros(1, "float32")] * stubs
    path = old_h5(tmp_path / "m.h5", weights, entry("Dense", 3, units=2), name, state)
    optimizer = load_model(path).optimizer
    assert int(optimizer.iterations) == 7 * counts
    assert [[slot.numpy().mean() for slot in own] for own in optimizer._slots] == [
        [1, 2][:sets]
    ] * 2


def test_keras_1_is_refused_by_name(tmp_path):
    layer = entry("Dense", 3, output_dim=2, init="uniform", W_regularizer=None)
    with pytest.raises(ValueError, match=r"Keras 1\. Load it with Keras 2\.2"):
        load_model(old_h5(tmp_path / "m.h5", {"W": floats(3, 2)}, layer, version="1.2.2"))


def test_a_sound_file_is_not_called_damaged(tmp_path):
    path = old_h5(tmp_path / "m.h5", {"kernel": floats(3, 2)}, entry("Dense", 3))
    with pytest.raises(ValueError, match=r"can make no model.*units"):
        load_model(path)


@pytest.mark.parametrize("version", ["2.13.1", "2.15.0"])
def test_backslashes_from_windows(version, tmp_path):
    with tarfile.open(FIXTURES / f"keras-{version}-tensorflow.tar.xz") as archive:
        source = archive.extractfile("custom.keras").read()
    (tmp_path / "m.keras").write_bytes(source)
    zipfile.ZipFile(tmp_path / "m.keras").extractall(folder := tmp_path / "unpacked")
    with h5py.File(folder / "model.weights.h5", "r+") as root:
        root.visit((names := []).append)
        for name in (name for name in names if name.endswith("/vars")):
            root.move(name, name[:-5].replace("/", "\\") + "/vars")
    own = zoo.own_classes(cornu)
    assert_close(*(load_model(path, own).get_weights() for path in (folder, tmp_path / "m.keras")))


def test_weights_go_between_a_subclass_and_its_base(tmp_path):
    class Own(layers.Dense):
        pass

    kinds = Own, layers.Dense, layers.TernaryDense
    own, base, other = (cornu.Sequential([cornu.Input((2,)), kind(3), kind(1)]) for kind in kinds)
    for source, target in ((own, base), (base, own)):
        source.set_weights([w + 1 for w in source.get_weights()])
        source.save_weights(tmp_path / "m.weights.h5")
        target.load_weights(tmp_path / "m.weights.h5")
        assert_close(target.get_weights(), source.get_weights(), 0)
    with pytest.raises(ValueError, match="do not fit"):
        other.load_weights(tmp_path / "m.weights.h5")


def test_functions_and_loss_scaling_as_early_keras_3_wrote_them():
    @cornu.saving.register_keras_serializable("early")
    def tripled(x):
        return 3 * x

    config = {"module": "builtins", "class_name": "function", "config": "tripled"}
    assert (
        cornu.saving.deserialize_keras_object(config | {"registered_name": "function"}) is tripled
    )
    config = cornu.optimizers.LossScaleOptimizer(cornu.optimizers.SGD(), 8).get_config()
    more = {"use_ema": False, "ema_momentum": 0.99, "clipnorm": None}
    assert cornu.optimizers.LossScaleOptimizer.from_config(config | more).initial_scale == 8


@pytest.mark.parametrize("tied", [True, False])
def test_a_config_that_leaves_out_whether_embeddings_are_tied(tied, tmp_path):
    class Backbone(cornu.Model):
        def __init__(self, ties=not tied):
            self.table = layers.ReversibleEmbedding(5, 2, ties)
            ids = cornu.Input((3,), dtype="int32")
            super().__init__(ids, self.table(self.table(ids), reverse=True))

        def get_config(self):
            return {}

    (model := Backbone(tied)).save(tmp_path / "m.keras")
    loaded, ids = load_model(tmp_path / "m.keras", {"Backbone": Backbone}), np.ones((1, 3), int)
    assert loaded.table.tie_weights == tied
    assert_close(loaded(ids), model(ids))
