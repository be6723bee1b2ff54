"""How much a file may ask for in safe mode. All limits lie well above real models."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

from cornu.common import dtypes
from cornu.common.state import local
from cornu.serialization.custom import is_trusted

CONFIG_BYTES = 256 << 20
CONFIG_CONTAINERS = 4_000_000  # lists and dicts
DEPTH = 128
OBJECTS = 500_000  # one inside a model that is called twice counts twice
COUNT, UNROLLED_STEPS = 1_000_000, 10_000  # a metric's thresholds or classes; an RNN's steps
EXPANSION, SLACK = 100, 32 << 20  # unpacked bytes for each stored one, and on top of that
VARIABLE_EXPANSION, VARIABLE_SLACK = 16, 256 << 20  # the same for the variables of a config


def require(amount: int, limit: int, what: str) -> None:
    """In safe mode, refuse more than `limit` of something."""
    if amount > limit and not is_trusted():
        raise ValueError(
            f"it asks for {amount:,} {what}, and the limit is {limit:,}. If you trust its source, "
            "pass safe_mode=False or call `config.enable_unsafe_deserialization()`"
        )


def require_count(count: int, what: str, limit: int = COUNT) -> None:
    """While a file is being loaded, refuse a number that a constructor would count up to."""
    if local.allowance is not None:
        require(count, limit, what)


def require_stored(declared: int, stored: int) -> None:
    """Refuse what would unpack to far more than the file holds."""
    require(declared, EXPANSION * stored + SLACK, f"bytes out of {stored:,} stored ones")


class VariableBudget:
    """Counts the variables that a config makes, against the bytes that its file has for them."""

    def __init__(self, stored: int) -> None:
        self._stored, self._spent = stored, 0

    def spend(self, shape: Sequence[int], dtype: str) -> None:
        """Count one more."""
        self._spent += math.prod(shape) * dtypes.to_numpy(dtype).itemsize
        limit = VARIABLE_EXPANSION * self._stored + VARIABLE_SLACK
        require(self._spent, limit, f"bytes of variables out of {self._stored:,} stored ones")


def parse_json(text: str | bytes, what: str) -> Any:
    """Read JSON, within the limits."""
    require(len(text), CONFIG_BYTES, f"bytes of {what}")
    data = text.encode() if isinstance(text, str) else text
    require(data.count(b"[") + data.count(b"{"), CONFIG_CONTAINERS, f"lists and dicts in {what}")
    try:
        value = json.loads(data)
        require(_objects(value, 0, {}), OBJECTS, f"objects in {what}")
    except RecursionError:
        raise ValueError(f"{what} is nested more deeply than the limit of {DEPTH}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{what} is not whole JSON: {error}") from None
    return value


def _objects(value: Any, depth: int, shared: dict[str, int]) -> int:
    """Count what building a config runs through. A few nested models can double that each."""
    if not isinstance(value, (dict, list)):
        return 0
    if depth > DEPTH:
        require(depth, DEPTH, "levels of nesting")
    items = value.items() if isinstance(value, dict) else enumerate(value)
    counts = {k: _objects(x, depth + 1, shared) for k, x in items if isinstance(x, (dict, list))}
    if isinstance(value, list) or "class_name" not in value:
        return sum(counts.values())
    arguments = counts.pop("inbound_nodes", 0)
    count = 1 + sum(counts.values())
    if "shared_object_id" in value:
        key = str(value["shared_object_id"])
        count = shared[key] = max(count, shared.get(key, 0))
    calls = value.get("inbound_nodes")
    return arguments + count * (max(1, len(calls)) if isinstance(calls, list) else 1)
