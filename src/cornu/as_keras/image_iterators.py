"""The batches that `ImageDataGenerator` gives: from arrays, from folders, and from tables."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.console import say
from cornu.common.types import Nest
from cornu.data.batches import count_samples
from cornu.data.image_io import img_to_array, load_img, save_img
from cornu.data.py_dataset import PyDataset
from cornu.engines.base import Array
from cornu.random.seeds import fresh_seed

_SUFFIXES = ".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff"
_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}


class Iterator(PyDataset):
    """Batches by index, or for ever with `next`. Equal seeds give equal orders and changes."""

    def __init__(
        self, n: int, batch_size: int, shuffle: bool, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.n, self.batch_size, self.shuffle, self.seed = n, batch_size, shuffle, seed
        self._key = fresh_seed() if seed is None else seed
        self._passes, self.batch_index = -1, 0
        Iterator.on_epoch_end(self)

    def on_epoch_end(self) -> None:
        self._passes += 1
        random = np.random.default_rng([self._key, self._passes])
        self.index_array = random.permutation(self.n) if self.shuffle else np.arange(self.n)

    def reset(self) -> None:
        """Have `next` start a pass."""
        self.batch_index = 0

    def __len__(self) -> int:
        return math.ceil(self.n / self.batch_size)

    def __getitem__(self, index: int) -> Nest:
        start = range(len(self))[index] * self.batch_size
        return self._get_batches_of_transformed_samples(self.index_array[start:][: self.batch_size])

    def _get_batches_of_transformed_samples(self, index_array: Array) -> Nest:
        """Give the batch of these samples. Subclasses for Keras override it by this name."""
        raise NotImplementedError

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Nest:
        batch, self.batch_index = self[self.batch_index], (self.batch_index + 1) % len(self)
        if not self.batch_index:
            self.on_epoch_end()
        return batch


class _Images(Iterator):
    image_data_generator: Any
    _saving: tuple[Any, str, str]  # the folder, the start of the names, and the format

    def _load(self, row: int) -> Array:
        raise NotImplementedError

    def _images(self, rows: Array) -> Array:
        generator, (folder, prefix, suffix), images = self.image_data_generator, self._saving, []
        for row in rows.tolist():
            x = self._load(row).astype(generator.dtype)
            x = generator.standardize(generator.random_transform(x, [self._key, self._passes, row]))
            if folder:
                name = f"{prefix}_{row}_{fresh_seed() % 10**7}.{suffix}"
                save_img(Path(folder, name), x, generator.data_format)
            images.append(x)
        return np.stack(images).astype(generator.dtype)


def _part(count: int, generator: Any, subset: str | None) -> slice:
    """The first share of the samples is for validation."""
    errors.one_of("subset", subset, (None, "training", "validation"))
    cut = int(count * generator._validation_split)
    return {None: slice(None), "training": slice(cut, None), "validation": slice(cut)}[subset]


class NumpyArrayIterator(_Images):
    """Batches from an array of images. In a list or tuple, further inputs may follow that."""

    def __init__(
        self,
        x: Any,
        y: Any,
        image_data_generator: Any,
        batch_size: int = 32,
        shuffle: bool = False,
        sample_weight: Any = None,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        ignore_class_split: bool = False,
        subset: str | None = None,
    ) -> None:
        is_several = isinstance(x, (list, tuple)) and np.ndim(x[0]) == 4
        others = (x[1] if isinstance(x[1], list) else x[1:]) if is_several else []
        arrays = [np.asarray(a) for a in (x[0] if is_several else x, *others)]
        rest = [None if a is None else np.asarray(a) for a in (y, sample_weight)]
        if arrays[0].ndim != 4:
            raise ValueError(f"It takes a batch of images with channels, not {arrays[0].shape}.")
        part = _part(count_samples(arrays, *rest), image_data_generator, subset)
        self.x, *self.x_misc = (a[part] for a in arrays)
        self.y, self.sample_weight = (a if a is None else a[part] for a in rest)
        is_checked = subset and self.y is not None and not ignore_class_split
        if is_checked and not np.array_equal(np.unique(self.y), np.unique(y)):  # type: ignore[arg-type]
            raise ValueError(f"The {subset} subset lacks some classes. Shuffle the samples first.")
        self.image_data_generator = image_data_generator
        self._saving = save_to_dir, save_prefix, save_format
        super().__init__(len(self.x), batch_size, shuffle, seed)

    def _load(self, row: int) -> Array:
        return self.x[row]  # type: ignore[no-any-return]

    def _get_batches_of_transformed_samples(self, index_array: Array) -> Nest:
        x = self._images(index_array)
        inputs = [x, *(a[index_array] for a in self.x_misc)] if self.x_misc else x
        rest = [a[index_array] for a in (self.y, self.sample_weight) if a is not None]
        return inputs if self.y is None else (inputs, *rest)


class _Files(_Images):
    """Loads `filepaths`. `labels` has what `class_mode` makes the targets of."""

    labels: Any
    class_indices: dict[str, int]
    _weights: Any = None

    def _set_up(self, folder: Any, names: list[str], options: Mapping[str, Any]) -> None:
        for name in "image_data_generator color_mode class_mode subset interpolation".split():
            setattr(self, name, options[name])
        self.directory, self.filenames, self.samples = folder, names, len(names)
        self.filepaths = [os.path.join(folder or "", name) for name in names]
        self.target_size, self.keep_aspect_ratio = tuple(options["target_size"]), options["keep"]
        channels = _CHANNELS[errors.one_of("color_mode", self.color_mode, _CHANNELS)]
        is_last = self.image_data_generator.data_format == "channels_last"
        self.image_shape = (
            (*self.target_size, channels) if is_last else (channels, *self.target_size)
        )
        self._saving = options["save_to_dir"], options["save_prefix"], options["save_format"]
        self.num_classes = len(self.class_indices)
        say(
            f"Found {len(names)} images"
            + f" in {self.num_classes} classes" * bool(self.num_classes)
            + "."
        )
        Iterator.__init__(
            self, len(names), options["batch_size"], options["shuffle"], options["seed"]
        )

    color_mode: str
    class_mode: str | None
    interpolation: str

    def _load(self, row: int) -> Array:
        options = self.color_mode, self.target_size, self.interpolation, self.keep_aspect_ratio
        image = load_img(self.filepaths[row], *options)
        return img_to_array(image, self.image_data_generator.data_format)

    def _get_batches_of_transformed_samples(self, index_array: Array) -> Nest:
        x, mode = self._images(index_array), self.class_mode
        if mode is None:
            return x
        if mode == "categorical":
            y: Any = np.zeros((len(x), self.num_classes), x.dtype)
            for target, row in zip(y, index_array, strict=True):
                target[self.labels[row]] = 1
        elif mode == "multi_output":
            y = [column[index_array] for column in self.labels]
        else:
            y = x.copy() if mode == "input" else np.asarray(self.labels)[index_array]
            y = y if mode == "raw" else y.astype(x.dtype)
        return (x, y) if self._weights is None else (x, y, self._weights[index_array])


class DirectoryIterator(_Files):
    """Batches from a folder with a subfolder for each class. A subset is cut from each class."""

    def __init__(
        self,
        directory: Any,
        image_data_generator: Any,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
    ) -> None:
        options = {**locals(), "keep": keep_aspect_ratio}
        errors.one_of("class_mode", class_mode, ("binary", "categorical", "input", "sparse", None))
        classes = classes or sorted(x.name for x in os.scandir(directory) if x.is_dir())
        self.class_indices = {name: number for number, name in enumerate(classes)}
        names, labels = list[str](), list[int]()
        for name, number in self.class_indices.items():
            walk = sorted(os.walk(Path(directory, name), followlinks=follow_links))
            paths = [os.path.join(parent, x) for parent, _, files in walk for x in sorted(files)]
            own = [os.path.relpath(x, directory) for x in paths if x.lower().endswith(_SUFFIXES)]
            names += own[_part(len(own), image_data_generator, subset)]
            labels += [number] * (len(names) - len(labels))
        self.classes = self.labels = np.array(labels, "int32")
        self._set_up(directory, names, options)


class DataFrameIterator(_Files):
    """Batches from the files in a table's column `x_col`, with targets from `y_col`."""

    def __init__(
        self,
        dataframe: Any,
        image_data_generator: Any,
        directory: Any = None,
        x_col: str = "filename",
        y_col: Any = "class",
        weight_col: str | None = None,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        interpolation: str = "nearest",
        validate_filenames: bool = True,
    ) -> None:
        options, table = {**locals(), "keep": False}, dataframe
        with_classes = "binary", "categorical", "sparse"
        errors.one_of(
            "class_mode", class_mode, (*with_classes, "input", "multi_output", "raw", None)
        )
        if validate_filenames:
            paths = (os.path.join(directory or "", name) for name in table[x_col])
            table = table[[x.lower().endswith(_SUFFIXES) and os.path.isfile(x) for x in paths]]
            if absent := len(dataframe) - len(table):
                warnings.warn(f"{absent} names in {x_col!r} are no image files.", stacklevel=3)
        self.class_indices = {}
        if class_mode in with_classes:
            listed = [list(y) if isinstance(y, (list, tuple)) else [y] for y in table[y_col]]
            classes = classes or sorted({name for names in listed for name in names})
            if class_mode == "binary" and len(classes) != 2:
                raise ValueError(f'"binary" needs two classes, but {y_col!r} has {len(classes)}.')
            self.class_indices = known = {name: number for number, name in enumerate(classes)}
            table = table[[any(name in known for name in names) for names in listed]]
        table = table.iloc[_part(len(table), image_data_generator, subset)]
        if class_mode in with_classes:
            self.classes = self.labels = [
                [known[x] for x in y if x in known] if isinstance(y, (list, tuple)) else known[y]
                for y in table[y_col]
            ]
        elif class_mode == "multi_output":
            self.labels = [np.array(table[name].tolist()) for name in y_col]
        elif class_mode == "raw":
            self.labels = table[y_col].to_numpy()
        self._weights = None if weight_col is None else table[weight_col].to_numpy()
        self._set_up(directory, table[x_col].tolist(), options)
