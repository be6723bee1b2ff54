"""Image layers: against Keras where both are fixed, and else by what must hold for any draw."""

import json

import numpy as np
import pytest
import scipy.ndimage

import cornu
from cornu import layers, ops, tree
from cornu.utils import bounding_boxes
from tests.helpers import assert_close, floats
from tests.layers.preprocessing.tables import IMAGE_LAYERS

every_layer = pytest.mark.parametrize("name", IMAGE_LAYERS)
FIXED = {"AutoContrast", "CenterCrop", "Equalization", "MaxNumBoundingBoxes", "Resizing"}
FIXED.add("ContrastLimitedAdaptiveHistogramEqualization")
IMAGES = floats(6, 24, 32, 3, low=20, high=230).round()
BOXES = np.array([[[6 + n, 5, 17 + n, 14 + n], [-1, -1, -1, -1]] for n in range(6)], "float32")


def make(name, lib=cornu, **options):
    seed = {} if name in FIXED else {"seed": 3}
    return getattr(lib.layers, name)(**IMAGE_LAYERS[name] | seed | options)


def sample(images=IMAGES):
    """Each image has one object, whose number its label, its box and its mask all give."""
    masks = np.zeros((6, 24, 32, 1), "int32")
    for n, (left, top, right, bottom) in enumerate(BOXES[:, 0].astype(int)):
        masks[n, top:bottom, left:right] = n + 1
    found = {"boxes": BOXES, "labels": np.array([[n + 1, -1] for n in range(6)], "int32")}
    labels = np.eye(6, dtype="float32")
    return {
        "images": images,
        "labels": labels,
        "segmentation_masks": masks,
        "bounding_boxes": found,
    }


def on_host(nest):
    return tree.map_structure(ops.convert_to_numpy, nest)


def results(name, data, wrap=lambda layer: layer, **options):
    cornu.config.enable_portable_random()
    return on_host(wrap(make(name, bounding_box_format="xyxy", **options))(data))


