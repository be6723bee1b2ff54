"""What the layers that run on the host compute, written with ops and a format's `TextOps`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cornu import ops
from cornu.common import dtypes
from cornu.common.state import local
from cornu.common.types import Tensor
from cornu.core.host_values import is_text
from cornu.export.text_ops import TextOps, word
from cornu.layers.preprocessing import hashing
from cornu.layers.preprocessing.base_lookup import Lookup
from cornu.layers.preprocessing.encoding import HostEncoding
from cornu.layers.preprocessing.text import TextVectorization


def _keys(layer: Any, tokens: list[Any]) -> Any:
    return np.array(tokens, object if layer._token_type is str else "int64")


def _as_keys(x: Tensor) -> Tensor:
    return x if is_text(x) else ops.cast(x, "int64")


def _look_up(text: TextOps, layer: Any, x: Tensor) -> Tensor:
    layer._require_vocabulary()
    if is_text(x) != (layer._token_type is str):
        wanted = "integers" if is_text(x) else "strings"
        raise TypeError(f"Layer '{layer.name}' takes {wanted}. Give its input that dtype.")
    words, x, buckets = layer._vocabulary, _as_keys(x), layer.num_oov_indices
    start, masks = len(words.specials), [layer.mask_token] * (layer.mask_token is not None)
    if not (keys := [*words.tokens, *masks]):
        keys = [layer.oov_token]
    found = text.find(x, _keys(layer, keys))
    unknown: Any = start - buckets
    if buckets > 1 and getattr(layer, "oov_method", None) == "floormod":
        unknown += ops.cast(ops.mod(x, buckets), "int32")
    elif buckets > 1:
        unknown += ops.cast(text.bucket(x, buckets, layer.salt), "int32")
    is_known = ops.logical_and(found >= 0, found < len(words.tokens) + len(masks))
    y = ops.where(is_known, found + start, unknown)
    if masks:
        y = ops.where(ops.equal(found, len(words.tokens)), -(layer.output_mode != "int"), y)
    return (
        y if buckets else text.require(is_known, y, f"Layer '{layer.name}' got an unknown token.")
    )


def _invert(text: TextOps, layer: Any, indices: Tensor) -> Tensor:
    layer._require_vocabulary()
    table = _keys(layer, [*layer.get_vocabulary(), layer.oov_token])
    is_known = ops.logical_and(indices >= 0, indices < len(table) - 1)
    places = ops.cast(ops.where(is_known, indices, len(table) - 1), "int32")
    if table.dtype == object:
        return text.take(table, places)
    dtype = "int32" if np.array_equal(table, table.astype("int32")) else "int64"
    return ops.take(ops.convert_to_tensor(table, dtype), places)


def _hash(text: TextOps, layer: Any, x: Tensor) -> Tensor:
    x, mask = _as_keys(x), None if layer.mask_value is None else hashing.as_bytes(layer.mask_value)
    if mask is None or layer.num_bins == 1:
        return _narrowed(layer, text.bucket(x, layer.num_bins, layer.salt))
    y = text.bucket(x, layer.num_bins - 1, layer.salt) + 1
    if is_text(x):
        y = ops.where(text.find(x, np.array([mask.decode()], object)) < 0, y, 0)
    elif mask.removeprefix(b"-").isdigit() and b"%d" % int(mask) == mask:
        y = ops.where(ops.equal(x, int(mask)), 0, y)
    return _narrowed(layer, y)


def _narrowed(layer: Any, buckets: Tensor) -> Tensor:
    return ops.cast(buckets, "int32" if layer.num_bins <= 2**31 else "int64")


def _encode(text: TextOps, layer: Any, x: Tensor) -> Tensor:
    indices = (_look_up if isinstance(layer, Lookup) else _hash)(text, layer, x)
    return layer._encode(layer._counted_last(indices))


def _cross(text: TextOps, layer: Any, *features: Tensor) -> Tensor:
    hashes = word(hashing.CROSSING_KEY)
    for x in features:
        if not is_text(x) and ops.dtype(x) not in dtypes.INTEGERS:
            raise ValueError(f"Layer '{layer.name}' crosses strings and integers, not floats.")
        own = text.fingerprint(x) if is_text(x) else ops.cast(_as_keys(x), "uint64")
        hashes = hashing.combine_fingerprints(hashes, own, word, ops)
    return layer._encode(_narrowed(layer, ops.mod(hashes, word(layer.num_bins))))


def _ngrams(text: TextOps, layer: Any, tokens: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Give the indices of all n-grams, and which of them lie within their text."""
    engine, lookup, given = local.engine, layer._lookup_layer, layer.ngrams
    places, indices, kept = ops.arange(engine.shape(tokens)[1], dtype="int32"), [], []
    for width in given if isinstance(given, tuple) else range(1, (given or 1) + 1):
        grams = tokens
        if width > 1:
            padded = text.pad(tokens, width - 1)
            spans = [slice(at, at + 1 - width or None) for at in range(width)]
            grams = text.join([engine.index(padded, (slice(None), span)) for span in spans])
        indices.append(_look_up(text, lookup, grams))
        kept.append(places + width <= counts[:, None])
    return ops.concatenate(indices, 1), ops.concatenate(kept, 1)


