"""A model from `from_torch` against its module: importing, a training step, and inference."""

import os
import statistics
import subprocess
import sys
import time

import numpy as np

import cornu
from benchmarks.memory import mebibytes
from tests.world.running import ROOT, WORLD

BATCH, LENGTH = 8, 128
ENGINES = "torch", "jax", "openvino"


def _ratios(rival, ours, rounds):
    def seconds(fn):
        start = time.perf_counter()
        fn()
        return time.perf_counter() - start

    jobs = {"rival": rival} | ours
    found = [{name: seconds(fn) for name, fn in jobs.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(x[name] / x["rival"] for x in found) for name in ours}


def measure(rounds):
    import torch
    import transformers

    cornu.set_backend("torch")
    module = transformers.BertForSequenceClassification(transformers.BertConfig())
    ids, labels = np.random.default_rng(0).integers(999, size=(BATCH, LENGTH)), np.arange(BATCH) % 2
    example = {
        "input_ids": torch.tensor(ids),
        "attention_mask": torch.ones(ids.shape, dtype=torch.long),
    }
    inputs, weights = [ids, np.ones_like(ids)], sum(x.nbytes for x in module.parameters()) / 2**20
    before, start = mebibytes("VmRSS"), time.perf_counter()
    model = cornu.from_torch(module, (), example)
    print(f"\nImporting BERT: {time.perf_counter() - start:.0f} s, and at its peak ", end="")
    print(f"{(mebibytes('VmHWM') - before) / weights:.1f} times the weights' memory", flush=True)

    optimizer = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)
    loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(cornu.optimizers.AdamW(1e-5), {"logits": loss})

    def step():
        optimizer.zero_grad()
        logits = module.train()(**example).logits
        torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        optimizer.step()

    ours = {"torch": lambda: model.train_on_batch(inputs, {"logits": labels})}
    print(f"Training step on torch / the module's: {_ratios(step, ours, rounds)['torch']:.2f}")

    def predict(engine):
        with cornu.use_backend(engine):
            return model.predict_on_batch(inputs)

    infer = torch.inference_mode()(lambda: module.eval()(**example))
    ours = {engine: lambda engine=engine: predict(engine) for engine in ENGINES}
    for engine, ratio in _ratios(infer, ours, rounds).items():
        print(f"Inference on {engine} / eager torch's: {ratio:.2f}")


def run(rounds):
    more = {"PYTHONPATH": str(WORLD / "rivals"), "USE_HUB_KERNELS": "0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", __name__, str(rounds)]
    subprocess.run(command, cwd=ROOT, env=os.environ | more, check=True)


if __name__ == "__main__":
    measure(int(sys.argv[1]))
