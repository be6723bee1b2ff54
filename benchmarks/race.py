"""Runs the contestants of each workload and engine in alternating rounds, and prints the ratios."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.workloads import DECODERS, TRAINING, WORKLOADS

GPU_STEPS = 40  # at least, or a round would time little but the wait at its end


class Contestant:
    def __init__(self, who, engine, name, steps, cache):
        # Each has compiler caches of its own, which start cold.
        cache = os.path.join(cache, f"{who}-{engine}-{name}".replace(" ", "-"))
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
        environment["JAX_COMPILATION_CACHE_DIR"] = cache
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contestants share a GPU
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - it lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.contestant", who, engine, name, str(steps)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=environment,
        )
        self.first, self.steps, self.peak = None, [], 0

    def wait(self):
        self.first = self._report()["first"]

    def _report(self):
        line = self._process.stdout.readline()
        if not line:
            self._errors.seek(0)
            raise RuntimeError(self._errors.read()[-3000:])
        return json.loads(line)

    def round(self):
        time.sleep(0.05)  # lets the threads of the one before stop spinning
        print(file=self._process.stdin, flush=True)
        report = self._report()
        self.steps.append(report["step"])
        self.peak = report["peak"]

    def close(self):
        if not self._errors.closed:
            self._process.kill()
            self._process.communicate()
            self._errors.close()

    def ratio(self, other):
        return statistics.median(a / b for a, b in zip(self.steps, other.steps, strict=True))


def entrants(engine, name, gpu):
    if engine == "numpy":  # Keras does not train there, and the rival is torch
        return ["hand", "cornu"] * (name in TRAINING and name not in DECODERS)
    by_hand = engine != "tensorflow" and name != "predict"
    return (
        ["hand"] * by_hand
        + ["keras", "cornu"]
        + ["hand compiled", "compiled"] * (engine == "torch" and name in TRAINING)
        + ["hand captured"] * bool(gpu and (engine, name) == ("torch", "mlp"))  # a CUDA graph
    )


def race(field, rounds):
    for turn in range(rounds):
        for contestant in list(field.values())[:: -1 if turn % 2 else 1]:
            contestant.round()
    for contestant in field.values():
        contestant.close()


def first_step_again(who, engine, name, cache):
    """Time the first step of a new process, which finds the compiler's cache warm."""
    with contextlib.closing(Contestant(who, engine, name, 2, cache)) as contestant:
        contestant.wait()
        return contestant.first


def report(name, engine, field, peak, warm):
    by_hand = [field[who] for who in field if who.startswith("hand")]
    best = min(by_hand, key=lambda runner: statistics.median(runner.steps), default=None)
    for who, runner in field.items():
        step = statistics.median(runner.steps)
        rivals = (
            best,
            field.get("hand compiled" if "compiled" in who else "hand"),
            field.get("keras"),
        )
        ratios = [f"{runner.ratio(rival):.2f}" if rival else "" for rival in rivals]
        share = f"{WORKLOADS[name].flops / step / peak:.0%}" if name in TRAINING else ""
        again = f"{warm[who]:.2f}" if who in warm else ""
        cells = [name, engine, who, f"{step * 1e3:.3g}", *ratios, share]
        print(
            "|",
            " | ".join([*cells, f"{runner.first:.2f}", again, f"{runner.peak:.0f}"]),
            "|",
            flush=True,
        )


def run(engines, workloads, rounds, skipped, at_once):
    gpu, peak = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.machine"]))
    print(f"Matrix-multiply peak on {gpu or 'the CPU'}: {peak / 1e9:.0f} GFLOP/s\n")
    print(
        "| Workload | Engine | Who | ms | / best hand | / hand, same mode | / Keras | Of peak ",
        end="",
    )
    print("| First step, s | From a warm cache, s | MiB |")
    print("| --- " * 11 + "|")
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())

        def start(name, engine):
            field, steps = {}, max(WORKLOADS[name].steps, GPU_STEPS if gpu else 0)
            for who in entrants(engine, name, gpu):
                if not set(who.split()) & set(skipped):
                    own = "torch" if (who, engine) == ("hand", "numpy") else engine
                    field[who] = Contestant(who, own, name, steps, cache)
                    stack.callback(field[who].close)
                    if not at_once:  # so that each has the machine for its first step
                        field[who].wait()
            return name, engine, field

        races = (start(name, engine) for name in workloads for engine in engines)
        if at_once:
            races = list(races)
            for *_, field in races:
                for contestant in field.values():
                    contestant.wait()
        for name, engine, field in races:
            race(field, rounds)
            cached = [who for who in field if engine == "jax" or "compiled" in who]
            cached = cached if name in DECODERS and not at_once else []
            warm = {who: first_step_again(who, engine, name, cache) for who in cached}
            report(name, engine, field, peak, warm)
