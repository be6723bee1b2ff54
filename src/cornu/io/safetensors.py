"""The safetensors format: the length of a header, that header in JSON, and the arrays' bytes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import IO, Any

from cornu.common import dtypes, errors
from cornu.common.types import Config
from cornu.io.regions import BLOCK, Region, bytes_of, checksums
from cornu.io.stored import RawArray, StoredArray, on_host
from cornu.serialization import limits

_CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}
_CODES |= {
    f"{kind}{n}": f"{kind[0].upper()}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)
}
_CODES |= {f"float{n}": f"F{n}" for n in (16, 32, 64)}
_DTYPES = {code: name for name, code in _CODES.items()}
_NOTES, _SUMS = "__metadata__", "cornu_crc32"


def write(file: IO[bytes], values: Mapping[str, Any], notes: Mapping[str, str]) -> None:
    """Write variables or tensors one at a time. `notes` go in the header's metadata."""
    header: Config = {}
    sums: dict[str, str] = {}
    specs = {key: _spec(key, value) for key, value in values.items()}
    order, end = sorted(specs, key=lambda key: -specs[key][1].itemsize), 0  # keeps each aligned
    for key in order:
        shape, dtype = specs[key]
        span = [end, end := end + math.prod(shape) * dtype.itemsize]
        header[key] = {
            "dtype": _CODES[dtypes.from_numpy(dtype)],
            "shape": shape,
            "data_offsets": span,
        }
        sums[key] = "0" * 8 * math.ceil((span[1] - span[0]) / BLOCK)

    def start() -> bytes:
        text = json.dumps({_NOTES: {**notes, _SUMS: json.dumps(sums)}, **header}).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

    region = Region(file)
    region.seek(len(start()))
    for key in order:
        array = on_host(values[key])
        sums[key] = "".join(f"{total:08x}" for total in checksums(array))
        region.write(bytes_of(array))
        region.raise_failure()
    region.seek(0)
    region.write(start())
    region.raise_failure()


def _spec(key: str, value: Any) -> tuple[list[int], Any]:
    is_lazy = isinstance(value, StoredArray) or isinstance(getattr(value, "dtype", None), str)
    sized = value if is_lazy else on_host(value)
    dtype = dtypes.to_numpy(sized.dtype) if isinstance(sized.dtype, str) else sized.dtype
    if dtype.name not in _CODES:
        raise ValueError(f"safetensors has no dtype for {key}, of {dtype}. Use `.weights.h5`.")
    return list(sized.shape), dtype


def is_start(start: bytes) -> bool:
    """Tell the format, which has no signature, by a length below 4 GiB and the brace after it."""
    return start[4:9] == b"\0\0\0\0{"


def read(region: Region) -> tuple[dict[str, StoredArray], Config]:
    """Return a file's arrays and its metadata."""
    length = int.from_bytes(region.read(8) or b"", "little")
    if 8 + length > region.size:
        raise ValueError("it ends inside its safetensors header")
    limits.require(length, limits.CONFIG_BYTES, "bytes of header")
    header = limits.parse_json(region.read(length) or b"", "its safetensors header")
    notes = dict(header.pop(_NOTES, None) or {})
    sums = limits.parse_json(notes.pop(_SUMS, "{}"), "its checksums")
    arrays: dict[str, StoredArray] = {}
    end = 0
    for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{key} has the dtype {entry['dtype']}, which cornu cannot read")
        shape = [errors.whole_number("shape", size, least=0) for size in entry["shape"]]
        own = sums.get(key) and [int(word, 16) for word in re.findall(".{8}", sums[key])]
        dtype = dtypes.to_numpy(_DTYPES[entry["dtype"]])
        arrays[key] = RawArray(key, shape, dtype, region, 8 + length + end, own or None)
        if entry["data_offsets"] != [end, end := end + arrays[key].nbytes]:
            raise ValueError(f"the place of {key} does not fit its shape or its neighbours")
    return arrays, notes
