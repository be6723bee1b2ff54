"""Greedy generation with KerasHub on cornu, against dedicated runtimes and the memory's limit."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile

from tests.world.running import ROOT, WORLD

MODELS = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = (16, 48), (1000, 24)  # tokens in the prompt, and new ones; GPT-2 ends at 1,024
RIVAL = "CTranslate2"
CONTESTANTS = {
    "Reading the weights": "floor",
    RIVAL: "ctranslate2 float32",
    f"{RIVAL}, int8": "ctranslate2 int8",
    "transformers": "transformers",
    "Keras, JAX": "hub keras jax",
    "cornu, JAX": "hub cornu jax",
    "cornu, JAX, int8": "hub cornu jax int8",
    "cornu, JAX, int4": "hub cornu jax int4",
    "cornu, torch": "hub cornu torch",
    "cornu, torch, `jit_compile=True`": "hub cornu torch jit",
    "cornu, torch, int8": "hub cornu torch int8",
    "cornu, torch, int4": "hub cornu torch int4",
}
# They run `examples/llama.py` with SmolLM2's width and depth, and random weights.
OWN = {"`cornu.generate`, JAX": "generate jax", "`cornu.generate`, torch": "generate torch"}
CONVERT = """import sys, ctranslate2
ctranslate2.converters.TransformersConverter(sys.argv[1]).convert(sys.argv[2])"""


def _environment(words):
    paths = [WORLD / "hub", WORLD / "rivals", *[WORLD / "keras"] * ("keras" in words)]
    more = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HF_HUB_DISABLE_TELEMETRY": "1"}
    more["USE_HUB_KERNELS"] = "0"  # or transformers downloads code and runs it
    return os.environ | more | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


@contextlib.contextmanager
def _started(model, folder, words):
    command = [sys.executable, "-m", "benchmarks.generators", model, folder, *words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=_environment(words), **pipes) as process:

        def ask(job):
            print(*job, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        ask(JOBS[0])  # one loads at a time
        yield ask


def _report(model, job, askers, rounds):
    for ask in askers.values():  # which compiles
        ask(job)
    found = [{name: ask(job) for name, ask in askers.items()} for _ in range(rounds)]
    for result in (result for results in found for result in results.values()):
        result["later"] = (result["all"] - result["first"]) / (job[1] - 1)

    def median(name, key, base=None):
        return statistics.median(x[name][key] / (x[base][key] if base else 1e-3) for x in found)

    print(f"\n{model}, {job[1]} tokens after {job[0]}\n")
    print(f"| Who | First token, ms | Later ones, ms | / {RIVAL} | All / {RIVAL} ", end="")
    print("| Later / float32 | Peak, MiB | Held, MiB | Same text |\n" + "| --- " * 9 + "|")
    for name, last in found[-1].items():
        floats = name.rpartition(", int")[0]
        cells = [f"{median(name, 'first'):.0f}", f"{median(name, 'later'):.1f}"]
        cells += [f"{median(name, key, RIVAL):.2f}" for key in ("later", "all")]
        cells += [f"{median(name, 'later', floats):.2f}" if floats else ""]
        cells += [f"{last[key]:.0f}" for key in ("peak", "held")]
        is_same = last["tokens"] == found[-1]["transformers"]["tokens"]
        cells += [("yes" if is_same else "no") if last["tokens"] else ""]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def run(rounds):
    for model in MODELS:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            converted = f"{folder}/converted"
            command = [sys.executable, "-c", CONVERT, model, converted]
            subprocess.run(command, env=_environment(()), check=True)
            askers = {
                name: stack.enter_context(_started(model, converted, words.split()))
                for name, words in (CONTESTANTS | (OWN if model == MODELS[1] else {})).items()
            }
            for job in JOBS:
                _report(model, job, askers, rounds if job == JOBS[0] else min(rounds, 3))
