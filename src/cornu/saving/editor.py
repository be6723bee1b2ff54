"""`KerasFileEditor`: look into a file of weights, and change it without its model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.common.types import Config, TensorLike
from cornu.engines.base import Array
from cornu.io.atomic import FilePath, replacing
from cornu.io.remote import path_or_url
from cornu.io.stored import on_host
from cornu.layers import Layer
from cornu.saving.archive import write_groups
from cornu.saving.reader import file_error_context, locate, open_contents
from cornu.saving.save import suffix_of
from cornu.weights import extras
from cornu.weights.paths import stored_objects
from cornu.weights.writing import Group, own_groups


class KerasFileEditor:
    """Inspect and edit the weights in a file without its model, as after a change of architecture.

    The weights are held in memory, and the file stays as it is. An object, such as a layer, is
    named by its path in the file, as in "layers/dense_2", or by a unique end of that path.

    Args:
        filepath: A `.keras` or `.weights.h5` file, or any other in Keras 3's layout.

    Attributes:
        weights_dict: The arrays, in dicts that are nested by path.

    Example:
        >>> import tempfile
        >>> model = cornu.Sequential([cornu.Input((4,)), cornu.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save_weights(f"{folder}/model.weights.h5")
        ...     editor = cornu.saving.KerasFileEditor(f"{folder}/model.weights.h5")
        >>> editor.delete_weight("dense", "1")
        >>> editor.compare(model)["status"]
        layers/dense/1: nothing in the file, (2,) in the model
        1 weights match, and 1 do not.
        'error'
    """

    def __init__(self, filepath: FilePath) -> None:
        self.filepath = filepath
        self.weights_dict: dict[str, Any] = {}
        with (
            locate(filepath) as file,
            file_error_context(filepath),
            open_contents(file) as contents,
        ):
            if contents.layers is not None or (
                contents.arrays and not contents.by_object() and not extras.read(contents)
            ):
                raise ValueError("it does not have Keras 3's layout. Load it, and save it anew")
            self.config, self.metadata = contents.config, contents.metadata
            self._state = (
                {"state": contents.arrays[extras.STATE].read()} if extras.read(contents) else {}
            )
            for path, arrays in contents.by_object().items():
                self._made(path).update({key: array.read() for key, array in arrays.items()})

    def _made(self, path: str) -> dict[str, Any]:
        node = self.weights_dict
        for name in filter(None, path.split("/")):
            node = node.setdefault(name, {})
        return node

    def _objects(self, node: Any = None, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
        node = self.weights_dict if node is None else node
        yield path, node
        for name, item in node.items():
            if isinstance(item, dict):
                yield from self._objects(item, f"{path}{name}/")

    def _groups(self) -> dict[str, dict[str, Array]]:
        return {
            path: {key: x for key, x in node.items() if not isinstance(x, dict)}
            for path, node in self._objects()
        }

    def _find(self, name: str) -> tuple[dict[str, Any], str]:
        """Return the dict that holds an object, and the object's key there."""
        paths = [path[:-1] for path, _ in self._objects() if path]
        name = name.strip("/")
        found = [name] if name in paths else [path for path in paths if path.endswith(f"/{name}")]
        if not found:
            raise errors.unknown("object", name, paths)
        if len(found) > 1:
            raise ValueError(f"Several objects are named {name!r}. Choose from: {found}.")
        parent, _, key = found[0].rpartition("/")
        return self._made(parent), key

    def summary(self) -> None:
        """Print the objects, with the shapes and dtypes of their arrays."""
        print(f"Weights in {os.fspath(self.filepath)}")
        for path, arrays in self._groups().items():
            *above, name = path[:-1].split("/")
            indent = "  " * (len(above) + bool(path))
            if path:
                print(f"{indent}{name}/")
            for key, array in arrays.items():
                print(f"{indent}  {key}: {np.shape(array)} {on_host(array).dtype}")

    def compare(self, reference_model: Layer) -> Config:
        """Print the weights whose paths or shapes differ from a model's. Values are not compared.

        Args:
            reference_model: The built model that the weights are meant for.

        Returns:
            A dict with "status" ("success" or "error"), "error_count" and "match_count".
        """
        objects = list(stored_objects(reference_model))
        spared = () if any(path == "optimizer/" for path, _ in objects) else ("optimizer/",)
        sides = (
            {
                f"{p}{k}": x
                for p, own in self._groups().items()
                for k, x in own.items()
                if not p.startswith(spared)
            },
            {f"{g.path[:-4]}{k}": x for g in own_groups(objects) for k, x in g.values.items()},
        )
        ours, theirs = ({key: tuple(np.shape(x)) for key, x in side.items()} for side in sides)
        differing = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        for key in differing:
            print(
                f"{key}: {ours.get(key, 'nothing')} in the file, {theirs.get(key, 'nothing')} in "
                "the model"
            )
        matches = len(ours | theirs) - len(differing)
        print(f"{matches} weights match, and {len(differing)} do not.")
        status = "error" if differing else "success"
        return {"status": status, "error_count": len(differing), "match_count": matches}

    def add_object(self, object_path: str, weights: Mapping[str, TensorLike]) -> None:
        """Add an object, such as a new layer.

        Args:
            object_path: Its full path, such as "layers/dense_3".
            weights: Its arrays by position, such as `{"0": kernel, "1": bias}`.
        """
        if f"{object_path.strip('/')}/" in self._groups():
            raise ValueError(f"There is an object {object_path!r} already. Delete or rename it.")
        arrays = _copies(weights)
        self._made(object_path).update(arrays)

    def add_weights(self, object_name: str, weights: Mapping[str, TensorLike]) -> None:
        """Add arrays to an existing object, or replace some of its arrays.

        Args:
            object_name: The object's path, or a unique end of it.
            weights: The arrays by position, such as `{"1": bias}`.
        """
        parent, key = self._find(object_name)
        parent[key].update(_copies(weights))

    def delete_object(self, object_name: str) -> None:
        """Remove the object whose path ends in `object_name`, with everything inside it."""
        parent, key = self._find(object_name)
        del parent[key]

    def delete_weight(self, object_name: str, weight_name: str) -> None:
        """Remove one array.

        Args:
            object_name: The object's path, or a unique end of it.
            weight_name: The array's key, such as "0".
        """
        parent, key = self._find(object_name)
        if weight_name not in parent[key]:
            raise errors.unknown("weight", weight_name, list(parent[key]))
        del parent[key][weight_name]

    def rename_object(self, object_name: str, new_name: str) -> None:
        """Change the last part of an object's path.

        Args:
            object_name: The object's path, or a unique end of it.
            new_name: The new last part, without slashes.
        """
        parent, key = self._find(object_name)
        if not new_name or "/" in new_name or new_name in parent:
            raise ValueError(
                f"The name {new_name!r} is taken, empty or has a slash. Choose another."
            )
        parent[new_name] = parent.pop(key)

    def save(self, filepath: FilePath) -> None:
        """Write the edited weights atomically to `filepath`, which must end in `.weights.h5`."""
        suffix_of(path_or_url(filepath), ".weights.h5")
        groups = [Group(f"{p}vars", own) for p, own in self._groups().items() if own or not p]
        with replacing(filepath) as file:
            write_groups(file, [*groups, Group(extras.GROUP, self._state)])

    resave_weights = save


def _copies(weights: Mapping[str, TensorLike]) -> dict[str, Array]:
    if not isinstance(weights, Mapping):
        raise ValueError(f'`weights` must be a dict such as {{"0": kernel}}, not {type(weights)}.')
    return {str(key): on_host(value).copy() for key, value in weights.items()}
