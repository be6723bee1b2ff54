"""`cornu doctor`: what is installed, and whether it works."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cornu
from cornu.common.settings import keras_home
from cornu.engines import registry

# For each extra: its distribution, and what it is for.
_EXTRAS = {
    "onnx": ("onnx", "export to ONNX"),
    "hub": ("huggingface_hub", "hf:// paths"),
    "grain": ("grain", 'format="grain"'),
    "orbax": ("orbax-checkpoint", "OrbaxCheckpoint"),
    "plot": ("matplotlib", "pictures"),
    "sklearn": ("scikit-learn", "cornu.wrappers"),
    "tensorboard": ("tensorboard", "TensorBoard"),
}
_PROBE = """
import sys, cornu
assert float(cornu.ops.sum(cornu.ops.ones(2))) == 2
print(sys.modules[cornu.config.backend()].__version__, "on", *cornu.distribution.list_devices())
"""


def _health(name: str) -> tuple[bool, str]:
    """Try an engine in a process of its own, since a broken one may crash or hang."""
    if name in registry.BUILT_IN and name not in registry.installed():
        return True, f'missing: pip install "cornu[{name}]"'
    options = {key: value for key, value in os.environ.items() if "DISTRIBUTION" not in key}
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env=options | {"CORNU_BACKEND": name},
            capture_output=True,
            text=True,
            timeout=120,
        )
    except subprocess.TimeoutExpired:
        return False, "broken: it did not answer in two minutes"
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"it ended with {done.returncode}"
        return False, f'broken: {reason} (try pip install --upgrade "cornu[{name}]")'
    return True, done.stdout.strip().rpartition("\n")[2]


def report(backends: Sequence[str]) -> int:
    """Print the state of these engines, or of all. Give 1 if one of them is broken."""
    print(f"cornu {cornu.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(f"Default backend: {registry.active_name()}. Settings and downloads: {keras_home()}\n")
    names = backends or list(registry.BUILT_IN)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = list(pool.map(_health, names))
    for name, (_, text) in zip(names, found, strict=True):
        print(f"{name:12} {text}")
    print()
    for extra, (package, use) in _EXTRAS.items():
        try:
            print(f"{extra:12} {package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            print(f'{extra:12} missing, for {use}: pip install "cornu[{extra}]"')
    for name in backends or [registry.active_name()]:
        registry.require(name)
    return int(not all(works for works, _ in found))
