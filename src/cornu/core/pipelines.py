"""Notices when code runs in an input pipeline, beside the engine that trains."""

from __future__ import annotations

import random
import sys
import threading
import zlib
from typing import Any

from cornu.common.state import local


def _process_of(*owners: str) -> Any:
    """Give this process if one of these libraries started it, and else None."""
    if (module := sys.modules.get("multiprocessing.process")) is None:  # which is slow to import
        return None
    process = module.current_process()
    return process if process.name.startswith(owners) else None


def is_worker_process() -> bool:
    """Tell whether this process loads data for torch, Grain or cornu."""
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is not None and torch_data.get_worker_info() is not None:
        return True
    return _process_of("grain", "cornu-") is not None


def is_worker() -> bool:
    """Tell whether this thread loads data, in Python."""
    if local.element is not None or threading.current_thread().name.startswith(("grain", "cornu-")):
        return True
    return is_worker_process()


def fresh_entropy(count: int) -> list[int]:
    """Give numbers that tell a worker's `count`th draw from those of all others.

    Worker processes start with copies of one counter, so that alone would repeat their draws.
    """
    if local.element is not None:
        return [int(local.element.integers(2**62))]
    if not is_worker_process():
        return [count]
    # torch's and cornu's workers seed Python's generator. Grain's differ in when they started.
    started = repr(process._identity) if (process := _process_of("grain")) else ""
    return [random.getrandbits(62), zlib.crc32(started.encode())]
