"""Sliding windows over a time series."""

from __future__ import annotations

from typing import Any

import numpy as np

from cornu import tree
from cornu.common import errors
from cornu.common.types import Nest, TensorLike
from cornu.core.host_values import as_array
from cornu.core.symbolic import KerasTensor
from cornu.data.samples import Format, Samples, as_dataset, check_format
from cornu.engines.base import Array
from cornu.random.seeds import fresh_seed


def timeseries_dataset_from_array(
    data: TensorLike,
    targets: TensorLike | None,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    format: Format = None,
) -> Any:
    """Make a dataset of sliding windows over a time series, as for forecasting.

    The windows are cut as they are read, so overlapping ones take no extra memory.

    Args:
        data: The series, with time on its first axis.
        targets: The targets, where entry `i` belongs to the window that starts at step `i`. To
            predict the next step, pass `data[sequence_length:]`. None gives windows alone.
        sequence_length: The number of time steps in a window.
        sequence_stride: The distance from the start of one window to the start of the next.
        sampling_rate: The distance between consecutive steps within a window.
        batch_size: The number of windows per batch, or None for single windows.
        shuffle: Whether each pass has the windows in a new order.
        seed: The seed for shuffling.
        start_index: The first time step to use.
        end_index: The time step to stop before.
        format: None for a `utils.Dataset`, "tf" for a `tf.data.Dataset` (Keras' default), or
            "grain" for a Grain dataset.

    Example:
        >>> series = np.arange(5)
        >>> windows = cornu.utils.timeseries_dataset_from_array(series, series[3:], 3)
        >>> [(x.tolist(), y.tolist()) for x, y in windows]
        [([[0, 1, 2], [1, 2, 3]], [3, 4])]
    """
    check_format(format, batch_size)
    steps, target_array = as_array(data), None if targets is None else as_array(targets)
    offsets = np.arange(errors.whole_number("sequence_length", sequence_length))
    offsets = offsets * errors.whole_number("sampling_rate", sampling_rate)
    first = errors.whole_number("start_index", start_index or 0, least=0)
    end = len(steps) if end_index is None else errors.whole_number("end_index", end_index)
    if end > len(steps):
        raise ValueError(f"`end_index` is {end}, but there are only {len(steps)} steps.")
    stop = min(end - offsets[-1], end if target_array is None else len(target_array))
    starts = np.arange(first, stop, errors.whole_number("sequence_stride", sequence_stride))
    if not len(starts):
        with_target = "" if target_array is None else " with a target"
        raise ValueError(
            f"No window of {offsets[-1] + 1} steps{with_target} fits "
            f"between steps {first} and {end}."
        )

    def load(rows: Array) -> Nest:
        windows = steps[starts[rows][:, None] + offsets]
        return windows if target_array is None else (windows, target_array[starts[rows]])

    specs = tree.map_structure(lambda x: KerasTensor(x.shape[1:], x.dtype), load(np.arange(1)))
    seed = (fresh_seed() if seed is None else seed) if shuffle else None
    return as_dataset(Samples(len(starts), load, specs, seed, False), batch_size, format)
