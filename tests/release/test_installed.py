"""cornu as users get it: in a clean environment, from its wheel or from a git URL."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SCRIPTS = Path(__file__).parent / "scripts"
ROOT = SCRIPTS.parents[2]
LARGE = {"jax", "torch", "tensorflow", "openvino"}


def run(*command, cwd, check=True, **more):
    own = {k: v for k, v in os.environ.items() if not k.endswith(("_BACKEND", "PYTHONPATH"))}
    environment = own | {"KERAS_HOME": str(cwd)} | more
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), (done.stdout + done.stderr)[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    """Where pip finds the files of this checkout that git does not ignore."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Copy"]):
        run(*git, *step, cwd=folder)
    run(sys.executable, "-m", "build", cwd=folder)  # the wheel is built from the sdist
    url = folder.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
    return {"wheel": next(folder.glob("dist/*.whl")).as_uri(), "git": url}


@pytest.fixture
def install(addresses, tmp_path):
    def installed(source, extra=None, python=sys.executable):
        run(python, "-m", "venv", "env", cwd=tmp_path)
        pip = tmp_path / "env/bin/python", "-m", "pip"
        wanted = f"cornu{f'[{extra}]' if extra else ''} @ {addresses[source]}"
        pins = ["--constraint", ROOT / "constraints.txt"] * bool(extra)
        run(*pip, "install", "--no-compile", *pins, wanted, cwd=tmp_path)
        run(*pip, "uninstall", "--yes", "openvino-telemetry", cwd=tmp_path)
        found = {x["name"] for x in json.loads(run(*pip, "list", "--format=json", cwd=tmp_path))}
        assert found & LARGE == {extra} - {None}
        return tmp_path / "env/bin"

    yield installed
    shutil.rmtree(tmp_path / "env", ignore_errors=True)  # some take gigabytes


def use(programs, extra, folder):
    trainer = "numpy" if extra in (None, "openvino") else extra
    script = shutil.copy(SCRIPTS / "first_steps.py", folder)
    run(programs / "python", script, trainer, extra or "numpy", cwd=folder)
    said = run(programs / "cornu", "demo", cwd=folder)
    assert f"on {trainer}" in said
    assert "the same predictions" in said


@pytest.mark.parametrize("extra", [None, *sorted(LARGE)])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_each_engine_alone(install, source, extra, tmp_path):
    use(install(source, extra), extra, tmp_path)


@pytest.mark.parametrize("extra", [None, "jax"])
@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_later_pythons(install, version, extra, tmp_path):
    ask = f"python{version}", "-c", "import sys; print(sys.executable)"
    python = shutil.which(ask[0]) and run(*ask, cwd=tmp_path, check=False, PYENV_VERSION=version)
    if not python:
        pytest.skip(f"{ask[0]} is not on the PATH")
    use(install("wheel", extra, python.strip()), extra, tmp_path)


def test_type_checkers_flag_mistakes_and_nothing_else(install, tmp_path):
    python = install("wheel") / "python"
    script = Path(shutil.copy(SCRIPTS / "typed_script.py", tmp_path))
    lines = enumerate(script.read_text().splitlines(), 1)
    wrong = {number for number, line in lines if line.endswith("# wrong")}
    for checker, *options in (("mypy", "--python-executable"), ("pyright", "--pythonpath")):
        command = sys.executable, "-m", checker, *options, python, script
        said = run(*command, cwd=tmp_path, check=False, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
        assert set(map(int, re.findall(r"script\.py:(\d+)\S* (?:- )?error", said))) == wrong, said


def test_an_environment_with_only_onnxruntime_serves_raw_columns(tmp_path):
    example = shutil.copy(ROOT / "examples/csv_to_onnx.py", tmp_path)
    run(sys.executable, example, tmp_path, cwd=tmp_path, CORNU_BACKEND="numpy")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run(python := tmp_path / "env/bin/python", "-m", "pip", "install", "onnxruntime", cwd=tmp_path)
    code = "from csv_to_onnx import serve; print((serve('tickets.onnx')[:2] > 0.5).tolist())"
    assert run(python, "-c", code, cwd=tmp_path).strip() == "[True, False]"
