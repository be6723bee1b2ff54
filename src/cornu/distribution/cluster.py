"""The processes of a job, and their devices."""

from __future__ import annotations

import os
import re

from cornu.common import errors
from cornu.common.state import local
from cornu.engines import registry
from cornu.engines.base.distributed import Cluster

_PREFIX = "KERAS_DISTRIBUTION_"


def _number(argument: str, given: int | None, variable: str, least: int) -> int | None:
    if given is None and (text := os.environ.get(variable)):
        argument, given = variable, int(text) if text.strip().isdigit() else text  # type: ignore[assignment]
    return given if given is None else errors.whole_number(argument, given, least)


def initialize(
    job_addresses: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: int | None = None,
) -> None:
    """Connect this process to the others of its job, before anything else uses the backend.

    An argument that is left out comes from the environment: `KERAS_DISTRIBUTION_` and its name in
    capitals, or what the backend's own launcher has set. With those set, `list_devices` calls this.

    Args:
        job_addresses: "host:port" of each process, with commas. JAX and torch use only the first.
        num_processes: By default one for each address.
        process_id: This one's number, from zero.
        timeout: The seconds that a process may keep the others waiting; by default 300.
    """
    given = job_addresses or os.environ.get(f"{_PREFIX}JOB_ADDRESSES", "")
    addresses = [address.strip() for address in given.split(",") if address.strip()]
    count = _number("num_processes", num_processes, f"{_PREFIX}NUM_PROCESSES", 1)
    number = _number("process_id", process_id, f"{_PREFIX}PROCESS_ID", 0)
    if odd := [address for address in addresses if not re.fullmatch(r".+:\d+", address)]:
        raise ValueError(f"An address is 'host:port', unlike {odd[0]!r}.")
    if addresses[1:] and count not in (None, len(addresses)):
        raise ValueError(f"There are {len(addresses)} addresses for {count} processes.")
    count = count or len(addresses) or None
    if addresses and count and (number is None or number >= count):
        raise ValueError(f"`process_id` must lie from 0 to {count - 1}, but is {number}.")
    seconds = _number("timeout", timeout, f"{_PREFIX}TIMEOUT", 1) or 300
    registry.class_of(registry.active_name()).join(Cluster(addresses, count, number, seconds))


def list_devices(device_type: str | None = None) -> list[str]:
    """Name the devices of all processes, as in "gpu:1".

    Args:
        device_type: "cpu", "gpu" or "tpu"; by default the best kind that there is.
    """
    kind = device_type and errors.one_of("device_type", device_type.lower(), ("cpu", "gpu", "tpu"))
    is_launched = registry.class_of(registry.active_name()).is_launched()
    if is_launched or os.environ.get(f"{_PREFIX}JOB_ADDRESSES"):
        initialize()
    return local.engine.concrete.devices(kind)


def get_device_count(device_type: str | None = None) -> int:
    """Count what `list_devices` names."""
    return len(list_devices(device_type))
