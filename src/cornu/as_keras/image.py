"""`ImageDataGenerator` and the functions of `tf.keras.preprocessing.image`, on single arrays."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cornu.as_keras.image_iterators import (
    DataFrameIterator,
    DirectoryIterator,
    Iterator,
    NumpyArrayIterator,
)
from cornu.common import errors
from cornu.common.settings import settings
from cornu.common.types import Config
from cornu.engines.base import Array
from cornu.ops.nn.convolution import chosen_format
from cornu.random.seeds import fresh_seed
from cornu.serialization.configurable import without_self

__all__ = [
    "DirectoryIterator",
    "ImageDataGenerator",
    "Iterator",
    "NumpyArrayIterator",
    "apply_affine_transform",
    "apply_brightness_shift",
    "apply_channel_shift",
    "random_brightness",
    "random_channel_shift",
    "random_rotation",
    "random_shear",
    "random_shift",
    "random_zoom",
]


def _random(seed: Any = None) -> np.random.Generator:
    return np.random.default_rng(fresh_seed() if seed is None else seed)


def apply_affine_transform(
    x: Array,
    theta: float = 0,
    tx: float = 0,
    ty: float = 0,
    shear: float = 0,
    zx: float = 1,
    zy: float = 1,
    row_axis: int = 1,
    col_axis: int = 2,
    channel_axis: int = 0,
    fill_mode: str = "nearest",
    cval: float = 0.0,
    order: int = 1,
) -> Array:
    """Rotate, shift, shear and zoom an image about its centre. Angles are in degrees."""
    from scipy import ndimage

    if np.ndim(x) != 3 or {row_axis, col_axis, channel_axis} != {0, 1, 2}:
        raise ValueError(f"It takes one image with three different axes, not {np.shape(x)}.")
    if not (theta or tx or ty or shear or zx != 1 or zy != 1):
        return x
    turn, slant = np.radians([theta, shear])
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    # Both map an output's (x, y) to the input's. SciPy has rows first.
    linear = (rotation @ [[zx, -zy * np.sin(slant)], [0, zy * np.cos(slant)]])[::-1, ::-1]
    planes = np.transpose(x, axes := (channel_axis, row_axis, col_axis))
    centre = (np.array(planes.shape[1:]) - 1) / 2
    offset = centre - linear @ centre + (rotation @ [tx, ty])[::-1]
    options = {"order": order, "mode": fill_mode, "cval": cval}
    moved = [ndimage.affine_transform(plane, linear, offset, **options) for plane in planes]
    return np.transpose(moved, np.argsort(axes))


def apply_channel_shift(x: Array, intensity: float, channel_axis: int = 0) -> Array:
    """Add to all channels, within the image's own range."""
    return np.clip(x + float(intensity), x.min(), x.max())


def apply_brightness_shift(x: Array, brightness: float, scale: bool = True) -> Array:
    """Multiply an image of 0 to 255. With `scale` it is first stretched to that range."""
    low, span = float(x.min()), float(np.ptp(x)) or 1
    is_outside = low < 0 or x.max() > 255
    levels = np.floor((x - low) / span * 255 if scale or is_outside else x)
    levels = np.minimum(np.floor(levels * brightness), 255).astype(settings.floatx)
    return levels / 255 * span + low if is_outside and not scale else levels


def _warping(draw: Callable[..., Config]) -> Callable[..., Array]:
    def apply(
        x: Array,
        ranges: Any,
        row_axis: int = 1,
        col_axis: int = 2,
        channel_axis: int = 0,
        fill_mode: str = "nearest",
        cval: float = 0.0,
        interpolation_order: int = 1,
    ) -> Array:
        drawn = draw(_random().uniform, ranges, x.shape[row_axis], x.shape[col_axis])
        axes = {"row_axis": row_axis, "col_axis": col_axis, "channel_axis": channel_axis}
        return apply_affine_transform(
            x, **drawn, **axes, fill_mode=fill_mode, cval=cval, order=interpolation_order
        )

    return apply


def random_rotation(x: Array, rg: float, *args: Any, **kwargs: Any) -> Array:
    """Rotate by up to `rg` degrees. The other arguments are those of `apply_affine_transform`."""
    return _warping(lambda draw, most, *_: {"theta": draw(-most, most)})(x, rg, *args, **kwargs)


