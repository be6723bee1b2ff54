import numpy as np
import pytest

import cornu
from cornu import ops
from tests.helpers import assert_close, floats

RAMP = np.broadcast_to(np.arange(96, dtype="float32")[:, None], (2, 96, 96, 1))
host = ops.convert_to_numpy


def test_elastic_transform(engine):
    def warp(images=RAMP, **options):
        return host(ops.image.elastic_transform(images, 4.0, 2.0, seed=1, **options))

    shifts = (warp() - RAMP)[:, 12:-12, 12:-12, 0]
    assert 0.25 < shifts.std() / 4 < 0.32
    assert np.corrcoef(shifts[:, 1:].ravel(), shifts[:, :-1].ravel())[0, 1] > 0.9
    assert not np.allclose(shifts[0], shifts[1])
    first = warp(np.moveaxis(RAMP, -1, 1), data_format="channels_first")
    assert_close(np.moveaxis(first, 1, -1), warp())
    filled = warp(interpolation="nearest", fill_mode="constant", fill_value=-1)
    assert set(np.unique(filled)) <= set(range(-1, 96))
    assert filled.min() == -1
    assert ops.image.elastic_transform(cornu.KerasTensor((None, 9, None, 3))).shape == (
        None,
        9,
        None,
        3,
    )


def test_the_data_format_defaults_to_the_setting(engine):
    images = floats(2, 3, 4, 6)
    expected = ops.image.resize(images, (2, 2), data_format="channels_first")
    cornu.config.set_image_data_format("channels_first")
    assert_close(ops.image.resize(images, (2, 2)), expected)


@pytest.mark.parametrize(("strides", "padding"), [(None, "valid"), (1, "valid"), (2, "same")])
def test_patches_give_the_image_back(strides, padding):
    images = floats(2, 6, 9, 2)
    patches = ops.image.extract_patches(images, 3, strides, padding=padding)
    assert_close(ops.image.reconstruct_patches(patches, 3, (6, 9), strides, padding), images)


def test_an_elastic_node_survives_a_file(keras, tmp_path):
    for number, writer in enumerate((cornu, keras)):
        inputs = writer.Input(RAMP.shape[1:])
        outputs = writer.ops.image.elastic_transform(inputs, 4.0, 2.0, seed=1)
        writer.Model(inputs, outputs).save(path := tmp_path / f"{number}.keras")
        expected = ops.image.elastic_transform(RAMP, 4.0, 2.0, seed=1)
        assert_close(cornu.saving.load_model(path)(RAMP), expected)


@pytest.mark.parametrize("flat", [[[0, 0], [1, 1], [0, 3], [3, 3]], [[1, 1], [3, 1]] * 2])
def test_corners_in_a_line_are_refused(engine, flat):
    image, square = np.ones((4, 4, 1), "float32"), [[0, 0], [3, 0], [0, 3], [3, 3]]
    with pytest.raises(ValueError, match="`start_points` lie on one line"):
        ops.image.perspective_transform(image, flat, square)
    with pytest.raises(ValueError, match="`end_points` lie on one line"):
        ops.image.perspective_transform([image] * 2, square, [square, flat])
