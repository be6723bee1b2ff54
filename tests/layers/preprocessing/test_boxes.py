"""`utils.bounding_boxes` against Keras'."""

import itertools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import cornu
from cornu.layers.preprocessing.boxes import FORMATS
from cornu.utils import bounding_boxes
from tests.helpers import assert_close, floats


def boxes(*shape, seed=0):
    start = floats(*shape, 2, low=0, high=60, seed=seed)
    return np.concatenate([start, start + floats(*shape, 2, low=5, high=50, seed=seed + 1)], -1)


A, B, ANCHORS = boxes(2, 3), boxes(2, 3, seed=5), boxes(3, seed=7)
PADDED = np.concatenate([A, -np.ones((2, 1, 4), "float32")], 1)
MOVES = [
    np.array(pair, "float32")
    for pair in [(30, 0), (0.1, 0), (0.2, -0.1), (2, 0.5), (0, 20), (10, 0)]
]
CALLS = [
    lambda m: [
        m.convert_format(A, *pair, 100, 200)
        for pair in itertools.product(FORMATS[::2], FORMATS[1::2])
    ],
    lambda m: [
        m.convert_format(A, *pair, 100, 200)
        for pair in itertools.product(FORMATS[1::2], FORMATS[::2])
    ],
    lambda m: m.clip_to_image_size({"boxes": A, "labels": np.ones((2, 3), "float32")}, 40, 35),
    lambda m: m.clip_to_image_size(
        {"boxes": A / 50, "labels": np.ones((2, 3), "float32")}, 1, 1, "rel_xyxy"
    ),
    lambda m: [m.crop(A, 15, 20, 30, 50), m.pad(A, 15, 20)],
    lambda m: [
        m.affine_transform(A, *MOVES, 100, 200),
        m.affine_transform(A, *MOVES, 100, 200, *MOVES[1:3]),
    ],
    lambda m: [m.compute_iou(a, b, "xyxy") for a in (A, ANCHORS) for b in (B, ANCHORS)],
    lambda m: m.compute_iou(PADDED, PADDED, "xyxy", True, -2),
    lambda m: m.compute_iou(A / 100, B / 100, "rel_yxyx", image_shape=(100, 200, 3)),
    lambda m: [m.compute_ciou(A, B, name) for name in ("xyxy", "xywh")],
    lambda m: m.encode_box_to_deltas(
        ANCHORS, A, "xyxy", "xywh", "center_xywh", [0.1, 0.1, 0.2, 0.3]
    ),
    lambda m: m.encode_box_to_deltas(
        ANCHORS, A / 99, "yxyx", "rel_xyxy", image_shape=(100, 200, 3)
    ),
    lambda m: m.decode_deltas_to_boxes(
        {1: ANCHORS}, {1: A / 99}, "xyxy", "xywh", variance=[1, 2, 1, 0.5]
    ),
]


@pytest.mark.parametrize("at", range(len(CALLS)))
def test_equals_keras(keras, at, engine):
    assert_close(CALLS[at](bounding_boxes), CALLS[at](keras.utils.bounding_boxes), 1e-4)


@hypothesis.given(st.sampled_from(FORMATS), st.sampled_from(FORMATS), st.integers(0, 99))
def test_conversions_and_deltas_can_be_undone(first, second, seed):
    given, size = (
        bounding_boxes.convert_format(boxes(3, seed=seed), "xyxy", first, 90, 70),
        (90, 70),
    )
    there = bounding_boxes.convert_format(given, first, second.upper(), *size)
    assert_close(bounding_boxes.convert_format(there, second, first, *size), given, 1e-4)
    deltas = bounding_boxes.encode_box_to_deltas(ANCHORS, given, "xyxy", first, image_shape=size)
    back = bounding_boxes.decode_deltas_to_boxes(ANCHORS, deltas, "xyxy", first, image_shape=size)
    assert_close(back, given, 1e-4)


def test_in_tf_data_on_another_backend():
    cornu.set_backend("jax")
    dataset = tf.data.Dataset.from_tensors(A)
    (found,) = dataset.map(lambda x: bounding_boxes.convert_format(x, "xyxy", "yxyx"))
    assert_close(found, A[..., [1, 0, 3, 2]])


def test_mistakes():
    with pytest.raises(ValueError, match="height and width"):
        bounding_boxes.convert_format(A, "xyxy", "rel_xyxy")
    with pytest.raises(ValueError, match="last axis of size 4"):
        bounding_boxes.convert_format(A[..., :3], "xyxy", "xywh")
