"""Worker processes have the settings of their parent, however they are started."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "arguments",
    ["spawn"]
    + [
        pytest.param(f"{m} loaders", marks=pytest.mark.slow)
        for m in ("spawn", "forkserver", "fork")
    ],
)
def test_workers_inherit_the_settings(arguments):
    done = subprocess.run(
        [sys.executable, "-m", "tests.data.spawned", *arguments.split()],
        env={**os.environ, "CORNU_BACKEND": "numpy"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-3000:]
