"""cornu's public names, and the one under which the reference describes each object."""

import functools
import inspect
import re
from typing import Any

import cornu
import cornu.interop


def namespaces(module: Any = cornu, name: str = "cornu") -> dict[str, dict[str, Any]]:
    """Give the public members of each public module."""
    public = getattr(module, "__all__", None) or [
        key
        for key, x in vars(module).items()
        if not key.startswith("_") and getattr(x, "__module__", None) == module.__name__
    ]
    if module is cornu.layers:  # these import an engine, so `import *` leaves them out
        public = [*public, *cornu.interop.__all__]
    members = {key: getattr(module, key) for key in public}
    found = {name: {key: x for key, x in members.items() if not inspect.ismodule(x)}}
    for key, inner in members.items():
        if inspect.ismodule(inner) and inner.__name__ == f"{name}.{key}":
            found |= namespaces(inner, inner.__name__)
    return found


@functools.cache
def members() -> dict[str, Any]:
    """Give the public classes and functions by path."""
    return {
        f"{name}.{key}": x
        for name, found in namespaces().items()
        for key, x in found.items()
        if callable(x)
    }


@functools.cache
def homes() -> dict[str, str]:
    """Map each public path to its object's main one: the shortest, under the object's own name."""

    def rank(path: str) -> tuple[Any, ...]:
        (space, _, key), x = path.rpartition("."), members()[path]
        is_defined_there = x.__module__.startswith(space)
        return path.count("."), not is_defined_there, key != getattr(x, "__name__", key), path

    best: dict[int, str] = {}
    for path in sorted(members(), key=rank):
        best.setdefault(id(members()[path]), path)
    return {path: best[id(x)] for path, x in members().items()}


@functools.cache
def _targets() -> dict[str, str]:
    """Map the ways in which prose names an object, such as `ops.cond` or `Dense`, to its anchor."""
    found = {}
    for path, home in homes().items():
        found[path] = home
        if path.count(".") > 1:
            found[path.removeprefix("cornu.")] = home
    classes = [home for home in homes().values() if home.rpartition(".")[2][0].isupper()]
    for home in classes:
        short = home.rpartition(".")[2]
        if len({other for other in classes if other.endswith(f".{short}")}) == 1:
            found[short] = home
            found |= {f"{short}.{method}": f"{home}.{method}" for method in methods(home)}
    return found


def public_base(path: str) -> str | None:
    """Give the path of the nearest public class that a class is based on."""
    paths = {id(members()[home]): home for home in homes().values()}
    bases = getattr(members()[path], "__mro__", ())[1:]
    return next((paths[id(base)] for base in bases if id(base) in paths), None)


def methods(path: str) -> list[str]:
    """Name the documented methods and properties of a class that no public base of it describes."""
    cls = members()[path]
    if not inspect.isclass(cls):
        return []
    base = members().get(public_base(path) or "", object)
    found = []
    for owner in [owner for owner in cls.__mro__ if owner not in base.__mro__]:
        for name, x in vars(owner).items() if owner.__module__.startswith("cornu.") else ():
            is_code = inspect.isfunction(x) or isinstance(x, (classmethod, staticmethod, property))
            if is_code and not name.startswith("_") and x.__doc__:
                found.append(name)
    return list(dict.fromkeys(found))


def linked(markdown: str) -> str:
    """Make links of the public names in backticks, outside code blocks and other links."""

    def link(match: re.Match[str]) -> str:
        target = _targets().get((match[1] or "").removesuffix("()"))
        return f"[{match[0]}][{target}]" if target else match[0]

    return re.sub(r"(?ms)^```.*?^```|\[[^\]\n]*\]\(|`([^`\n]+)`", link, markdown)
