"""The command line of the benchmarks."""

import argparse
import compileall
import os

import cornu
from benchmarks import (
    deployment,
    distributed,
    files,
    generation,
    importing,
    loading,
    memory,
    ops,
    overheads,
    quantization,
    race,
    tables,
)
from benchmarks.workloads import FOR_A_GPU, WORKLOADS

ENGINES = ["torch", "jax", "tensorflow", "numpy"]
PARTS = [
    *WORKLOADS,
    "memory",
    "overheads",
    "ops",
    "files",
    "tables",
    "deployment",
    "loading",
    "distributed",
    "generation",
    "quantization",
    "importing",
]
USUAL = [part for part in PARTS if part not in FOR_A_GPU]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--parts", nargs="+", choices=PARTS, default=USUAL)
parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
parser.add_argument("--skip", nargs="+", choices=["hand", "keras", "compiled"], default=[])
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--at-once", action="store_true", help="start all processes together")
options = parser.parse_args()
# pip compiles the rivals when it installs them, but not a package that it installs as editable.
compileall.compile_dir(os.path.dirname(cornu.__file__), quiet=1)
if workloads := [part for part in options.parts if part in WORKLOADS]:
    race.run(options.engines, workloads, options.rounds, options.skip, options.at_once)
if "memory" in options.parts:
    libraries = [name for name in ("cornu", "keras") if name not in options.skip]
    memory.run([name for name in options.engines if name != "numpy"], libraries)
if "overheads" in options.parts:
    overheads.run()
if "ops" in options.parts:
    ops.run(options.engines)
if "files" in options.parts:
    files.run([name for name in options.engines if name != "numpy"], min(options.rounds, 3))
if "deployment" in options.parts:
    deployment.run(options.rounds)
if "loading" in options.parts:
    loading.run(min(options.rounds, 5))
if "generation" in options.parts:
    generation.run(options.rounds)
if "importing" in options.parts:
    importing.run(min(options.rounds, 5))
if "quantization" in options.parts:
    quantization.run()
if "tables" in options.parts:
    tables.run(options.engines, options.rounds)
    tables.run_checkpoints(options.engines)
if "distributed" in options.parts:
    distributed.run(options.rounds, options.engines)
