"""One process of a job: `python -m tests.distribution.worker KIND DEVICES FOLDER [PART...]`."""

import contextlib
import json
import math
import os
import pickle
import signal
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

import cornu
from benchmarks.distributed import held_bytes
from cornu import distribution, layers, ops
from cornu.distribution import fully_sharded
from tests.distribution import scenarios
from tests.distribution.scenarios import X, Y, network, outcome

PROCESS = int(os.environ.get("RANK") or os.environ.get("KERAS_DISTRIBUTION_PROCESS_ID", 0))


def split_map(*shape):
    layouts = distribution.LayoutMap(distribution.DeviceMesh(shape, ["batch", "model"]))
    layouts[".*wide/kernel"], layouts[".*wide/bias"] = (None, "model"), ("model",)
    layouts[".*table/embeddings"] = ("model", None)
    return layouts


def set_up(**options):
    """Give the scope that models are made in."""
    if cornu.config.backend() == "tensorflow" and DEVICES > 1:
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):
            logical = [tf.config.LogicalDeviceConfiguration()] * DEVICES
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0], logical
            )
    if KIND == "scope":
        import tensorflow as tf

        if addresses := os.environ.pop("KERAS_DISTRIBUTION_JOB_ADDRESSES", None):
            task = {"type": "worker", "index": PROCESS}
            os.environ["TF_CONFIG"] = json.dumps(
                {"cluster": {"worker": addresses.split(",")}, "task": task}
            )
            return tf.distribute.MultiWorkerMirroredStrategy().scope
        return tf.distribute.MirroredStrategy([f"cpu:{at}" for at in range(DEVICES)]).scope
    if KIND == "model":
        count = distribution.get_device_count()
        shape = (2, count // 2) if count > 2 else (1, 2)
        chosen = distribution.ModelParallel(layout_map=split_map(*shape), **options)
    elif KIND in ("sharded", "hybrid"):
        fully_sharded._FEWEST_VALUES = 1
        size = 2 if KIND == "hybrid" else None
        chosen = distribution.FullyShardedDataParallel(shard_size=size, **options)
    else:
        chosen = distribution.DataParallel(**options)
    distribution.set_distribution(chosen)
    return contextlib.nullcontext


def dropout(folder):
    class Noisy(cornu.Model):
        def call(self, x):
            return [self.drop(x, training=True), cornu.random.normal(ops.shape(x))]

    (model := Noisy()).drop = layers.Dropout(0.5)
    model.build((None, 64))
    return model.predict(np.ones((32, 64)), 16, 0)


def synchronization(folder):
    """Give what each row reads just after a write, and what the variables hold after the step."""

    class Noting(cornu.Model):
        def __init__(self):
            super().__init__()
            self.notes = {
                f"{when} {how}": cornu.Variable(
                    10.0, trainable=False, aggregation=how, synchronization=when
                )
                for when in ("auto", "none", "on_read", "on_write")
                for how in ("mean", "only_first_replica", "sum")
            }

        def call(self, x):
            for variable in self.notes.values():
                variable.assign_add(ops.max(x))
            return {name: ops.zeros_like(x) + variable for name, variable in self.notes.items()}

    read = (model := Noting()).predict(np.arange(1.0, 9), 8, 0)
    return read, {name: variable.numpy() for name, variable in model.notes.items()}


def wide_inputs(folder):
    ids, amounts = cornu.Input((), dtype="int64"), cornu.Input(())
    cornu.config.set_x64_mode("explicit_x64")
    try:
        dense = layers.Dense(1, None, False, dtype="float64")
        model = cornu.Model([ids, amounts], [ids + 1, amounts / 3e9, dense(ids[:, None] % 10)])
        dense.kernel.assign(np.array([[1 + 2.0**-40]]))
        return model.predict([10**18 + np.arange(8), 3 * 10**9 * np.arange(8)], 8, 0)
    finally:
        cornu.config.set_x64_mode("off")


def other_seeds(folder):
    cornu.utils.set_random_seed(PROCESS)
    (model := network()).compile("sgd", "mse")
    return outcome(model, model.fit(X, Y, 8, 1, 0), X)


def own_data(folder):
    """Of three batches, the first is split evenly, the next unevenly, and the last not at all."""
    set_up(auto_shard_dataset=False)
    chosen, parts = distribution.distribution(), [[(0, 4), (8, 13), (15, 18)], [(4, 8), (13, 15)]]
    spans = (
        parts[chosen.data_shard_id] if chosen.num_data_shards > 1 else [(0, 8), (8, 15), (15, 18)]
    )
    (model := network()).compile("sgd", "mse")
    history = model.fit(((X[a:b], Y[a:b]) for a, b in spans), verbose=0)
    predictions = model.predict((X[a:b] for a, b in spans), verbose=0)
    set_up()
    return [model.get_weights(), history.history, predictions]


def mistakes(folder):
    def said(act):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            try:
                act()
            except (ValueError, RuntimeError) as error:
                return str(error)
        return " ".join(str(warning.message) for warning in seen)

    (model := network()).compile("sgd", "mse")
    found = {"unlike": said(lambda: model.fit(iter([(X, Y + PROCESS)]), verbose=0))}
    if KIND == "model":
        found["odd"] = said(lambda: layers.Dense(7, name="wide").build((None, 3)))
        layouts = split_map(*distribution.distribution().device_mesh.shape)
        with distribution.ModelParallel(layout_map=layouts).scope():
            found["idle"] = said(lambda: network().predict(X, verbose=0))
    return found


def memory(folder):
    """Give the largest fraction that a device has of a sharded weight, and of its slots."""
    (model := network()).compile("adam", "mse")
    made = model.layers[0].kernel._storage[1]
    model.fit(X, Y, 8, verbose=0)

    def fraction(x):
        parts = [s.data for s in x.addressable_shards] if hasattr(x, "sharding") else [x.to_local()]
        return max(math.prod(part.shape) for part in parts) / math.prod(x.shape)

    held = [v._storage[1] for v in (model.layers[0].kernel, *model.optimizer.variables[2:6])]
    tensor = distribution.distribute_tensor(
        X[:8], distribution.distribution().get_variable_layout(model.layers[0].kernel)
    )
    np.testing.assert_array_equal(ops.convert_to_numpy(tensor), X[:8])
    return [
        *map(fraction, [*held, tensor]),
        made.sharding == held[0].sharding if hasattr(made, "sharding") else made is held[0],
    ]


def share(folder):
    """Give the fraction of weights and slots that a device has after training."""
    (model := network(layers.Dense(256), layers.Dense(256))).compile("adam", "mse")
    model.fit(X, Y, 8, verbose=0)
    state = [*model.weights, *model.optimizer.variables]
    return sum(map(held_bytes, state)) / sum(variable.nbytes for variable in state)


def native_ddp(folder):
    import torch

    distribution.set_distribution(None)
    model = network(layers.BatchNormalization(synchronized=True))
    module = torch.nn.parallel.DistributedDataParallel(model.as_module())
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for start in (0, 8):
        rows = slice(start + 4 * PROCESS, start + 4 * PROCESS + 4)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(
            module(torch.tensor(X[rows])), torch.tensor(Y[rows])
        ).backward()
        optimizer.step()
    set_up()
    return model.get_weights()


def resumed(folder):
    class Fail(cornu.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if (
                (how := os.environ.get("FAIL"))
                and PROCESS
                and int(self.model.optimizer.iterations) == 9
            ):
                os.kill(os.getpid(), getattr(signal, how))

    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    callbacks = [cornu.callbacks.BackupAndRestore(folder / "backup", 2), Fail()]
    model.fit(X, Y, 8, 3, 2, callbacks)
    return model.get_weights()


if __name__ == "__main__":
    KIND, DEVICES, FOLDER, PARTS = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]
    scope, results = set_up(), {}
    for name in PARTS:
        try:
            with scope():
                cornu.utils.set_random_seed(0)
                results[name] = (scenarios.ALL.get(name) or globals()[name])(FOLDER)
        except Exception:
            if name == "resumed":
                raise
            results[name] = traceback.format_exc()
    Path(FOLDER, f"results{PROCESS}").write_bytes(pickle.dumps(results))
