"""The position layers, which Keras lacks, against their formulas."""

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.errors import ShapeError
from cornu.core.masks import get_mask
from tests.export.runtimes import exported, run_onnx
from tests.helpers import assert_close, floats


def turned(x, base, factor):
    """Each pair of features is a complex number."""
    half, at = x.shape[-1] // 2, np.arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
    y = (x[..., :half] + 1j * x[..., half:]) * np.exp(
        1j * at / factor / base ** (np.arange(half) / half)
    )
    return np.concatenate([y.real, y.imag], -1).astype("float32")


@pytest.mark.parametrize("shape", [(2, 5, 6), (2, 5, 3, 6)])
def test_rotary_embedding(engine, shape):
    x = floats(*shape)
    assert_close(layers.RotaryEmbedding()(x), turned(x, 10000, 1))
    assert_close(layers.RotaryEmbedding(7, 2.5)(x), turned(x, 7, 2.5))


def test_rotary_embedding_counts_far_in_half_precision(engine):
    x = floats(1, 3000, 4)
    y = layers.RotaryEmbedding(dtype="mixed_bfloat16")(x)
    assert ops.dtype(y) == "bfloat16"
    assert_close(ops.cast(y, "float32"), turned(x, 10000, 1), 0.03)


def test_position_embedding_and_its_gradient(training_engine):
    layer, x = layers.PositionEmbedding(7), floats(2, 5, 3)
    assert_close(layer(x), np.stack([layer.get_weights()[0][:5]] * 2))
    _, (grad,) = cornu.value_and_grad(lambda: ops.vdot(layer(x), x), layer.weights)()
    assert_close(grad, np.pad(x.sum(0), [(0, 2), (0, 0)]))


def test_they_keep_masks_and_go_into_files(engine, tmp_path):
    stack = [layers.Masking(), layers.PositionEmbedding(9, "normal"), layers.RotaryEmbedding(7, 2)]
    model, x = cornu.Sequential([cornu.Input((None, 4)), *stack]), floats(2, 5, 4)
    wanted = turned(np.stack([model.get_weights()[0][:5]] * 2), 7, 2)
    assert get_mask(model(x)) is not None
    model.save(tmp_path / "model.keras")
    assert_close(cornu.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0), wanted)
    assert_close(run_onnx(exported(model, tmp_path), [x]), [wanted])


def test_shapes_that_do_not_fit(engine):
    with pytest.raises(ShapeError, match="4 positions, but got 5"):
        layers.PositionEmbedding(4)(floats(1, 5, 2))
    with pytest.raises(ShapeError, match="pairs of features"):
        layers.RotaryEmbedding()(floats(1, 5, 3))


def adding_positions(k):
    class PositionEmbedding(k.Layer):
        def __init__(self, sequence_length, **kwargs):
            super().__init__(**kwargs)
            self.sequence_length = sequence_length

        def build(self, shape):
            self.table = self.add_weight(shape=shape[1:])

        def call(self, x):
            return x + self.table

    return PositionEmbedding


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("writer", ["keras", "cornu"])
def test_a_users_class_of_the_same_name_is_not_taken_for_it(keras, writer, suffix, tmp_path):
    k, x, path = keras if writer == "keras" else cornu, floats(2, 3, 2), tmp_path / f"m{suffix}"
    (model := k.Sequential([k.Input((3, 2)), adding_positions(k)(3)])).save(path)
    with pytest.raises(ValueError, match="custom_objects"):
        cornu.saving.load_model(path)
    loaded = cornu.saving.load_model(path, {"PositionEmbedding": adding_positions(cornu)})
    assert_close(loaded(x), model(x))
