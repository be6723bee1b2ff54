"""A hook for MkDocs: makes the README the first page, and adds a page for each public module."""

import inspect
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

import cornu

ROOT = Path(__file__).parent.parent


def namespaces(module: Any = cornu, name: str = "cornu") -> dict[str, dict[str, Any]]:
    """Give the public members of each public module."""
    public = getattr(module, "__all__", None) or [
        key
        for key, x in vars(module).items()
        if not key.startswith("_") and getattr(x, "__module__", None) == module.__name__
    ]
    members = {key: getattr(module, key) for key in public}
    found = {name: {key: x for key, x in members.items() if not inspect.ismodule(x)}}
    for key, inner in members.items():
        if inspect.ismodule(inner) and inner.__name__ == f"{name}.{key}":
            found |= namespaces(inner, inner.__name__)
    return found


def _pages() -> dict[str, str]:
    pages, homes = {}, {}
    # What has several names is described under the first of those in the shortest module path.
    for name, members in sorted(namespaces().items(), key=lambda item: item[0].count(".")):
        parts, others = [f"# {name}"], []
        for key, member in members.items():
            home = homes.setdefault(id(member), f"{name}.{key}")
            if home != f"{name}.{key}":
                others.append(f"`{key}` is [`{home}`][{home}]")
            else:
                is_base = name == "cornu" and inspect.isclass(member) and key != "Sequential"
                parts.append(f"::: {home}\n    options: {{inherited_members: {is_base}}}")
        pages[f"reference/{name}.md"] = "\n\n".join([*parts, "; ".join(others)])
    return dict(sorted(pages.items()))


def on_config(config: Any) -> None:
    """Order the manual as the README's table does."""
    manual = re.findall(r"^\| \[(.+?)\]\(docs/(.+?)\)", (ROOT / "README.md").read_text(), re.M)
    chapters = [{"Start": "index.md"}, *({title: page} for title, page in manual)]
    config.nav = [{"Manual": chapters}, {"API reference": list(_pages())}]


def on_files(files: Any, config: Any) -> None:
    """Add the pages, and the files that the manual links to."""
    linked = [*ROOT.glob("examples/*.py"), ROOT / "LICENSE", ROOT / "CONTRIBUTING.md"]
    pages = {path.relative_to(ROOT).as_posix(): path.read_text() for path in linked}
    pages |= _pages() | {"index.md": (ROOT / "README.md").read_text()}
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Mend links: on the site, the manual lies beside what is above it in the repository."""
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown)
