"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cornu
from docs.site.names import homes, members, methods, namespaces
from tests.helpers import skip_where_jax_is_narrow
from tests.processes import run_python
from tests.world.running import WORLD

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def code_of(page, mark="python"):
    """A page's blocks make one script. Those marked `py` change the process, and get their own."""
    return "\n".join(re.findall(rf"^```{mark}\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    if "explicit_x64" in code_of(page):
        skip_where_jax_is_narrow("jax")
    monkeypatch.chdir(tmp_path)
    cornu.set_backend("jax")
    names = {"__name__": "example"}
    exec(compile(code_of(page), page.name, "exec"), names)
    assert names["model"].built if "model" in names else names["w"].trainable


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_examples_for_maintainers_run():
    apart = [page.name for page in PAGES if code_of(page, "py")]
    assert apart == ["architecture.md", "fine-tuning.md"]
    code = code_of(ROOT / "docs/architecture.md", "py") + "print(Scale(4)(softsign(1.0)))"
    assert (
        run_python(f"__name__ = 'cornu.ops.nn.activations'\n{code}", CORNU_BACKEND="numpy") == "2.0"
    )


@pytest.mark.slow
def test_the_example_with_keras_hub_runs():
    code = code_of(ROOT / "docs/guides/fine-tuning.md", "py")
    assert "The sea" in run_python(code, ("tensorflow",), PYTHONPATH=str(WORLD / "hub"))


def test_every_public_name_has_a_docstring():
    found = {f"{name}.{k}": x for name, own in namespaces().items() for k, x in own.items()}
    assert len(found) > 1400
    lacking = [name for name, x in found.items() if callable(x) and not x.__doc__]
    for cls in {x for x in found.values() if inspect.isclass(x)}:
        for name in (name for name in dir(cls) if not name.startswith("_")):
            defined = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
            is_code = isinstance(
                defined[0], (property, classmethod, staticmethod)
            ) or inspect.isfunction(defined[0])
            if is_code and not any(each.__doc__ for each in defined):  # overrides need none
                lacking.append(f"{cls.__name__}.{name}")
    assert lacking == []


def test_every_argument_is_explained():
    obvious, lacking = {"self", "x", "x1", "x2", "name", "dtype", "args", "kwargs"}, []
    for path in set(homes().values()):
        x = members()[path]
        for each in (x, *(getattr(x, name) for name in methods(path))):
            if callable(each):
                words = set(re.findall(r"\w+", inspect.getdoc(each)))
                missing = inspect.signature(each).parameters.keys() - obvious - words
                lacking += [f"{each.__qualname__}: {name}" for name in missing]
    assert sorted(set(lacking)) == []


@pytest.mark.parametrize("name", ["layers", "losses", "metrics", "optimizers", "callbacks"])
def test_every_class_has_an_example(name):
    classes = [x for x in namespaces()[f"cornu.{name}"].values() if inspect.isclass(x)]
    assert classes and [x.__name__ for x in classes if ">>> " not in x.__doc__] == []


@pytest.mark.slow
def test_the_site_has_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    html = "".join(page.read_text() for page in tmp_path.glob("reference/**/*.html"))
    anchors = set(re.findall(r' id="(cornu[\w.]+)"', html))
    assert set(homes().values()) - anchors == set()
    assert "cornu.Model.fit" in (tmp_path / "tutorial.html").read_text()  # a link
    assert "learning rate" in (tmp_path / "search/search_index.json").read_text()
