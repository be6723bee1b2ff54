"""The published files: their names in the cache, their addresses and their hashes."""

from __future__ import annotations

import json
from importlib import resources

from cornu.datasets.downloads import get_file

# Keras lists no hashes for the files of the first two MobileNets.
UNHASHED = "https://storage.googleapis.com/tensorflow/keras-applications/"


def fetch(key: str) -> str:
    """Give the path of a file in the cache. `key` is one of the table's, or follows `UNHASHED`."""
    table = json.loads(resources.files(__package__).joinpath("published.json").read_bytes())
    name, origin, digest = table.get(key) or (key.rpartition("/")[2], UNHASHED + key, None)
    return get_file(name, origin, file_hash=digest, cache_subdir="models")
