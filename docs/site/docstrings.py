"""An extension for Griffe, which reads the docstrings for the reference from the source."""

import inspect
import re
from typing import Any

import griffe

from docs.site.names import linked, members

_SECTIONS = {"Example": "Examples:", "Call arguments": "Other Parameters: Call arguments"}


def _for_the_site(text: str) -> str:
    prose, heading, example = text.partition("Example:\n")
    return (
        re.sub(r"(?m)^([\w ]+):$", lambda m: _SECTIONS.get(m[1], m[0]), linked(prose) + heading)
        + example
    )


class Docstrings(griffe.Extension):
    """Gives sections Griffe's names, links public names, and finds functions made at run time."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Rewrite an object's docstring."""
        if obj.docstring is not None:
            obj.docstring.value = _for_the_site(obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Describe what the source shows only as an assignment, or not at all."""
        for path, x in members().items():
            module, _, name = path.removeprefix("cornu.").rpartition(".")
            parent = pkg[module] if module else pkg
            if not inspect.isclass(x) and not _is_defined(parent, name):
                parent.set_member(name, _function(name, x))


def _is_defined(module: griffe.Module, name: str) -> bool:
    try:
        return bool(module[name].is_function)
    except (KeyError, griffe.AliasResolutionError):
        return False


def _function(name: str, fn: Any) -> griffe.Function:
    parameters = [
        griffe.Parameter(
            p.name,
            kind=griffe.ParameterKind(p.kind.description),
            default=None if p.default is p.empty else repr(p.default),
        )
        for p in inspect.signature(fn).parameters.values()
    ]
    docstring = griffe.Docstring(_for_the_site(inspect.getdoc(fn) or ""))
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=docstring)
