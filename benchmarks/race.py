"""Runs the contestants of each workload and engine in alternating rounds, and prints the ratios."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.workloads import TRAINING, WORKLOADS


class Contestant:
    def __init__(self, who, engine, name, cache):
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - it lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.contestant", who, engine, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=environment,
        )
        self.first, self.steps, self.peak = self._report()["first"], [], 0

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
        self._process.kill()
        self._process.communicate()
        self._errors.close()

    def ratio(self, other):
        return statistics.median(a / b for a, b in zip(self.steps, other.steps, strict=True))


def entrants(engine, name):
    by_hand = engine != "tensorflow" and name != "predict"
    return (
        ["hand"] * by_hand
        + ["keras", "cornu"]
        + ["compiled"] * (engine == "torch" and name in TRAINING)
    )


def race(engine, name, names, rounds, cache):
    field = {}
    try:
        for who in names:  # one by one, so that each has the machine for its first step
            field[who] = Contestant(who, engine, name, cache)
        for turn in range(rounds):
            for who in names[:: -1 if turn % 2 else 1]:
                field[who].round()
    finally:
        for contestant in field.values():
            contestant.close()
    return field


def matmul_peak():
    """Give the most floating-point operations per second that large matrix products reach."""
    code = (
        "import timeit, numpy, torch; a = torch.rand(2048, 2048); b = a.numpy();"
        "print(min(min(timeit.repeat(lambda: x @ x, number=1, repeat=8)) for x in (a, b)))"
    )
    return 2 * 2048**3 / float(subprocess.check_output([sys.executable, "-c", code]))


def run(engines, workloads, rounds, skipped):
    peak = matmul_peak()
    print(f"Matrix-multiply peak: {peak / 1e9:.0f} GFLOP/s\n")
    print("| Workload | Engine | Who | ms | / hand | / Keras | Of peak | First step, s | MiB |")
    print("| --- " * 9 + "|")
    with tempfile.TemporaryDirectory() as cache:  # Inductor starts cold
        for name in workloads:
            for engine in engines:
                names = [who for who in entrants(engine, name) if who not in skipped]
                field = race(engine, name, names, rounds, cache)
                for who, runner in field.items():
                    step = statistics.median(runner.steps)
                    ratios = [
                        f"{runner.ratio(field[r]):.2f}" if r in field else ""
                        for r in ("hand", "keras")
                    ]
                    share = f"{WORKLOADS[name].flops / step / peak:.0%}" if name in TRAINING else ""
                    cells = [name, engine, who, f"{step * 1e3:.3g}", *ratios, share]
                    print(
                        "|",
                        " | ".join([*cells, f"{runner.first:.2f}", f"{runner.peak:.0f}"]),
                        "|",
                        flush=True,
                    )
