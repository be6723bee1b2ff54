"""Other machines than this one: older and newer engines and Pythons, macOS and Windows."""

import shutil
import sys
import tomllib

import pytest

from tests.release.test_installed import ROOT, run

pytestmark = pytest.mark.slow
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FLOORS = [
    PROJECT["optional-dependencies"][engine][0].replace(">=", "==")
    + (".0" if engine == "jax" else ".*")
    for engine in ("jax", "tensorflow", "torch")
]
PLATFORMS = {
    "linux": "manylinux_2_28_x86_64 manylinux_2_27_x86_64 manylinux2014_x86_64",
    "linux on arm": "manylinux_2_28_aarch64 manylinux_2_27_aarch64 manylinux2014_aarch64",
    "macos": "macosx_14_0_arm64",
    "windows": "win_amd64",
}


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize("system", PLATFORMS)
def test_the_bare_install_needs_no_compiler(system, python, tmp_path):
    options = [f"--platform={tag}" for tag in PLATFORMS[system].split()]
    options += ["--only-binary=:all:", f"--python-version={python}"]
    run(sys.executable, "-m", "pip", "download", *options, *PROJECT["dependencies"], cwd=tmp_path)
    assert len(list(tmp_path.glob("*.whl"))) >= len(PROJECT["dependencies"])


@pytest.mark.parametrize(
    ("python", "pins"), [("3.11.2", FLOORS), ("3.14", [])], ids=["oldest", "newest"]
)
def test_the_quick_tests_at_both_ends(python, pins, tmp_path):
    """Each environment takes about 10 GB, since these builds of torch bring CUDA along."""
    uv = sys.executable, "-m", "uv"
    search = "python", "find", "--no-python-downloads", "--no-project", python
    if not (found := run(*uv, *search, cwd=tmp_path, check=False).strip()):
        pytest.skip(f"Python {python} is not on the PATH")
    run(*uv, "venv", "--python", found, env := tmp_path / "env", cwd=tmp_path)
    try:
        run(*uv, "pip", "install", "--python", env, "--editable", ".[test]", *pins, cwd=ROOT)
        run(*uv, "pip", "uninstall", "--python", env, "openvino-telemetry", cwd=tmp_path)
        more = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "KERAS_HOME": str(tmp_path)}
        assert " passed" in run(env / "bin/python", "-m", "pytest", "--quick", cwd=ROOT, **more)
    finally:
        shutil.rmtree(env)


def test_workers_and_files_as_on_windows(tmp_path):
    files = "data/test_sources.py callbacks/test_backup.py io saving/test_interchange.py"
    paths = [f"tests/{name}" for name in files.split()]
    command = sys.executable, "-m", "pytest", "--as-on-windows", "--engines=numpy,none", *paths
    assert " passed" in run(*command, cwd=ROOT, KERAS_HOME=str(tmp_path))
