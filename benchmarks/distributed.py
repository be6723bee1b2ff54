"""A distributed `fit` beside hand-written DDP, FSDP2 and sharded JAX, and what a device holds."""

import itertools
import os
import socket
import statistics
import subprocess
import sys
import time

import numpy as np

import cornu
from cornu import distribution, layers

SIZES, BATCH, STEPS = [512, 1024, 1024, 1024, 16], 512, 20
JOBS = {
    "torch, 2 processes, data": ("torch", 2, 1),
    "torch, 2 processes, model": ("torch", 1, 2),
    "torch, 2 processes, fully sharded": ("torch",),
    "JAX, 8 devices, fully sharded": ("jax",),
    "JAX, 8 devices, data": ("jax", 8, 1),
    "JAX, 8 devices, 2 x 4": ("jax", 2, 4),
}


def _by_torch(x, y, is_sharded):
    import torch
    from torch.distributed.fsdp import fully_shard

    stack = [[torch.nn.Linear(*pair), torch.nn.ReLU()] for pair in itertools.pairwise(SIZES)]
    model = torch.nn.Sequential(*list(itertools.chain(*stack))[:-1])
    if is_sharded:
        for module in (*model[::2], model):
            fully_shard(module)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer, rank = torch.optim.Adam(model.parameters(), fused=True), torch.distributed.get_rank()

    def epoch():
        for start in range(rank * BATCH // 2, len(x), BATCH):
            inputs, targets = (torch.from_numpy(a[start : start + BATCH // 2]) for a in (x, y))
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

    return epoch


def _by_jax(x, y, chosen, variables):
    import jax
    import optax
    from jax.sharding import NamedSharding, PartitionSpec

    def put(array, *axes):
        return jax.device_put(
            array, NamedSharding(chosen.device_mesh.backend_mesh, PartitionSpec(*axes))
        )

    def loss(weights, h, targets):
        for at in range(0, len(weights), 2):
            h = (jax.nn.relu(h) if at else h) @ weights[at] + weights[at + 1]
        return ((h - targets) ** 2).mean()

    def step(state, *batch):
        updates, moments = optimizer.update(jax.grad(loss)(state[0], *batch), state[1])
        return optax.apply_updates(state[0], updates), moments

    optimizer, weights = (
        optax.adam(1e-3),
        [put(v.numpy(), *chosen.get_variable_layout(v).axes) for v in variables],
    )
    state, step = (weights, optimizer.init(weights)), jax.jit(step, donate_argnums=0)

    def epoch():
        nonlocal state
        for start in range(0, len(x), BATCH):
            state = step(
                state, *(put(a[start : start + BATCH], chosen.batch_dim_name) for a in (x, y))
            )
        jax.block_until_ready(state)

    return epoch


def held_bytes(variable):
    x = variable._storage[1]
    if hasattr(x, "addressable_shards"):
        return x.addressable_shards[0].data.nbytes
    return getattr(x, "to_local", lambda: x)().nbytes


def _job(name, rounds):
    engine, *shape = JOBS[name]
    if shape:
        layouts = distribution.LayoutMap(distribution.DeviceMesh(shape, ["batch", "model"]))
        layouts[".*kernel"], layouts[".*bias"] = (None, "model"), ("model",)
        chosen = distribution.ModelParallel(layout_map=layouts)
    else:
        chosen = distribution.FullyShardedDataParallel()
    distribution.set_distribution(chosen)
    hidden = [layers.Dense(size, "relu") for size in SIZES[1:-1]]
    model = cornu.Sequential([cornu.Input(SIZES[:1]), *hidden, layers.Dense(SIZES[-1])])
    model.compile("adam", "mse")
    chance = np.random.default_rng(0)
    x, y = (chance.standard_normal((BATCH * STEPS, SIZES[at]), "float32") for at in (0, -1))
    by_hand = (
        _by_torch(x, y, not shape) if engine == "torch" else _by_jax(x, y, chosen, model.weights)
    )

    def seconds(epoch):
        start = time.perf_counter()
        epoch()
        return (time.perf_counter() - start) / STEPS

    def ours():
        model.fit(x, y, BATCH, verbose=0, shuffle=False)

    times = [(seconds(ours), seconds(by_hand)) for _ in range(rounds + 2)][2:]
    state = [*model.weights, *model.optimizer.variables]
    share = sum(map(held_bytes, state)) / sum(4 * np.prod(v.shape) for v in state)
    ratio, step = statistics.median(a / b for a, b in times), statistics.median(a for a, _ in times)
    if os.environ.get("RANK", "0") == "0":
        print(f"| {name} | {step * 1e3:.0f} | {ratio:.2f} | {share:.3f} |", flush=True)


def run(rounds):
    print("\n| Job | Step, ms | Time / by hand | Share of weights and slots on a device |")
    print("| --- " * 4 + "|", flush=True)
    for name, (engine, *_) in JOBS.items():
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = ["--master-addr=127.0.0.1", f"--master-port={spare.getsockname()[1]}"]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address] * (
            engine == "torch"
        )
        more = {"CORNU_BACKEND": engine, "JAX_NUM_CPU_DEVICES": "8", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, *launcher, "-m", "benchmarks.distributed", name, str(rounds)]
        subprocess.run(command, env=os.environ | more, check=True)


if __name__ == "__main__":
    _job(sys.argv[1], int(sys.argv[2]))
