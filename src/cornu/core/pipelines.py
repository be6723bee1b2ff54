"""Notices when code runs in an input pipeline, beside the engine that trains."""

from __future__ import annotations

import multiprocessing
import random
import sys
import threading
import zlib

from cornu.state import local


def _is_grains_process() -> bool:
    return multiprocessing.current_process().name.startswith("grain")


def is_worker_process() -> bool:
    """Tell whether this process loads data for torch, Grain or cornu."""
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is not None and torch_data.get_worker_info() is not None:
        return True
    return multiprocessing.current_process().name.startswith(("grain", "cornu-"))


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
    started = repr(multiprocessing.current_process()._identity) if _is_grains_process() else ""
    return [random.getrandbits(62), zlib.crc32(started.encode())]
