"""`cornu inspect`: describes a file from its config and the shapes of its arrays alone."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cornu.common import naming
from cornu.common.console import in_bytes, printable
from cornu.io.stored import Contents
from cornu.saving.reader import file_error_context, locate, open_contents
from cornu.serialization.codec import is_config
from cornu.weights import extras


def _count(contents: Contents, keys: Iterable[str]) -> int:
    return sum(math.prod(contents.arrays[key].shape) for key in keys)


def _amount(contents: Contents, keys: list[str]) -> str:
    size = in_bytes(sum(contents.arrays[key].nbytes for key in keys))
    return f"{_count(contents, keys):,} ({size})" if keys else ""


def _rows(contents: Contents, weights: list[str]) -> Iterator[tuple[Any, ...]]:
    """Yield a model's layers; or if its config has none, the groups of arrays."""
    inner = (contents.config or {}).get("config")
    listed = inner.get("layers") if isinstance(inner, dict) else inner
    if not isinstance(listed, list) or not all(map(is_config, listed)):
        groups: dict[str, list[str]] = {}
        for key in weights:
            groups.setdefault(key.partition("/vars/")[0], []).append(key)
        for name, keys in groups.items():
            yield (
                name,
                ", ".join(str(contents.arrays[k].shape) for k in keys),
                _count(contents, keys),
            )
        return
    used: Counter[str] = Counter()
    for layer in listed:
        options, stem = layer["config"], naming.snake_case(layer["class_name"])
        name, place = options.get("name"), f"layers/{naming.numbered(stem, used[stem])}/"
        used[stem] += ".ops." not in str(layer.get("module"))
        own = (
            [key for key in weights if key.startswith(place)]
            if ".ops." not in str(layer.get("module"))
            else []
        )
        keys = own if contents.layers is None else contents.layers.get(name, [])
        shapes = (layer.get("build_config") or {}).values() or [
            options.get("batch_shape") or options.get("batch_input_shape")
        ]
        yield f"{name} ({layer['class_name']})", next(iter(shapes)) or "", _count(contents, keys)


def _custom_objects(config: Any) -> Iterator[str]:
    """Yield what a config names that is not built in."""
    if is_config(config) and config["class_name"] == "__lambda__":
        yield "a lambda's bytecode"
    elif is_config(config) and not str(config.get("module")).startswith(
        ("keras.", "cornu.", "builtins")
    ):
        yield from filter(None, [str(config.get("registered_name") or "")])
    if isinstance(config, (dict, list)):
        for item in config.values() if isinstance(config, dict) else config:
            yield from _custom_objects(item)


def report(file: str) -> int:
    """Print what the file holds."""
    console = Console(highlight=False)
    with locate(file) as path, file_error_context(file), open_contents(path) as contents:
        arrays, config = contents.arrays, contents.config or {}
        state = contents.optimizer or [key for key in arrays if key.startswith("optimizer/")]
        spare = {
            *state,
            *(key for key in arrays if key.startswith((f"{extras.GROUP}/", "metrics/"))),
        }
        weights = [key for key in arrays if key not in spare]
        table = Table(
            "Layer",
            "Built for" if config else "Shapes",
            "Params",
            box=box.SIMPLE_HEAD,
            show_edge=False,
        )
        table.columns[2].justify = "right"
        for column in table.columns:
            column.overflow = "fold"
        for name, shapes, count in _rows(contents, weights):
            table.add_row(Text(printable(name)), Text(printable(shapes)), f"{count:,}")
        facts = {"Params": _amount(contents, weights), "Optimizer params": _amount(contents, state)}
        facts["Dtypes"] = ", ".join(sorted({arrays[key].dtype.name for key in weights}))
        files = path.rglob("*") if path.is_dir() else [path]
        facts["Size on disk"] = in_bytes(sum(each.stat().st_size for each in files))
        facts |= {key.replace("_", " ").capitalize(): v for key, v in contents.metadata.items()}
        facts["Needs"] = ", ".join(dict.fromkeys(_custom_objects(config)))
        name = config["config"].get("name") if isinstance(config.get("config"), dict) else ""
        console.print(
            Text(
                printable(f'Model: "{name}" ({config["class_name"]})')
                if config
                else "Weights only",
                "bold",
            ),
            table,
        )
    for label, fact in facts.items():
        if fact:
            console.print(Text(printable(f"{label}: {fact}")), soft_wrap=True)
    return 0
