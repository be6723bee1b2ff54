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

from docs.site.names import homes, linked, members, methods

ROOT = Path(__file__).parents[2]
LONG = 45  # a module with more names gets a page for each of its source files or folders


def _entry(path: str) -> str:
    others = [f"`{other}`" for other, home in homes().items() if home == path != other]
    options = {"members": methods(path), "inherited_members": methods(path)}
    entry = f"::: {path}\n    options: {json.dumps(options)}\n"
    return entry + (f"\nAlso available as {', '.join(others)}.\n" if others else "")


def _page(title: str, module: str, paths: list[str]) -> str:
    summary = linked(inspect.getdoc(sys.modules[module]) or "")
    return "\n\n".join([f"# {title}", summary, *map(_entry, paths)])


@functools.cache
def _reference() -> tuple[dict[str, str], list[Any]]:
    """Give the pages by file name, and their part of the navigation."""
    spaces = collections.defaultdict(list)
    for path in sorted(set(homes().values()), key=str.lower):
        spaces[path.rpartition(".")[0]].append(path)
    pages, nav = {}, []
    for space, paths in sorted(spaces.items()):
        if space.startswith("cornu.applications."):  # each has only a `preprocess_input`
            pages["reference/cornu.applications.md"] += "\n\n" + "\n".join(map(_entry, paths))
        elif len(paths) <= LONG or space == "cornu.applications":
            pages[name := f"reference/{space}.md"] = _page(space, space, paths)
            nav.append({space: name})
        else:
            families = collections.defaultdict(list)
            for path in paths:
                families[members()[path].__module__].append(path)
            nav.append({space: (section := [])})
            for module, own in sorted(families.items()):
                family = module.removeprefix(f"{space}.").removeprefix("cornu.")
                name = f"reference/{space}/{family}.md"
                pages[name] = _page(f"{space}: {family}", module, own)
                section.append({family: name})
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