def random_shear(x: Array, intensity: float, *args: Any, **kwargs: Any) -> Array:
    """Shear by up to so many degrees."""
    warp = _warping(lambda draw, most, *_: {"shear": draw(-most, most)})
    return warp(x, intensity, *args, **kwargs)


def random_shift(x: Array, wrg: float, hrg: float, *args: Any, **kwargs: Any) -> Array:
    """Shift by up to these shares of the width and the height."""
    warp = _warping(lambda draw, _, h, w: {"tx": draw(-wrg, wrg) * w, "ty": draw(-hrg, hrg) * h})
    return warp(x, None, *args, **kwargs)


def random_zoom(x: Array, zoom_range: Sequence[float], *args: Any, **kwargs: Any) -> Array:
    """Zoom each axis by a factor from a range."""
    warp = _warping(lambda draw, ends, *_: {"zx": draw(*ends), "zy": draw(*ends)})
    return warp(x, zoom_range, *args, **kwargs)


def random_channel_shift(x: Array, intensity_range: float, channel_axis: int = 0) -> Array:
    """Add up to so much to all channels, or take it away."""
    return apply_channel_shift(x, _random().uniform(-intensity_range, intensity_range))


def random_brightness(x: Array, brightness_range: Sequence[float], scale: bool = True) -> Array:
    """Multiply by a factor from a range."""
    return apply_brightness_shift(
        x, _random().uniform(min(brightness_range), max(brightness_range)), scale
    )


def _shift(random: np.random.Generator, reach: Any, size: int) -> float:
    """A list gives choices, and an integer whole pixels. All below 1 are shares of the size."""
    if isinstance(reach, float) or not np.any(reach):
        drawn = random.uniform(-reach, reach)
    else:
        drawn = random.choice(reach) * random.choice([-1, 1])
    return float(drawn * size if np.max(reach) < 1 else drawn)


