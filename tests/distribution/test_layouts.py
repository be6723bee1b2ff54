"""Meshes, layouts and distributions as values, and on one device."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import cornu
from cornu import distribution
from cornu.distribution import DataParallel, DeviceMesh, LayoutMap, ModelParallel, TensorLayout
from tests.distribution import scenarios
from tests.helpers import assert_close

NAMES = [f"cpu:{at}" for at in range(8)]


def mesh_of(lib=cornu):
    return lib.distribution.DeviceMesh((2, 4), ["batch", "model"], NAMES)


def test_they_answer_as_keras_does(keras):
    def answers(lib):
        layouts = lib.distribution.LayoutMap(mesh := mesh_of(lib))
        layouts[".*dense.*kernel"], layouts["a/b"] = (
            (None, "model"),
            lib.distribution.TensorLayout(["model"]),
        )
        chosen = lib.distribution.ModelParallel(layout_map=layouts)
        with lib.name_scope("dense"):
            variables = [lib.Variable(np.ones((4, 4)), name=name) for name in ("kernel", "other")]
        return [
            (mesh.shape, list(mesh.axis_names), mesh.devices.tolist(), list(layouts)),
            [
                layouts[key] and layouts[key].axes
                for key in ("a/b", "x/a/b", "m/dense_1/kernel", "dense/kernel_2")
            ],
            [chosen.get_variable_layout(v).axes for v in variables],
            (chosen.get_data_layout((8, 3)).axes, chosen.batch_dim_name, chosen.num_model_replicas),
            (chosen.num_processes, chosen.num_data_shards, chosen.data_shard_id),
        ]

    assert answers(cornu) == answers(keras)


@hypothesis.given(st.sampled_from([1, 2, 4, 8]), st.sampled_from([1, 2, 4, 8]))
def test_processes_share_data_only_within_a_replica(rows, processes):
    chosen = ModelParallel(layout_map=LayoutMap(DeviceMesh((rows, 8 // rows), ["b", "m"], NAMES)))
    shards = [chosen._shard_of(at, processes) for at in range(processes)]
    assert shards == np.repeat(range(count := min(rows, processes)), processes // count).tolist()


@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_the_same_line_serves_one_device(training_engine, tmp_path):
    expected = scenarios.own_step(tmp_path)
    with DataParallel().scope():
        assert distribution.list_devices() == ["cpu:0"] and not distribution.get_device_count("tpu")
        cornu.utils.set_random_seed(0)
        assert_close(scenarios.own_step(tmp_path), expected)
    assert distribution.distribution() is None


def test_a_model_joins_a_distribution_and_leaves_for_other_engines():
    cornu.set_backend("jax")
    (model := scenarios.network()).compile("adam", "mse")
    model.fit(scenarios.X, scenarios.Y, verbose=0)
    with DataParallel().scope():
        model.fit(scenarios.X, scenarios.Y, verbose=0)
        assert model.weights[0].value.sharding.mesh.axis_names == ("batch",)
        expected = model.predict(scenarios.X, verbose=0)
        for name in ("tensorflow", "torch", "numpy", "tensorflow", "jax"):
            cornu.set_backend(name)
            assert_close(model.predict(scenarios.X, verbose=0), expected)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: DeviceMesh((2, 2), ["a", "b"], NAMES), "needs 4 different devices"),
        (lambda: DeviceMesh((8,), ["a", "b"], NAMES), "a different name for each axis"),
        (lambda: TensorLayout(["modle"], mesh_of()), "Did you mean 'model'"),
        (lambda: TensorLayout(["model", "model"]), "no name twice"),
        (
            lambda: ModelParallel(layout_map=LayoutMap(mesh_of()), batch_dim_name="x"),
            "Unknown axis",
        ),
        (
            lambda: distribution.set_distribution(DataParallel(devices=NAMES)),
            "jax backend has only",
        ),
        (
            lambda: distribution.distribute_tensor(np.ones(6), TensorLayout(["model"], mesh_of())),
            "6 is no multiple",
        ),
        (
            lambda: cornu.Variable(
                np.ones(8), layout=TensorLayout([None, "model"], mesh_of()), name="v"
            ),
            "'v'.*too few axes",
        ),
        (lambda: distribution.initialize("a:1,b:2", 3, 0), "2 addresses for 3"),
        (lambda: distribution.initialize("a:1,b:2"), "`process_id` must lie from 0 to 1"),
        (lambda: distribution.initialize("a", 2, 0), "host:port"),
    ],
)
def test_mistakes(act, message):
    cornu.set_backend("jax")
    with pytest.raises((ValueError, RuntimeError), match=message):
        act()
