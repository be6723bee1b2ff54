"""An engine's tensors: how to make them from NumPy arrays, read them, and describe them.

Only `from_numpy` and `to_numpy` are required. The other defaults suit a library that has dense
tensors on the CPU, with NumPy's dtypes.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from cornu.common import dtypes
from cornu.common.errors import BackendError
from cornu.common.types import Shape, Sizes, Tensor

Array = np.ndarray[Any, Any]
Axes = tuple[int, ...]
Tensors = list[Tensor]
Spec = tuple[Shape, str]  # a tensor's shape and the name of its dtype


class Recipe(NamedTuple):
    """How to rebuild a sparse or ragged tensor from dense ones. It is hashable."""

    build: Callable[[Any, Tensors], Tensor]  # takes `form` and the dense tensors
    form: Any  # the engine's own description of the structure
    parts: int  # the number of dense tensors


class SparseFormat(Protocol):
    """An engine's sparse tensors, seen as a list of positions with a value each."""

    def entries(self, x: Any) -> tuple[Tensor, Tensor]:
        """Give int32 positions of shape (entries, rank), in order, and the values.

        A position occurs more than once only with zeros.
        """

    def build(self, positions: Tensor, values: Tensor, sizes: Sizes) -> Any:
        """Undo `entries`, for positions in any order. Values at one position add up."""

    def dense(self, x: Any) -> Tensor:
        """Give a plain tensor."""


