"""What `tf.keras` has beyond `keras`, against Keras' own."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cornu
from cornu import ops, tree
from cornu.as_keras import backend, image, sequence, text
from tests.helpers import assert_close, floats, integers
from tests.sampling import sampled

X, Y, CUBE, PICTURES = floats(3, 4), floats(3, 4, seed=1), floats(3, 4, 2), floats(2, 5, 6, 3)
SHARES = np.exp(X) / np.exp(X).sum(1, keepdims=True)
STEPS = np.exp(s := floats(2, 6, 4) * 3) / np.exp(s).sum(2, keepdims=True)
ONE_HOT, LABELS, VOLUMES = np.eye(4, dtype="float32")[:3], integers(3), floats(1, 3, 3, 3, 2)
KERNEL = floats(2, 2, 3, 3)


def step(x, states):
    return x + states[0], [x * states[0] + 1]


CALLS = {
    "abs argmax argmin batch_flatten cos cumprod cumsum elu eval exp expand_dims flatten get_value "
    "hard_sigmoid l2_normalize max mean min ndim ones_like prod relu round sigmoid sign sin "
    "softmax softplus softsign sqrt square std stop_gradient sum tanh to_dense transpose var "
    "zeros_like count_params cast_to_floatx int_shape is_sparse": [(CUBE,)],
    "all any": [(X > 0, 1)],
    "log": [(SHARES,)],
    "l2_normalize max mean min prod std sum var cumsum expand_dims pow": [(X, 1)],
    "equal greater greater_equal less less_equal maximum minimum not_equal": [(X, Y)],
    "arange": [(5,), (1, 7, 2)],
    "batch_dot": [(X, Y), (CUBE, CUBE, (1, 1)), (CUBE, floats(3, 2, 5)), (X, CUBE)],
    "batch_normalization": [(X, Y[0], SHARES[0], Y[1], Y[2])],
    "bias_add": [(X, Y[0]), (CUBE, Y[0], "channels_first")],
    "binary_crossentropy binary_focal_crossentropy categorical_crossentropy "
    "categorical_focal_crossentropy": [(ONE_HOT, SHARES)],
    "sparse_categorical_crossentropy": [(LABELS, SHARES), (LABELS, X, True)],
    "cast": [(X, "int32")],
    "clip": [(X, -0.5, 0.5), (X, 0.0, None)],
    "concatenate stack": [([X, Y],)],
    "constant": [(2.0, None, (2, 3)), ([1, 2, 3, 4], None, (2, 2))],
    "conv1d": [(CUBE, floats(2, 2, 3), 1, "causal", None, 2)],
    "conv2d depthwise_conv2d": [(PICTURES, KERNEL, (2, 2), "same")],
    "conv2d_transpose": [
        (PICTURES, KERNEL, (2, 10, 12, 3), (2, 2), "same"),
        (PICTURES, KERNEL, (2, 11, 13, 3), (2, 2), "valid"),
        (PICTURES, floats(3, 3, 3, 3), (2, 9, 12, 3), (2, 2), "same"),
    ],
    "conv3d": [(VOLUMES, floats(2, 2, 2, 2, 1))],
    "separable_conv2d": [(PICTURES, KERNEL, floats(1, 1, 9, 2))],
    "ctc_batch_cost": [(integers(2, 2, high=3), STEPS, np.array([[6], [5]]), np.array([[2], [1]]))],
    "ctc_decode": [(STEPS, np.array([6, 4]))],
    "dot": [(X, Y.T), (X, floats(2, 4, 5))],
    "eye": [(3,)],
    "ones zeros": [((2, 3),)],
    "variable": [(X,)],
    "foldl foldr": [(lambda a, b: a * 2 + b, X)],
    "map_fn": [(lambda a: a * 2, X)],
    "gather": [(X.T, LABELS)],
    "in_top_k": [(X, LABELS, 2)],
    "one_hot": [(LABELS, 4)],
    "permute_dimensions": [(CUBE, (2, 0, 1))],
    "pool2d": [(PICTURES, (2, 2)), (PICTURES, (2, 2), (2, 2), "same", None, "avg")],
    "pool3d": [(VOLUMES, (2, 2, 2))],
    "relu": [(X, 0.1, 0.5, 0.2)],
    "repeat": [(X, 2)],
    "repeat_elements": [(X, 2, 1)],
    "reshape tile": [(X, (2, 6))],
    "resize_images": [(PICTURES, 2, 3, "channels_last")],
    "resize_volumes": [(VOLUMES, 2, 1, 2, "channels_last")],
    "reverse": [(X, 1)],
    "rnn": [(step, CUBE, [CUBE[:, 0]]), (step, CUBE, [CUBE[:, 0]], True, X > -0.5)],
    "spatial_2d_padding": [(PICTURES,)],
    "spatial_3d_padding": [(VOLUMES,)],
    "squeeze": [(X[None], 0)],
    "switch": [(X > 0, X, Y), (np.array(False), X, Y)],
    "temporal_padding": [(CUBE, (1, 2))],
}


@pytest.fixture(scope="module")
def legacy(keras):
    return __import__("keras._tf_keras.keras")._tf_keras.keras


def test_every_function_of_the_backend_exists(legacy):
    names = {name for name in dir(legacy.backend) if not name.startswith("_")}
    assert names == {*backend.FUNCTIONS, *cornu.backend.__all__}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        sampled(name, args, name=f"{name}-{row}-{at}", one_in=3)
        for row, (names, calls) in enumerate(CALLS.items())
        for name in names.split()
        for at, args in enumerate(calls)
    ],
)
def test_backend(legacy, name, args):
    import tensorflow as tf

    def called(fn, wrap):
        given = tree.map_structure(lambda x: wrap(x) if isinstance(x, np.ndarray) else x, args)
        return [np.asarray(y, float) for y in tree.flatten(fn(*given))]

    wanted = called(getattr(legacy.backend, name), tf.constant)
    assert_close(called(backend.FUNCTIONS[name], ops.convert_to_tensor), wanted, 1e-4)


def test_backend_variables_and_draws():
    use = backend.FUNCTIONS
    v = use["random_uniform_variable"]((500,), 2, 3)
    assert 2.4 < use["get_value"](v).mean() < 2.6
    use["set_value"](v, np.ones(500))
    use["update_add"](v, 2), use["update_sub"](v, 1), use["moving_average_update"](v, 12, 0.9)
    assert_close(use["batch_get_value"]([v]), [np.full(500, 3)])
    assert 0.1 < use["random_bernoulli"]((500,), 0.2).mean() < 0.3


TEXTS = ["The cat sat; the DOG ran.", "A dog, a cat & the end", "", "naïve café\tcat"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_words": 4},
        {"num_words": 4, "oov_token": "?"},
        {"char_level": True},
        {"lower": False},
    ],
    ids=str,
)
def test_tokenizer(legacy, options):
    theirs, ours = (module.Tokenizer(**options) for module in (legacy.preprocessing.text, text))
    theirs.fit_on_texts(TEXTS), ours.fit_on_texts(TEXTS)
    new = [*TEXTS, "the zebra", ["Cat", "z"]]
    for found in (
        ours,
        text.tokenizer_from_json(theirs.to_json()),
        text.tokenizer_from_json(ours.to_json()),
    ):
        for name in ("word_index", "word_counts", "word_docs", "index_docs", "document_count"):
            assert getattr(found, name) == getattr(theirs, name)
        assert found.texts_to_sequences(new) == theirs.texts_to_sequences(new)
        assert found.sequences_to_texts([[0, 1, 5, 99]]) == theirs.sequences_to_texts(
            [[0, 1, 5, 99]]
        )
        for mode in ("binary", "count", "freq", "tfidf"):
            assert_close(found.texts_to_matrix(new, mode), theirs.texts_to_matrix(new, mode))
    hashed = (m.hashing_trick(TEXTS[0], 9, "md5") for m in (legacy.preprocessing.text, text))
    assert next(hashed) == next(hashed) == text.one_hot(TEXTS[0], 9)


@pytest.mark.parametrize(
    "options",
    [{}, {"sampling_rate": 2, "stride": 3, "reverse": True}, {"start_index": 2, "end_index": 15}],
    ids=str,
)
def test_sequences(legacy, options):
    both = legacy.preprocessing.sequence, sequence
    made = [
        m.TimeseriesGenerator(floats(20, 2), floats(20), 5, batch_size=4, **options) for m in both
    ]
    assert_close(*([x[at] for at in range(len(x))] for x in made))
    assert_close(*(m.make_sampling_table(50, 0.01) for m in both))
    theirs, ours = (m.skipgrams([1, 0, 2, 3, 4], 9, 2, shuffle=False) for m in both)
    assert ours[1] == theirs[1] and ours[0][:8] == theirs[0][:8] and len(ours[0]) == len(theirs[0])


@pytest.mark.parametrize(
    "change",
    [
        {"theta": 20, "tx": 1.5, "ty": -1, "shear": 10, "zx": 1.2, "zy": 0.9},
        {"tx": 2, "flip_horizontal": True},
        {"flip_vertical": True, "channel_shift_intensity": 20},
        {"brightness": 1.3},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [
        {"rescale": 0.1, "fill_mode": "constant", "featurewise_std_normalization": True},
        {"samplewise_std_normalization": True, "preprocessing_function": np.sqrt},
        {"zca_whitening": True, "zca_epsilon": 1.0},
    ],
    ids=["featurewise", "samplewise", "zca"],
)
@pytest.mark.filterwarnings("ignore:This ImageDataGenerator")
def test_image_data_generator(legacy, options, change):
    x = floats(8, 6, 6, 3, low=0, high=255)  # Keras misses the centre of an oblong image
    both = [m.ImageDataGenerator(**options) for m in (legacy.preprocessing.image, image)]
    assert_close(
        *(g.apply_transform(x[0], change) / 255 for g in both),
        5e-3 if "brightness" in change else 1e-5,
    )
    for generator in both:
        generator.fit(x)
    assert_close(*(g.flow(x, np.arange(8), 3, False)[2] for g in both), 1e-3)


def test_flows_from_files(legacy, tmp_path):
    names = [f"{kind}/{at}.png" for kind in "ba" for at in range(4)]
    for at, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cornu.utils.save_img(tmp_path / name, floats(6, 8, 3, seed=at))
    table = pd.DataFrame({"filename": names, "class": list("bbbbaaaa"), "n": range(8)})
    table["tags"] = [["x"], ["x", "y"]] * 4
    shared = {"target_size": (4, 4), "shuffle": False, "batch_size": 4}
    flows = [
        *(
            lambda g, more=more: g.flow_from_directory(str(tmp_path), **shared, **more)
            for more in (
                {},
                {"class_mode": "binary", "subset": "training"},
                {"color_mode": "grayscale"},
            )
        ),
        *(
            lambda g, more=more: g.flow_from_dataframe(table, str(tmp_path), **shared, **more)
            for more in (
                {"class_mode": "sparse", "subset": "validation"},
                {"y_col": "tags", "weight_col": "n"},
                {"y_col": "n", "class_mode": "raw"},
            )
        ),
    ]
    for flow in flows:
        theirs, ours = (
            flow(m.ImageDataGenerator(validation_split=0.25))
            for m in (legacy.preprocessing.image, image)
        )
        assert (ours.filenames, ours.samples, len(ours)) == (
            theirs.filenames,
            theirs.samples,
            len(theirs),
        )
        assert_close([next(ours) for _ in range(3)], [next(theirs) for _ in range(3)])


def test_equal_seeds_change_images_and_masks_alike():
    x, generator = (
        floats(6, 5, 5, 3),
        image.ImageDataGenerator(rotation_range=30, horizontal_flip=True),
    )
    images, masks = (generator.flow(part, batch_size=4, seed=1) for part in (x, x[..., :1]))
    batches = [(next(images), next(masks)) for _ in range(4)]
    assert all(np.array_equal(a[..., :1], b) for a, b in batches)
    assert not np.allclose(batches[0][0], batches[2][0])


def test_the_names_exist_only_in_place_of_keras():
    assert not hasattr(cornu.backend, "mean") and not hasattr(cornu.losses, "mse")
    code = """if True:
        import cornu, numpy as np
        cornu.install_as_keras()
        from tensorflow.keras import backend, losses, Input, Model, layers, utils
        from tensorflow.keras.preprocessing.image import ImageDataGenerator
        from tensorflow.keras.preprocessing.text import Tokenizer

        class Old(Model):
            def test_step(self, data):
                self.compiled_loss(data[1], self(data[0]))
                self.compiled_metrics.update_state(data[1], self(data[0]))
                return {m.name: m.result() for m in self.metrics}

        x = Input((1,))
        model = Old(x, backend.square(layers.ThresholdedReLU()(x)))
        model.compile(loss=losses.mse, metrics=["mae"], run_eagerly=True)
        print(model.evaluate(np.array([2.0]), np.array([1.0]), verbose=0))
        print(layers.RandomWidth((1, 1))(np.ones((1, 2, 3, 1))).shape)
    """
    command = [sys.executable, "-c", code]
    more = {"CORNU_BACKEND": "numpy"}
    done = subprocess.run(command, env=os.environ | more, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[9.0, 3.0]", "(1, 2, 6, 1)"], done.stderr
