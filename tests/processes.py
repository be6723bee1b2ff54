"""Runs code in a fresh interpreter, for what depends on what has been imported."""

import os
import subprocess
import sys
import textwrap

ENGINES = ("jax", "torch", "tensorflow")


def run_python(code, without=(), **environment):
    """Give what `code` prints. The packages in `without` are as good as not installed."""
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_BACKEND")}
    hide = f"import sys; sys.modules.update(dict.fromkeys({without!r}))\n"
    done = subprocess.run(
        [sys.executable, "-c", hide + textwrap.dedent(code)],
        env={**inherited, "KERAS_HOME": os.devnull, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()
