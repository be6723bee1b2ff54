"""The forms in which a model takes its data, and what a pandas table becomes for it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from cornu import tree
from cornu.common.errors import ShapeError
from cornu.common.types import Nest
from cornu.core.declared_dtypes import Declarations, Declared
from cornu.engines.base import Array

_NUMBERS = (int, float, np.number, np.bool_)


class DataSpec(NamedTuple):
    """What a model or a layer takes."""

    raw: bool = False  # text, and integers of 64 bits
    names: tuple[Any, ...] = ()  # of its inputs, which a table's columns go to if it has them all
    is_table: bool = False  # any table's columns go to it one by one
    splits_text: bool = False  # so do those of a table with text
    raw_targets: bool = False  # a step of the user's may encode its targets itself
    ragged: bool = False  # it has a ragged `Input`, so such data is not padded
    # The dtypes of the inputs, the targets and the sample weights.
    declared: tuple[Declarations, ...] = (Declarations(),) * 3

    def for_targets(self) -> DataSpec:
        """Return the spec for targets and sample weights."""
        return DataSpec(self.raw and self.raw_targets)

    def declared_for(self, batch: Nest) -> list[Declared]:
        """Say for each leaf of a step's `data` what it is going to be used as."""
        if not isinstance(batch, (tuple, list)):
            return self.declared[0].of(batch)
        if len(batch) > len(self.declared):  # for a step of the user's
            return [self.declared[0].default] * len(tree.flatten(batch))
        return [x for kind, part in zip(self.declared, batch, strict=False) for x in kind.of(part)]


NUMBERS = DataSpec()


def is_table(part: Any) -> bool:
    """Return whether `part` is a DataFrame or a Series."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(part, (pandas.DataFrame, pandas.Series))


def _column(name: Any, series: Any, takes_text: bool) -> Array:
    if series.isna().any():
        row = series.index[series.isna().to_numpy().argmax()]
        raise ValueError(
            f"Column {name!r} has missing values, first in row {row!r}. Fill them in or drop them."
        )
    values = np.asarray(series)
    if values.dtype.kind == "O" and all(isinstance(v, _NUMBERS) for v in values):
        values = np.array(values.tolist())
    if values.dtype.kind in "OSTUMm":
        if takes_text and all(isinstance(v, (str, bytes)) for v in values):
            return values
        odd = next((v for v in series if not isinstance(v, _NUMBERS)), series.dtype)
        if takes_text and isinstance(odd, (str, bytes)):
            raise ValueError(f"Column {name!r} mixes text, such as {odd!r}, with other values.")
        raise ValueError(
            f"Column {name!r} holds {odd!r}, which is no number. Encode it, or drop it."
        )
    return values


def from_table(table: Any, data_spec: DataSpec) -> Array | dict[Any, Array]:
    """Return a matrix, also for a single column; or a dict of columns, each of shape (rows, 1)."""
    if table.ndim == 1:
        return _column(table.name, table, data_spec.raw)[:, None]
    if not len(table.columns):
        raise ShapeError("The DataFrame has no columns.")
    absent = [name for name in data_spec.names if name not in table.columns]
    if absent and (data_spec.is_table or len(data_spec.names) > 1):
        raise ValueError(
            f"The DataFrame has no columns named {absent}. It has {list(table.columns)}."
        )
    is_named = bool(data_spec.names) and not absent
    found = [(name, table[name]) for name in data_spec.names] if is_named else table.items()
    columns = [(name, _column(name, series, data_spec.raw)) for name, series in found]
    texts = [name for name, values in columns if values.dtype.kind in "OSTU"]
    if is_named or data_spec.is_table or (data_spec.splits_text and texts and columns[1:]):
        return {name: values[:, None] for name, values in columns}
    if 0 < len(texts) < len(columns):
        raise ValueError(
            f"The DataFrame has text in {texts} beside numbers, and the model has one input. "
            "Start it with a `FeatureSpace`, or give it an `Input` named after each column."
        )
    return np.stack([values for _, values in columns], 1)
