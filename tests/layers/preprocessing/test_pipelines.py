"""Preprocessing in other libraries' loaders, while a model trains on any engine."""

import grain
import numpy as np
import pytest
import tensorflow as tf
import torch

import cornu
from cornu import layers, tree
from tests.helpers import assert_close, floats
from tests.layers.preprocessing.tables import IMAGE_LAYERS
from tests.layers.preprocessing.test_images import FIXED, make, sample

IMAGE = floats(4, 4, 3, low=80, high=160)


class Prepare:
    """It goes to worker processes, so it is no closure."""

    def __init__(self):
        normalize = layers.Normalization(None)
        normalize.adapt(IMAGE[None])
        self.augment = cornu.Sequential([layers.RandomBrightness(0.2, seed=1), normalize])
        self.augment.build((None, 4, 4, 3))
        self.lookup = layers.StringLookup(vocabulary=["no", "yes"], num_oov_indices=0)

    def __call__(self, image, word):
        return self.augment(image, training=True), self.lookup(word)

    def __getitem__(self, at):
        return self(IMAGE, ["no", "yes"][at % 2])

    def __len__(self):
        return 8


def with_tf(prepare):
    words = tf.data.Dataset.from_tensor_slices(["no", "yes"] * 4)
    return words.map(lambda word: prepare(tf.constant(IMAGE), word), 2).batch(4)


def with_grain(prepare):
    return grain.MapDataset.source(prepare).to_iter_dataset().batch(4)


def with_ours(prepare):
    words = cornu.utils.Dataset.from_tensor_slices(["no", "yes"] * 4)
    return words.map(lambda word: prepare(IMAGE, word), 2).batch(4).prefetch()


LOADERS = {
    "tf.data": with_tf,
    "grain": with_grain,
    "ours": with_ours,
    "DataLoader": lambda prepare: torch.utils.data.DataLoader(
        prepare, 4, num_workers=2, timeout=60
    ),
    "grain's processes": lambda prepare: with_grain(prepare).mp_prefetch(
        grain.MultiprocessingOptions(2)
    ),
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "loader",
    [pytest.param(name, marks=[pytest.mark.slow] * ("processes" in name)) for name in LOADERS],
)
@pytest.mark.one_in(2)
def test_workers_augment_while_a_model_trains(loader, training_engine):
    prepare = Prepare()
    dataset = LOADERS[loader](prepare)
    normalize = prepare.augment.layers[1]  # which the model uses too
    model = cornu.Sequential([cornu.Input((4, 4, 3)), normalize, layers.Flatten(), layers.Dense(2)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    assert np.isfinite(model.fit(dataset, epochs=2, verbose=0).history["loss"]).all()
    batches = [
        tree.map_structure(cornu.ops.convert_to_numpy, batch) for _ in range(2) for batch in dataset
    ]
    x, y = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    assert sorted(y) == [0] * 8 + [1] * 8
    shifts = x - (IMAGE - IMAGE.mean()) / IMAGE.std()
    assert_close(shifts.std((1, 2, 3)), np.zeros(16), 1e-4)
    assert len(set(shifts.mean((1, 2, 3)).round(4))) == 16  # no worker or pass repeats a draw
    assert {v._storage[0].name for v in prepare.augment.variables} == {training_engine}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_every_image_layer_runs_in_tf_data_on_unknown_sizes(name):
    cornu.set_backend("torch")
    layer, data = make(name, bounding_box_format="xyxy"), sample()
    specs = tree.map_structure(
        lambda x: tf.TensorSpec([None] * (x.ndim - 1) + [x.shape[-1]], x.dtype), data
    )
    dataset = tf.data.Dataset.from_generator(lambda: iter([data] * 2), output_signature=specs)
    first, second = dataset.map(layer).as_numpy_iterator()
    expected = layer(data)
    if name in FIXED:
        assert_close(first, expected, 1e-4)
    else:
        assert tree.map_structure(np.shape, first) == tree.map_structure(
            lambda x: tuple(x.shape), expected
        )
        assert not np.array_equal(first["images"], second["images"])


def test_our_datasets_draws_follow_from_the_seed_alone():
    def run():
        cornu.utils.set_random_seed(5)
        return [x for x, _ in with_ours(Prepare())]

    assert_close(run(), run(), 0)
