"""The `cornu` command."""

from __future__ import annotations

import argparse
import importlib
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import cornu
from cornu.common.console import printable
from cornu.engines import registry
from cornu.io.remote import is_on_hub, local_path, path_or_url
from cornu.io.urls import kind_of

_SUFFIXES = {".onnx": "onnx", ".xml": "openvino", ".tflite": "litert", ".pt2": "torch"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    backend: dict[str, Any] = {"metavar": "NAME", "help": f"one of {', '.join(registry.BUILT_IN)}"}
    parser = _Parser(prog="cornu", description="Run, look into and convert Keras' models.")
    parser.add_argument("--version", action="version", version=f"cornu {cornu.__version__}")
    parser.add_argument("--backend", **backend)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, job: str, **more: Any) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        made.add_argument("--backend", default=argparse.SUPPRESS, **backend | more)
        return made

    run = command("run", "run a script that was written for Keras, unchanged")
    run.add_argument("script", type=Path)
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    turns = "one, or several that take turns; by default numpy and all others that can train"
    demo = command(
        "demo", "train a convnet on digits, save it, and load it on NumPy", nargs="+", help=turns
    )
    demo.add_argument("--epochs", type=int, default=12)
    demo.add_argument("--output", help="where to keep the model, such as digits.keras")
    command("inspect", "describe a model's file without running anything from it").add_argument(
        "file"
    )
    convert = command("convert", "write a model in another format")
    convert.add_argument("source")
    suffixes = ", ".join([".keras", ".h5", ".weights.h5", ".safetensors", *_SUFFIXES])
    convert.add_argument("target", help=f"its suffix tells the format: {suffixes}")
    convert.add_argument("--force", action="store_true", help="replace the target if it exists")
    convert.add_argument("--trust", action="store_true", help="let the source run code of its own")
    convert.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="one that defines the model's own classes",
    )
    command("doctor", "list the engines, their versions and devices, and what is missing")
    return parser


def _convert(options: argparse.Namespace) -> int:
    from cornu.saving.save import suffix_of
    from cornu.serialization.custom import trusting

    target = path_or_url(options.target)
    classes: dict[str, Any] = {}
    suffix = suffix_of(target, ".weights.h5", ".safetensors", ".keras", ".h5", *_SUFFIXES)
    if not is_on_hub(target) and kind_of(target) and not options.force:
        raise FileExistsError(f"{target} exists. Pass --force to replace it.")
    for name in options.modules:
        cornu.install_as_keras()
        classes |= (
            runpy.run_path(name) if name.endswith(".py") else vars(importlib.import_module(name))
        )
    is_whole = suffix in (".keras", ".h5", ".weights.h5")
    model: Any
    if options.source.lower().endswith(".onnx"):
        with trusting(options.trust):
            model = cornu.from_onnx(options.source)
    else:
        model = cornu.saving.load_model(options.source, classes, is_whole, not options.trust)
    if suffix in _SUFFIXES:
        model.export(target, _SUFFIXES[suffix])
    else:
        (model.save if suffix in (".keras", ".h5") else model.save_weights)(target)
    print(f"Wrote {target}")
    return 0


def _run(script: Path, arguments: list[str]) -> int:
    sys.argv[:], sys.path[0] = [str(script), *arguments], str(script.resolve().parent)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exception as error:  # as Python would report it, from the script's own frames on
        step = error.__traceback__
        while step is not None and step.tb_frame.f_code.co_filename != str(script):
            step = step.tb_next
        sys.excepthook(type(error), error.with_traceback(step), step)
        return 1
    return 0


def _dispatch(options: argparse.Namespace) -> int:
    backends = [options.backend] if isinstance(options.backend, str) else options.backend or []
    if options.command == "doctor":
        return int(importlib.import_module("cornu.cli.doctor").report(backends))
    for name in backends:
        registry.require(name)
        os.environ["CORNU_BACKEND"] = backends[0]
    if options.command == "run":
        if not options.script.is_file():
            raise FileNotFoundError(f"There is no script {options.script}.")
        cornu.install_as_keras()
        return _run(options.script, options.arguments)
    if options.command == "demo":
        output = options.output and Path(local_path(options.output))
        return int(importlib.import_module("cornu.cli.demo").show(backends, options.epochs, output))
    if options.command == "inspect":
        if options.file.lower().endswith(".onnx"):
            return int(importlib.import_module("cornu.cli.onnx_inspection").report(options.file))
        return int(importlib.import_module("cornu.cli.inspection").report(options.file))
    return _convert(options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Do what the command line says, and give the exit status."""
    options = _parser().parse_args(arguments)
    try:
        return _dispatch(options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        text = printable(" ".join(str(error).split())).replace("safe_mode=False", "--trust")
        advice = " Here, name its module with --import." * ("custom_objects" in text)
        print(f"cornu: {text or type(error).__name__}{advice}", file=sys.stderr)
        return 1
