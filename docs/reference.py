"""A hook for MkDocs: makes the README the first page, and adds a page for each public module."""

import functools
import inspect
import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

import cornu
from cornu.serialization.builtins import is_built_in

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


def _prose(docstring: str) -> str:
    """Turn a docstring's sections into lists, and its examples into code."""
    text, prompt, example = inspect.cleandoc(docstring).partition(">>> ")
    text = re.sub(r"`[^`]*`|[<*]", lambda m: {"<": "&lt;", "*": "\\*"}.get(m[0], m[0]), text)
    text = re.sub(r"^(Args|Attributes|Returns|Raises):$", r"**\1**\n", text, flags=re.M)
    text = re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^ +", "", text, flags=re.M)
    return text + (f"\n```python\n{prompt}{example}\n```" if example else "")


def _entry(level: int, path: str, member: Any, docstring: str | None) -> str:
    name, code = path.rpartition(".")[2], ""
    if callable(member):
        signature = inspect.signature(member.__init__ if inspect.isclass(member) else member)
        kept = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
        given, kinds = list(map(str, kept)), [p.kind.name for p in kept]
        if "KEYWORD_ONLY" in kinds and "VAR_POSITIONAL" not in kinds:
            given.insert(kinds.index("KEYWORD_ONLY"), "*")
        given = [re.sub(r": '(.*?)'( =|$)", r": \1\2", text) for text in given]
        line = ", ".join(given)
        line = line if len(line) < 70 else "".join(f"\n    {text}," for text in given) + "\n"
        result = signature.return_annotation
        arrow = f" -> {result}" if isinstance(result, str) and result != "None" else ""
        code = f"```python\n{name}({line}){arrow}\n```"
    return f"{'#' * level} `{name}` {{#{path}}}\n\n{code}\n\n{_prose(docstring or '')}"


def _link(path: str) -> str:
    return f"[`{path}`]({path.rpartition('.')[0]}.md#{path})"


def _methods(cls: type, path: str, homes: dict[int, str]) -> list[str]:
    """Describe what a class has that its public bases lack."""
    base = next((base for base in cls.__mro__[1:] if id(base) in homes), object)
    parts = [] if base is object else [f"Based on {_link(homes[id(base)])}."]
    for name in (name for name in dir(cls) if not name.startswith("_")):
        member, own = getattr(cls, name, None), inspect.getattr_static(cls, name)
        is_code = inspect.isroutine(member) or isinstance(member, property)
        if is_code and is_built_in(getattr(member, "fget", getattr(member, "func", member))):
            is_same = own is inspect.getattr_static(base, name, None)
            if not hasattr(base, name) or (member.__doc__ and not is_same):
                parts.append(_entry(3, f"{path}.{name}", member, inspect.getdoc(member)))
    return parts


@functools.cache
def _pages() -> dict[str, str]:
    # What has several names is described once, in the module with the shortest path.
    spaces = sorted(namespaces().items(), key=lambda item: (item[0].count("."), len(item[1]) < 40))
    homes: dict[int, str] = {}
    for name, members in spaces:
        for key in sorted(members, key=lambda key: key != getattr(members[key], "__name__", key)):
            homes.setdefault(id(members[key]), f"{name}.{key}")
    pages = {}
    for name, members in sorted(spaces):
        parts, others = [f"# {name}", _prose(sys.modules[name].__doc__ or "")], []
        for key, member in members.items():
            if (home := homes[id(member)]) != f"{name}.{key}":
                others.append(f"- `{key}` is {_link(home)}")
                continue
            parts.append(_entry(2, home, member, member.__doc__ if callable(member) else None))
            parts += _methods(member, home, homes) if inspect.isclass(member) else []
        parts += ["## Described elsewhere", "\n".join(others)] if others else []
        pages[f"reference/{name}.md"] = "\n\n".join(parts)
    return pages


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
