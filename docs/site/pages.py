"""A hook for MkDocs: makes the README the first page, and adds the pages of the API reference."""

import collections
import functools
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

from docs.site.names import homes, linked, members, methods, public_base

ROOT = Path(__file__).parents[2]
LONG = 45  # a module with more names gets a page for each of its source files or folders
GATHERED = ("cornu.applications", "cornu.datasets", "cornu.preprocessing")  # with their submodules


def _entry(path: str) -> str:
    others = [f"`{other}`" for other, home in homes().items() if home == path != other]
    options = {"members": methods(path), "inherited_members": methods(path)}
    if path.count(".") > 2 and path.startswith(GATHERED):  # `load_data` alone would say little
        options |= dict.fromkeys(("heading", "toc_label"), path.split(".", 2)[2])
    entry = f"::: {path}\n    options: {json.dumps(options)}\n"
    base = public_base(path)
    notes = [linked(f"It also has the methods of `{base}`.")] if base else []
    notes += [f"Its other names are {', '.join(others)}."] if others else []
    return f"{entry}\n{' '.join(notes)}\n"


def _summary(module: str) -> str:
    return linked(inspect.getdoc(sys.modules[module]) or "")


def _family(space: str, path: str) -> str:
    """Name the module whose page describes an object: for layers a folder, else a file."""
    module = members()[path].__module__
    if space != "cornu.layers":
        return module
    return module if module.count(".") < 3 else module.rpartition(".")[0]


def _split_pages(space: str, paths: list[str]) -> dict[str, tuple[str, str]]:
    """Give a large module's overview and families by file name, each with its title."""
    families = collections.defaultdict(list)
    for path in paths:
        families["cornu.interop" if ".interop." in (f := _family(space, path)) else f].append(path)
    pages, rows = {}, ["| Family | Has |", "| --- | --- |"]
    for module, own in sorted(families.items()):
        name = module.removeprefix(f"{space}.").removeprefix("cornu.")
        title = "lookup by name" if module == space else name.replace(".", ": ").replace("_", " ")
        parts = [f"# {space}: {title}", _summary(module), *map(_entry, own)]
        pages[f"reference/{space}/{name}.md"] = title, "\n\n".join(parts)
        links = ", ".join(f"[{path.rpartition('.')[2]}][{path}]" for path in own)
        rows.append(f"| [{title}]({name}.md) | {links} |")
    overview = "\n\n".join([f"# {space}", _summary(space), "\n".join(rows)])
    return {f"reference/{space}/index.md": ("overview", overview), **pages}


@functools.cache
def _reference() -> tuple[dict[str, str], list[Any]]:
    """Give the pages by file name, and their part of the navigation."""
    spaces = collections.defaultdict(list)
    for path in sorted(set(homes().values()), key=str.lower):
        space = path.rpartition(".")[0]
        spaces[next((s for s in GATHERED if space.startswith(s)), space)].append(path)
    pages, nav = {}, []
    for space, paths in sorted(spaces.items()):
        if len(paths) <= LONG or space in GATHERED:
            parts = [f"# {space}", _summary(space), *map(_entry, paths)]
            pages[name := f"reference/{space}.md"] = "\n\n".join(parts)
            nav.append({space: name})
        else:
            split = _split_pages(space, paths)
            pages |= {name: text for name, (_, text) in split.items()}
            nav.append({space: [{title: name} for name, (title, _) in split.items()]})
    return pages, nav


def on_config(config: Any) -> None:
    """Add the reference to the navigation."""
    config.nav.append({"API reference": _reference()[1]})


def on_files(files: Any, config: Any) -> None:
    """Add the reference, and the files that the manual links to."""
    outside = [*ROOT.glob("examples/*.py"), *ROOT.glob("C*.md"), ROOT / "LICENSE"]
    pages = {path.relative_to(ROOT).as_posix(): path.read_text() for path in outside}
    pages |= _reference()[0] | {"index.md": (ROOT / "README.md").read_text()}
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Link public names. On the site, the manual lies beside what is above it in the repository."""
    if page.file.src_uri.startswith("reference/"):
        return markdown
    above = "../" * page.file.src_uri.count("/")
    return linked(re.sub(rf"\]\((docs/|{re.escape(above)}\.\./)", f"]({above}", markdown))
