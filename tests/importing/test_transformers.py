"""transformers' models, in a process that has that library. The pretrained ones are downloaded."""

import os
import subprocess
import sys

import pytest

from tests.importing.families import PRETRAINED, SMALL
from tests.world.running import ROOT, WORLD


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PRETRAINED, *SMALL])
def test_outputs_and_gradients(name):
    assert (WORLD / "rivals").exists(), "Run `make .venv/has-rivals` first."
    # Without the last, transformers downloads code and runs it.
    more = {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT / "src", WORLD / "rivals"))),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "USE_HUB_KERNELS": "0",
    }
    engines = "torch,jax" if name in PRETRAINED else "numpy,torch,jax,tensorflow,openvino"
    command = [sys.executable, "-m", "tests.importing.families", engines, name]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | more, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
