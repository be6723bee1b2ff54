"""JAX keeps its programs on disk, where only their owner can reach them."""

import os
import subprocess
import sys

import pytest

PROGRAM = "import cornu; cornu.jit(cornu.ops.sin)(cornu.ops.ones(3))"


@pytest.mark.parametrize("choice", ["none", "own folder", "off"])
@pytest.mark.one_in(2)
def test_jax_gets_a_cache_unless_the_user_has_chosen(choice, tmp_path):
    environment = {**os.environ, "KERAS_HOME": str(tmp_path), "CORNU_BACKEND": "jax"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    environment |= {
        "none": {},
        "own folder": {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "own")},
        "off": {"JAX_ENABLE_COMPILATION_CACHE": "false"},
    }[choice]
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    folders = {path.parent.name for path in tmp_path.glob("*/*-cache")}
    assert folders == {"none": {"xla_cache"}, "own folder": {"own"}, "off": set()}[choice]
    assert choice != "none" or (tmp_path / "xla_cache").stat().st_mode & 0o077 == 0
