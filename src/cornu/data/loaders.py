"""Datasets from folders of images, texts and sounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from cornu.common import errors
from cornu.common.types import Config, Nest
from cornu.core.symbolic import KerasTensor
from cornu.data import folders
from cornu.data.image_io import COLOR_MODES, pixels_of
from cornu.data.resampling import INTERPOLATIONS, resize_into
from cornu.data.samples import Format, Samples, as_dataset, check_format
from cornu.engines.base import Array
from cornu.io.atomic import FilePath
from cornu.io.text import read_text
from cornu.ops.nn.convolution import chosen_format

Labels = Literal["inferred"] | Sequence[int] | None
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_SOUNDS = (".aif", ".aiff", ".flac", ".mp3", ".ogg", ".wav")


def _datasets(
    given: Config,
    suffixes: Sequence[str],
    spec_for: Callable[[list[str]], KerasTensor],
    load: Callable[[list[str]], Array],
) -> Any:
    """Do what the loaders share, for the arguments that they were `given`."""
    check_format(given["format"], given["batch_size"])
    names = "labels label_mode class_names follow_links".split()
    whole = folders.listed(given["directory"], suffixes, *[given[name] for name in names])
    names, spec = "shuffle seed validation_split subset verbose".split(), spec_for(whole.paths)

    def dataset(part: folders.Listing) -> Any:
        def fetch(rows: Array) -> Nest:
            x = load([part.paths[at] for at in rows])
            return x if part.labels is None else (x, part.labels[rows])

        y = part.labels
        specs = spec if y is None else (spec, KerasTensor(y.shape[1:], y.dtype))
        samples = Samples(len(part.paths), fetch, specs, part.seed)
        result = as_dataset(
            samples, given["batch_size"], given["format"], given.get("ragged", False)
        )
        result.class_names, result.file_paths = part.class_names, part.paths
        return result

    parts = [dataset(part) for part in folders.split(whole, *[given[name] for name in names])]
    return tuple(parts) if given["subset"] == "both" else parts[0]


def image_dataset_from_directory(
    directory: FilePath,
    labels: Labels = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    format: Format = None,
    verbose: bool | int = True,
    *,
    fast_decode: bool = False,
) -> Any:
    """Make a dataset of `(images, labels)`, with float32 values from 0 to 255.

    It reads JPEG, PNG, BMP, GIF, TIFF and WebP files in several threads. Its `class_names` and
    `file_paths` say what was found. Other files are left out with a warning.

    Args:
        directory: It has a folder for each class.
        labels: Instead of those folders, a label for each file in order of path; or None.
        label_mode: "int", "categorical" for one-hot, "binary", or None for no labels.
        class_names: The classes to read, in order; by default all, by name.
        color_mode: "grayscale", "rgb" or "rgba".
        batch_size: With None, the samples come one by one.
        image_size: The height and width that they are resized to.
        shuffle: Whether to mix the files before splitting, and those for training in every pass.
        seed: For that. Two calls for the two subsets need the same one.
        validation_split: The share of the files to set aside.
        subset: "training", "validation", or "both" for a pair of datasets.
        interpolation: "bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian"
            or "mitchellcubic".
        follow_links: Whether to enter linked folders.
        crop_to_aspect_ratio: Whether to cut off the margins that would distort an image.
        pad_to_aspect_ratio: Whether to add black ones instead.
        data_format: Where the channels are.
        format: None for a `utils.Dataset`, "tf" for `tf.data`'s and "grain" for Grain's.
        verbose: Whether to say how many files there are.
        fast_decode: Whether a JPEG of twice `image_size` or more is decoded at a half, a quarter
            or an eighth of its size before resizing. That is faster and gives smoother pixels,
            so use the same setting for training and for inference.
    """
    given, size = dict(locals()), errors.per_axis("image_size", image_size, 2)
    shape = (*size, len(COLOR_MODES[errors.one_of("color_mode", color_mode, COLOR_MODES)]))
    errors.one_of("interpolation", interpolation, INTERPOLATIONS)
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")
    is_last = chosen_format(data_format) == "channels_last"
    least = max(size) if fast_decode else None

    def load(paths: list[str]) -> Array:
        batch = np.empty((len(paths), *shape), "float32")
        for out, path in zip(batch, paths, strict=True):
            pixels = pixels_of(path, color_mode, least)
            resize_into(out, pixels, interpolation, crop_to_aspect_ratio, pad_to_aspect_ratio)
        return batch if is_last else np.ascontiguousarray(np.moveaxis(batch, 3, 1))

    spec = KerasTensor(shape if is_last else (shape[2], *size), "float32")
    return _datasets(given, _IMAGES, lambda paths: spec, load)


def text_dataset_from_directory(
    directory: FilePath,
    labels: Labels = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: Format = None,
    verbose: bool | int = True,
    *,
    encoding: str = "utf-8",
) -> Any:
    """Make a dataset of `(texts, labels)` from `.txt` files. See `image_dataset_from_directory`.

    A text has "\\n" between its lines and none after the last.

    Args:
        max_length: The most characters to keep of each.
        encoding: That of files without a byte-order mark.
    """
    given = dict(locals())
    if max_length is not None:
        errors.whole_number("max_length", max_length)

    def load(paths: list[str]) -> Array:
        return np.array([read_text(path, encoding)[:max_length] for path in paths], object)

    return _datasets(given, [".txt"], lambda paths: KerasTensor((), "string"), load)


def _sound(read: Callable[..., Any], path: str, **options: Any) -> Any:
    import soundfile

    with open(path, "rb") as file:
        try:
            return read(file, **options)
        except soundfile.SoundFileError as error:
            reason = getattr(error, "error_string", str(error)).rstrip(".")
            raise ValueError(
                f"{path} cannot be read as sound: {reason}. Mend or remove it."
            ) from error


def _channels_of(paths: list[str], resamples: bool) -> int:
    """Refuse sounds that would not mean the same in one batch."""
    import soundfile

    first = _sound(soundfile.info, paths[0])
    for path in paths[1:]:
        other = _sound(soundfile.info, path)
        if other.channels != first.channels:
            raise ValueError(
                f"{path} has {other.channels} channels, and {paths[0]} has {first.channels}. "
                "Convert them to one number."
            )
        if other.samplerate != first.samplerate and not resamples:
            raise ValueError(
                f"{path} has {other.samplerate} samples a second, and {paths[0]} has "
                f"{first.samplerate}. Give a `sampling_rate` to bring them to."
            )
    return int(first.channels)


def audio_dataset_from_directory(
    directory: FilePath,
    labels: Labels = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    sampling_rate: int | None = None,
    output_sequence_length: int | None = None,
    ragged: bool = False,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: Format = None,
    verbose: bool | int = True,
) -> Any:
    """Make a dataset of `(sounds, labels)`, with sounds of (samples, channels) from -1 to 1.

    It reads WAV, FLAC, Ogg, MP3 and AIFF files. See `image_dataset_from_directory`.

    Args:
        sampling_rate: The rate to resample to. Without one, all files must have the same.
        output_sequence_length: The length to cut or pad to; by default the batch's longest.
        ragged: Whether the sounds of a batch keep their lengths. That needs format="tf".
    """
    given, length = dict(locals()), output_sequence_length
    import soundfile

    for name in ("sampling_rate", "output_sequence_length"):
        if given[name] is not None:
            errors.whole_number(name, given[name])
    if ragged and length is not None:
        raise ValueError("Choose one of `ragged` and `output_sequence_length`.")
    if ragged and batch_size is not None and format != "tf":
        raise ValueError('Only format="tf" has ragged batches. Or use batch_size=None.')

    def one(path: str) -> Array:
        sound, rate = _sound(soundfile.read, path, dtype="float32", always_2d=True)
        if sampling_rate not in (None, rate):
            import scipy.signal  # slow to import

            sound = scipy.signal.resample_poly(sound, sampling_rate, rate)
        return sound[:length]  # type: ignore[no-any-return]

    def load(paths: list[str]) -> Array:
        sounds = list(map(one, paths))
        longest = length or max(map(len, sounds))
        return np.stack(
            [np.pad(x, [(0, longest - len(x)), (0, 0)]) for x in sounds], dtype="float32"
        )

    def spec_for(paths: list[str]) -> KerasTensor:
        return KerasTensor((length, _channels_of(paths, sampling_rate is not None)), "float32")

    return _datasets(given, _SOUNDS, spec_for, load)
