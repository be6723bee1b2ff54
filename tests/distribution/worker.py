"""One process of a job: `python -m tests.distribution.worker KIND DEVICES FOLDER [PART...]`."""

import contextlib
import itertools
import json
import math
import os
import pickle
import re
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import cornu
from benchmarks.distributed import held_bytes
from cornu import distribution, layers, ops
from cornu.distribution import fully_sharded
from cornu.io.background import wait_for_writes
from cornu.io.sharded import ShardWriter
from tests.distribution import scenarios
from tests.distribution.scenarios import X, Y, mixed_precision, network, outcome  # noqa: F401

PROCESS = int(os.environ.get("RANK") or os.environ.get("KERAS_DISTRIBUTION_PROCESS_ID", 0))


def split_map(*shape):
    layouts = distribution.LayoutMap(distribution.DeviceMesh(shape, ["batch", "model"]))
    layouts[".*wide/kernel"], layouts[".*wide/bias"] = (None, "model"), ("model",)
    layouts[".*table/embeddings"] = ("model", None)
    layouts[".*(narrow|attention_output|linear2)/kernel"] = ("model",)
    layouts[".*(query|key|value|linear1)/kernel"] = (None, "model")
    layouts[".*conv/kernel"] = (None, None, None, "model")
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
        if cornu.config.backend() == "torch":
            from cornu.engines.torch import gathering

            gathering._BUCKET_BYTES = 3000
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


def own_rows(folder):
    """Count the rows that this process loads of 40, from arrays, a pipeline and a folder."""
    from cornu.data import arrays, loaders

    (texts := folder / f"texts{PROCESS}" / "all").mkdir(parents=True)
    for at in range(40):
        (texts / f"{at}.txt").write_text("a")
    counts, seen = [], []
    (model := network()).compile("sgd", "mse")
    with mock.patch.object(arrays, "_rows", wraps=arrays._rows) as cut:
        model.predict(X[:40], 8, 0)
    counts.append(sum(len(X[call.args[1]]) for call in cut.call_args_list))
    dataset = cornu.utils.Dataset.from_tensor_slices(X[:40]).map(lambda x: (seen.append(x), x)[1])
    model.predict(dataset.batch(8), verbose=0)
    files = cornu.utils.text_dataset_from_directory(texts.parent, None, batch_size=None, verbose=0)
    with mock.patch.object(loaders, "read_text", wraps=loaders.read_text) as read:
        model.predict(files.map(lambda text: X[0]).batch(8), verbose=0)
    return [*counts, len(seen), read.call_count]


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


def collectives(folder):
    """Count those of a transformer block's step; and give the error for a row that no shard has."""
    from cornu.engines.torch import collectives

    table = layers.Embedding(8, 16, name="table")
    x = table(inputs := cornu.Input((6,), dtype="int32"))
    x = x + layers.MultiHeadAttention(4, 4, use_bias=False)(x, x, use_causal_mask=True)
    x = x + layers.Dense(16, name="narrow")(layers.Dense(32, "gelu", name="wide")(x))
    (model := cornu.Model(inputs, x)).compile("adam", "mse")
    with mock.patch.object(collectives, "moved", wraps=collectives.moved) as moved:
        model.train_on_batch(np.ones((2, 6)), np.ones((2, 6, 16)))
    moves = [
        (a, b) for (a,), (b,) in (c.args[2] for c in moved.call_args_list if c.args[1].ndim == 1)
    ]
    try:
        model.predict(np.full((2, 6), 8), verbose=0)
    except IndexError as error:
        return [f"{a}{b}" for a, b in moves if a != b], str(error)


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
            wait_for_writes()  # so that the test knows which backup is the last
            self._dist_context.gather(None)
            if (
                (how := os.environ.get("FAIL"))
                and PROCESS
                and int(self.model.optimizer.iterations) == 9
            ):
                os.kill(os.getpid(), getattr(signal, how))

    (model := network()).compile(cornu.optimizers.Adam(epsilon=1e-3), "mse")
    callbacks = [
        cornu.callbacks.BackupAndRestore(os.environ.get("URL", folder / "backup"), 2),
        Fail(),
    ]
    model.fit(X, Y, 8, 3, 2, callbacks)
    return model.get_weights()


def checkpoints_behind(folder):
    """Save in three formats, by writes that cannot start before the next epoch has been trained."""
    trained, weights = threading.Event(), []

    class Note(cornu.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            weights.append(self.model.get_weights())
            if epoch:
                trained.set()
            else:
                self.model._run.writer.submit(lambda: trained.wait(60) or 1 / 0)

    (model := network()).compile("adam", "mse")
    place = os.environ.get("URL", folder / "saved")
    callbacks = [
        cornu.callbacks.ModelCheckpoint(f"{place}/{{epoch}}.{x}", save_weights_only=x != "keras")
        for x in ("keras", "weights.h5", "safetensors")
    ]
    model.fit(X, Y, 8, 2, 0, [Note(), *callbacks])
    return weights


def folders_of_their_own(folder):
    """As on machines that share none: a checkpoint is written, and a backup is refused."""
    os.chdir(tempfile.mkdtemp(dir=folder))
    (model := network()).compile("adam", "mse")
    model.fit(X, Y, 8, 1, 0, [cornu.callbacks.ModelCheckpoint("model.keras")])
    found = os.listdir()
    try:
        model.fit(X, Y, 8, 1, 0, [cornu.callbacks.BackupAndRestore("backup")])
    except ValueError as error:
        return found, str(error)


def without_orbax(folder):
    sys.modules["orbax.checkpoint"] = None
    return resumed(folder)


def killed_in_a_backup(folder):
    describe, count = ShardWriter.describe, itertools.count()

    def unless_killed(shards):
        if next(count) == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return describe(shards)

    ShardWriter.describe = unless_killed
    resumed(folder)


def peaks(folder):
    """Give for each stage the most memory in use, as a fraction of the whole model's."""

    def memory(kind):
        return 1024 * int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def stages(width):
        stack = [layers.Dense(width, use_bias=False) for _ in range(48)]
        model = cornu.Sequential([cornu.Input((width,)), *stack])
        yield "build"
        model.save(path := folder / f"{width}.keras")
        distribution.distribution()._context_on(cornu.common.state.local.engine).gather(None)
        yield "save"
        model.load_weights(path)
        yield "load_weights"
        cornu.saving.load_model(path)  # a second one
        yield "load_model"

    list(stages(8))  # for the imports
    found, start = {}, memory("VmRSS")
    for stage in stages(2048):
        found[stage] = (memory("VmHWM") - start) / (48 * 4 * 2048**2)
    return found


if __name__ == "__main__":
    KIND, DEVICES, FOLDER, PARTS = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]
    scope, results = set_up(), {}
    for name in PARTS:
        try:
            with scope():
                cornu.utils.set_random_seed(0)
                results[name] = (scenarios.ALL.get(name) or globals()[name])(FOLDER)
        except Exception:
            if name in ("resumed", "without_orbax"):
                raise
            results[name] = traceback.format_exc()
    Path(FOLDER, f"results{PROCESS}").write_bytes(pickle.dumps(results))
