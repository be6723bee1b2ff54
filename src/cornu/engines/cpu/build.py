"""Compiles the kernels for this processor when they are first needed, and keeps them on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
import warnings
from pathlib import Path

from cornu.common.settings import keras_home

_SOURCES = Path(__file__).parent
_FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-fPIC")


@functools.cache
def library(source: str, *flags: str) -> ctypes.CDLL | None:
    """Load one of the sources here. Give None if it cannot be built, or CORNU_CPU_KERNELS is 0."""
    if os.environ.get("CORNU_CPU_KERNELS") == "0":
        return None
    try:
        return _load(source, [*shlex.split(os.environ.get("CXX") or "c++"), *_FLAGS, *flags])
    except (OSError, subprocess.CalledProcessError) as error:
        lines = str(getattr(error, "stderr", None) or error).splitlines()
        reason = next((line for line in lines if "error" in line), lines[0])
        warnings.warn(
            f"cornu could not build its CPU kernels ({reason}), so generation and quantised models "
            "are slower. Install g++ or clang, or name one in the CXX environment variable. "
            "CORNU_CPU_KERNELS=0 does without them, and without this warning.",
            stacklevel=2,
        )
        return None


def _run(*command: str | Path) -> str:
    return subprocess.run(
        command, input="", capture_output=True, text=True, errors="replace", check=True
    ).stdout


def _load(source: str, compiler: list[str]) -> ctypes.CDLL:
    # The macros name the processor's instructions and the versions of the compiler and of XLA.
    macros = sorted(_run(*compiler, "-E", "-dM", _SOURCES / source).splitlines())
    texts = [path.read_bytes() for path in (_SOURCES / source, *sorted(_SOURCES.glob("*.h")))]
    name = hashlib.sha256(repr([compiler, macros, texts]).encode()).hexdigest()[:32] + ".so"
    kept = Path(keras_home(), "cpu_kernels", name)
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(kept))
    with contextlib.suppress(OSError):
        kept.parent.mkdir(0o700, parents=True, exist_ok=True)  # only its owner may add code
    is_writable = os.access(kept.parent, os.W_OK)
    with tempfile.TemporaryDirectory(dir=kept.parent if is_writable else None) as folder:
        built = Path(folder, name)
        _run(*compiler, "-shared", _SOURCES / source, "-o", built)
        return ctypes.CDLL(str(built.replace(kept) if is_writable else built))
