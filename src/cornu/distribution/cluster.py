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
    """Connect this process to the others of a job that runs in several processes or machines.

    Call it in every process, before anything else uses the backend. JAX and TensorFlow cannot
    connect once they have started, so choose the backend with the environment variable
    `CORNU_BACKEND`, and call this before `set_random_seed`. Later calls do nothing.

    An argument that is left out comes from the environment variable with its name in capitals
    after `KERAS_DISTRIBUTION_`, such as `KERAS_DISTRIBUTION_PROCESS_ID`, or from the backend's own
    launcher (`torchrun`, or `TF_CONFIG`). With those set, `list_devices` and `DataParallel` call
    this function for you.

    Args:
        job_addresses: The "host:port" of each process, separated by commas. JAX and torch use only
            the first, the coordinator's. TensorFlow needs all of them.
        num_processes: The number of processes in the job. By default, one for each address.
        process_id: The rank of this process, from 0 to `num_processes - 1`.
        timeout: The seconds that the others wait for a process before they fail; by default 300.

    Raises:
        ValueError: If an address has no port, or the numbers do not fit the addresses.
        BackendError: If the backend has started already, or is NumPy or OpenVINO.

    Example:
        A script for two machines starts with this function, and each passes its own rank.

        >>> def set_up(rank):
        ...     cornu.distribution.initialize("first:7000,second:7000", process_id=rank)
        ...     cornu.distribution.set_distribution(cornu.distribution.DataParallel())
        >>> set_up(2)
        Traceback (most recent call last):
        ValueError: `process_id` must lie from 0 to 1, but is 2.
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
    """List the devices of all processes in the job, by names such as "gpu:1".

    On torch, each process has one device, so start a process for each GPU, as `torchrun` does. If
    the environment describes a job that this process has not joined, `initialize` is called first.

    Args:
        device_type: "cpu", "gpu" or "tpu". By default, the backend's accelerators if it has any,
            and otherwise its CPUs.

    Returns:
        The names, for `DeviceMesh` or `DataParallel`. There are none if that type is absent.

    Example:
        >>> cornu.distribution.list_devices("cpu")
        ['cpu:0']
    """
    kind = device_type and errors.one_of("device_type", device_type.lower(), ("cpu", "gpu", "tpu"))
    is_launched = registry.class_of(registry.active_name()).is_launched()
    if is_launched or os.environ.get(f"{_PREFIX}JOB_ADDRESSES"):
        initialize()
    return local.engine.concrete.devices(kind)


def get_device_count(device_type: str | None = None) -> int:
    """Count the devices of all processes in the job: those that `list_devices` lists.

    Args:
        device_type: "cpu", "gpu" or "tpu". By default, the backend's accelerators if it has any,
            and otherwise its CPUs.

    Example:
        >>> cornu.distribution.get_device_count("cpu")
        1
    """
    return len(list_devices(device_type))