def assert_mostly_close(got, wanted):
    """A pixel on the edge of a bin or of a threshold may fall either way."""
    for a, b in zip(tree.flatten(got), tree.flatten(wanted), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert np.mean(~np.isclose(a, b, 1e-3, 0.05)) < 0.02


@every_layer
@pytest.mark.one_in(4)
def test_every_engine_gives_the_same(name, engine):
    got = results(name, sample())
    cornu.set_backend("numpy")
    assert_mostly_close(got, results(name, sample()))
    assert got["images"].dtype == "float32"
    assert 0 <= got["images"].min() <= got["images"].max() <= 255.001
    if name != "MaxNumBoundingBoxes":
        assert not np.array_equal(got["images"], IMAGES)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.one_in(24)
@every_layer
def test_compiled(name, large_engine):
    assert_mostly_close(results(name, sample(), cornu.jit), results(name, sample()))
    layer = make(name, bounding_box_format="xyxy")
    step = cornu.jit(layer)
    smaller = tree.map_structure(lambda x: x[:4, :20] if x.ndim == 4 else x[:4], sample())
    seen = [on_host(step(x))["images"] for x in (sample(), sample(), smaller)]
    assert np.array_equal(*seen[:2]) == (name in FIXED)
    assert len(seen[2]) == 4


def test_compiling_a_chain_of_color_changes_alters_no_pixel(large_engine):
    compiled = results("RandomColorJitter", IMAGES, cornu.jit)
    np.testing.assert_allclose(compiled, results("RandomColorJitter", IMAGES), atol=0.01)


@every_layer
def test_formats_dtypes_and_single_images(name):
    def first(data):
        moved = {k: np.moveaxis(data[k], -1, -3) for k in ("images", "segmentation_masks")}
        return data | moved

    expected, data = results(name, sample()), sample()
    assert_close(results(name, first(data), data_format="channels_first"), first(expected))
    assert_close(results(name, sample(IMAGES.astype("uint8"))), expected)
    assert_close(results(name, IMAGES).shape, expected["images"].shape)
    flat = results(name, data | {"segmentation_masks": data["segmentation_masks"][..., 0]})
    assert_close(flat["segmentation_masks"], expected["segmentation_masks"][..., 0])
    one = results(name, tree.map_structure(lambda x: x[:1], data))
    assert_close(
        results(name, tree.map_structure(lambda x: x[0], data)),
        tree.map_structure(lambda x: x[0], one),
    )
    half = results(name, data, dtype="mixed_float16")
    assert half["images"].dtype == "float16"
    assert_close(half, expected, 1e-3)
    relative = bounding_boxes.convert_format(data["bounding_boxes"], "xyxy", "rel_xywh", 24, 32)
    other = make(name, bounding_box_format="rel_xywh")(data | {"bounding_boxes": relative})
    size = expected["images"].shape[1:3]
    back = on_host(
        bounding_boxes.convert_format(other["bounding_boxes"], "rel_xywh", "xyxy", *size)
    )
    kept = expected["bounding_boxes"]["labels"] > 0
    assert_close(back["boxes"][kept], expected["bounding_boxes"]["boxes"][kept], 1e-3)


@every_layer
def test_models_configs_and_files(keras, name, tmp_path):
    def model(lib):
        is_declared = (lib, name) != (keras, "Equalization")  # which it cannot put in a graph
        return lib.Sequential([*[lib.Input((24, 32, 3))] * is_declared, make(name, lib)])

    ours = model(cornu)
    expected = ours.predict(IMAGES, verbose=0)
    assert ours.output.shape == (None, *expected.shape[1:])
    assert np.array_equal(expected, IMAGES) == (name not in FIXED | {"RandomCrop"} or "Max" in name)
    ours.save(tmp_path / "ours.keras"), model(keras).save(tmp_path / "theirs.keras")
    theirs = model(keras).predict(IMAGES, verbose=0) if name == "RandomCrop" else expected
    for file, wanted in (("ours.keras", expected), ("theirs.keras", theirs)):
        assert_close(cornu.saving.load_model(tmp_path / file).predict(IMAGES, verbose=0), wanted)
    assert type(keras.layers.deserialize(layers.serialize(ours.layers[0]))).__name__ == name
    layer = make(name, bounding_box_format="xywh")
    twin = layers.deserialize(json.loads(json.dumps(layers.serialize(layer))))
    assert_close(twin(sample()), layer(sample()))
    symbols = tree.map_structure(
        lambda x: cornu.KerasTensor([None] * (x.ndim - 1) + [x.shape[-1]], x.dtype), sample()
    )
    assert tree.map_structure(ops.ndim, layer(symbols)) == tree.map_structure(ops.ndim, sample())


@pytest.mark.parametrize("name", sorted(set(IMAGE_LAYERS) - {"MixUp", "CutMix", "Mosaic"}))
def test_boxes_hold_what_masks_show(name):
    has_fill = name in ("RandomRotation", "RandomShear", "RandomZoom", "RandomTranslation")
    layer = make(name, bounding_box_format="xyxy", **{"fill_mode": "constant"} if has_fill else {})
    if name == "RandAugment":
        layer.fill_mode = "constant"
    got = on_host(layer(sample()))
    assert got["segmentation_masks"].dtype == "int32"
    assert_close(got["labels"], np.eye(6))
    assert (got["bounding_boxes"]["labels"][:, 1:] == -1).all()
    for n, mask in enumerate(got["segmentation_masks"][..., 0]):
        assert set(np.unique(mask)) == {0, n + 1}
        ys, xs = np.nonzero(mask)
        box = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        np.testing.assert_allclose(got["bounding_boxes"]["boxes"][n, 0], box, atol=1.6)


@pytest.mark.parametrize("name", ["MixUp", "CutMix", "Mosaic"])
def test_labels_say_how_much_of_each_image_there_is(name):
    planes = np.broadcast_to(np.eye(6, dtype="float32")[:, None, None], (6, 24, 32, 6))
    got = results(name, sample(planes))
    assert_close(got["images"].mean((1, 2)), got["labels"])
    assert_close(got["labels"].sum(1), np.ones(6))
    assert (got["labels"].diagonal() < 1).any()
    found = got["bounding_boxes"]
    for mask, boxes, labels in zip(
        got["segmentation_masks"], found["boxes"], found["labels"], strict=True
    ):
        if name != "MixUp":
            explained = mask == 0
            for (left, top, right, bottom), label in zip(boxes.astype(int), labels, strict=True):
                explained[top:bottom, left:right] |= mask[top:bottom, left:right] == label
            assert explained.all()
            assert set(labels) - {-1} == set(np.unique(mask)) - {0}
    with pytest.raises(ValueError, match="one-hot"):
        make(name)({"images": IMAGES, "labels": np.arange(6)})


SAME = (0.25, 0.25)
PINNED = [
    ("RandomRotation", {"factor": (0.1, 0.1)}),
    ("RandomRotation", {"factor": (-0.3, -0.3), "fill_mode": "constant", "fill_value": 9.0}),
    (
        "RandomTranslation",
        {"height_factor": (-0.1, -0.1), "width_factor": SAME, "fill_mode": "wrap"},
    ),
    ("RandomZoom", {"height_factor": SAME, "width_factor": (-0.4, -0.4), "fill_mode": "nearest"}),
    ("RandomZoom", {"height_factor": (0.3, 0.3), "interpolation": "nearest"}),
    ("RandomBrightness", {"factor": SAME}),
    ("RandomBrightness", {"factor": (-0.2, -0.2), "value_range": (10, 240)}),
    ("RandomSaturation", {"factor": SAME}),
    ("RandomColorDegeneration", {"factor": SAME}),
    ("RandomPosterization", {"factor": (3, 3)}),
    ("RandomInvert", {"factor": (1.0, 1.0)}),
    ("RandomGrayscale", {"factor": 1.0}),
    ("Solarization", {}),
    ("Equalization", {}),
    ("Equalization", {"bins": 16}),
    ("ContrastLimitedAdaptiveHistogramEqualization", {}),
    ("ContrastLimitedAdaptiveHistogramEqualization", {"clip_limit": 0, "tile_grid_size": (5, 3)}),
]


@pytest.mark.parametrize(("name", "options"), PINNED)
@pytest.mark.one_in(2)
def test_a_pinned_factor_gives_what_keras_gives(keras, name, options):
    theirs = getattr(keras.layers, name)(**options)
    expected = [theirs(image) for image in IMAGES[:2]]  # its Equalization pools a batch
    assert_close(getattr(layers, name)(**options)(IMAGES[:2]), np.stack(expected), 2e-3)


def test_either_of_keras_signs_and_its_inner_pixels(keras):
    for name, options in [("RandomHue", {"factor": SAME}), ("RandomShear", {"x_factor": SAME})]:
        theirs = [getattr(keras.layers, name)(**options, seed=seed)(IMAGES[0]) for seed in range(6)]
        ours = getattr(layers, name)(**options)(np.stack([IMAGES[0]] * 12))
        matches = [[np.allclose(a, b, atol=0.01) for b in theirs] for a in ours]
        assert np.any(matches, 0).all() and np.any(matches, 1).all()
    ours, theirs = (lib.layers.RandomSharpness(SAME)(IMAGES) for lib in (cornu, keras))
    assert_close(ours[:, 1:-1, 1:-1], theirs[:, 1:-1, 1:-1], 1e-4)  # Keras darkens the edge


def test_formulas():
    blur = layers.RandomGaussianBlur((1.0, 1.0), (5, 3), (1.5, 1.5))(IMAGES)
    assert_close(
        blur,
        scipy.ndimage.gaussian_filter(IMAGES, 1.5, mode="nearest", radius=(2, 1), axes=(1, 2)),
        1e-4,
    )
    solar = layers.Solarization((0.1, 0.1), (0.5, 0.5), (0, 1))(np.array([[[0.1, 0.45, 0.95]]]))
    assert_close(solar, np.array([[[0.2, 0.45, 0]]]))
    many = np.stack([IMAGES[0] / 4 + 90] * 200)
    gains = layers.RandomContrast((0.2, 0.6))(many).std((1, 2))[:, 0] / many[0, ..., 0].std()
    assert_close([gains.min(), gains.max()], [0.8, 1.6], 0.02)
    erased = layers.RandomErasing((0.5, 0.5), SAME, (1, 2, 3))(many) == (1, 2, 3)
    areas = erased.all(-1).mean((1, 2))
    assert 0.4 < np.mean(areas > 0) < 0.6
    assert_close(areas[areas > 0].mean(), 0.25, 0.01)
    flips = layers.RandomFlip("horizontal")(many)
    mirrored = (flips == many[:, :, ::-1]).all((1, 2, 3))
    assert 0.4 < mirrored.mean() < 0.6 and (flips[~mirrored] == many[0]).all()
    assert set(np.unique(layers.RandomPosterization(2)(IMAGES))) == {0, 64, 128, 192}
    flat = np.full((1, 4, 4, 3), 7.0)
    assert_close([layers.Equalization()(flat), layers.AutoContrast()(flat)], [flat, flat])
    assert_close(layers.RandAugment(num_ops=0)(IMAGES), IMAGES, 1e-4)
    assert_close(layers.AugMix(chain_depth=0, all_ops=False)(IMAGES), IMAGES, 1e-4)


def test_crops_reach_every_place_and_resize_at_inference(engine):
    image, layer = np.arange(12.0).reshape(3, 4, 1), layers.RandomCrop(2, 2, seed=0)
    assert {int(layer(image)[0, 0, 0]) for _ in range(60)} == {0, 1, 2, 4, 5, 6}
    resized = ops.image.resize(image.astype("float32"), (2, 2), crop_to_aspect_ratio=True)
    assert_close(layer(image, training=False), resized)
    assert_close(layers.RandomCrop(5, 5)(image), layers.CenterCrop(5, 5)(image))


def test_boxes_of_resized_images(keras):
    for name, options in [
        ("Resizing", {"height": 12, "width": 40}),
        ("Resizing", {"height": 16, "width": 16, "pad_to_aspect_ratio": True}),
        ("CenterCrop", {"height": 10, "width": 12}),
        ("MaxNumBoundingBoxes", {"max_number": 4, "fill_value": -2}),
    ]:
        ours, theirs = (
            getattr(lib.layers, name)(**options, bounding_box_format="xyxy")(sample())[
                "bounding_boxes"
            ]
            for lib in (cornu, keras)
        )
        assert_close(
            [ours["labels"], ours["boxes"][:, 0]], [theirs["labels"], theirs["boxes"][:, 0]]
        )
    uneven = {"boxes": [[[1, 1, 2, 2]], []], "labels": [[5], []]}
    even = layers.MaxNumBoundingBoxes(2)({"images": IMAGES[:2], "bounding_boxes": uneven})
    assert even["bounding_boxes"]["labels"].tolist() == [[5, -1], [-1, -1]]


def test_a_config_of_keras_3_0():
    config = {"factor": 0.1, "value_range": [0, 255], "fill_mode": "wrap"}
    assert layers.RandomRotation.from_config(config).factor == (-0.1, 0.1)


def test_a_transformation_can_be_used_twice():
    layer = make("RandomRotation")
    chosen = layer.get_random_transformation(IMAGES, seed=1)
    assert_close(
        layer.transform_images(IMAGES * 2, chosen), layer.transform_images(IMAGES, chosen) * 2
    )
    chosen = layer.get_random_transformation(IMAGES[0], seed=1)
    assert_close(
        layer.transform_single_image(IMAGES[0], chosen),
        layer.transform_images(IMAGES[:1], chosen)[0],
    )


def test_one_images_label_boxes_and_mask_follow_its_transformation():
    layer = layers.RandomFlip("horizontal", bounding_box_format="xyxy")
    image, mask = np.zeros((2, 4, 3), "float32"), np.arange(8.0).reshape(2, 4, 1)
    drawn = (layer.get_random_transformation(image, seed=seed) for seed in range(20))
    flip = next(x for x in drawn if layer.transform_single_image(mask, x)[0, 0, 0] == 3)
    boxes = {"boxes": np.array([[0.0, 0, 1, 2]]), "labels": np.array([5])}
    assert_close(layer.transform_single_segmentation_mask(mask, flip), mask[:, ::-1])
    assert_close(
        layer.transform_single_bounding_box(boxes, flip)["boxes"], np.array([[3.0, 0, 4, 2]])
    )
    assert_close(layer.transform_single_label(np.array([0.0, 1]), flip), np.array([0.0, 1]))


def test_fit_augments_and_evaluate_does_not(training_engine):
    stack = layers.Pipeline([layers.RandomInvert((1.0, 1.0)), layers.Rescaling(1 / 255)])
    model = cornu.Sequential([cornu.Input((2, 2, 3)), stack])
    model.compile(loss="mae")
    black = np.zeros((4, 2, 2, 3), "uint8")
    with pytest.warns(UserWarning, match="no trainable"):
        assert model.fit(black, black, verbose=0).history["loss"] == [1]
    assert model.evaluate(black, black, verbose=0) == 0


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: layers.RandomFlip()(sample()), "`bounding_box_format`"),
        (lambda: layers.RandomFlip()(IMAGES[0, 0]), r"got shape \(32, 3\)"),
        (lambda: layers.RandomFlip()({"image": IMAGES}), "needs the key 'images'"),
        (lambda: layers.RandomFlip()({"images": IMAGES, "bounding_boxes": BOXES}), "a dict of"),
        (lambda: layers.RandomRotation(30), "from -1 to 1"),
        (lambda: layers.RandomHue(0.1)(IMAGES[..., :2]), "3 channels"),
        (lambda: layers.RandomHue(0.1, (1, 1)), "two different numbers"),
        (lambda: layers.RandomGaussianBlur(kernel_size=4), "odd"),
        (lambda: layers.Resizing(2, 2, bounding_box_format="xy"), "must be one of"),
    ],
)
def test_mistakes(act, message):
    with pytest.raises(ValueError, match=message):
        act()
