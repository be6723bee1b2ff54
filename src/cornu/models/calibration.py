"""Runs samples through a model's blocks, to see what their layers get."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import errors
from cornu.common.state import local
from cornu.engines.base import Array
from cornu.layers import Layer
from cornu.layers.base.quantizable import Quantizable
from cornu.quantizers.configs import CalibratedConfig
from cornu.quantizers.solvers import InputStatistics

_KEYS = ("pre_block_layers", "sequential_blocks")


def structure_of(model: Any, config: CalibratedConfig) -> tuple[list[Any], list[Layer]]:
    """Give what runs before the blocks, and the blocks."""
    structure = config.quantization_layer_structure
    if structure is None:
        structure = model.get_quantization_layer_structure(config.mode)
    if not isinstance(structure, Mapping) or not structure.get(_KEYS[1]):
        raise ValueError(
            f"{config.mode!r} works on one block of layers after another. Give the config a "
            "`quantization_layer_structure` that lists them under 'sequential_blocks', or the "
            "model a method `get_quantization_layer_structure`."
        )
    for key, layers in structure.items():
        errors.one_of("quantization_layer_structure's key", key, _KEYS)
        if not isinstance(layers, Sequence) or not all(map(callable, layers)):
            raise ValueError(f"{key!r} must be a list of layers, but is {layers!r}.")
    return list(structure.get(_KEYS[0], ())), list(structure[_KEYS[1]])


def _arrays(config: CalibratedConfig) -> Iterator[Array]:
    if config.dataset is None:
        raise ValueError(f"{config.mode!r} needs a `dataset`. A config from a file has none.")
    for item in [config.dataset] if isinstance(config.dataset, str) else config.dataset:
        if isinstance(item, (str, bytes)):
            if config.tokenizer is None:
                raise ValueError("The `dataset` has texts, so the config needs a `tokenizer`.")
            tokenize = getattr(config.tokenizer, "tokenize", config.tokenizer)
            yield np.asarray(ops.convert_to_numpy(tokenize(item)), "int32")
        else:
            yield ops.convert_to_numpy(item)


def _samples(config: CalibratedConfig) -> Array:
    """Read no more of the dataset than is needed."""
    arrays, length = _arrays(config), config.sequence_length
    found = list(islice(arrays, 1))
    if found and found[0].dtype.kind not in "iu":
        return np.stack([*found, *islice(arrays, config.num_samples - 1)])
    count = sum(x.size for x in found)
    while count < config.num_samples * length and (array := next(arrays, None)) is not None:
        found.append(array)
        count += array.size
    if not count:
        raise ValueError("The `dataset` to calibrate on is empty.")
    # The last sample goes on with the first tokens.
    shape = min(-(-count // length), config.num_samples), length
    return np.resize(np.concatenate([x.ravel() for x in found]), shape)


def _run(layer: Any, batch: Array) -> Array:
    with local.engine.no_gradients():
        y = layer(ops.convert_to_tensor(batch))
    return ops.convert_to_numpy(y[0] if isinstance(y, (tuple, list)) else y)


def _observed(layer: Quantizable, moments: InputStatistics) -> Callable[..., Any]:
    call, contraction = layer.call, layer._contractions()["kernel"]

    def observe(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        x = ops.convert_to_numpy(inputs).astype("float32")
        if not np.isfinite(x).all():
            raise ValueError(f"Layer '{layer.name}' gets NaN or infinity from the `dataset`.")
        moments.add(contraction.samples(x))
        return call(inputs, *args, **kwargs)

    return observe


def calibrate(
    before: list[Any], blocks: list[Layer], chosen: list[Quantizable], config: CalibratedConfig
) -> None:
    """Quantise the chosen layers that get called, each block on what the quantised last gives."""
    samples, size = _samples(config), config.calibration_batch_size
    batches = [samples[at : at + size] for at in range(0, len(samples), size)]
    for layer in before:
        batches = [_run(layer, batch) for batch in batches]
    for at, block in enumerate(blocks):
        inside = [x for x in block._all_layers() if x in chosen and not x._has_codes()]
        seen = {x: InputStatistics(x._contractions()["kernel"].by_input[0]) for x in inside}
        try:
            for layer, moments in seen.items():
                vars(layer)["call"] = _observed(layer, moments)
            for batch in batches if seen else ():
                _run(block, batch)
        finally:
            for layer in seen:
                vars(layer).pop("call", None)
        for layer, moments in seen.items():
            if moments.count:
                layer._quantize(config, moments)
        if at + 1 < len(blocks):
            batches = [_run(block, batch) for batch in batches]
