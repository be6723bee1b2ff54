"""A training run with all that a backup has to bring back. As a program, it gets killed."""

import sys
import time
from pathlib import Path

import numpy as np

import cornu
from cornu import callbacks, layers
from tests.helpers import floats, integers

X, Y = floats(44, 3), integers(44, high=2)


class Reshuffled(cornu.utils.PyDataset):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.rows, self.generator = np.arange(44), np.random.default_rng(3)

    def __len__(self):
        return 6

    def __getitem__(self, index):
        rows = self.rows[index * 8 :][:8]
        noise = np.random.rand() if self.use_multiprocessing else 0  # noqa: NPY002
        return X[rows] + noise, Y[rows]

    def on_epoch_end(self):
        self.generator.shuffle(self.rows)


def loader():
    import torch

    return torch.utils.data.DataLoader(list(zip(X, Y, strict=True)), 8, shuffle=True)


def grain_map():
    import grain

    return grain.MapDataset.source(list(zip(X, Y, strict=True))).shuffle(1).repeat().batch(8)


def generator():
    while True:
        yield from Reshuffled()


DATA = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 8},
    "several passes": lambda: {"x": X, "y": Y, "batch_size": 5, "steps_per_epoch": 7},
    "PyDataset": lambda: {"x": Reshuffled()},
    "processes": lambda: {"x": Reshuffled(workers=2, use_multiprocessing=True)},
    "DataLoader": lambda: {"x": loader()},
    "Grain": lambda: {"x": grain_map(), "steps_per_epoch": 6},
    "generator": lambda: {"x": generator(), "steps_per_epoch": 5},
}


def network(activation="relu", units=8, **options):
    noise = layers.Lambda(lambda x, training: x + cornu.random.normal(()) / 9 if training else x)
    stack = [
        layers.Dense(units, activation),
        layers.BatchNormalization(),
        layers.Dropout(0.3),
        noise,
        layers.Dense(2, "softmax"),
    ]
    model = cornu.Sequential([cornu.Input((3,)), *stack])
    model.compile(
        cornu.optimizers.Adam(0.05, use_ema=True),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        **options,
    )
    return model


def train(
    folder,
    data="arrays",
    save_freq=4,
    more=(),
    seed=0,
    make=network,
    epochs=12,
    patience=3,
    **backup,
):
    """Give the final state, the history and the log file."""
    cornu.utils.set_random_seed(seed)
    model, log = make(), Path(folder, "log.csv")
    hooks = [
        callbacks.BackupAndRestore(Path(folder, "backup"), save_freq, **backup),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.95),
        callbacks.ReduceLROnPlateau(factor=0.8, patience=2),
        callbacks.EarlyStopping(patience=patience, restore_best_weights=True),
        callbacks.CSVLogger(log),
        *more,
    ]
    history = model.fit(
        **DATA[data](), epochs=epochs, validation_data=(X, 1 - Y), verbose=0, callbacks=hooks
    )
    return (
        [v.numpy() for v in (*model.variables, *model.optimizer.variables)],
        history.history,
        log.read_text(),
    )


if __name__ == "__main__":
    folder, data = sys.argv[1:]

    def announce(*_):
        print(flush=True)
        time.sleep(0.002)

    state, history, _ = train(
        folder,
        data,
        2,
        [callbacks.LambdaCallback(on_train_batch_end=announce)],
        epochs=40,
        patience=36,
        delete_checkpoint=False,
    )
    np.savez(Path(folder, "result.npz"), *state, **history)
