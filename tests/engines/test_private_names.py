"""Only an engine's `_compat.py` uses that engine's private names."""

import ast
import functools
import pathlib
import re

import pytest

import cornu

SOURCE = pathlib.Path(cornu.__file__).parent
LIBRARIES = ("flax", "jax", "jaxlib", "numpy", "openvino", "tensorflow", "torch")
INTERNAL = re.compile(r"\._(?!_\w+__\b)|\.__internal__|^tensorflow\.python|^jax\.(core|extend)\b")
# The packages that handle the engines' own objects.
NEAR_ENGINES = ("data", "engines", "export", "interop")
# Those of named tuples, of `RebindingModule`, and of the root object of a SavedModel.
KNOWN = {"_asdict", "_fields", "_make", "_replace", "_set_parameters", "_resources"}
MENTIONS = re.compile(rf"(import|from) ({'|'.join(LIBRARIES)})|\b(tf|torch|jax)\.")
# A method, an attribute of `self` or `cls`, one of a class, or one that is put in `vars(...)`.
DEFINITION = re.compile(r'(?:def |self\.|cls\.)(_\w+)|^    (_\w+)[ :]|\)\["(_\w+)"\] =', re.M)


def internal_paths(tree):
    """Give the dotted paths into a library's internals that a module imports or spells out."""
    bound, paths = {"tf": "tensorflow"}, set()  # a lazy import binds the usual name
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            paths.add(path)
            if alias.asname or isinstance(node, ast.ImportFrom):
                bound[alias.asname or alias.name] = path
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.match("_|core$|extend$|python$", node.attr):
            first, _, rest = ast.unparse(node).partition(".")
            paths.add(f"{bound.get(first, first)}.{rest}")
    return {
        path
        for path in paths
        if re.fullmatch(r"[\w.]+", path)
        and path.split(".")[0] in LIBRARIES
        and INTERNAL.search(path)
    }


def private_attributes(tree):
    """Give the private attributes that a module uses, also through `getattr` and its relatives."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
            names.update(x.value for x in node.args[1:2] if isinstance(x, ast.Constant))
    return {name for name in names if re.match("_[^_]", name)}


@functools.cache
def sources():
    paths = (path for path in SOURCE.rglob("*.py") if path.name != "_compat.py")
    return {path.relative_to(SOURCE): path.read_text("utf-8") for path in paths}


def test_no_other_file_reaches_into_a_library():
    found = {
        str(path): internal_paths(ast.parse(text))
        for path, text in sources().items()
        if MENTIONS.search(text)
    }
    assert {k: v for k, v in found.items() if v} == {}, "Move these to the engine's _compat.py."


def test_no_other_file_uses_a_private_attribute_that_cornu_does_not_define():
    ours = KNOWN | {
        found[found.lastindex] for text in sources().values() for found in DEFINITION.finditer(text)
    }
    found = {
        str(path): {
            x for x in private_attributes(ast.parse(text)) - ours if not x.startswith("_cornu")
        }
        for path, text in sources().items()
        if path.parts[0] in NEAR_ENGINES
    }
    assert {k: v for k, v in found.items() if v} == {}, "Move these to the engine's _compat.py."


@pytest.mark.parametrize(
    ("code", "is_internal"),
    [
        ("torch._C.foo()", True),
        ("from torch.utils import _pytree", True),
        ("import torch.distributed as dist; dist.c10d._set()", True),
        ("from tensorflow.python.ops import math_ops", True),
        ("tf.__internal__.tracking", True),
        ("import jax._src.core", True),
        ("torch.nn.Module.__call__", False),
        ("from cornu.engines.torch import _compat", False),
    ],
)
def test_the_search_finds_what_it_should(code, is_internal):
    assert bool(internal_paths(ast.parse(code))) == is_internal
