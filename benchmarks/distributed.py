"""A transformer's distributed `fit`, beside the same job written by hand in torch and in JAX."""

import os
import socket
import statistics
import subprocess
import sys
import time

import numpy as np

import cornu
from cornu import distribution, layers

WORDS, WIDTH, HEADS, BLOCKS, LENGTH, BATCH, STEPS = 1024, 256, 8, 4, 128, 8, 5
JOBS = {
    "torch, 2 processes, data: DDP": ("torch", "data"),
    "torch, 2 processes, fully sharded: `fully_shard`": ("torch", "sharded"),
    "torch, 2 processes, model: `parallelize_module`": ("torch", "model"),
    "JAX, 4 devices, data": ("jax", "data"),
    "JAX, 4 devices, fully sharded": ("jax", "sharded"),
    "JAX, 4 devices, model, 2 x 2": ("jax", "model"),
}


def _strategy(kind):
    if kind != "model":
        is_sharded = kind == "sharded"
        return (
            distribution.FullyShardedDataParallel() if is_sharded else distribution.DataParallel()
        )
    mesh = distribution.DeviceMesh((distribution.get_device_count() // 2, 2), ["batch", "model"])
    layouts = distribution.LayoutMap(mesh)
    layouts[".*(query|key|value|up.)/kernel"] = (None, "model")
    layouts[".*(query|key|value|up.)/bias"] = ("model",)
    layouts[".*(attention_output|down.)/kernel"] = ("model",)
    return distribution.ModelParallel(layout_map=layouts)


def _ours():
    x = layers.Embedding(WORDS, WIDTH)(inputs := cornu.Input((LENGTH,), dtype="int32"))
    for at in range(BLOCKS):
        h = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(h, h, use_causal_mask=True)
        h = layers.Dense(4 * WIDTH, "relu", name=f"up{at}")(layers.LayerNormalization()(x))
        x = x + layers.Dense(WIDTH, name=f"down{at}")(h)
    model = cornu.Model(inputs, layers.Dense(WORDS)(x))
    model.compile("adam", cornu.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def _by_torch(x, y, kind):
    import torch
    from torch import distributed, nn
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
            self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

        def forward(self, x):
            h, parts = self.first(x), (self.q, self.k, self.v)
            heads = [part(h).unflatten(2, (-1, WIDTH // HEADS)).transpose(1, 2) for part in parts]
            h = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.out(h.transpose(1, 2).flatten(2))
            return x + self.down(self.up(self.second(x)).relu())

    blocks = [Block() for _ in range(BLOCKS)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))
    rows, first = BATCH // 2, distributed.get_rank() * BATCH // 2
    if kind == "data":
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif kind == "sharded":
        for module in (*blocks, model):
            fully_shard(module)
    else:
        rows, first, mesh = BATCH, 0, distributed.init_device_mesh("cpu", (2,))
        plan = {name: parallel.ColwiseParallel() for name in ("q", "k", "v", "up")}
        plan |= {name: parallel.RowwiseParallel() for name in ("out", "down")}
        for block in blocks:
            parallel.parallelize_module(block, mesh, plan)
    kinds = dict.fromkeys(map(type, model.parameters()))  # a fused call takes only one
    groups = [{"params": [p for p in model.parameters() if type(p) is one]} for one in kinds]
    optimizer = torch.optim.Adam(groups, fused=True)

    def epoch():
        for start in range(first, len(x), BATCH):
            inputs, targets = (torch.from_numpy(a[start : start + rows]).long() for a in (x, y))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).backward()
            optimizer.step()

    return epoch


def _by_jax(x, y, chosen, model):
    import jax
    import optax
    from jax import numpy as jnp
    from jax.sharding import NamedSharding, PartitionSpec

    def put(array, *axes):
        mesh = chosen.device_mesh.backend_mesh
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))

    def norm(h, scale, shift):
        return jax.nn.standardize(h, epsilon=1e-3) * scale + shift

    def loss(weights, tokens, targets):
        (table,), *middle, head = weights
        x = table[tokens]
        for at in range(0, len(middle), 5):
            first, heads, second, up, down = middle[at : at + 5]
            h = norm(x, *first)
            parts = [jnp.einsum("btf,fhd->bthd", h, heads[i]) + heads[i + 1] for i in (0, 2, 4)]
            h = jax.nn.dot_product_attention(*parts, is_causal=True)
            x = x + jnp.einsum("bthd,hdf->btf", h, heads[6]) + heads[7]
            x = x + jax.nn.relu(norm(x, *second) @ up[0] + up[1]) @ down[0] + down[1]
        return optax.softmax_cross_entropy_with_integer_labels(
            x @ head[0] + head[1], targets
        ).mean()

    def step(state, *batch):
        updates, moments = optimizer.update(jax.grad(loss)(state[0], *batch), state[1])
        return optax.apply_updates(state[0], updates), moments

    weights = [
        [put(v.numpy(), *chosen.get_variable_layout(v).axes) for v in layer.weights]
        for layer in model.layers
        if layer.weights
    ]
    optimizer = optax.adam(1e-3)
    state, step = (weights, optimizer.init(weights)), jax.jit(step, donate_argnums=0)

    def epoch():
        nonlocal state
        for start in range(0, len(x), BATCH):
            batch = (put(a[start : start + BATCH], chosen.batch_dim_name) for a in (x, y))
            state = step(state, *batch)
        jax.block_until_ready(state)

    return epoch


def held_bytes(variable):
    x = variable._storage[1]
    if hasattr(x, "addressable_shards"):
        return x.addressable_shards[0].data.nbytes
    return getattr(x, "to_local", lambda: x)().nbytes


def _job(name, rounds):
    engine, kind = JOBS[name]
    distribution.set_distribution(chosen := _strategy(kind))
    model = _ours()
    x, y = np.random.default_rng(0).integers(WORDS, size=(2, BATCH * STEPS, LENGTH), dtype="int32")
    by_hand = _by_torch(x, y, kind) if engine == "torch" else _by_jax(x, y, chosen, model)

    def seconds(epoch):
        start = time.perf_counter()
        epoch()
        return (time.perf_counter() - start) / STEPS

    def ours():
        model.fit(x, y, BATCH, verbose=0, shuffle=False)

    times = [(seconds(ours), seconds(by_hand)) for _ in range(rounds + 2)][2:]
    state = [*model.weights, *model.optimizer.variables]
    share = sum(map(held_bytes, state)) / sum(variable.nbytes for variable in state)
    ratio, step = statistics.median(a / b for a, b in times), statistics.median(a for a, _ in times)
    if os.environ.get("RANK", "0") == "0":
        print(f"| {name} | {step * 1e3:.0f} | {ratio:.2f} | {share:.2f} |", flush=True)


def run(rounds, engines):
    print("\n| Job | Step, ms | Time / by hand | Share of weights and slots on a device |")
    print("| --- " * 4 + "|", flush=True)
    for name, (engine, _) in JOBS.items():
        if engine not in engines:
            continue
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = ["--master-addr=127.0.0.1", f"--master-port={spare.getsockname()[1]}"]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address] * (
            engine == "torch"
        )
        more = {"CORNU_BACKEND": engine, "JAX_NUM_CPU_DEVICES": "4", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, *launcher, "-m", "benchmarks.distributed", name, str(rounds)]
        subprocess.run(command, env=os.environ | more, check=True)


if __name__ == "__main__":
    _job(sys.argv[1], int(sys.argv[2]))
