"""Which cases of the big tables `make test` runs. The draw changes with each commit."""

import hashlib
import os
import subprocess

import pytest


def _commit():
    """Identify the commit by its files, so that a merge that changes none keeps the draw."""
    try:
        command = ["git", "rev-parse", "--short=8", "HEAD^{tree}"]
        found = subprocess.run(command, cwd=os.path.dirname(__file__), capture_output=True)
    except FileNotFoundError:
        return ""
    return found.stdout.decode().strip()


# Test workers inherit it, so all of them collect the same cases.
SEED = os.environ["CORNU_TEST_SEED"] = os.environ.get("CORNU_TEST_SEED") or _commit() or "0"


def is_drawn(name, one_in):
    """Draw one name in `one_in`. Other names do not shift the draw."""
    digest = hashlib.blake2b(f"{SEED}/{name}".encode(), digest_size=4).digest()
    return int.from_bytes(digest) % one_in == 0


def sampled(*values, name, one_in, salt=""):
    """Make a test case that is `slow` unless drawn."""
    marks = () if is_drawn(f"{salt}/{name}", one_in) else pytest.mark.slow
    return pytest.param(*values, id=name, marks=marks)
