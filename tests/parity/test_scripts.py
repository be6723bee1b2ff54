"""Programs as the users of Keras 2 and 3 write them print the same under `cornu run`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))


def result(folder, *command):
    """Run it as on a new machine, with no backend chosen."""
    folder.mkdir()
    own = {k: v for k, v in os.environ.items() if not k.endswith("_BACKEND")}
    done = subprocess.run(
        [sys.executable, *command],
        cwd=folder,
        env=own | {"KERAS_HOME": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{folder.name}: {done.stderr[-3000:]}"
    return done.stdout[done.stdout.index("RESULT") :]


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_as_on_keras(script, tmp_path):
    wanted = result(tmp_path / "keras", script)
    assert result(tmp_path / "cornu", "-m", "cornu", "run", script) == wanted
