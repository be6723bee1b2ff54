"""Loading in two phases: everything is validated before the first weight changes."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cornu.common import dtypes
from cornu.common.state import local
from cornu.core.interrupts import Uninterrupted, watching_signals
from cornu.core.variable import Variable, assign_all
from cornu.io.stored import StoredArray
from cornu.layers import Layer

# Up to this many bytes are read before any is assigned. More are checked first, and read again.
STAGED = 64 << 20


def fits(variable: Variable, array: StoredArray | None) -> bool:
    """Return whether an array has a variable's shape, and numbers that it can hold."""
    if array is None or array.shape != variable.shape or array.dtype.kind in "OSU":
        return False
    kinds = (array.dtype.kind, dtypes.to_numpy(variable.dtype).kind)
    ours, theirs = ({"f": 1, "V": 1, "c": 2}.get(kind, 0) for kind in kinds[::-1])
    if theirs <= ours or variable.shape == ():  # some versions count steps in floats
        return True
    if array.dtype.kind != "f":
        return False
    values = array.read()  # Keras 3.15 keeps the zero points of an int4 embedding in floats
    with np.errstate(invalid="ignore"):
        return bool((values.astype(dtypes.to_numpy(variable.dtype)) == values).all())


def all_fit(variables: Sequence[Variable], arrays: Sequence[StoredArray | None]) -> bool:
    """Like `fits`, for lists."""
    return len(variables) == len(arrays) and all(map(fits, variables, arrays))


def in_order(group: Mapping[str, StoredArray]) -> list[Any]:
    """List the arrays under the keys "0", "1" and so on."""
    return [group.get(str(at)) for at in range(len(group))]


class LoadPlan:
    """What a load is going to do, and the mismatches that prevent it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pairs: dict[Variable, StoredArray] = {}
        self.steps: list[tuple[Any, Callable[[], Any]]] = []  # objects' own code, run first
        self.mismatches: list[str] = []
        self.unused: list[str] = []
        self.remarks: list[str] = []

    def pair(self, layer: Layer, variables: list[Variable], arrays: list[Any]) -> bool:
        """Plan to set a layer's variables, or note why not."""
        if all_fit(variables, arrays):
            self.pairs.update(zip(variables, arrays, strict=True))
            return True
        ours, theirs = [v.shape for v in variables], [x and x.shape for x in arrays]
        if ours == theirs:
            ours, theirs = [v.dtype for v in variables], [x.dtype.name for x in arrays]  # type: ignore[misc]
        has = f"has {ours}" if layer.built else "is not built"
        self.mismatches.append(
            f"layer '{layer.name}' ({type(layer).__name__}) {has}, and the file has {theirs}"
        )
        return False

    def settle_mismatches(self, model: Layer, skip: bool) -> None:
        """Raise, or with `skip` warn, if any layer does not fit."""
        unused = [f"the model has no layer for {where}" for where in self.unused]
        report = "\n- ".join(["its weights do not fit the model:", *self.mismatches, *unused])
        if self.mismatches and not skip:
            failures = (vars(layer).get("_build_failure") for layer in model._all_layers())
            raise MismatchError(
                f"{report}\nLoad them into the same architecture, built, or pass skip_mismatch=True"
            ) from next(filter(None, failures), None)
        if self.mismatches or unused:
            self.remarks.append(f"{report}\nThose were skipped")

    def execute(self, is_new: bool) -> None:
        """Load. A model that `is_new` is thrown away if that fails, so it needs no care."""
        is_small = sum(array.nbytes for array in self.pairs.values()) <= STAGED
        arrays = [array.staged() if is_small else array for array in self.pairs.values()]
        for array in () if is_small or is_new else arrays:
            array.check()
        for remark in self.remarks:
            warnings.warn(f"Loading {self.name}: {remark}.", stacklevel=4)
        touched = [] if is_new else [v for obj, _ in self.steps for v in obj.variables]
        with _restored_on_failure(touched):
            for _, step in self.steps:
                step()
        with watching_signals(), contextlib.nullcontext() if is_new else Uninterrupted():
            is_traced = local.variable_scope is not None or local.engine.tracing()
            for variable, array in zip(self.pairs, arrays, strict=True):
                is_in_use = variable._storage[0] is not None and array.nbytes < STAGED // 8
                if is_traced or is_in_use:
                    dtype = dtypes.to_numpy(variable.dtype)
                    variable.assign(array.read().astype(dtype, copy=False))
                else:
                    variable._take(array.read, array.read_into)


class MismatchError(ValueError):
    """The weights in a file are not those of the model."""


@contextlib.contextmanager
def _restored_on_failure(variables: list[Variable]) -> Iterator[None]:
    before = [variable.numpy() for variable in variables]
    try:
        yield
    except BaseException:
        assign_all(variables, before, "The model")
        raise
