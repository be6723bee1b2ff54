"""Datasets from folders of images, texts and sounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Config, Nest
from cornu.core.symbolic import KerasTensor
from cornu.data import folders
from cornu.data.image_io import COLOR_MODES, decode_pixels
from cornu.data.resampling import INTERPOLATIONS, resize_into
from cornu.data.samples import Format, Samples, as_dataset, check_format
from cornu.engines.base import Array
from cornu.io.atomic import FilePath
from cornu.io.text import read_text
from cornu.io.urls import open_bytes
from cornu.ops.nn.convolution import chosen_format

Labels = Literal["inferred"] | Sequence[int] | None
_IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_AUDIO_SUFFIXES = (".aif", ".aiff", ".flac", ".mp3", ".ogg", ".wav")


def _datasets(
    arguments: Config,
    suffixes: Sequence[str],
    spec_for: Callable[[list[str]], KerasTensor],
    load: Callable[[list[str]], Array],
) -> Any:
    """Do what the loaders share, given their `arguments`."""
    check_format(arguments["format"], arguments["batch_size"])
    names = "labels label_mode class_names follow_links".split()
    whole = folders.list_files(
        arguments["directory"], suffixes, *[arguments[name] for name in names]
    )
    names, spec = "shuffle seed validation_split subset verbose".split(), spec_for(whole.paths)

    def dataset(part: folders.Listing) -> Any:
        def fetch(rows: Array) -> Nest:
            x = load([part.paths[at] for at in rows])
            return x if part.labels is None else (x, part.labels[rows])

        y = part.labels
        specs = spec if y is None else (spec, KerasTensor(y.shape[1:], y.dtype))
        samples = Samples(len(part.paths), fetch, specs, part.seed)
        result = as_dataset(
            samples, arguments["batch_size"], arguments["format"], arguments.get("ragged", False)
        )
        result.class_names, result.file_paths = part.class_names, part.paths
        return result

    parts = [dataset(part) for part in folders.split(whole, *[arguments[name] for name in names])]
    return tuple(parts) if arguments["subset"] == "both" else parts[0]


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
    """Make a dataset of labelled images from a folder with one subfolder per class.

    It reads JPEG, PNG, BMP, GIF, TIFF and WebP files, in one thread per core, and applies their
    EXIF orientation. JPEG pixels differ from TensorFlow's by about 1 in 255 on average.

    Hidden files, and system files such as `Thumbs.db` and `__MACOSX`, are ignored. Any other file
    that is not read is left out with a warning. A damaged file raises an error that names it.

    Args:
        directory: A folder with one subfolder per class, which is searched at any depth.
        labels: "inferred" to take the labels from the subfolders; a list with one label per file,
            in the sorted order of their paths; or None for no labels.
        label_mode: "int" for class indices, "categorical" for one-hot vectors, "binary" for a float
            column of 0 and 1, or None for no labels.
        class_names: The subfolders to read, in the order of their labels. By default all are read,
            sorted by name.
        color_mode: "grayscale", "rgb" or "rgba". Every image is converted to it, with 8 bits per
            channel. An unwanted alpha channel is dropped, not blended.
        batch_size: The number of samples per batch, or None for single samples.
        image_size: The `(height, width)` that every image is resized to.
        shuffle: Whether to shuffle the files before splitting them, and the training files again in
            every pass.
        seed: The seed for shuffling. Two calls for the two subsets need the same seed, which also
            selects the same files as in Keras.
        validation_split: The fraction of the files to hold out for validation.
        subset: With `validation_split`: "training", "validation", or "both" for a pair of datasets.
        interpolation: "bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian"
            or "mitchellcubic".
        follow_links: Whether to enter symbolic links to folders.
        crop_to_aspect_ratio: Whether to crop the centre of each image, so as not to distort it.
        pad_to_aspect_ratio: Whether to pad it with black instead.
        data_format: "channels_last" or "channels_first"; by default `config.image_data_format()`.
        format: None for a `utils.Dataset`, "tf" for a `tf.data.Dataset` (Keras' default), or
            "grain" for a Grain dataset.
        verbose: Whether to print how many files were found.
        fast_decode: Whether to decode a JPEG of twice `image_size` or more at a half, a quarter or
            an eighth of its size before resizing. That is faster and gives smoother pixels, so use
            the same setting for training and for inference.

    Returns:
        A dataset of `(images, labels)`, or of images alone. The images are float32 from 0 to 255.
        Its attributes `class_names` and `file_paths` list what was found.

    Example:
        ```python
        # photos/cats/1.jpg, photos/dogs/1.jpg, ...
        train, validation = cornu.utils.image_dataset_from_directory(
            "photos", image_size=(128, 128), validation_split=0.2, subset="both"
        )
        model.fit(train, validation_data=validation)
        ```
    """
    arguments, size = dict(locals()), errors.per_axis("image_size", image_size, 2)
    shape = (*size, len(COLOR_MODES[errors.one_of("color_mode", color_mode, COLOR_MODES)]))
    errors.one_of("interpolation", interpolation, INTERPOLATIONS)
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.")
    is_last = chosen_format(data_format) == "channels_last"
    min_size = max(size) if fast_decode else None

    def load(paths: list[str]) -> Array:
        batch = np.empty((len(paths), *shape), "float32")
        for out, path in zip(batch, paths, strict=True):
            pixels = decode_pixels(path, color_mode, min_size)
            resize_into(out, pixels, interpolation, crop_to_aspect_ratio, pad_to_aspect_ratio)
        return batch if is_last else np.ascontiguousarray(np.moveaxis(batch, 3, 1))

    spec = KerasTensor(shape if is_last else (shape[2], *size), "float32")
    return _datasets(arguments, _IMAGE_SUFFIXES, lambda paths: spec, load)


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
    """Make a dataset of labelled texts from a folder with one subfolder of `.txt` files per class.

    Each file is one sample. Its line endings become plain newlines, and a final one is dropped.

    Hidden files, and system files such as `Thumbs.db` and `__MACOSX`, are ignored. Any other file
    that is not read is left out with a warning. A damaged file raises an error that names it.

    Args:
        directory: A folder with one subfolder per class, which is searched at any depth.
        labels: "inferred" to take the labels from the subfolders; a list with one label per file,
            in the sorted order of their paths; or None for no labels.
        label_mode: "int" for class indices, "categorical" for one-hot vectors, "binary" for a float
            column of 0 and 1, or None for no labels.
        class_names: The subfolders to read, in the order of their labels. By default all are read,
            sorted by name.
        batch_size: The number of samples per batch, or None for single samples.
        max_length: The most characters to keep of each text.
        shuffle: Whether to shuffle the files before splitting them, and the training files again in
            every pass.
        seed: The seed for shuffling. Two calls for the two subsets need the same seed, which also
            selects the same files as in Keras.
        validation_split: The fraction of the files to hold out for validation.
        subset: With `validation_split`: "training", "validation", or "both" for a pair of datasets.
        follow_links: Whether to enter symbolic links to folders.
        format: None for a `utils.Dataset`, "tf" for a `tf.data.Dataset` (Keras' default), or
            "grain" for a Grain dataset.
        verbose: Whether to print how many files were found.
        encoding: The encoding of files without a byte-order mark. UTF-8, UTF-16 and UTF-32 files
            with one are recognised by it.

    Returns:
        A dataset of `(texts, labels)`, or of texts alone, ready for `TextVectorization`. Its
        attributes `class_names` and `file_paths` list what was found.

    Example:
        ```python
        # reviews/negative/1.txt, reviews/positive/1.txt, ...
        reviews = cornu.utils.text_dataset_from_directory("reviews", label_mode="binary")
        vectorize = cornu.layers.TextVectorization(output_sequence_length=200)
        vectorize.adapt(reviews)
        ```
    """
    arguments = dict(locals())
    if max_length is not None:
        errors.whole_number("max_length", max_length)

    def load(paths: list[str]) -> Array:
        return np.array([read_text(path, encoding)[:max_length] for path in paths], object)

    return _datasets(arguments, [".txt"], lambda paths: KerasTensor((), "string"), load)


def _read_audio(read: Callable[..., Any], path: str, **options: Any) -> Any:
    import soundfile

    with open_bytes(path) as file:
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

    first = _read_audio(soundfile.info, paths[0])
    for path in paths[1:]:
        other = _read_audio(soundfile.info, path)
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
    """Make a dataset of labelled audio clips from a folder with one subfolder per class.

    It reads WAV, FLAC, Ogg, MP3 and AIFF files, which must all have the same number of channels.

    Hidden files, and system files such as `Thumbs.db` and `__MACOSX`, are ignored. Any other file
    that is not read is left out with a warning. A damaged file raises an error that names it.

    Args:
        directory: A folder with one subfolder per class, which is searched at any depth.
        labels: "inferred" to take the labels from the subfolders; a list with one label per file,
            in the sorted order of their paths; or None for no labels.
        label_mode: "int" for class indices, "categorical" for one-hot vectors, "binary" for a float
            column of 0 and 1, or None for no labels.
        class_names: The subfolders to read, in the order of their labels. By default all are read,
            sorted by name.
        batch_size: The number of clips per batch, or None for single clips.
        sampling_rate: The rate in Hz to resample to. Without it, all files must have the same rate.
        output_sequence_length: The length to truncate or zero-pad each clip to; by default that of
            the longest in its batch.
        ragged: Whether the clips in a batch keep their own lengths. That needs `format="tf"`.
        shuffle: Whether to shuffle the files before splitting them, and the training files again in
            every pass.
        seed: The seed for shuffling. Two calls for the two subsets need the same seed, which also
            selects the same files as in Keras.
        validation_split: The fraction of the files to hold out for validation.
        subset: With `validation_split`: "training", "validation", or "both" for a pair of datasets.
        follow_links: Whether to enter symbolic links to folders.
        format: None for a `utils.Dataset`, "tf" for a `tf.data.Dataset` (Keras' default), or
            "grain" for a Grain dataset.
        verbose: Whether to print how many files were found.

    Returns:
        A dataset of `(audio, labels)`, or of audio alone. The audio is float32 from -1 to 1, of
        shape `(batch, time, channels)`. Its attributes `class_names` and `file_paths` list what was
        found.

    Example:
        ```python
        # commands/no/1.wav, commands/yes/1.wav, ...
        clips = cornu.utils.audio_dataset_from_directory(
            "commands", sampling_rate=16_000, output_sequence_length=16_000
        )
        ```
    """
    arguments, length = dict(locals()), output_sequence_length
    import soundfile

    for name in ("sampling_rate", "output_sequence_length"):
        if arguments[name] is not None:
            errors.whole_number(name, arguments[name])
    if ragged and length is not None:
        raise ValueError("Choose one of `ragged` and `output_sequence_length`.")
    if ragged and batch_size is not None and (format or settings.dataset_format) != "tf":
        raise ValueError('Only format="tf" has ragged batches. Or use batch_size=None.')

    def one(path: str) -> Array:
        sound, rate = _read_audio(soundfile.read, path, dtype="float32", always_2d=True)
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

    return _datasets(arguments, _AUDIO_SUFFIXES, spec_for, load)
