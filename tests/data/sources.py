"""The same samples as every kind of data."""

import numpy as np

import cornu
from tests.helpers import floats, integers

X, Y, SIZE = floats(10, 3), integers(10, high=2), 4
BATCHES = [(X[at : at + SIZE], Y[at : at + SIZE]) for at in range(0, 10, SIZE)]


def classifier(**options):
    stack = [cornu.layers.Dense(4, "tanh"), cornu.layers.Dense(2, "softmax")]
    model = cornu.Sequential([cornu.Input((3,)), *stack])
    model.set_weights([floats(*w.shape, seed=at) / 2 for at, w in enumerate(model.weights)])
    model.compile(
        cornu.optimizers.SGD(0.3),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        **options,
    )
    return model


class Listed(cornu.utils.PyDataset):
    def __init__(self, batches=BATCHES, **kwargs):
        super().__init__(**kwargs)
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        if callable(batch := self.batches[index]):
            return batch()
        return batch


def loader(x=X, y=Y, **options):
    import torch

    samples = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    return torch.utils.data.DataLoader(samples, SIZE, **options)


def tf_data():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(SIZE)


def grain_map():
    import grain

    return grain.MapDataset.source(list(zip(X, Y, strict=True))).batch(SIZE)


def grain_loader():
    import grain

    return grain.load(list(zip(X, Y, strict=True)), num_epochs=1, batch_size=SIZE)


def refilling():
    x, y = np.empty_like(X), np.empty_like(Y)
    for a, b in BATCHES:
        x[: len(a)], y[: len(b)] = a, b
        yield x[: len(a)], y[: len(b)]


STREAMS = {
    "generator": lambda: (batch for batch in BATCHES),
    "one buffer": refilling,
    "tensors": lambda: (tuple(map(cornu.ops.convert_to_tensor, batch)) for batch in BATCHES),
    "PyDataset": Listed,
    "no workers": lambda: Listed(workers=0),
    "threads": lambda: Listed(workers=3, max_queue_size=2),
    "processes": lambda: Listed(workers=2, use_multiprocessing=True),
    "DataLoader": loader,
    "DataLoader with workers": lambda: loader(num_workers=2),
    "tf.data": tf_data,
    "tf.data of unknown length": lambda: tf_data().filter(lambda x, y: True),
    "MapDataset": grain_map,
    "IterDataset": lambda: grain_map().to_iter_dataset(),
    "grain.load": grain_loader,
}
