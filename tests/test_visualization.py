import numpy as np
import pytest
from PIL import Image

from cornu import ops
from cornu import visualization as v
from tests.helpers import assert_close, integers

IMAGES, MASKS = integers(2, 40, 60, 3, high=100), integers(2, 40, 60, low=-1, high=3)
COLORS = {0: (255, 0, 0), 1: (0, 255, 0), 2: (0, 0, 255)}
BOXES = {
    "boxes": np.float32([[[0.5, 0.25, 0.75, 0.5], [0, 0, 1, 1]]] * 2),
    "labels": np.int32([[1, -1], [-1, -1]]),
}


def test_boxes_are_where_they_belong(engine):
    boxes = {name: ops.convert_to_tensor(x) for name, x in BOXES.items()}
    drawn = v.draw_bounding_boxes(IMAGES, boxes, "rel_xyxy", color=(255, 0, 0), line_thickness=1)
    wanted = IMAGES.copy()
    wanted[0, [10, 20], 30:46] = wanted[0, 10:21, [30, 45]] = 255, 0, 0
    assert_close(drawn, wanted)
    first = v.draw_bounding_boxes(
        IMAGES.transpose(0, 3, 1, 2),
        boxes,
        "rel_xyxy",
        None,
        (255, 0, 0),
        1,
        data_format="channels_first",
    )
    assert_close(first, wanted.transpose(0, 3, 1, 2))


def test_each_option_of_the_text_adds_ink():
    def ink(boxes=BOXES, **options):
        return v.draw_bounding_boxes(IMAGES * 0, boxes, "rel_xyxy", **options).sum()

    small = {"class_mapping": {1: "cat"}, "font_scale": 0.5}
    sure = BOXES | {"confidences": np.ones((2, 2))}
    larger = ink(sure, **small), ink(**small, text_thickness=3), ink(class_mapping={1: "cat"})
    assert ink() < ink(**small) < min(larger)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.3}, {"blend": False}])
def test_masks_are_blended_as_in_keras(keras, options):
    ours, theirs = (
        k.draw_segmentation_masks(IMAGES.astype("uint8"), MASKS[..., None], 3, COLORS, **options)
        for k in (v, keras.visualization)
    )
    assert np.abs(ours - np.asarray(theirs, float)).max() <= 1  # it truncates


def test_classes_get_colours_of_their_own():
    drawn = v.draw_segmentation_masks(np.zeros((1, 1, 50, 1)), np.arange(50)[None, None])
    assert len(np.unique(drawn[0, 0], axis=0)) == 50


def test_a_gallery_has_the_images_and_their_names_as_text(tmp_path):
    names, path = {0: r"$\nothing$", 1: "dog"}, tmp_path / "gallery.png"
    figure = v.plot_image_gallery(IMAGES / 255, [0, 1], [1, 1], names, 1, 3, (0, 1), path=path)
    assert Image.open(path).size == (360, 120)
    assert figure.axes[0].get_title() == f"true: {names[0]}\npredicted: dog"
    assert_close([axes.images[0].get_array().data for axes in figure.axes[:2]], list(IMAGES))


def test_galleries_of_boxes_and_masks():
    figure = v.plot_bounding_box_gallery(IMAGES, "rel_xyxy", None, BOXES, legend=True, show=False)
    assert [text.get_text() for text in figure.legends[0].texts] == ["predicted"]
    assert figure.axes[0].images[0].get_array()[10, 35].tolist() == [255, 235, 59]
    figure = v.plot_segmentation_mask_gallery(IMAGES, 3, y_true=MASKS, y_pred=MASKS * 0, show=False)
    shown = [axes.images[0].get_array().data for axes in figure.axes]
    assert_close(shown[3:5], [IMAGES[1], v.draw_segmentation_masks(IMAGES, MASKS)[1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: v.plot_image_gallery(IMAGES[0]), "batch axis"),
        (lambda: v.plot_image_gallery(IMAGES, [0, 1]), "label_map"),
        (lambda: v.plot_image_gallery(IMAGES, path="a.png", show=True), "shown or saved"),
        (lambda: v.draw_bounding_boxes(IMAGES, {"boxes": []}, "xyxy"), "lacks"),
        (lambda: v.draw_bounding_boxes(IMAGES[:1], BOXES, "xyxy"), "1 images"),
        (lambda: v.draw_segmentation_masks(IMAGES, MASKS / 2), "argmax"),
        (lambda: v.draw_segmentation_masks(IMAGES, MASKS, 2), "num_classes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
