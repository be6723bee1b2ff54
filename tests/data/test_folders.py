"""The folder loaders: against Keras on clean folders, and against those on real ones."""

import io
import os
import unicodedata

import grain
import numpy as np
import pytest
import soundfile
import tensorflow as tf
from PIL import Image

import cornu
from cornu import utils
from cornu.data.resampling import INTERPOLATIONS
from tests.helpers import assert_close, floats, integers

pytestmark = pytest.mark.filterwarnings("error:Leaving out")
images = utils.image_dataset_from_directory


def pixels(seed=0, size=(9, 14), channels=3):
    return integers(*size, channels, high=256, seed=seed).astype("uint8")


def put(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(
            path, **options
        )
    return path


@pytest.fixture
def folder(tmp_path):
    names = "b/2.png b/10.png b/deep/0.png a/z.png a/B.bmp a/c.png b/deep/1.png a/y.png".split()
    for seed, name in enumerate(names):
        put(tmp_path / name, pixels(seed, (9 + seed, 17 - seed)))
    return tmp_path


@pytest.mark.parametrize(
    "options",
    [
        *[{"interpolation": name} for name in INTERPOLATIONS],
        {"label_mode": "categorical", "class_names": ["b", "a"], "batch_size": 3},
        {"label_mode": "binary", "batch_size": None, "data_format": "channels_first"},
        {"labels": [1, 0, 2, 1, 1, 0, 0, 2], "label_mode": "categorical"},
        {"labels": None, "crop_to_aspect_ratio": True},
        {"label_mode": None, "validation_split": 0.3, "subset": "validation"},
    ],
    ids=str,
)
def test_images_equal_keras(keras, folder, options):
    options = {"image_size": (12, 10), "shuffle": False, **options}
    ours, theirs = (
        images(folder, **options),
        keras.utils.image_dataset_from_directory(folder, **options),
    )
    is_cubic = options.get("interpolation") == "bicubic"  # TensorFlow reads its weights off a table
    for got, wanted in zip(*map(cornu.tree.flatten, (list(ours), list(theirs))), strict=True):
        wanted = wanted.numpy().astype("float32" if wanted.dtype == "uint8" else wanted.dtype.name)
        np.testing.assert_allclose(got.numpy(), wanted, atol=0.3 if is_cubic else 2e-3, strict=True)
    assert ours.file_paths == theirs.file_paths and len(ours) == len(theirs)
    if "labels" not in options and options.get("label_mode", "int"):
        assert ours.class_names == theirs.class_names


@pytest.mark.parametrize("size", [(90, 70), (48, 64), (20, 20), (5, 7)])
@pytest.mark.parametrize("orientation", [1, 6])
def test_jpegs_are_close_to_keras_at_any_size(keras, size, orientation, tmp_path):
    smooth = Image.fromarray(pixels(size=(2, 2))).resize((64, 48), Image.Resampling.BILINEAR)
    put(tmp_path / "clean/a/x.jpg", smooth, quality=98)
    stored, options = turned(orientation, 0)[1], {"image_size": size, "label_mode": None}
    put(
        tmp_path / "real/a/x.jpg",
        smooth.rotate(90 * (orientation == 6), expand=True),
        quality=98,
        **stored,
    )
    (ours,), (theirs,) = (
        images(tmp_path / "real", **options),
        keras.utils.image_dataset_from_directory(tmp_path / "clean", **options),
    )
    assert np.abs(ours - theirs.numpy()).mean() < 3  # TensorFlow decodes less exactly


def test_a_detailed_jpeg_that_shrinks_gives_keras_pixels_unless_decoded_fast(keras, tmp_path):
    put(path := tmp_path / "a/x.jpg", pixels(size=(128, 128)), quality=95)
    options = {"image_size": (32, 32), "label_mode": None}
    (theirs,) = keras.utils.image_dataset_from_directory(tmp_path, **options)
    (ours,), (fast,) = (images(tmp_path, **options, **more) for more in ({}, {"fast_decode": True}))
    assert np.abs(ours - theirs.numpy()).mean() < 2 < 10 < np.abs(fast - theirs.numpy()).mean()
    with Image.open(path) as image:
        image.draft(None, (32, 32))
        np.testing.assert_array_equal(fast[0], image)


@pytest.mark.parametrize("size", [(90, 70), (11, 13)])
@pytest.mark.parametrize("color_mode", ["rgb", "grayscale", "rgba"])
@pytest.mark.parametrize("crops", [False, True])
def test_opencv_only_makes_it_faster(size, color_mode, crops, tmp_path, monkeypatch):
    for at, options in enumerate([{}, {"progressive": True}, {"subsampling": 0}]):
        put(tmp_path / f"a/{at}.jpg", pixels(size=(37, 50)), **options)
    put(tmp_path / "a/3.png", pixels(size=(37, 50)))
    options = {"image_size": size, "color_mode": color_mode, "crop_to_aspect_ratio": crops}
    ((fast, _),) = images(tmp_path, shuffle=False, **options)
    for module in ("image_io", "resampling"):
        monkeypatch.setattr(f"cornu.data.{module}.if_installed", lambda name: None)
    ((plain, _),) = images(tmp_path, shuffle=False, **options)
    np.testing.assert_allclose(fast, plain, atol=2e-3)


def test_padding_and_channels(folder):
    plain = pixels(4, (13, 13))
    options = {"image_size": (13, 17), "pad_to_aspect_ratio": True, "shuffle": False}
    for mode, expected in [
        ("rgb", plain),
        ("rgba", np.dstack([plain, np.full((13, 13), 255)])),
        ("grayscale", plain @ [[0.299], [0.587], [0.114]]),
    ]:
        ((x, _),) = images(folder, color_mode=mode, **options)
        np.testing.assert_allclose(x[0], np.pad(expected, [(0, 0), (2, 2), (0, 0)]), atol=0.51)


def test_a_seed_splits_as_in_keras_and_passes_differ(keras, folder, capsys):
    options = {"image_size": (2, 2), "seed": 4, "validation_split": 0.3, "batch_size": None}
    train, held = images(folder, subset="both", **options)
    assert (
        capsys.readouterr().out
        == "Found 8 files in 2 classes. 6 are for training. 2 are for validation.\n"
    )
    for ours, subset in [(train, "training"), (held, "validation")]:
        theirs = keras.utils.image_dataset_from_directory(folder, subset=subset, **options)
        assert (
            ours.file_paths
            == theirs.file_paths
            == images(folder, subset=subset, **options).file_paths
        )

    def seen(dataset):
        return [(float(x.sum()), int(y)) for x, y in dataset]

    first, second, start, rest = seen(train), seen(train), train.take(2), train.skip(2)
    assert first != second and sorted(first) == sorted(second)
    seen(rest)
    assert sorted(seen(start) + seen(rest)) == sorted(first) and rest.class_names == ["a", "b"]


@pytest.mark.parametrize(
    ("format", "kind"),
    [(None, utils.Dataset), ("tf", tf.data.Dataset), ("grain", grain.IterDataset)],
)
def test_each_format_can_be_fitted(folder, format, kind, training_engine):
    options = {"image_size": (4, 4), "batch_size": 3, "seed": 1}
    dataset = images(folder, format=format, **options)
    assert isinstance(dataset, kind) and dataset.class_names == ["a", "b"]
    assert_close(list(dataset), list(images(folder, **options)), 0)
    model = cornu.Sequential([cornu.layers.Flatten(), cornu.layers.Dense(1)])
    model.compile("sgd", "mae")
    model.fit(dataset, epochs=2, verbose=0)
    assert int(model.optimizer.iterations) == 6


GREY = pixels(channels=1)[..., 0]
FEW = (pixels() // 128 * 200).astype("uint8")


def turned(orientation, undo):
    (exif := Image.Exif())[0x0112] = orientation
    return Image.fromarray(FEW).transpose(undo), {"exif": exif}


SPELLINGS = {
    "upper.PNG": (FEW, {}, FEW),
    "naïve 猫.png": (FEW, {}, FEW),
    "grey.png": (GREY, {}, GREY),
    "grey and alpha.png": (Image.fromarray(GREY).convert("LA"), {}, GREY),
    "bits.png": (Image.fromarray(GREY > 127), {}, (GREY > 127) * 255),
    "deep.png": (GREY.astype("uint16") * 257, {}, GREY),
    "deep.tif": (
        Image.frombytes("I;16B", (14, 9), (GREY.astype("uint16") * 257).astype(">u2").tobytes()),
        {},
        GREY,
    ),
    "palette.png": (
        Image.fromarray(FEW).quantize(8),
        {"transparency": bytes([255] * 7 + [9])},
        FEW,
    ),
    "frames.GIF": (
        Image.fromarray(FEW),
        {"save_all": True, "append_images": [Image.fromarray(GREY)]},
        FEW,
    ),
    "alpha.png": (Image.fromarray(FEW).convert("RGBA"), {}, FEW),
    "cmyk.tiff": (Image.fromarray(FEW).convert("CMYK"), {}, FEW),
    "cmyk.JPG": (Image.fromarray(FEW).convert("CMYK"), {"quality": 100}, FEW),
    "lossless.webp": (FEW, {"lossless": True}, FEW),
    "really a png.jpeg": (FEW, {"format": "PNG"}, FEW),
    "turned.png": (*turned(6, Image.Transpose.ROTATE_90), FEW),
    "turned.tif": (*turned(8, Image.Transpose.ROTATE_270), FEW),
    "mirrored.jpg": (
        turned(5, Image.Transpose.TRANSPOSE)[0],
        turned(5, 0)[1] | {"quality": 100, "subsampling": 0},
        FEW,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_images_as_people_have_them(name, tmp_path):
    content, options, expected = SPELLINGS[name]
    path = put(tmp_path / unicodedata.normalize("NFD", "é") / name, content, **options)
    for litter in [
        ".DS_Store",
        f"._{name}",
        "Thumbs.db",
        f".ipynb_checkpoints/{name}",
        f"__MACOSX/{name}",
    ]:
        put(tmp_path / litter, b"x"), put(path.parent / litter, b"x")
    dataset = images(tmp_path, image_size=(9, 14), verbose=False)
    ((x, _),), loaded = dataset, utils.img_to_array(utils.load_img(path))
    assert dataset.class_names == ["é"] == images(tmp_path, class_names=["é"]).class_names
    expected = np.broadcast_to(np.atleast_3d(expected), (9, 14, 3))
    np.testing.assert_allclose(
        [x[0], loaded], [expected] * 2, atol=4 * name.lower().endswith("jpg")
    )


def test_what_is_left_out_is_named(folder, tmp_path_factory):
    put(folder / "loose.png", FEW), put(folder / "a/photo.heic", b"x")
    os.symlink(put(tmp_path_factory.mktemp("far") / "x.png", FEW).parent, folder / "b/far")
    os.symlink(folder / "b", folder / "b/deep/loop")
    with pytest.warns(UserWarning, match=r"4 entries.*loose.png.*photo.heic.*far"):
        assert len(images(folder).file_paths) == 8
    with pytest.warns(UserWarning, match="3 entries.*loop"):
        assert len(images(folder, follow_links=True).file_paths) == 9


@pytest.mark.parametrize("damage", ["empty", "text", "cut off", "floats"])
def test_an_unreadable_image_is_named(folder, damage):
    whole = put(path := folder / "a/bad.jpg", pixels(size=(64, 64))).read_bytes()
    if damage == "floats":
        put(path, floats(4, 4), format="TIFF")
    else:
        put(path, {"empty": b"", "text": b"<html>", "cut off": whole[: len(whole) // 2]}[damage])
    for act in (lambda: list(images(folder)), lambda: utils.load_img(path)):
        with pytest.raises(ValueError, match=r"bad\.jpg cannot be read as an image"):
            act()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": ["a", "bb"]}, "Did you mean 'b'"),
        ({"labels": [0, 1]}, "2 entries for 8 files"),
        ({"validation_split": 0.2, "subset": "training"}, "would overlap"),
        ({"validation_split": 0.2}, "together"),
        ({"validation_split": 0.01, "subset": "both"}, "one side empty"),
        ({"class_names": ["a"], "label_mode": "binary"}, "needs two classes"),
        ({"format": "torch"}, "`format` must be"),
    ],
)
def test_mistakes(folder, options, message):
    with pytest.raises(ValueError, match=message):
        images(folder, **options)


TEXT = "Één regel\n\n日本"


@pytest.mark.parametrize("format", [None, "tf", "grain"])
def test_texts_as_people_save_them(format, tmp_path):
    saved = [
        (TEXT + end).replace("\n", line).encode(code)
        for end in ("", "\n")
        for line in ("\n", "\r\n")
        for code in ("utf-8", "utf-8-sig", "utf-16")
    ]
    for at, content in enumerate(saved):
        put(tmp_path / "ab"[at % 2] / f"{at}.{'txt' if at % 3 else 'TXT'}", content)
    for length in (None, 2):
        ((x, y),) = utils.text_dataset_from_directory(tmp_path, max_length=length, format=format)
        texts = [text.decode() for text in x.numpy()] if format == "tf" else list(x)
        assert texts == [TEXT[:length]] * 12 and sorted(np.array(y)) == [0] * 6 + [1] * 6


def test_an_ambiguous_encoding_is_named(tmp_path):
    put(tmp_path / "a/old.txt", "café".encode("cp1252"))
    with pytest.raises(ValueError, match=r"old\.txt is not utf-8 text: line 1"):
        list(utils.text_dataset_from_directory(tmp_path))
    ((x, _),) = utils.text_dataset_from_directory(tmp_path, encoding="cp1252")
    assert x.tolist() == ["café"]


def sound(path, samples, rate=8000, **options):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_sequence_length": 25, "label_mode": "binary"},
        {"batch_size": None},
        {"ragged": True},
    ],
    ids=str,
)
def test_sounds_equal_keras(keras, options, tmp_path):
    for at in range(3):
        sound(tmp_path / "ab"[at % 2] / f"{at}.wav", floats(20 + 5 * at, 2) / 2)
    options = {"shuffle": False, **options}
    theirs = list(keras.utils.audio_dataset_from_directory(tmp_path, **options))
    for format in ["tf"] if "ragged" in options else [None, "tf", "grain"]:
        ours = list(utils.audio_dataset_from_directory(tmp_path, **options, format=format))
        assert_close(ours, theirs, 0)


def test_sounds_of_other_rates_and_formats(tmp_path):
    def tone(rate):
        return np.sin(np.arange(rate // 10) * 2 * np.pi * 440 / rate) / 2

    sound(tmp_path / "a/é.WAV", tone(8000), subtype="PCM_24")
    sound(tmp_path / "a/other.flac", tone(22050), 22050)
    ((x, _),) = utils.audio_dataset_from_directory(tmp_path, sampling_rate=16000)
    assert_close(x[:, 50:-50, 0], np.stack([tone(16000)[50:-50]] * 2), 2e-3)
    with pytest.raises(ValueError, match="Give a `sampling_rate`"):
        utils.audio_dataset_from_directory(tmp_path)
    sound(tmp_path / "a/stereo.wav", np.zeros((5, 2)))
    with pytest.raises(ValueError, match=r"stereo\.wav has 2 channels"):
        utils.audio_dataset_from_directory(tmp_path, sampling_rate=8000)
    put(tmp_path / "a/stereo.wav", b"RIFF")
    with pytest.raises(ValueError, match=r"stereo\.wav cannot be read as sound"):
        utils.audio_dataset_from_directory(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_mode": "grayscale", "target_size": (5, 6)},
        {"color_mode": "rgba", "target_size": (20, 6), "interpolation": "lanczos"},
        {"target_size": (4, 4), "interpolation": "bilinear", "keep_aspect_ratio": True},
    ],
    ids=str,
)
def test_single_images_equal_keras(keras, options, tmp_path):
    path = put(tmp_path / "x.png", pixels())
    ours, theirs = (
        lib.utils.img_to_array(lib.utils.load_img(path, **options), "channels_first")
        for lib in (cornu, keras)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)
    for scale in (True, False):
        a, b = (
            lib.utils.array_to_img(ours / 2 + 3, "channels_first", scale) for lib in (cornu, keras)
        )
        assert a.mode == b.mode and np.array_equal(a, b)


def test_saving_and_resizing_images(keras, tmp_path, engine):
    utils.save_img(path := tmp_path / "x.PNG", cornu.ops.convert_to_tensor(FEW), scale=False)
    utils.save_img(stream := io.BytesIO(), FEW, file_format="bmp", scale=False)
    with pytest.raises(OSError):
        utils.save_img(path, FEW[..., :1], file_format="xbm")
    for source in (path, stream):
        assert_close(utils.img_to_array(utils.load_img(source)), FEW, 0)
    with pytest.warns(UserWarning, match="no alpha"):
        utils.save_img(tmp_path / "x.jpg", pixels(channels=4), quality=50)
    ours, theirs = (
        lib.preprocessing.image.smart_resize(floats(2, 9, 14, 3), (4, 5)) for lib in (cornu, keras)
    )
    assert type(ours) is np.ndarray
    assert_close(ours, theirs)
