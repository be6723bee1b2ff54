"""What the table cannot show: refusals, LoRA, policies, and where Keras is no oracle."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.common.state import local
from cornu.core.masks import get_mask
from tests.helpers import assert_close, floats, integers

VECTORS, SEQUENCES, IMAGES = (None, 4), (None, None, 4), (None, 5, 5, 4)
REFUSED = [
    ("Dense", (0,), {}, None, "units"),
    ("Dense", (2, "rellu"), {}, None, "relu"),
    ("Dense", (2,), {"kernel_initializer": "glorot"}, None, "glorot_"),
    ("Dense", (2,), {"lora_rank": 0}, None, "lora_rank"),
    ("Dense", (2,), {"lora_rank": 1, "kernel_constraint": "non_neg"}, None, "constraint"),
    ("Dense", (2,), {"unit": 3}, None, "unit"),
    ("Dense", (2,), {}, (None, None), "known size"),
    ("Conv1D", (2, 0), {}, None, "kernel_size"),
    ("Conv1D", (2, 2), {"kernel_initializer": "identity"}, SEQUENCES, "matrices"),
    ("Conv2D", (2, 2), {"padding": "causal"}, None, "padding"),
    ("Conv2D", (2, 2, 2), {"dilation_rate": 2}, None, "dilation"),
    ("Conv2D", (3, 2), {"groups": 2}, None, "groups"),
    ("Conv2D", (3, 2), {"groups": 3}, IMAGES, "groups"),
    ("Conv2D", (2, 6), {}, IMAGES, "does not fit"),
    ("Conv3D", (2, 2), {}, IMAGES, "5 axes"),
    ("Conv2DTranspose", (2, 2, 2), {"output_padding": 2}, None, "output_padding"),
    ("DepthwiseConv2D", (2,), {"depth_multiplier": 0}, None, "depth_multiplier"),
    ("SeparableConv1D", (2, 2), {"data_format": "last"}, None, "data_format"),
    ("MaxPooling3D", ((2, 2),), {}, None, "pool_size"),
    ("MaxPooling2D", (6,), {}, IMAGES, "does not fit"),
    ("AdaptiveMaxPooling2D", (0,), {}, None, "output_size"),
    ("BatchNormalization", (), {"epsilon": -1}, None, "epsilon"),
    ("BatchNormalization", (), {"renorm_clipping": {"max": 1}}, None, "rmax"),
    ("BatchNormalization", (3,), {}, VECTORS, "(?i)axis"),
    ("GroupNormalization", (3,), {}, IMAGES, "groups"),
    ("GroupedQueryAttention", (2, 3, 2), {}, None, "divide"),
    ("Attention", (), {"score_mode": "sum"}, None, "score_mode"),
    ("Attention", (), {}, [SEQUENCES, (None, None, 3)], "features"),
    ("LSTM", (2,), {"dropout": 2}, None, "dropout"),
    ("LSTM", (2,), {"stateful": True}, SEQUENCES, "batch_size"),
    ("LSTM", (2,), {}, (None, 3, None), "known size"),
    ("GRU", (2,), {"unroll": True}, SEQUENCES, "unroll"),
    ("GRU", (2, "relu"), {"use_cudnn": True}, None, "use_cudnn"),
    ("RNN", ([],), {}, None, "cells"),
    ("ConvLSTM1D", (2, 6), {}, IMAGES, "does not fit"),
    ("Bidirectional", (layers.Dense(2),), {}, None, "recurrent"),
    ("Bidirectional", (layers.GRU(2),), {"backward_layer": layers.GRU(2)}, None, "go_backwards"),
    ("TimeDistributed", (layers.Dense(2),), {}, VECTORS, "steps"),
    ("SpectralNormalization", (layers.ReLU(),), {}, VECTORS, "kernel"),
    ("Cropping2D", (3,), {}, IMAGES, "nothing"),
    ("ZeroPadding2D", (-1,), {}, None, "padding"),
    ("UpSampling2D", (), {"interpolation": "cubic"}, None, "bicubic"),
    ("Permute", ((0, 1),), {}, None, "dims"),
    ("Reshape", ((3,),), {}, VECTORS, "(?i)shape"),
    ("Dot", (0,), {}, None, "axes"),
    ("Dot", (1,), {}, [VECTORS, (None, 3)], "cannot combine"),
    ("Subtract", (), {}, [VECTORS] * 3, "2 tensors"),
    ("GaussianDropout", (1.0,), {}, None, "rate"),
    ("ReLU", (-1,), {}, None, "max_value"),
    ("Softmax", (2,), {}, VECTORS, "(?i)axis"),
]


@pytest.mark.parametrize(("kind", "args", "kwargs", "shape", "words"), REFUSED)
def test_what_can_never_work_is_refused_with_the_name(kind, args, kwargs, shape, words):
    with pytest.raises(ValueError, match=words) as caught:
        layer = getattr(layers, kind)(*args, name="culprit", **kwargs)
        layer(cornu.tree.map_shape_structure(cornu.KerasTensor, shape))
    assert "'culprit'" in " ".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


ADAPTED = {
    "Dense": ((3,), floats(4, 5)),
    "EinsumDense": (("ab,bc->ac", 3), floats(4, 5)),
    "Conv1D": ((3, 2), floats(4, 2, 5)),
    "Embedding": ((4, 3), integers(4)),
}


@pytest.mark.parametrize("kind", ADAPTED)
@pytest.mark.one_in(3)
def test_lora_trains_only_its_factors_and_is_saved_merged(training_engine, kind, tmp_path):
    (args, x), path = ADAPTED[kind], tmp_path / "m.weights.h5"
    model, plain = (
        cornu.Sequential([getattr(layers, kind)(*args), layers.Flatten()]) for _ in "ab"
    )
    before, layer = ops.convert_to_numpy(model(x)), model.layers[0]
    base, start = layer.weights[0], layer.weights[0].numpy()
    layer.enable_lora(2, lora_alpha=4)
    model.trainable = True
    assert_close(model(x), before)
    model.compile(cornu.optimizers.SGD(0.01), "mse")
    losses = model.fit(x, floats(4, 3), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert_close(base, start, 0)
    a, b = layer.get_weights()[-2:]
    assert_close(getattr(layer, base.name), start + a @ b * 2)

    trained = ops.convert_to_numpy(model(x))
    model.compile(None)
    model.save_weights(path)
    plain(x)
    for other in (plain, model):
        other.load_weights(path)
        assert_close(other(x), trained)
    assert layer.get_weights()[-2].any()  # or it could not go on learning


def test_lora_needs_a_built_layer_and_only_once():
    with pytest.raises(ValueError, match="built"):
        (layer := layers.Dense(2)).enable_lora(1)
    layer.build((None, 3))
    layer.enable_lora(1)
    with pytest.raises(ValueError, match="already"):
        layer.enable_lora(1)


@pytest.mark.parametrize("mask", [None, np.arange(6) < 5])
def test_synchronised_statistics_are_those_of_all_replicas(monkeypatch, mask):
    x, whole = floats(6, 3), layers.BatchNormalization(momentum=0.5)
    expected = whole(x, training=True, mask=mask)
    meeting, parts = threading.Barrier(2, timeout=20), {}

    def total(value):
        parts[threading.get_ident()] = value
        meeting.wait()
        result = sum(parts.values())
        meeting.wait()
        return result

    def replica(rows):
        layer = layers.BatchNormalization(momentum=0.5, synchronized=True)
        return layer(x[rows], training=True, mask=None if mask is None else mask[rows]), layer

    monkeypatch.setattr(local.engine, "sum_over_replicas", total)
    with ThreadPoolExecutor(2) as pool:
        outputs, replicas = zip(*pool.map(replica, (slice(2), slice(2, 6))), strict=True)
    assert_close(np.concatenate(outputs), expected)
    assert_close([layer.get_weights() for layer in replicas], [whole.get_weights()] * 2)


def test_group_normalization_over_several_axes(engine):
    x = floats(2, 3, 2, 4)
    expected = layers.GroupNormalization(4)(x.reshape(2, 3, 8))
    assert_close(layers.GroupNormalization(4, (2, 3))(x), ops.reshape(expected, x.shape))


def test_spectral_normalization_tends_to_a_norm_of_one(training_engine):
    model = cornu.Sequential([layers.SpectralNormalization(layers.Dense(3), power_iterations=5)])
    model.compile(cornu.optimizers.SGD(1e-4), "mse")
    model.fit(floats(16, 4), floats(16, 3), batch_size=2, verbose=0)
    assert_close(np.linalg.norm(model.get_weights()[0], 2), 1.0, 1e-2)


def test_a_subclass_may_change_the_kernel_of_a_convolution(engine):
    class Doubled(layers.Conv2D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, 2 * kernel)

    options, x = {"kernel_initializer": "ones", "bias_initializer": "ones"}, floats(2, 4, 4, 3)
    assert_close(Doubled(2, 2, **options)(x), layers.Conv2D(2, 2, **options)(2 * x))


@pytest.mark.parametrize(
    ("flash", "enabled", "calls"),
    [(None, True, 1), (None, False, 0), (True, False, 1), (False, True, 0)],
)
def test_flash_attention_chooses_the_fused_kernel(monkeypatch, flash, enabled, calls):
    seen, x = [], floats(2, 3, 4)
    monkeypatch.setitem(
        local.engine.fused, "attention", lambda *a: seen.append(a) or NotImplemented
    )
    (cornu.config.enable_flash_attention if enabled else cornu.config.disable_flash_attention)()
    layers.MultiHeadAttention(2, 2, flash_attention=flash)(x, x)
    assert (len(seen), cornu.config.is_flash_attention_enabled()) == (calls, enabled)


def test_ungrouped_attention_is_multi_head_attention_with_the_same_penalty():
    x, options = floats(2, 3, 4), {"activity_regularizer": "l2", "kernel_initializer": "ones"}
    pair = (
        layers.GroupedQueryAttention(3, 2, 2, **options),
        layers.MultiHeadAttention(2, 3, **options),
    )
    assert_close(*[(layer(x, x), layer.losses) for layer in pair])
    assert len(pair[0].losses) == 4


def test_a_reversed_embedding_keeps_the_mask_and_takes_its_dtype(engine):
    layer = layers.ReversibleEmbedding(
        5, 3, mask_zero=True, reverse_dtype="float32", dtype="mixed_bfloat16"
    )
    scores = layer(layer(np.array([[1, 2, 0]])), reverse=True)
    assert ops.dtype(scores) == "float32"
    assert_close(get_mask(scores), np.array([[True, True, False]]))


def test_nan_may_mark_padding(engine):
    y = layers.Masking(np.nan)(np.float32([[[1, 2], [np.nan, np.nan]]]))
    assert_close([y, get_mask(y)], [np.float32([[[1, 2], [0, 0]]]), np.array([[True, False]])])


OFFSET = 3.0


def test_a_lambda_is_saved_as_code_that_loads_only_if_trusted(keras, tmp_path):
    path, x, factor = tmp_path / "m.keras", floats(2, 3), 2.0
    model = cornu.Sequential(
        [cornu.Input((3,)), layers.Lambda(lambda x, k=2: ops.power(x, k) * factor + OFFSET)]
    )
    model.save(path)
    with pytest.raises(ValueError, match="safe_mode=False"):
        cornu.saving.load_model(path)
    twins = [cornu.saving.load_model(path, safe_mode=False), pickle.loads(pickle.dumps(model))]
    cornu.config.enable_unsafe_deserialization()
    twins += [cornu.saving.load_model(path), cornu.models.clone_model(model)]
    assert_close([twin(x) for twin in twins], [x**2 * 2 + 3] * 4)
    for writer, reader in ((cornu, keras), (keras, cornu)):
        writer.Sequential(
            [writer.Input((3,)), writer.layers.Lambda(lambda x: x * factor, (3,))]
        ).save(path)
        assert_close(np.array(reader.saving.load_model(path, safe_mode=False)(x)), x * 2)


def test_a_lambda_gets_the_training_flag(engine):
    layer = layers.Lambda(lambda x, training: x * (2 if training else 1))
    assert [float(layer(np.float32(1), training=flag)) for flag in (False, True)] == [1, 2]


def test_a_subclass_of_wrapper(engine, tmp_path):
    class Residual(layers.Wrapper):
        def call(self, inputs):
            return inputs + self.layer(inputs)

    model, x = cornu.Sequential([cornu.Input((3,)), Residual(layers.Dense(3))]), floats(2, 3)
    model.save(tmp_path / "m.keras")
    loaded = cornu.saving.load_model(tmp_path / "m.keras", {"Residual": Residual})
    assert_close(loaded(x), x + x @ model.get_weights()[0])


@pytest.mark.parametrize(("frame_length", "fft_length"), [(8, 8), (9, 9), (6, 11)])
def test_a_spectrogram_has_the_frequencies_of_its_fft_length(frame_length, fft_length):
    x = floats(1, frame_length, 1)
    layer = layers.STFTSpectrogram("stft", frame_length, None, fft_length, None, scaling=None)
    spectrum = np.fft.rfft(x.ravel(), fft_length)
    assert_close(layer(x)[0, 0], np.r_[spectrum.real, spectrum.imag].astype("float32"))
