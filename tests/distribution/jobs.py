"""Starts the processes of a job on this machine."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def started(setup, folder, *arguments, module="tests.distribution.worker", **more):
    """Give the processes for (engine, kind of distribution, processes, devices in each)."""
    engine, kind, count, devices = setup
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_BACKEND")} | more
    environment |= {"CORNU_BACKEND": engine, "JAX_NUM_CPU_DEVICES": str(devices)}
    addresses = ",".join(f"127.0.0.1:{port}" for port in free_ports(count))
    command = ["-m", module, kind, str(devices), str(folder), *arguments]
    if kind == "torchrun":
        port = addresses.rpartition(":")[2]
        options = [f"--nproc-per-node={count}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command, count = ["-m", "torch.distributed.run", *options, *command], 1
    processes = []
    try:
        for at in range(count):
            own = {"JOB_ADDRESSES": addresses, "PROCESS_ID": str(at)} if count > 1 else {}
            own = {f"KERAS_DISTRIBUTION_{name}": value for name, value in own.items()}
            with (
                open(Path(folder, f"out{at}"), "w") as out,
                open(Path(folder, f"err{at}"), "w") as err,
            ):
                options = {"env": environment | own, "cwd": ROOT, "stdout": out, "stderr": err}
                processes.append(subprocess.Popen([sys.executable, *command], **options))
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def finished(setup, folder, *arguments, **more):
    """Run a job to its end, and give each process's results."""
    with started(setup, folder, *arguments, **more) as processes:
        for at, process in enumerate(processes):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(400)
            assert process.returncode == 0, Path(folder, f"err{at}").read_text()[-4000:]
    return [pickle.loads(Path(folder, f"results{at}").read_bytes()) for at in range(setup[2])]
