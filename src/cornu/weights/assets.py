"""Files that layers keep beside their weights, through `save_assets` and `load_assets`."""

from __future__ import annotations

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cornu.io.stored import Contents
from cornu.weights.extras import Objects
from cornu.weights.plan import LoadPlan

FOLDER = "assets"


@contextlib.contextmanager
def collect_assets(objects: Objects) -> Iterator[dict[str, Path]]:
    """Let the layers write their assets, and give those by their names in an archive."""
    savers = [(path, obj) for path, obj in objects if hasattr(obj, "save_assets")]
    with tempfile.TemporaryDirectory() if savers else contextlib.nullcontext("") as scratch:
        for path, obj in savers:
            (folder := Path(scratch, FOLDER, path)).mkdir(parents=True, exist_ok=True)
            obj.save_assets(str(folder))
        files = sorted(p for p in Path(scratch).rglob("*") if p.is_file()) if savers else []
        yield {path.relative_to(scratch).as_posix(): path for path in files}


def match_assets(plan: LoadPlan, objects: Objects, contents: Contents) -> None:
    """Plan to hand each layer a folder with copies of its assets."""
    for path, obj in objects:
        if hasattr(obj, "load_assets"):
            prefix = f"{FOLDER}/{path}"
            own = {
                k.removeprefix(prefix): v
                for k, v in contents.assets.items()
                if k.startswith(prefix)
            }
            plan.steps += [(obj, functools.partial(_load, obj, own))] * bool(own)


def _load(obj: Any, assets: Mapping[str, Callable[[], Any]]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, opener in assets.items():
            (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            with opener() as source, path.open("xb") as target:
                shutil.copyfileobj(source, target)
        obj.load_assets(scratch)