class ImageDataGenerator:
    """Augments and normalises images on the host. New code uses the preprocessing layers."""

    def __init__(
        self,
        featurewise_center: bool = False,
        samplewise_center: bool = False,
        featurewise_std_normalization: bool = False,
        samplewise_std_normalization: bool = False,
        zca_whitening: bool = False,
        zca_epsilon: float = 1e-6,
        rotation_range: float = 0,
        width_shift_range: Any = 0.0,
        height_shift_range: Any = 0.0,
        brightness_range: Sequence[float] | None = None,
        shear_range: float = 0.0,
        zoom_range: Any = 0.0,
        channel_shift_range: float = 0.0,
        fill_mode: str = "nearest",
        cval: float = 0.0,
        horizontal_flip: bool = False,
        vertical_flip: bool = False,
        rescale: float | None = None,
        preprocessing_function: Callable[[Array], Array] | None = None,
        data_format: str | None = None,
        validation_split: float = 0.0,
        interpolation_order: int = 1,
        dtype: Any = None,
    ) -> None:
        vars(self).update(without_self(locals()), mean=None, std=None, zca_whitening_matrix=None)
        self.data_format, self.dtype = chosen_format(data_format), dtype or settings.floatx
        self._validation_split = errors.fraction("validation_split", validation_split or 0)
        self.zoom_range = (
            list(zoom_range) if np.ndim(zoom_range) else [1 - zoom_range, 1 + zoom_range]
        )
        if len(self.zoom_range) != 2 or np.shape(brightness_range or (0, 0)) != (2,):
            raise ValueError("`zoom_range` and `brightness_range` need their two ends.")
        # Each of these divisions implies the subtraction before it.
        self.featurewise_center = (
            featurewise_center or featurewise_std_normalization or zca_whitening
        )
        self.featurewise_std_normalization = featurewise_std_normalization and not zca_whitening
        self.samplewise_center = samplewise_center or samplewise_std_normalization
        axes = (2, 3, 1) if self.data_format == "channels_first" else (1, 2, 3)
        self.row_axis, self.col_axis, self.channel_axis = axes

    def __getattr__(self, name: str) -> Any:  # for type checkers: each argument is an attribute
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def flow(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        shuffle: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Iterator:
        """Give batches from arrays. See `NumpyArrayIterator`."""
        return NumpyArrayIterator(x, y, self, batch_size, shuffle, *args, **kwargs)

    def flow_from_directory(self, directory: Any, *args: Any, **kwargs: Any) -> Iterator:
        """Give batches from a folder with a subfolder for each class. See `DirectoryIterator`."""
        return DirectoryIterator(directory, self, *args, **kwargs)

    def flow_from_dataframe(self, dataframe: Any, *args: Any, **kwargs: Any) -> Iterator:
        """Give batches from the files that a table lists. See `DataFrameIterator`."""
        return DataFrameIterator(dataframe, self, *args, **kwargs)

    def get_random_transform(self, img_shape: Sequence[int], seed: Any = None) -> Config:
        """Draw the parameters for `apply_transform`."""
        random = _random(seed)
        height, width = (img_shape[axis - 1] for axis in (self.row_axis, self.col_axis))
        shift, ends = self.channel_shift_range, self.brightness_range
        return {
            "theta": random.uniform(-self.rotation_range, self.rotation_range),
            "tx": _shift(random, self.width_shift_range, width),
            "ty": _shift(random, self.height_shift_range, height),
            "shear": random.uniform(-self.shear_range, self.shear_range),
            "zx": random.uniform(*sorted(self.zoom_range)),
            "zy": random.uniform(*sorted(self.zoom_range)),
            "flip_horizontal": random.random() < 0.5 and self.horizontal_flip,
            "flip_vertical": random.random() < 0.5 and self.vertical_flip,
            "channel_shift_intensity": random.uniform(-shift, shift) if shift else None,
            "brightness": random.uniform(*ends) if ends else None,
        }

    def apply_transform(self, x: Array, transform_parameters: Config) -> Array:
        """Change one image by the parameters that `get_random_transform` names."""
        get = transform_parameters.get
        moves = [get(name, 0) for name in ("theta", "tx", "ty", "shear")]
        axes = [axis - 1 for axis in (self.row_axis, self.col_axis, self.channel_axis)]
        rest = get("zx", 1), get("zy", 1), *axes, self.fill_mode, self.cval
        x = apply_affine_transform(x, *moves, *rest, self.interpolation_order)  # type: ignore[call-arg]
        if (intensity := get("channel_shift_intensity")) is not None:
            x = apply_channel_shift(x, intensity)
        flips = zip(axes, ("flip_vertical", "flip_horizontal"), strict=False)
        x = np.flip(x, tuple(axis for axis, name in flips if get(name)))
        return x if (gain := get("brightness")) is None else apply_brightness_shift(x, gain, False)

    def random_transform(self, x: Array, seed: Any = None) -> Array:
        """Change one image at random."""
        return self.apply_transform(x, self.get_random_transform(x.shape, seed))

    def standardize(self, x: Array) -> Array:
        """Apply `preprocessing_function`, `rescale` and the normalisations to one image."""
        x = np.asarray(self.preprocessing_function(x)) if self.preprocessing_function else x
        x = x * self.rescale if self.rescale else x
        x = x - x.mean() if self.samplewise_center else x
        x = x / (x.std() + 1e-6) if self.samplewise_std_normalization else x
        if self.featurewise_center and self.mean is None:
            warnings.warn("Call `fit` first: the images are not normalised yet.", stacklevel=2)
        x = x if self.mean is None else x - self.mean
        x = x if self.std is None else x / (self.std + 1e-6)
        if (matrix := self.zca_whitening_matrix) is not None:
            x = (x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape)
        return x

    def fit(self, x: Any, augment: bool = False, rounds: int = 1, seed: Any = None) -> None:
        """Find the statistics for the featurewise normalisations, from a batch of images."""
        x, random = np.asarray(x, self.dtype) * (self.rescale or 1), _random(seed)
        if x.ndim != 4:
            raise ValueError(f"`fit` takes a batch of images with channels, not shape {x.shape}.")
        if augment:
            x = np.stack([self.random_transform(one, random) for _ in range(rounds) for one in x])
        axes = 0, self.row_axis, self.col_axis
        if self.featurewise_center:
            vars(self)["mean"] = x.mean(axes, keepdims=True)[0]
        if self.featurewise_std_normalization:
            vars(self)["std"] = x.std(axes, keepdims=True)[0]
        if self.zca_whitening:
            _, spreads, axes_of = np.linalg.svd((x - self.mean).reshape(len(x), -1), False)
            gains = np.sqrt(len(x)) / (spreads + self.zca_epsilon)
            vars(self)["zca_whitening_matrix"] = (axes_of.T * gains) @ axes_of