def _vectorize(text: TextOps, layer: Any, x: Tensor) -> Tensor:
    if not is_text(x):
        raise TypeError(f"Layer '{layer.name}' takes strings. Give its input that dtype.")
    engine, lookup, length = local.engine, layer._lookup_layer, layer.output_sequence_length
    sizes, texts = engine.shape(x), engine.reshape(x, (-1,))
    if callable(layer.standardize):
        texts = engine.reshape(text.call(layer.standardize, x), (-1,))
    elif layer.standardize is not None:
        texts = text.standardize(texts, *(w in layer.standardize for w in ("lower", "strip")))
    if layer._is_elementwise():
        return lookup._encode(_look_up(text, lookup, engine.reshape(texts, sizes)))
    if layer.split is None:
        tokens = engine.reshape(texts, (-1, sizes[-1] if sizes else 1))
        counts = ops.full(engine.shape(tokens)[:1], engine.shape(tokens)[1], "int32")
    else:
        split = text.call if callable(layer.split) else lambda how, x: text.split(x, how)
        tokens = split(layer.split, texts)
        counts = ops.sum(ops.cast(text.find(tokens, np.array([""], object)) < 0, "int32"), 1)
    indices, kept = _ngrams(text, layer, tokens, counts)
    indices = ops.where(kept, indices, padding := -(layer.output_mode != "int"))
    if layer.ngrams is not None and layer.output_mode in ("int", "one_hot"):
        order = ops.argsort(ops.cast(ops.logical_not(kept), "int32"), 1)  # closes the gaps
        longest = ops.max(ops.sum(ops.cast(kept, "int32"), 1), initial=0)
        indices = ops.take_along_axis(indices, order, 1)
        indices = indices if length else ops.take(indices, ops.arange(longest), 1)
    if length:
        indices = ops.pad(indices, [(0, 0), (0, length)], constant_values=padding)[:, :length]
    outer = sizes[: len(layer._outer(x.shape))]
    indices = ops.reshape(indices, (*outer, length or ops.shape(indices)[1]))
    return lookup._encode(indices[..., None] if layer.output_mode == "one_hot" else indices)


_FORMS: dict[Any, Callable[..., Tensor]] = {
    HostEncoding._compute_on_host: _encode,
    Lookup._invert: _invert,
    hashing.HashedCrossing._cross: _cross,
    TextVectorization._compute_on_host: _vectorize,
}


def in_graph(text: TextOps, fn: Any, *inputs: Tensor) -> Tensor:
    """Compute a layer's method that `on_host` was given. This is `local.host_export`."""
    if (form := _FORMS.get(getattr(fn, "__func__", None))) is None:
        text.refuse("it runs in Python")
    return form(text, fn.__self__, *inputs)