class TensorConversion(abc.ABC):
    """Conversion between NumPy arrays and the engine's tensors, and queries about those."""

    name: ClassVar[str]  # what `cornu.set_backend` takes
    packages: ClassVar[tuple[str, ...]] = ()  # the library's top-level modules
    abstract: ClassVar[bool] = False  # its tensors have shapes but no values
    updates_in_place: ClassVar[bool] = False  # tensors, and so variables' storage, are mutable
    tensor_class: Any  # the class of its tensors, or a tuple of classes, for `isinstance`
    needs_fetching = False  # it has several kinds of device, and primitives cannot mix them

    def __init__(self) -> None:
        self.types: set[type] = set()  # exact tensor types met so far: faster than `isinstance`
        self.kinds: dict[str, set[Any]] = {}  # `dtypes.KINDS`, as native dtypes
        self.native_dtypes: dict[str, Any] = {}  # by name; comparing them saves a call to `dtype`
        self.floats: set[Any] = set()
        self.scalars = dict(dtypes.PYTHON_SCALARS)  # the types that count as Python numbers

    # Conversion.

    @abc.abstractmethod
    def from_numpy(self, array: Array) -> Tensor:
        """Copy a NumPy array into a tensor of the same dtype."""

    @abc.abstractmethod
    def to_numpy(self, x: Tensor) -> Array:
        """Give the values of `x` as a NumPy array, which may share the tensor's memory."""

    def feed(self, array: Array) -> Tensor:
        """Make an input for a program from an array that will not change. It need not copy."""
        return self.from_numpy(array)

    def take_over(self, array: Array) -> Tensor:
        """Make a tensor from an array that nobody else holds, reusing its memory if possible."""
        return self.feed(array)

    def from_pool(self, shape: Sizes, dtype: str) -> tuple[Tensor, Array] | None:
        """Allocate a tensor, and give it with a writable NumPy view to load weights into.

        Implement this if the library's allocator keeps freed memory for later tensors, where NumPy
        cannot reuse it. None makes cornu load into a NumPy array and call `take_over`.
        """
        return None

    def accept(self, x: Any) -> Tensor:
        """Prepare for the primitives an instance of `tensor_class` whose type is not in `types`.

        Adding the type to `types` lets later tensors of that type skip this call.
        """
        self.types.add(type(x))
        return x

    # Dtypes and shapes.

    def use_dtypes(self, native: dict[str, Any]) -> None:
        """Register the library's dtype object for each dtype name, for the ops' fast paths."""
        for kind, names in dtypes.KINDS.items():
            self.kinds[kind] = {native[name] for name in names if name in native}
        self.floats, self.native_dtypes = self.kinds["float"], native

    narrows_integers = False  # its compiled programs hold int64 in 32 bits

    def supports(self, dtype: str) -> bool:
        """Tell whether tensors can have the dtype of that name."""
        return True

    def allow_64_bits(self, allowed: bool) -> None:  # noqa: B027
        """Enable or disable 64-bit dtypes, if the library has such a setting."""

    def dtype(self, x: Tensor) -> str:
        """Give the name of the dtype of `x`, such as "float32"."""
        return dtypes.from_numpy(x.dtype)

    def shape(self, x: Tensor) -> tuple[Any, ...]:
        """Give the shape of `x`, with a scalar tensor or a symbol for each unknown size."""
        return tuple(x.shape)

    def as_size(self, x: Tensor) -> Any:
        """Convert a scalar integer tensor to a value that primitives accept in a shape."""
        return int(x)

    def version(self, x: Tensor) -> object:
        """Give a value that changes when `x` is modified in place, or None if there is none."""
        return None if self.updates_in_place else 0

    # Devices.

    def on_device(self, kind: str, number: int) -> contextlib.AbstractContextManager[Any] | None:
        """Give a context manager in which new tensors go to a device, or None if it is absent.

        Args:
            kind: "cpu", "gpu" or "tpu".
            number: The index among this process's devices of that kind.
        """
        return contextlib.nullcontext() if (kind, number) == ("cpu", 0) else None

    def is_on_host(self, x: Tensor) -> bool:
        """Tell whether `x` can be read without a transfer from an accelerator."""
        return True

    def start_download(self, x: Tensor) -> Callable[[], Array]:
        """Start copying `x` to the host; give a function that waits for that copy alone."""
        return lambda: self.to_numpy(x)

    def is_accelerated(self) -> bool:
        """Tell whether this thread computes on a GPU or the like, which wants larger kernels."""
        return False

    def fetch(self, x: Tensor) -> Tensor:
        """Move `x` to the kind of device that this thread computes on. See `needs_fetching`."""
        return x

    def profiling(self, folder: str) -> contextlib.AbstractContextManager[Any]:
        """Record the block with the engine's profiler, in files that TensorBoard reads."""
        raise BackendError(f"The {self.name} backend has no profiler. Leave out `profile_batch`.")

    def naming_ops(self, name: str) -> contextlib.AbstractContextManager[Any] | None:
        """Give a block whose ops carry a layer's name; None if no graph or profile is made."""
        return None

    def wait(self, xs: Tensors) -> None:  # noqa: B027
        """Return once the device has computed these tensors."""

    # Sparse and ragged tensors.

    sparse: SparseFormat | None = None  # None if the library has no sparse tensors
    has_ragged: ClassVar[bool] = False  # if so, primitives take ragged tensors where they can

    def is_sparse(self, x: Any) -> bool:
        """Tell whether `x` is a sparse tensor of this engine."""
        return False

    def stored_entries(self, x: Any) -> tuple[Array, Array] | None:
        """Give a sparse tensor's positions, of shape (entries, rank), and values; else None."""
        if self.sparse is None or not self.is_sparse(x):
            return None
        positions, values = map(self.to_numpy, self.sparse.entries(x))
        return positions, values

    def is_ragged(self, x: Any) -> bool:
        """Tell whether `x` is a ragged tensor of this engine."""
        return False

    def padded(self, x: Any) -> Tensor:
        """Make a ragged tensor dense, by padding its rows with zeros."""
        return x

    def unpadded(self, x: Tensor) -> Any:
        """Make a dense tensor ragged, by dropping the trailing zeros of its last axis."""
        raise NotImplementedError(f"{self.name} has no ragged tensors.")

    def take_apart(self, x: Any) -> tuple[Tensors, Recipe] | None:
        """Give the dense parts of a sparse or ragged tensor and their recipe; else None."""
        return None
