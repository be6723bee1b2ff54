"""What a layer expects of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from cornu import tree
from cornu.common import dtypes
from cornu.common.errors import ShapeError
from cornu.common.types import DTypeLike, Nest, Tensor
from cornu.core.conversion import static_shape
from cornu.serialization import Configurable


class InputSpec(Configurable):
    """A description of the inputs that a layer accepts.

    Set one as a layer's `input_spec`, or a list with one for each input. Every call then checks the
    first argument, and raises an error that names the layer if it does not match. Whatever is left
    as None is not checked.

    Args:
        dtype: The required dtype.
        shape: The required shape, with the batch axis. None allows any size on an axis.
        ndim: The required number of axes.
        max_ndim: The most axes allowed.
        min_ndim: The fewest axes allowed.
        axes: The required sizes of single axes, such as `{-1: 64}`.
        allow_last_axis_squeeze: Whether a last axis of size 1 may be extra, or missing.
        name: The input's key, if the inputs come as a dict.
        optional: Whether the input may be None.

    Example:
        >>> layer = cornu.layers.Identity()
        >>> layer.input_spec = cornu.layers.InputSpec(ndim=2, axes={-1: 3})
        >>> try:
        ...     layer(np.ones((2, 4)))
        ... except ValueError as error:
        ...     print("expects size 3 on axis -1" in str(error))
        True
    """

    _checked_only = ("axes",)

    def __init__(
        self,
        dtype: DTypeLike = None,
        shape: Sequence[int | None] | None = None,
        ndim: int | None = None,
        max_ndim: int | None = None,
        min_ndim: int | None = None,
        axes: Mapping[int, int | None] | None = None,
        allow_last_axis_squeeze: bool = False,
        name: str | None = None,
        optional: bool = False,
    ) -> None:
        self.dtype = None if dtype is None else dtypes.standardize_dtype(dtype)
        self.shape = None if shape is None else tuple(shape)
        self.ndim = ndim if self.shape is None else len(self.shape)
        self.max_ndim, self.min_ndim = max_ndim, min_ndim
        self.axes = {int(axis): size for axis, size in (axes or {}).items() if size is not None}
        self.allow_last_axis_squeeze, self.name, self.optional = (
            allow_last_axis_squeeze,
            name,
            optional,
        )

    def _problem(self, x: Tensor) -> str | None:
        """Say what was expected, if `x` is not that."""
        rank = len(shape := x.shape)
        if self.ndim is not None:
            if not self._fits_fully(tuple(shape)):
                return (
                    f"shape {self.shape or (None,) * self.ndim}"
                    if self.shape
                    else f"{self.ndim} axes"
                )
        elif rank < (self.min_ndim or 0):
            return f"at least {self.min_ndim} axes"
        if self.max_ndim is not None and rank > self.max_ndim:
            return f"at most {self.max_ndim} axes"
        for axis, size in self.axes.items():
            if not -rank <= axis < rank or (shape[axis] != size and shape[axis] is not None):
                return f"size {size} on axis {axis}"
        if self.dtype is not None and dtypes.standardize_dtype(x.dtype) != self.dtype:
            return f"dtype {self.dtype}, not {dtypes.standardize_dtype(x.dtype)},"
        return None

    def _fits_fully(self, shape: tuple[Any, ...]) -> bool:
        wanted = self.shape or (None,) * (self.ndim or 0)
        if len(shape) == len(wanted) and self.shape is None:
            return True
        if self.allow_last_axis_squeeze and len(shape) != len(wanted):
            rank = max(len(shape), len(wanted))
            shape, wanted = (s[:-1] if s[rank - 1 :] == (1,) else s for s in (shape, wanted))
        if len(shape) != len(wanted):
            return False
        return all(b is None or a is None or a == b for a, b in zip(shape, wanted, strict=True))


def check_inputs(layer: Any, inputs: Nest) -> None:
    """Raise an error that names the layer, unless `inputs` meet its `input_spec`."""
    specs = layer.input_spec
    if type(specs) is InputSpec and hasattr(inputs, "shape"):
        if specs._problem(inputs) is None:
            return
        specs, values = [specs], [inputs]
    else:
        specs, values = tree.flatten(specs), tree.flatten(inputs)
        if isinstance(inputs, Mapping) and all(spec.name in inputs for spec in specs if spec):
            values = [spec and inputs[spec.name] for spec in specs]
    who = f"Layer '{layer.name}' ({type(layer).__name__})"
    if len(values) != len(specs):
        raise ValueError(f"{who} takes {len(specs)} input tensor(s), but got {len(values)}.")
    for spec, x in zip(specs, values, strict=True):
        if spec is None or (x is None and spec.optional):
            continue
        if not hasattr(x, "shape"):
            raise ValueError(f"{who} takes tensors or arrays, but got {x!r}.")
        if problem := spec._problem(x):
            built = next(iter((layer._build_shapes or {}).values()), None)
            known = isinstance(built, tuple) and spec.shape is None and len(specs) == 1
            history = f" was built for shape {built} and" if known else ""
            which = f" for '{spec.name}'" if spec.name else ""
            raise ShapeError(
                f"{who}{history} expects {problem}{which} but got shape {static_shape(x)}. "
                "Reshape the input, and check that its first axis is the batch."
            )
