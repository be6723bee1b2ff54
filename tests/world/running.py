"""Runs the programs for Keras, with the libraries that `make .venv/has-world` sets aside."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORLD = Path(sys.prefix, "world")


def outcome(library, engine, program, folder, *options):
    assert WORLD.exists(), "Run `make .venv/has-world` first."
    paths = [WORLD / "hub", *[WORLD / "keras"] * (library == "keras")]
    more = dict.fromkeys(("KERAS_BACKEND", "CORNU_BACKEND"), engine)
    more |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-m", "tests.world.programs", library, program, folder, *options]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | more, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return pickle.loads(Path(folder, f"{library}.pickle").read_bytes())
