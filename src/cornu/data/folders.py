"""Finds the files in a folder of classes, gives them labels, and splits them."""

from __future__ import annotations

import itertools
import os
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cornu.common import errors
from cornu.common.console import say
from cornu.core.conversion import to_numpy
from cornu.engines.base import Array
from cornu.io import urls
from cornu.io.atomic import FilePath
from cornu.io.remote import is_url, path_or_url
from cornu.random.seeds import fresh_seed

_SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "icon\r"})


class Listing(NamedTuple):
    """Files, with their labels as they are fed to a model."""

    paths: list[str]
    labels: Array | None
    class_names: list[str] | None
    seed: int | None  # for each pass's order; None keeps the one that it has

    def rows(self, rows: Any) -> Listing:
        """Pick some of the files."""
        paths = np.array(self.paths, object)[rows].tolist()
        return self._replace(paths=paths, labels=None if self.labels is None else self.labels[rows])


def _nfc(name: str) -> str:
    """macOS stores accented letters as two characters."""
    return unicodedata.normalize("NFC", name)


def _is_system_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _raise(error: OSError) -> None:
    raise error


def _walk(folder: str, follow_links: bool, skipped: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder that is not hidden, with the names of its files."""
    if is_url(folder):  # one listing for all depths
        by_folder: dict[str, list[str]] = {}
        for *above, name in (path.split("/") for path in urls.files_in(folder)):
            if not any(map(_is_system_file, above)):
                by_folder.setdefault("/".join([folder.rstrip("/"), *above]), []).append(name)
        yield from by_folder.items()
        return
    for parent, inner, names in os.walk(folder, onerror=_raise, followlinks=follow_links):
        here = Path(parent).resolve()
        for name in list(inner):
            path = os.path.join(parent, name)
            is_barred = os.path.islink(path) and (
                not follow_links or here.is_relative_to(Path(path).resolve())
            )
            if _is_system_file(name) or is_barred:
                inner.remove(name)
                skipped += [path] * (not _is_system_file(name))
        yield parent, names


def _files_in(
    folder: str, suffixes: Sequence[str], follow_links: bool, skipped: list[str]
) -> list[str]:
    """List the files at any depth in order, and add what is left out to `skipped`."""
    found: dict[str, list[str]] = {}
    for parent, names in _walk(folder, follow_links, skipped):
        for name in sorted(itertools.filterfalse(_is_system_file, names), key=_nfc):
            wanted = (
                found.setdefault(parent, []) if name.lower().endswith(tuple(suffixes)) else skipped
            )
            wanted.append(urls.join(parent, name))
    return [path for parent in sorted(found, key=_nfc) for path in found[parent]]


def _classes(
    directory: str, class_names: Sequence[str] | None, skipped: list[str]
) -> dict[str, str]:
    """Return each class's folder by its name."""
    entries = {
        name: is_folder
        for name, is_folder in urls.entries(directory).items()
        if not _is_system_file(name)
    }
    skipped += sorted(urls.join(directory, name) for name in entries if not entries[name])
    folders = dict(sorted((_nfc(x), urls.join(directory, x)) for x in entries if entries[x]))
    if len(folders) < sum(entries.values()):
        raise ValueError(
            f"Two folders in {directory} spell one name in different ways. Merge them."
        )
    if not folders:
        raise ValueError(f"{directory} has no folder for each class. Make some, or pass `labels`.")
    if class_names is None:
        return folders
    if len(set(class_names)) != len(class_names):
        raise ValueError(f"`class_names` has a name twice: {list(class_names)}.")
    for name in class_names:
        if _nfc(name) not in folders:
            raise errors.unknown("class folder", name, list(folders))
    return {name: folders[_nfc(name)] for name in class_names}


def _encode_labels(labels: Array, mode: str, count: int) -> Array:
    if mode == "binary":
        if count != 2:
            raise ValueError(f'label_mode="binary" needs two classes, but there are {count}.')
        return labels.astype("float32")[:, None]
    if mode == "categorical":
        return (labels[:, None] == np.arange(count)).astype("float32")  # type: ignore[no-any-return]
    return labels.astype("int32") if labels.dtype.kind in "biu" else labels


def list_files(
    directory: FilePath,
    suffixes: Sequence[str],
    labels: Any,
    label_mode: str | None,
    class_names: Sequence[str] | None,
    follow_links: bool,
) -> Listing:
    """Find the files. Hidden ones are ignored, and all others are used or warned of."""
    directory, skipped = path_or_url(directory), list[str]()
    errors.one_of("label_mode", label_mode, ("int", "categorical", "binary", None))
    if urls.kind_of(directory) != "directory":
        raise FileNotFoundError(f"There is no folder {directory}.")
    is_inferred = isinstance(labels, str) and errors.one_of("labels", labels, ["inferred"])
    if class_names is not None and not is_inferred:
        raise ValueError('`class_names` needs labels="inferred".')
    names = None
    if is_inferred and (label_mode or class_names):
        folders = _classes(directory, class_names, skipped)
        groups = [_files_in(folder, suffixes, follow_links, skipped) for folder in folders.values()]
        paths, names = list(itertools.chain(*groups)), list(folders)
        labels = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    else:
        paths = _files_in(directory, suffixes, follow_links, skipped)
    kinds = ", ".join(suffixes)
    if not paths:
        others = f" It has {skipped[:3]}." if skipped else ""
        raise ValueError(f"Found no {kinds} files to read in {directory}.{others}")
    if skipped:
        warnings.warn(
            f"Leaving out {len(skipped)} entries of {directory}, such as {skipped[:3]}. Only "
            f"{kinds} files are read, with inferred labels only in the classes' folders, and "
            "linked folders only with `follow_links`.",
            stacklevel=4,
        )
    if labels is None or label_mode is None:
        return Listing(paths, None, names, None)
    if len(labels := to_numpy(labels)) != len(paths):
        raise ValueError(f"`labels` has {len(labels)} entries for {len(paths)} files.")
    count = len(names) if names else 0 if label_mode == "int" else int(labels.max()) + 1
    return Listing(paths, _encode_labels(labels, label_mode, count), names, None)


def split(
    whole: Listing,
    shuffle: bool,
    seed: int | None,
    fraction: float | None,
    subset: str | None,
    verbose: bool,
) -> list[Listing]:
    """Return the subsets that were asked for. A seed puts the same files in each as in Keras."""
    errors.one_of("subset", subset, (None, "training", "validation", "both"))
    if bool(fraction) != bool(subset):
        raise ValueError("Give `validation_split` and `subset` together.")
    if subset not in (None, "both") and shuffle and seed is None:
        raise ValueError('Give a `seed`, or subset="both". Otherwise the subsets would overlap.')
    count, classes = len(whole.paths), len(whole.class_names or ())
    if shuffle:
        seed = fresh_seed() if seed is None else errors.whole_number("seed", seed, least=0)
        whole = whole.rows(np.random.RandomState(seed).permutation(count))._replace(seed=seed)
    lines, parts = (
        [f"Found {count} files" + f" in {classes} classes" * bool(classes) + "."],
        [whole],
    )
    if fraction:
        cut = count - int(errors.fraction("validation_split", fraction) * count)
        if cut in (0, count):
            raise ValueError(f"validation_split={fraction} of {count} files leaves one side empty.")
        both = {
            "training": whole.rows(slice(cut)),
            "validation": whole.rows(slice(cut, None))._replace(seed=None),
        }
        wanted = {name: part for name, part in both.items() if subset in (name, "both")}
        lines += [f"{len(part.paths)} are for {name}." for name, part in wanted.items()]
        parts = list(wanted.values())
    if verbose:
        say(" ".join(lines))
    return parts
